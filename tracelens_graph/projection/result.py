"""The result of `project`."""

from dataclasses import dataclass, field, fields

import pandas as pd

from tracelens_graph.projection.ops import ProjectedOp
from tracelens_graph.render.summary import UNKNOWN

# The fields that a change sets, with their titles. In a sweep, the last varies fastest.
SETTINGS = {
    "device": "GPU",
    "weights": "weights",
    "kv_dtype": "KV",
    "tensor_parallel": "TP",
    "context_length": "context",
    "requests": "requests",
}
_KEYS = ["op", "category", "part", "phase"]
_SUMS = ["calls", "before_us", "after_us", "after_us_min", "after_us_max"]


@dataclass(frozen=True, eq=False)
class Projection:
    """One decode step on one GPU. Times are microseconds, and what is unknown is None."""

    requests: int
    padded_tokens: int
    context_length: float | None
    device: str
    weights: str | None
    kv_dtype: str | None
    tensor_parallel: int | None
    measured_gpu_us: float
    gpu_us: float
    gpu_us_min: float
    gpu_us_max: float
    tokens_per_s: float
    tokens_per_s_min: float
    tokens_per_s_max: float
    weights_gib: float
    cache_gib: float | None
    memory_gib: float | None
    fits: bool | None
    max_requests: int | None
    assumptions: tuple[str, ...] = field(repr=False)
    ops: pd.DataFrame = field(repr=False)


def shown(projection: Projection, setting: str) -> str:
    value = getattr(projection, setting)
    return UNKNOWN if value is None else value if isinstance(value, str) else f"{value:,.0f}"


def titled(projection: Projection, setting: str) -> str:
    return f"{SETTINGS[setting]} {shown(projection, setting)}"


def varied(projections: list[Projection]) -> list[str]:
    """Return the settings in which the projections differ; the requests if there are none."""
    return [name for name in SETTINGS if len({shown(each, name) for each in projections}) > 1] or ["requests"]


def sweep_table(projections: list[Projection]) -> pd.DataFrame:
    """Return a row per projection, with every field but its ops."""
    names = [each.name for each in fields(Projection) if each.repr]
    rows = [[*(getattr(each, name) for name in names), " ".join(each.assumptions)] for each in projections]
    return pd.DataFrame(rows, columns=[*names, "assumptions"], dtype=object)


def ops_table(ops: list[ProjectedOp]) -> pd.DataFrame:
    """Return a row per op, the largest change first. `scaled` describes the row's longest calls."""
    longest_first = sorted(ops, key=lambda op: -op.after_us.likely)
    rows = [
        (op.name, op.category, op.part, op.phase, op.calls, op.before_us, *op.after_us, op.how) for op in longest_first
    ]
    groups = pd.DataFrame(rows, columns=[*_KEYS, *_SUMS, "scaled"]).groupby(_KEYS, dropna=False, sort=False)
    table = groups.agg({**dict.fromkeys(_SUMS, "sum"), "scaled": "first"}).reset_index()
    table.insert(len(table.columns) - 1, "change_us", (table.after_us - table.before_us).round(6) + 0.0)
    return table.sort_values("change_us", key=abs, ascending=False, kind="stable", ignore_index=True)
