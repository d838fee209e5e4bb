"""PyTorch TunableOp's untuned CSV. The signatures are those of ATen/cuda/tunable; torch/cuda/tunable.py reads them."""

from tracelens_graph.render.handover.calls import TracedCall, need
from tracelens_graph.render.handover.products import Product, blas_product
from tracelens_graph.render.handover.tuning.line import Line

_TYPES = {
    "float64": "double",
    "float32": "float",
    "bfloat16": "BFloat16",
    "float16": "Half",
    **{f"float8_{kind}": f"Float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
}
_ONLINE = "TunableOp cannot rebuild {} from a file: tune it in the server, with PYTORCH_TUNABLEOP_ENABLED=1"


def line(call: TracedCall) -> Line:
    product = blas_product(call)
    x, w, out = product.x, product.w, product.out
    need(x.dtype == w.dtype and x.dtype in _TYPES, _ONLINE.format("these dtypes"))
    _check_offline_tuner_rebuilds(product)
    kind, types, batch, scaling = "Gemm", "tf32" if product.is_tf32 else _TYPES[x.dtype], "", ""
    if product.scales != "none":
        kind, types = "ScaledGemm", "_".join(_TYPES[matrix.dtype] for matrix in (w, x, out))
        scaling = f"_rw_{int(product.scales == 'row')}_bias_{_TYPES.get(product.bias)}"
    elif product.batch > 1:
        kind, batch = "GemmStridedBatched", f"_B_{product.batch}"
    elif product.bias:
        kind = "GemmAndBias"
    sizes = f"{product.n}_{product.m}_{product.k}{batch}_ld_{w.leading}_{x.leading}_{out.leading}"
    text = f"{kind}TunableOp_{types}_{product.transposes},{product.transposes.lower()}_{sizes}{scaling}"
    return Line("tunableop_untuned.csv", text, assumptions=product.assumptions)


def _check_offline_tuner_rebuilds(product: Product) -> None:
    """Raise LeftOut where `tune_gemm_in_file` would fail on the line, skip it, or tune another problem."""
    m, n, k, x, w = product.m, product.n, product.k, product.x, product.w
    need(product.out.leading == n, _ONLINE.format("a result that is part of a wider tensor"))
    if (x.leading, w.leading) != (m if x.is_transposed else k, k if w.is_transposed else n):
        # It knows a slice only by a leading dimension that is none of the sizes, and cuts it from max(n, k) rows.
        is_seen = not {x.leading, w.leading} <= {m, n, k}
        need(is_seen and (x.is_transposed or m <= max(n, k)), _ONLINE.format("this slice of a wider tensor"))
    if product.scales != "none":
        need(product.transposes == "TN" and product.bias != "float32", _ONLINE.format("this scaled product"))
    elif product.bias:
        need(product.transposes in ("TN", "NT"), _ONLINE.format("a bias with this layout"))
    elif 1 in (m, n, k):
        is_supported = product.batch == 1 and (product.transposes == "NN" or (x.is_transposed and n == 1))
        need(is_supported, _ONLINE.format("a product with a size of 1"))
