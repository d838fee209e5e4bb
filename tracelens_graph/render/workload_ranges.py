"""`workload_ranges.json` from a trace: the same document that the recorder writes."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from tracelens_graph.base.arrays import distinct
from tracelens_graph.base.atomic import write_text
from tracelens_graph.base.workload_ranges import FILE_NAME, Argument, WorkloadRanges
from tracelens_graph.classify import name_facts
from tracelens_graph.shapes.waterfall import PROVENANCES, RECORDED, CallKind
from tracelens_graph.tables.tables import Tables
from tracelens_graph.trace.columns import Geometry
from tracelens_graph.trace.ops import Arg


def write(tables: Tables, folder: Path, *, events: bool) -> list[Path]:
    """Write the file. An op that launches several kernels counts as one call."""
    analysis = tables.analysis
    calls, trace = analysis.calls, analysis.trace
    first_events = np.unique(calls.first_event[analysis.selection.shown])
    kind, geometry = calls.kind[first_events], trace.gpu.geometry[first_events]
    number, examples = distinct(kind, geometry)
    ranges = WorkloadRanges()
    provenances: defaultdict[str, set[str]] = defaultdict(set)
    for example, count in zip(examples.tolist(), np.bincount(number).tolist(), strict=True):
        own = calls.kinds[kind[example]]
        name, arguments = _describe(own, trace.geometries[geometry[example]])
        ranges.add(name, arguments, count)
        provenances[name].add(own.provenances[0])
    document = ranges.document()
    for name, described in document["kernels"].items():
        described["shape_provenance"] = sorted(provenances[name], key=PROVENANCES.index)
    write_text(path := folder / FILE_NAME, json.dumps(document, indent=1) + "\n")
    return [path]


def _describe(kind: CallKind, geometry: Geometry) -> tuple[str, Iterable[Argument]]:
    """Return a call's name and arguments. Without operand shapes, the arguments are its grid and block."""
    if kind.site and kind.provenances[0] in RECORDED:
        return kind.site.op.name, _recorded(kind.site.op.args)
    if role := kind.roles[0]:
        operands = zip(json.loads(role.work.input_dims), json.loads(role.work.dtypes), strict=False)
        return role.role, _recorded(Arg(dtype, tuple(dims)) for dims, dtype in operands)
    kernel = kind.kernels[0].name
    name = kind.site.op.name if kind.site else name_facts(kernel).parts.function or kernel
    return name, [Argument(key, value=sizes) for key, sizes in geometry._asdict().items() if sizes]


def _recorded(args: Iterable[Arg]) -> Iterator[Argument]:
    for position, arg in enumerate(args):
        if arg.items:
            yield from (Argument(f"arg{position}.{at}", dims) for at, dims in enumerate(arg.items))
        elif arg.is_tensor:
            yield Argument(f"arg{position}", arg.dims, arg.type)
        elif arg.text:
            values = arg.value if isinstance(arg.value, list) else [arg.value]
            is_plain = all(isinstance(value, int | float) for value in values)
            yield Argument(f"arg{position}", value=arg.value if is_plain else arg.text)
