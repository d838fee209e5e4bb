"""What the pipeline calls. The rest of the package is imported only if there is a config, to keep the start quick."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from perf_models import Device
from tracelens_graph.architectures.roles import Roles
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.snapshots import recorded_config
from tracelens_graph.classify import Classifier
from tracelens_graph.graphs.linked import Replays
from tracelens_graph.options import Options
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.steps import Steps
from tracelens_graph.trace.timing import Timing

if TYPE_CHECKING:
    from tracelens_graph.architectures.families import Family
    from tracelens_graph.architectures.served import Served


def read_model(options: Options, families: "Mapping[str, Family]") -> "Served | None":
    """Return the model that the options describe, checked before a large trace is read. `families` are the plugins'."""
    if (path := options.get("model_config")) is None:
        for name in ("kv_dtype", "tensor_parallel", "expert_parallel", "tokens"):
            if options.get(name) is not None:
                raise TraceError(
                    f"{name} describes a model, so it needs model_config (--model-config): its config.json, or the "
                    "folder of a recording that keeps one"
                )
        return None
    if not isinstance(path, str | os.PathLike):
        raise TraceError(f"model_config: expected a path or a hub name, not a {type(path).__name__}")
    from tracelens_graph.architectures.served import read_served

    return read_served(Path(path), options, families)


def recorded_model(member: Path, families: "Mapping[str, Family]", diagnostics: Diagnostics) -> "Served | None":
    """Return the model whose config the recorder saved with this trace or capture; None if it saved none."""
    if (path := recorded_config(member)) is None:
        return None
    try:
        served = read_model({"model_config": path}, families)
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
    from tracelens_graph.architectures.runs import Runs

    runs = Runs(trace, replays, steps, classifier, timing.gpu_of_event)
    return Assignment(served, trace, steps, runs, devices).roles(context_length, diagnostics)
