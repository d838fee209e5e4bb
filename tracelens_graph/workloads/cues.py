"""What names say of a call, where its shapes do not."""

import re
from functools import lru_cache

from perf_models import DType
from tracelens_graph.classify import classify_kernel, demangle, parse_name
from tracelens_graph.workloads.call import Call
from tracelens_graph.workloads.operands import Unfit, dtype_named

_TF32 = r"tf32|xf32|tensorop|s1688|s16816|nvjet|_s_mx_"
_PLAIN_FP32 = r"sgemm|scudnn|ffma|simt|gemv|cijk|dot_kernel"
_ELEMENT_TYPE = re.compile(r"OpaqueType<(\d+)|[<,] ?(c10::\w+|double|float|long|int|bool)\b")
_BY_SIZE = {"1": DType.INT8, "2": DType.INT16, "4": DType.INT32, "8": DType.INT64, "16": DType.COMPLEX128}


def says(call: Call, pattern: str) -> bool:
    """Whether the op's own name or that of a main kernel's function holds the pattern, in lower case.

    Namespaces and template arguments are left out, since they also name what is turned off.
    """
    names = [call.site.op.name.rpartition("::")[2].lower(), *(_function(k.name) for k in call.kernels if not k.helper)]
    return any(re.search(pattern, name) for name in names)


def kernels_say(call: Call, pattern: str) -> bool:
    """Whether a kernel's whole name holds the pattern, in lower case."""
    return any(re.search(pattern, _whole(kernel.name).lower()) for kernel in call.kernels)


@lru_cache(maxsize=4096)
def op_category(name: str) -> str:
    """What the kernel rules make of an op's own name."""
    return classify_kernel(name.rpartition("::")[2])


def element_type(call: Call) -> DType:
    """The dtype of a tensor list, which only the template arguments of ATen's kernels give; an integer for a size."""
    for kernel in call.kernels:
        found = _ELEMENT_TYPE.search(_whole(kernel.name))
        dtype = found and (_BY_SIZE.get(found[1]) if found[1] else dtype_named(found[2]))
        if dtype:
            return dtype
    raise Unfit("the profiler records no dtype for a tensor list, and the kernel's name gives none")


def fp32_arithmetic(call: Call, dtype: DType) -> tuple[DType | None, tuple[str, ...]]:
    """TF32 where the kernel's name shows that fp32 operands run on it, and what that assumes."""
    if dtype != DType.FP32:
        return None, ()
    if kernels_say(call, _TF32):
        return DType.TF32, ()
    return None, () if kernels_say(call, _PLAIN_FP32) else ("fp32 arithmetic assumed, not TF32",)


@lru_cache(maxsize=4096)
def _function(name: str) -> str:
    parsed = parse_name(name)
    return f"{parsed.function} {parsed.functor}".lower()


@lru_cache(maxsize=4096)
def _whole(name: str) -> str:
    return demangle(name)
