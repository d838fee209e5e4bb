"""The ends of a step: samplers, which read the logits, and the small kernels that keep the batch's index tables."""

from perf_models import DType, Elementwise, Reduction
from tracelens_graph.base.estimate import Estimate, Guess
from tracelens_graph.workloads.operands import Operands, require


def read_sampler(operands: Operands) -> Estimate:
    """One pass over the logits. `rows` limits it to one row per request; `writes` stores the rows again."""
    logits, limit = operands.tensor("logits"), operands.optional("rows")
    require(logits.is_float and logits.rank)
    rows = min(logits.rows, limit.numel) if limit else logits.rows
    elements, counts = rows * logits.width, operands.optional("counts")
    if not operands.roles.get("writes"):
        return Estimate(Reduction(elements=elements, outputs=rows, x=logits.dtype, out=DType.INT64))
    bits = 2 * logits.dtype.bits + (counts.dtype.bits if counts else 0)
    model = Elementwise(elements=elements, operand_bytes=elements * bits / 8)
    return Estimate(model, (Guess("every request is taken to use this sampling option"),))


def read_bookkeeping(operands: Operands) -> Estimate:
    """One entry per request of each index table: the least that a kernel for slots, positions or lengths touches."""
    tables = [tensor for tensor in operands.tensors if tensor.is_index and tensor.rank]
    require(tables)
    requests = min((table.numel for table in tables if table.numel > 1), default=1)
    size = sum(min(table.numel, requests) * table.dtype.bits / 8 for table in tables)
    model = Elementwise(elements=requests, operand_bytes=size)
    return Estimate(model, ("one entry per request of each index table is counted",))
