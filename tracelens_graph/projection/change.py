"""What the user asks to change, checked before any trace is read."""

import os
from collections.abc import Iterable
from numbers import Real

from perf_models import Device, DType
from tracelens_graph.base.errors import TraceError
from tracelens_graph.trace.device_option import load_device

WEIGHT_FORMATS = (DType.BF16, DType.FP16, DType.FP8, DType.MXFP8, DType.INT8, DType.INT4, DType.MXFP4, DType.NVFP4)
CACHE_FORMATS = (DType.BF16, DType.FP16, DType.FP8, DType.INT8, DType.MXFP4, DType.NVFP4)
_ALIASES = {"awq": DType.INT4, "gptq": DType.INT4, "w4a16": DType.INT4, "fp4": DType.NVFP4}
_LARGEST = 1e9


class Change:
    """The checked arguments of `project`. None keeps what was measured."""

    def __init__(
        self,
        requests: int | None = None,
        context_length: float | None = None,
        device: str | os.PathLike[str] | Device | None = None,
        weights: str | None = None,
        kv_dtype: str | None = None,
        tensor_parallel: int | None = None,
        graph_sizes: Iterable[int] | None = None,
    ) -> None:
        if not isinstance(device, str | os.PathLike | Device | None):
            raise TraceError(f"device: expected a name or a file of peaks, not {device!r}")
        if isinstance(graph_sizes, str) or not isinstance(graph_sizes, Iterable | None):
            raise TraceError(f"graph_sizes: expected a list of token counts, not {graph_sizes!r}")
        self.requests = None if requests is None else _count("requests", requests)
        self.context_length = None if context_length is None else _number("context_length", context_length)
        self.device = device if isinstance(device, Device | None) else load_device(device)
        self.weights = _format("weights", weights, WEIGHT_FORMATS)
        self.kv_dtype = _format("kv_dtype", kv_dtype, CACHE_FORMATS)
        self.tensor_parallel = None if tensor_parallel is None else _count("tensor_parallel", tensor_parallel)
        self.graph_sizes = () if graph_sizes is None else tuple(_count("graph_sizes", size) for size in graph_sizes)


def _number(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 1 <= value <= _LARGEST:
        raise TraceError(f"{name}: {value!r} is not a number from 1 to {_LARGEST:,.0f}")
    return float(value)


def _count(name: str, value: int) -> int:
    if not _number(name, value).is_integer():
        raise TraceError(f"{name}: {value!r} is not a whole number")
    return int(value)


def _format(name: str, value: str | None, known: tuple[DType, ...]) -> DType | None:
    if value is None:
        return None
    try:
        return known[known.index(_ALIASES.get(str(value).strip().lower()) or DType(value))]
    except ValueError:
        raise TraceError(f"{name}: {value!r} is not one of {', '.join(known)}") from None
