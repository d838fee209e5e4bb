"""FlashInfer's experts. Their weights are packed and shuffled, so each reader works out the logical operands."""

from typing import Any

from perf_models import DType
from tracelens_graph.base.stacking import type_of
from tracelens_graph.workloads.moe import read_moe
from tracelens_graph.workloads.operands import Operands, Tensor, require, total_bytes
from tracelens_graph.workloads.reading import Reading

_PER_EXPERT = ("gemm1_weights_scale", "gemm2_weights_scale", "gemm1_bias", "gemm2_bias")
_BIASES = ("fc1_expert_biases", "fc2_expert_biases")
_INT4_SCALE_BYTES = 2 / 128  # a weight, in CUTLASS's W4A8


def read_trtllm(operands: Operands) -> Reading:
    """Return the work of a `trtllm_*_moe` call. Its arguments state the sizes, and its name the weights' format."""
    x, up, weights = operands.tensor("x", 2), operands.tensor("w1", 3, 4), DType(operands.roles["weights"])
    is_packed = x.is_fp4 or (x.dtype == DType.UINT8 and weights == DType.FP4)
    hidden, intermediate = x.width * (1 + is_packed), _size(operands, "intermediate_size")
    require(intermediate > 0)
    matrices = up.bytes * 8 / weights.bits / (up.dims[0] * hidden * intermediate)
    require(matrices in (1, 2))
    # Newer releases skip the padding of the weights.
    valid = _size(operands, "valid_hidden_size") or hidden, _size(operands, "valid_intermediate_size") or intermediate
    scale_bytes = _bytes_of(operands, _PER_EXPERT) / up.dims[0] * valid[0] * valid[1] / (hidden * intermediate)
    return _read(
        operands,
        DType.FP4 if is_packed else x.dtype,
        weights,
        (valid[0], valid[1], int(matrices)),
        experts=_size(operands, "num_experts"),
        top_k=_size(operands, "top_k"),
        shared=_size(operands, "num_fused_shared_experts"),
        scale_bytes=scale_bytes,
    )


def read_cutlass(operands: Operands) -> Reading:
    """Return the work of `cutlass_fused_moe`, whose weights are [experts, N, K], with K packed into any dtype."""
    x, up, down = operands.tensor("x", 2), operands.tensor("w1", 3), operands.tensor("w2", 3)
    ids, hidden = operands.named("token_selected_experts"), down.dims[1]
    bits = up.width * up.dtype.bits / hidden
    intermediate = int(down.width * down.dtype.bits / bits)
    require(isinstance(ids, Tensor) and bits in (4, 8, 16, 32) and up.dims[1] in (intermediate, 2 * intermediate))
    activations, weights = _cutlass_dtypes(operands, x, up, bits)
    scale_bytes = (up.dims[1] + intermediate) * hidden * _INT4_SCALE_BYTES if weights == DType.INT4 else 0
    return _read(
        operands,
        activations,
        weights,
        (hidden, intermediate, up.dims[1] // intermediate),
        experts=up.dims[0] * (_size(operands, "ep_size") or 1),
        top_k=ids.width,
        scale_bytes=scale_bytes + _bytes_of(operands, _BIASES) / up.dims[0],
    )


def _cutlass_dtypes(operands: Operands, x: Tensor, up: Tensor, bits: float) -> tuple[DType, DType]:
    """Return the dtypes of the products' activations and weights. The op may quantise the activations itself."""
    flag = operands.named
    if bits > 8:
        return x.dtype, up.dtype
    if flag("use_mxfp8_act_scaling"):
        return DType.MXFP8, DType.MXFP8 if bits == 8 else DType.MXFP4
    if bits == 8:
        return DType.FP8, DType.FP8
    if flag("use_packed_weights"):
        return DType.FP8, DType.INT4
    if flag("use_w4_group_scaling"):
        return DType.FP8 if flag("use_wfp4afp8_humming") else x.dtype, DType.MXFP4
    return (DType.FP8, DType.MXFP4) if x.dtype == DType.FP8 else (DType.NVFP4, DType.NVFP4)


def _read(operands: Operands, x: DType, weights: DType, sizes: tuple[int, int, int], **roles: Any) -> Reading:
    """Return the work from the hidden size, the intermediate size and the number of up matrices."""
    hidden, intermediate, matrices = sizes
    given, held, out = operands.tensor("x"), operands.tensor("w1").dims[0], operands.optional("out")
    require(roles["experts"] > 0 and roles["top_k"] > 0)
    logical = {
        "x": Tensor(x, (given.dims[0], hidden)),
        "w1": Tensor(weights, (held, matrices * intermediate, hidden)),
        "w2": Tensor(weights, (held, hidden, intermediate)),
        "out_dtype": out.dtype if out else given.dtype if given.is_float else DType.BF16,
    }
    return read_moe(operands.bound(logical | roles))


def _size(operands: Operands, name: str) -> int:
    value = operands.named(name)
    return value if type_of(value) is int else 0


def _bytes_of(operands: Operands, names: tuple[str, ...]) -> float:
    return total_bytes(tensor for tensor in map(operands.named, names) if isinstance(tensor, Tensor))
