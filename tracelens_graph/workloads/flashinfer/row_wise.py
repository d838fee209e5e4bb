"""FlashInfer's passes over rows. They allocate their results, which are therefore not among the operands."""

from perf_models import DType, Elementwise, Model, Quantize
from tracelens_graph.workloads.operands import Operands, require, total_bytes

_NVFP4_BLOCK = 16


def read_activation(operands: Operands) -> Model:
    x = operands.tensor("x")
    return Elementwise(elements=x.numel // 2, operand_bytes=1.5 * x.bytes)


def read_softmax(operands: Operands) -> Model:
    x = operands.tensor("x", 2)
    out = operands.bound({"out": operands.named("out_dtype")}).dtype("out") or DType.FP32
    return Elementwise(elements=x.numel, operand_bytes=x.bytes + x.numel * out.bits / 8)


def read_merge_state(operands: Operands) -> Model:
    """Return the work of merging two partial results of attention into a third."""
    values, weights = operands.tensor("values", 3), operands.tensor("weights", 2)
    return Elementwise(elements=values.numel, operand_bytes=3 * (values.bytes + weights.bytes))


def read_rope_quantize(operands: Operands) -> Model:
    """Return the work of rotating MLA's queries and keys, and writing all their parts as FP8."""
    parts = [operands.tensor(role) for role in ("q_rope", "k_rope", "q_nope", "k_nope")]
    table, elements = operands.tensor("table", 2), sum(part.numel for part in parts)
    table_bytes = operands.tensor("index").numel * table.bytes / table.rows
    return Elementwise(elements=elements, operand_bytes=total_bytes(parts) + elements + table_bytes)


def read_fp4_quantize(operands: Operands) -> Model:
    return _quantize(operands, DType.NVFP4 if operands.integer("block") == _NVFP4_BLOCK else DType.MXFP4)


def read_mxfp8_quantize(operands: Operands) -> Model:
    return _quantize(operands, DType.MXFP8)


def _quantize(operands: Operands, out: DType) -> Model:
    x = operands.tensor("x")
    require(x.rank)
    return Quantize(rows=x.rows, width=x.width, x=x.dtype, out=out)
