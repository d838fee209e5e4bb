"""`workload_ranges.json`: the sizes that each kernel or op was called with, for those who tune it."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Any, NamedTuple

from tracelens_graph.base.grouping import grouped
from tracelens_graph.base.torch_dtypes import TORCH_DTYPES

VERSION = 1
FILE_NAME = "workload_ranges.json"
MAX_VALUES = 16  # distinct values listed for a scalar; its range covers them all
MAX_WORKLOADS = 256  # distinct calls listed for a name, the most frequent first; its ranges cover them all


class Argument(NamedTuple):
    """One argument of a call: a tensor if it has a shape, else a scalar."""

    name: str  # the parameter's name, or "arg3" where only the position is known
    shape: tuple[int | None, ...] | None = None  # a size is None where a config gives the shape and nothing the batch
    dtype: str | None = None  # as torch or a trace spells it
    value: Any = None  # a number, bool, text or tuple of them


class WorkloadRanges:
    def __init__(self) -> None:
        self._calls: defaultdict[str, Counter[tuple[Argument, ...]]] = defaultdict(Counter)

    def add(self, name: str, arguments: Iterable[Argument], calls: int = 1) -> None:
        self._calls[name][tuple(map(_normalised, arguments))] += int(calls)

    def document(self) -> dict[str, Any]:
        """Return the file's content, with the most often called kernels first."""
        ranked = sorted(self._calls.items(), key=lambda item: (-item[1].total(), item[0]))
        return {"version": VERSION, "kernels": {name: _describe_kernel(calls) for name, calls in ranked}}

    def to_json(self) -> str:
        return json.dumps(self.document(), indent=1) + "\n"


def _normalised(argument: Argument) -> Argument:
    if argument.shape is None:
        return Argument(argument.name, value=_plain(argument.value))
    dtype = (argument.dtype or "unknown").removeprefix("torch.")
    return Argument(argument.name, tuple(argument.shape), TORCH_DTYPES.get(dtype, dtype.removeprefix("c10::").lower()))


def _plain(value: Any) -> Any:
    """Return the value in a form that is hashable and valid in JSON, which has no infinity."""
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return str(value) if isinstance(value, float) and not isfinite(value) else value


def _describe_kernel(calls: Counter[tuple[Argument, ...]]) -> dict[str, Any]:
    seen: defaultdict[str, Counter[Argument]] = defaultdict(Counter)
    for arguments, count in calls.items():
        for argument in arguments:
            seen[argument.name][argument] += count
    return {
        "calls": calls.total(),
        "distinct_workloads": len(calls),
        "arguments": {name: _tensor_ranges(forms) | _scalar_range(forms) for name, forms in seen.items()},
        "workloads": [
            {"calls": count, "arguments": {argument.name: _describe_argument(argument) for argument in arguments}}
            for arguments, count in calls.most_common(MAX_WORKLOADS)
        ],
    }


def _describe_argument(argument: Argument) -> dict[str, Any]:
    if argument.shape is None:
        return {"value": argument.value}
    return {"shape": list(argument.shape), "dtype": argument.dtype}


def _tensor_ranges(forms: Mapping[Argument, int]) -> dict[str, Any]:
    """Return the dtypes and the range of shapes. Tensors with another number of axes get their own range."""
    by_rank = grouped((form.shape for form in forms if form.shape is not None), len)
    if not by_rank:
        return {}
    ranges = [[_extremes(sizes) for sizes in zip(*shapes, strict=True)] for _, shapes in sorted(by_rank.items())]
    return {
        "dtypes": sorted({form.dtype for form in forms if form.dtype}),
        "shapes": [{"min": [low for low, _ in axes], "max": [high for _, high in axes]} for axes in ranges],
    }


def _extremes(sizes: tuple[Any, ...]) -> tuple[int | None, int | None]:
    """Return an axis's least and largest size. One unknown size leaves both unknown."""
    return (None, None) if None in sizes else (min(sizes), max(sizes))


def _scalar_range(forms: Counter[Argument]) -> dict[str, Any]:
    values = [form.value for form, _ in forms.most_common() if form.shape is None]
    if not values:
        return {}
    numbers = [value for value in values if type(value) in (int, float)]
    span = {"min": min(numbers), "max": max(numbers)} if numbers else {}
    return {**span, "values": values[:MAX_VALUES], "distinct_values": len(values)}
