"""The distinct calls of a report, each with its operands and its measured time."""

import numpy as np

from perf_models import Model
from tracelens_graph.base.arrays import Ints, groups, sums
from tracelens_graph.base.torch_dtypes import TORCH_DTYPES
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


class TracedCall:
    """Calls with the same operands and the same work."""

    def __init__(self, tables: Tables, events: Ints, time_ns: Ints, call_ns: Ints, part_ns: Ints) -> None:
        """`events` are the calls' main kernels. The times are by ledger entry, by call and by event."""
        analysis, steps = tables.analysis, tables.analysis.steps
        number, firsts = analysis.ledger.of_event[events[0]], analysis.calls.first_event[events]
        self.entry: Entry = analysis.ledger.entries[number]
        self.row = int(tables.op_rows.of_entry[number])  # of the ops table
        self.count, self.time_us = len(events), float(time_ns[number]) / 1000  # of all of them
        self.op_us = float(np.median(call_ns[firsts])) / 1000  # the median call, with all of its op's kernels
        self.part_us = float(np.median(part_ns[events])) / 1000  # with only the kernels that do this entry's work
        self.load = steps.load_of(steps.of_event[firsts[0]])  # of one of their steps
        self.geometry: Geometry = analysis.trace.geometries[analysis.trace.gpu.geometry[events[0]]]
        self.analysis, self.server = analysis, steps.server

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
    analysis, ledger, duration = tables.analysis, tables.analysis.ledger, tables.analysis.trace.gpu.duration
    of_entry = sums(ledger.of_event, duration * analysis.selection.shown, len(ledger.entries))
    times = of_entry, sums(analysis.calls.first_event, duration, len(duration)), analysis.time_of_part()
    main_events = np.flatnonzero(ledger.is_main & analysis.selection.shown)
    calls = [TracedCall(tables, main_events[own], *times) for _, own in groups(ledger.of_event[main_events])]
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
