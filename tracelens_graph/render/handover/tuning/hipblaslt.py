"""Command lines for hipblaslt-bench, with the options that hipBLASLt itself logs under HIPBLASLT_LOG_MASK=32."""

from tracelens_graph.render.handover.calls import TracedCall, need
from tracelens_graph.render.handover.products import blas_product
from tracelens_graph.render.handover.tuning.line import Line

_TYPES = {
    "float32": "f32_r",
    "bfloat16": "bf16_r",
    "float16": "f16_r",
    "float8_e4m3fn": "f8_r",
    "float8_e5m2": "bf8_r",
    "float8_e4m3fnuz": "f8_fnuz_r",
    "float8_e5m2fnuz": "bf8_fnuz_r",
}
_SCALES = {"none": "", "tensor": "--scaleA 1 --scaleB 1", "row": "--scaleA 2 --scaleB 2"}


def line(call: TracedCall) -> Line:
    product = blas_product(call)
    a, b, c = product.w, product.x, product.out
    need({a.dtype, b.dtype, c.dtype, product.bias or c.dtype} <= _TYPES.keys(), "hipBLASLt does not take its dtypes")
    words = (
        f"hipblaslt-bench --api_method c -m {product.n} -n {product.m} -k {product.k}",
        f"--lda {a.leading} --ldb {b.leading} --ldc {c.leading} --ldd {c.leading}",
        f"--stride_a {a.batch_stride} --stride_b {b.batch_stride}",
        f"--stride_c {c.batch_stride} --stride_d {c.batch_stride}",
        f"--alpha {product.alpha:g} --beta {product.beta:g}",
        f"--transA {product.transposes[0]} --transB {product.transposes[1]} --batch_count {product.batch}",
        "--any_stride" * (product.batch > 1),  # without it, batch strides that overlap are replaced
        _SCALES[product.scales],
        f"--bias_vector --bias_source d --bias_type {_TYPES[product.bias]}" if product.bias else "",
        f"--a_type {_TYPES[a.dtype]} --b_type {_TYPES[b.dtype]} --c_type {_TYPES[c.dtype]} --d_type {_TYPES[c.dtype]}",
        f"--scale_type f32_r --compute_type {'xf32_r' if product.is_tf32 else 'f32_r'}",
        f"--activation_type {product.activation}",
    )
    return Line("hipblaslt_bench.sh", " ".join(filter(None, words)), "#!/bin/sh", product.assumptions)
