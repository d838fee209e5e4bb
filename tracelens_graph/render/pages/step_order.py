"""The kernels of a typical step in the order of their launches, be it a full graph, piecewise or eager.

Layers that run the same kernels are shown once, with their mean times.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tracelens_graph.architectures.roles import PARTS
from tracelens_graph.base.arrays import NONE, Bools, Floats, Ints, distinct, pick, run_starts, sums
from tracelens_graph.base.text import counted, number_ranges, shorten
from tracelens_graph.parts.repeats import find_repeat
from tracelens_graph.render import views
from tracelens_graph.render.summary import duration
from tracelens_graph.render.views import CODE, SHARE, TEXT, TIME, Column, View
from tracelens_graph.tables.columns import ratio, texts
from tracelens_graph.tables.tables import Tables
from tracelens_graph.trace.columns import KERNEL

_MOST_STEPS = 6
_MOST_ROWS = 2000  # of all those steps together
_MOST_EVENTS = 50_000  # of one step
_COLUMNS = (
    *(Column("Kernel", "short_name", CODE), Column("Op", "op", CODE), views.SHAPES_COLUMN, views.CATEGORY_COLUMN),
    *(Column("Part", "part", TEXT), Column("Launched", "launched", TEXT), Column("Time", "mean_us", TIME)),
    *(Column("Of the step", "step_percent", SHARE), views.OF_ROOFLINE_COLUMN),
)


class _Stretch(NamedTuple):
    title: str
    events: Ints  # a row for each time that it ran, and a column for each kernel


def step_views(tables: Tables) -> list[tuple[str, View]]:
    """Return a title and the kernels of one step for each phase and way of launching, the most time first."""
    analysis, found = tables.analysis, []
    order, call_ns = analysis.places.order[analysis.selection.shown[analysis.places.order]], analysis.time_of_part()
    steps = list(_typical_steps(tables, order))
    for title, events in steps:
        most = _MOST_ROWS // len(steps)
        table = _table(tables, list(_stretches(tables, events[:_MOST_EVENTS])), call_ns)
        table["step_percent"] = ratio(1e5 * table.mean_us * table.repeats, analysis.trace.gpu.duration[events].sum())
        later = len(events) - table.repeats.head(most).sum()
        shown = views.view("events", table, _COLUMNS, most)
        left_out = f"Left out: {counted(later, 'later launch', 'later launches')}. The events table has them all."
        found.append((title, View(shown.columns, shown.rows, left_out if later else "")))
    return found


def _typical_steps(tables: Tables, order: Ints) -> Iterator[tuple[str, Ints]]:
    """Yield the title and events of each kind's median step. A trace without steps counts as one."""
    analysis, step = tables.analysis, tables.analysis.steps.of_event[order]
    if (step == NONE).all():
        yield from [("The whole trace", order)] * bool(len(order))
        return
    steps = tables.steps.assign(number=np.flatnonzero(analysis.selection.steps), launched=_launched(tables))
    steps = steps[np.bincount(step + 1, minlength=len(analysis.steps) + 1)[steps.number + 1] > 0]
    kinds = sorted((own for _, own in steps.groupby(["phase", "launched"])), key=lambda own: -own.gpu_us.sum())
    for own in kinds[:_MOST_STEPS]:
        whole = own if own.cut_off.all() else own[~own.cut_off]
        median = whole.sort_values("gpu_us", kind="stable").to_dict("records")[(len(whole) - 1) // 2]
        yield _title(median, len(own), steps["rank"].nunique() > 1), order[step == median["number"]]


def _launched(tables: Tables) -> Any:
    """Return how each chosen step was launched. Only its layers count: any step has eager kernels around them."""
    analysis, step, replay = tables.analysis, tables.analysis.steps.of_event, tables.analysis.replays.of_event
    events = np.flatnonzero((analysis.places.layer != NONE) & (analysis.trace.gpu.kind == KERNEL))
    pieces = events[distinct(analysis.places.forward_pass[events], replay[events])[1]]
    of_pass = analysis.places.forward_pass[pieces]

    def any_of(chosen: Any) -> Bools:
        return np.bincount(step[chosen] + 1, minlength=len(analysis.steps) + 1)[1:][analysis.selection.steps] > 0

    ways = {
        "eager": ~any_of(replay != NONE),
        "piecewise": any_of(pieces[np.bincount(of_pass)[of_pass] > 1]),
        "full graph": any_of(pieces) & ~any_of(pieces[replay[pieces] == NONE]),
    }
    return np.select(list(ways.values()), list(ways), "with graphs")


def _title(step: dict[Any, Any], alike: int, has_ranks: bool) -> str:
    kind = f"{step['phase']}, {step['launched']}".removeprefix("unknown, ").capitalize()
    facts = [
        f"step {step['step']}" + f" of rank {step['rank']}" * has_ranks,
        *([counted(step["tokens"], "token")] if pd.notna(step["tokens"]) else []),
        duration(step["gpu_us"]),
        *["cut off"] * step["cut_off"],
    ]
    return f"{kind}: {', '.join(facts)}" + f" (median of {alike:,})" * (alike > 1)


def _stretches(tables: Tables, events: Ints) -> Iterator[_Stretch]:
    """Yield the step's stretches in the order of their first run: each kind of layer, and what lies outside layers."""
    analysis, places = tables.analysis, tables.analysis.places
    row = tables.op_rows.of_entry[analysis.ledger.of_event[events]]
    look = distinct(analysis.trace.gpu.name[events], row, analysis.replays.of_event[events] == NONE)[0]
    layer = places.layer[events]
    if (layer == NONE).all():
        yield from _repeats(events, look)
        return
    starts = run_starts(distinct(np.where(layer == NONE, NONE, places.forward_pass[events]), layer)[0])
    alike = defaultdict(list)
    for own in np.split(np.arange(len(events)), starts[1:]):
        alike[own[0] if layer[own[0]] == NONE else look[own].tobytes()].append(own)
    for runs in map(np.array, alike.values()):
        if layer[runs[0, 0]] == NONE:
            place = "Before" if runs[0, 0] == 0 else "After" if runs[0, -1] == len(events) - 1 else "Between"
            yield _Stretch(f"{place} the layers", events[runs])
        else:
            numbers = np.unique(layer[runs[:, 0]]).tolist()
            which = "Each of layers" if len(numbers) > 1 else "Layer"
            passes = f" ({len(runs)} times in all)" * (len(runs) > len(numbers))
            yield _Stretch(f"{which} {shorten(number_ranges(numbers), 80)}{passes}", events[runs])


def _repeats(events: Ints, look: Ints) -> Iterator[_Stretch]:
    """Yield the stretches of a step with no known layer: its longest repeat, and what is before and after."""
    if not (repeat := find_repeat(look)):
        yield _Stretch("All kernels", events[None])
        return
    before, repeated, after = np.split(events, [repeat.start, repeat.start + repeat.period * repeat.layers])
    yield from [_Stretch("Before the repeats", before[None])] * bool(len(before))
    yield _Stretch(f"Each of {repeat.layers:,} repeats", repeated.reshape(repeat.layers, repeat.period))
    yield from [_Stretch("After the repeats", after[None])] * bool(len(after))


def _table(tables: Tables, stretches: list[_Stretch], call_ns: Ints) -> pd.DataFrame:
    """Return a row for each kernel of each stretch. A stretch's first row has its heading."""
    analysis, ledger, gpu = tables.analysis, tables.analysis.ledger, tables.analysis.trace.gpu
    sizes = [stretch.events.shape[1] for stretch in stretches]
    first = np.concatenate([stretch.events[0] for stretch in stretches])
    events = np.concatenate([stretch.events.T.ravel() for stretch in stretches])
    repeats = np.repeat([len(stretch.events) for stretch in stretches], sizes)

    def mean(values: Floats | Ints) -> Floats:
        return ratio(sums(np.repeat(np.arange(len(first)), repeats), values, len(first)), repeats)

    ops = tables.ops.take(tables.op_rows.of_entry[ledger.of_event[first]]).reset_index(names="op_row")
    fraction = ratio(mean(tables.op_rows.work.roofline_us[ledger.of_event[events]]), mean(call_ns[events]) / 1000)
    names = [analysis.trace.names[name] for name in gpu.name[first].tolist()]
    headings = np.full(len(first), None)
    headings[np.cumsum([0, *sizes[:-1]])] = [
        f"{title}: {counted(own.shape[1], 'kernel')}, {duration(gpu.duration[own].sum() / len(own) / 1000)}"
        for title, own in stretches
    ]
    return ops[["op_row", "category", "input_dims"]].assign(
        heading=headings,
        kernel=texts(names),
        short_name=texts(analysis.classifier.classify(name).short_name for name in names),
        op=views.roles_or_ops(ops),
        part=pick(texts(PARTS), analysis.places.part[first], None),
        launched=np.where(analysis.replays.of_event[first] == NONE, "eagerly", "in a graph"),
        repeats=repeats,
        mean_us=mean(gpu.duration[events]) / 1000,
        roofline_time_fraction=np.where(ledger.is_main[first] & ~ops.assumption_refuted, fraction, np.nan),
    )
