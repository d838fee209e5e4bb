"""The work of an op whose operands the caller states, as a model's config does. The readers are a traced op's."""

from collections.abc import Iterable
from typing import Any

from tracelens_graph.base.estimate import Estimate
from tracelens_graph.classify import Category
from tracelens_graph.trace.ops import Op, OpSite
from tracelens_graph.workloads.call import Call, Hints, Kernel
from tracelens_graph.workloads.known_ops import CONFIG
from tracelens_graph.workloads.operands import Operands, Unfit
from tracelens_graph.workloads.reading import Work, read_with


def work_of(op: str, kernels: Iterable[str], hints: Hints, /, **roles: Any) -> Work:
    """The work of one call of `op`, or the reason why there is no model. docs/models.md lists each op's operands.

    The kernels' names give only what no operand can, such as TF32 arithmetic.
    """
    reader, constants = CONFIG[op]
    call = Call(OpSite(Op(op)), tuple(Kernel(name, Category.OTHER) for name in kernels))
    try:
        return read_with(reader, Operands.of(call, hints, tuple(roles.values())).bound({**constants, **roles})).estimate
    except Unfit as unfit:
        return Estimate(missing=str(unfit))
