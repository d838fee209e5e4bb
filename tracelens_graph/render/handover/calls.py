"""The distinct calls of a report, each with its operands and its measured time."""

from dataclasses import dataclass

import numpy as np

from perf_models import Model
from tracelens_graph.base.arrays import groups, sums
from tracelens_graph.base.torch_dtypes import TORCH_DTYPES
from tracelens_graph.servers import Server
from tracelens_graph.servers.step_load import StepLoad
from tracelens_graph.shapes.ledger import Entry
from tracelens_graph.shapes.waterfall import RECORDED
from tracelens_graph.tables.tables import Tables
from tracelens_graph.trace.columns import Geometry
from tracelens_graph.trace.ops import Arg, Op

_UNSUPPORTED = ("complex", "uint16", "uint32", "uint64")  # by the scripts and the tuners
_DTYPES = {traced: name for traced, name in TORCH_DTYPES.items() if not name.startswith(_UNSUPPORTED)}
PLAIN_FLOATS = {"fp64": "float64", "fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}  # by a model's DType
_FNUZ_GPUS = ("MI300", "MI308", "MI325")  # their FP8 is not the OCP's


class LeftOut(Exception):
    """A call cannot be handed over. The message tells the user why."""


def need(holds: object, reason: str) -> None:
    if not holds:
        raise LeftOut(reason)


@dataclass(frozen=True)
class TracedCall:
    """Calls with the same operands and the same work."""

    entry: Entry
    row: int  # of the ops table
    count: int
    time_us: float  # of all of them
    op_us: float  # the median call, with all of its op's kernels
    part_us: float  # the same, with only the kernels that do this entry's work
    load: StepLoad  # of one of their steps
    geometry: Geometry  # of the main kernel
    server: Server

    @property
    def op(self) -> Op | None:
        """The op with its recorded arguments; None where the shapes are a config's, or unknown."""
        site = self.entry.site
        return site.op if site and self.entry.label.shape_provenance in RECORDED and site.op.args else None

    @property
    def model(self) -> Model | None:
        return self.entry.estimate.model

    @property
    def kernel(self) -> str:
        return self.entry.label.kernel


def traced_calls(tables: Tables) -> list[TracedCall]:
    """Return the calls that the report shows, the most time first."""
    analysis = tables.analysis
    ledger, gpu, steps, first_event = analysis.ledger, analysis.trace.gpu, analysis.steps, analysis.calls.first_event
    shown = analysis.selection.shown
    of_entry = sums(ledger.of_event, gpu.duration * shown, len(ledger.entries))
    of_call, of_part = sums(first_event, gpu.duration, len(gpu)), analysis.time_of_part()
    main_events = np.flatnonzero(ledger.is_main & shown)
    calls = []
    for entry, members in groups(ledger.of_event[main_events]):
        events = main_events[members]
        calls.append(
            TracedCall(
                ledger.entries[entry],
                int(tables.op_rows.of_entry[entry]),
                len(events),
                float(of_entry[entry]) / 1000,
                float(np.median(of_call[first_event[events]])) / 1000,
                float(np.median(of_part[events])) / 1000,
                steps.load_of(steps.of_event[first_event[events[0]]]),
                analysis.trace.geometries[gpu.geometry[events[0]]],
                steps.server,
            )
        )
    return sorted(calls, key=lambda call: -call.time_us)


def dtype_of(arg: Arg) -> str:
    """Return a tensor's dtype as an attribute of torch."""
    need(arg.type in _DTYPES, "a tensor's dtype is not recorded, or not supported")
    return _DTYPES[arg.type]


def fp8_of(call: TracedCall) -> str:
    """Return the FP8 dtype of the call's operands, or else that of its GPU."""
    traced = [arg for arg in (call.op.args if call.op else ()) if arg.type.startswith("c10::Float8_e4m3")]
    gpu = call.entry.device.name if call.entry.device else ""
    return dtype_of(traced[0]) if traced else "float8_e4m3fn" + "uz" * any(name in gpu for name in _FNUZ_GPUS)


def strides_of(arg: Arg) -> tuple[int, ...] | None:
    """Return a tensor's strides, or None where the trace has none that fit it."""
    fit = arg.strides is not None and len(arg.strides) == len(arg.dims) and min(arg.strides, default=0) >= 0
    return arg.strides if fit else None


def argument(op: Op, at: int) -> Arg:
    """Return the argument at a position. One that was not passed is empty, like a None."""
    return op.args[at] if at < len(op.args) else Arg()


def named_arguments(op: Op) -> dict[str, Arg]:
    """Return the arguments by name. Only the recorder's ops name them."""
    names = (op.attribute("argument_names") or "").split(",")
    return dict(zip(names, op.args, strict=True)) if len(names) == len(op.args) and all(names) else {}
