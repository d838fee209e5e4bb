"""Ops, shapes and rooflines for the kernels of CUDA and HIP graph replays."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracelens_graph.base.errors import TraceError
    from tracelens_graph.batch.many import analyze_many
    from tracelens_graph.classify import classify_kernel
    from tracelens_graph.comparison import compare
    from tracelens_graph.pipeline import analyze
    from tracelens_graph.projection import project
    from tracelens_graph.report import Report

__all__ = ["Report", "TraceError", "analyze", "analyze_many", "classify_kernel", "compare", "project"]

# Imported on first use, so that `record` and `--help` do not wait for NumPy and pandas.
_HOMES = {
    "Report": "report",
    "TraceError": "base.errors",
    "analyze": "pipeline",
    "analyze_many": "batch.many",
    "classify_kernel": "classify",
    "compare": "comparison",
    "project": "projection",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
