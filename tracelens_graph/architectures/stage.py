"""The stage as the pipeline sees it. Without a config, it imports nothing more and does nothing."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from perf_models import Device
from tracelens_graph.architectures.roles import Roles
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.snapshots import METADATA_KEY, recording_of
from tracelens_graph.base.user_files import read_mapping
from tracelens_graph.classify import Classifier
from tracelens_graph.graphs.linked import Replays
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.steps import Steps
from tracelens_graph.trace.timing import Timing

if TYPE_CHECKING:
    from tracelens_graph.architectures.families import Family
    from tracelens_graph.architectures.served import Served


def read_model(
    path: str | os.PathLike[str] | None,
    kv_dtype: str | None,
    families: "Mapping[str, Family] | None" = None,
    **counts: int | None,
) -> "Served | None":
    """The model and its options, checked before a large trace is read. `families` adds readers by `model_type`."""
    if path is None:
        for name, value in {"kv_dtype": kv_dtype, **counts}.items():
            if value is not None:
                raise TraceError(f"{name} describes a model, so it needs model_config (--model-config)")
        return None
    if not isinstance(path, str | os.PathLike):
        raise TraceError(f"model_config: expected a path or a hub name, not a {type(path).__name__}")
    from tracelens_graph.architectures.served import read_served

    return read_served(Path(path), kv_dtype, families or {}, **counts)


def recorded_model(trace: Path, families: "Mapping[str, Family] | None", diagnostics: Diagnostics) -> "Served | None":
    """The model whose config the recorder kept with this trace, if it did."""
    path = (recording_of(trace.parent) or trace.parent) / "config.json"
    try:
        if not path.is_file() or METADATA_KEY not in read_mapping(path):
            return None
    except TraceError:  # the user's own file, which they did not ask to have read
        return None
    try:
        served = read_model(path, None, families)
    except TraceError as error:
        diagnostics.add("config_partial", f"The recording's config gives no shapes or layers: {error}")
        return None
    return served and replace(served, is_chosen=False)


def assign_roles(
    served: "Served | None",
    trace: Trace,
    timing: Timing,
    steps: Steps,
    devices: list[Device | None],
    classifier: Classifier,
    replays: Replays,
    context_length: float | None,
    diagnostics: Diagnostics,
) -> Roles:
    if served is None or not len(trace.gpu):
        return Roles.none(len(trace.gpu))
    from tracelens_graph.architectures.assignment import Assignment
    from tracelens_graph.architectures.runs import find_runs

    runs = find_runs(trace, replays, steps, classifier, timing.gpu_of_event)
    return Assignment(served, trace, steps, runs, devices).roles(context_length, diagnostics)
