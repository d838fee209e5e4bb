"""The peaks to hold each of a trace's GPUs to."""

from perf_models import Device
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.device import detect_device
from tracelens_graph.trace.metadata import PROFILER_KEY
from tracelens_graph.trace.timing import Timing


def identify_gpus(trace: Trace, timing: Timing, chosen: Device | None, diagnostics: Diagnostics) -> list[Device | None]:
    """Return the device of each of `timing.gpus`, or None where it is unknown. `chosen` overrides all."""
    if not timing.gpus:
        how = "Trace the kernels" if PROFILER_KEY in trace.metadata else "Profile with ProfilerActivity.CUDA"
        diagnostics.add(
            "no_gpu_events",
            f"{trace.path.name} has no kernels, copies or memsets. {how} while the GPU "
            "works; of a server's files, take a worker's and not the front end's.",
        )
    if chosen:
        return [chosen for _ in timing.gpus]
    detections = [detect_device(trace.metadata, device) for _, device in timing.gpus]
    for found in detections:
        if not found.device:
            diagnostics.add("unknown_device", found.problem)
        elif found.assumption:
            diagnostics.add("assumed", found.assumption)
    return [found.device for found in detections]
