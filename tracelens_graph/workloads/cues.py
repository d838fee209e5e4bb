"""What the names of a call's op and kernels say, where its shapes do not."""

import re

from perf_models import DType
from tracelens_graph.base.estimate import PrecisionGuess
from tracelens_graph.classify import name_facts
from tracelens_graph.workloads.call import Call
from tracelens_graph.workloads.operands import Unfit, dtype_named

_ELEMENT_TYPE = re.compile(r"OpaqueType<(\d+)|[<,] ?(c10::\w+|double|float|long|int|bool)\b")
_BY_SIZE = {"1": DType.INT8, "2": DType.INT16, "4": DType.INT32, "8": DType.INT64, "16": DType.COMPLEX128}


def says(call: Call, pattern: str) -> bool:
    """Whether the pattern is in the lower-case name of the op or of a main kernel's function.

    Namespaces and template arguments are left out, since they also name features that are turned off.
    """
    functions = [f"{k.facts.parts.function} {k.facts.parts.functor}" for k in call.kernels if not k.helper]
    return any(re.search(pattern, name.lower()) for name in (call.site.op.name.rpartition("::")[2], *functions))


def kernels_say(call: Call, pattern: str) -> bool:
    """Whether the pattern is in a kernel's whole lower-case name."""
    return any(re.search(pattern, kernel.facts.demangled.lower()) for kernel in call.kernels)


def fp4_format(call: Call) -> DType | None:
    """The 4-bit float format that a kernel or the op names; FP4 where the name leaves the scales open."""
    named = {name_facts(name).precision.narrow for name in (call.site.op.name, *(k.name for k in call.kernels))}
    return next((dtype for dtype in (DType.NVFP4, DType.MXFP4, DType.FP4) if dtype in named), None)


def element_type(call: Call) -> DType:
    """The dtype of a tensor list, from the template arguments of ATen's kernels. A bare size gives an integer type."""
    for kernel in call.kernels:
        found = _ELEMENT_TYPE.search(kernel.facts.demangled)
        dtype = found and (_BY_SIZE.get(found[1]) if found[1] else dtype_named(found[2]))
        if dtype:
            return dtype
    raise Unfit("the profiler records no dtype for a tensor list, and the kernel's name gives none")


def fp32_arithmetic(call: Call, dtype: DType) -> tuple[DType | None, tuple[str, ...]]:
    """TF32 if a kernel's name shows that fp32 operands run on it, else None; and what that assumes."""
    named = {kernel.facts.precision.fp32_arithmetic for kernel in call.kernels} if dtype == DType.FP32 else {DType.FP32}
    if DType.TF32 in named:
        return DType.TF32, ()
    return None, () if DType.FP32 in named else (PrecisionGuess("fp32 arithmetic assumed, not TF32"),)
