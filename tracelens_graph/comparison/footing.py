"""Makes two runs comparable: pairs steps of one phase and batch size, and weights both runs as the run before."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tracelens_graph.base.arrays import NONE, Floats
from tracelens_graph.base.text import counted
from tracelens_graph.comparison.notes import Note
from tracelens_graph.comparison.side import Side, Units
from tracelens_graph.options import SIDES

_ENOUGH = 0.75  # of one run's time in a phase: with less, a finer grouping would judge too little
_MOST = 0.5
_SAME_BATCH, _SAME_CONTEXT = 0.05, 0.1
_Kinds = Sequence[pd.DataFrame]  # before and after


@dataclass(frozen=True)
class Footing:
    unit: str  # "run", "step" or "replay"
    # For each side, by cell and part: `launches` and the times of `Units.usage` in us, per unit.
    usage: list[pd.DataFrame]
    groups: pd.DataFrame
    notes: list[Note]
    uses_cut_units: bool


def find_footing(sides: Sequence[Side]) -> Footing:
    if all(len(side.steps.kinds) for side in sides):
        units = [side.steps for side in sides]
        kinds, notes = _group_steps([_whole(each.kinds) for each in units])
        return _footing("step", sides, units, kinds, notes)
    units = [side.replays for side in sides]
    if all(side.replays.kinds.ns.sum() > _MOST * side.total_ns for side in sides):
        if grouped := _group_replays([_whole(each.kinds) for each in units]):
            return _footing("replay", sides, units, *grouped)
        counts = " and ".join(str(each.kinds.units.sum()) for each in units)
        note = Note(
            "different_work",
            f"The runs have {counts} replays, of graphs that cannot be paired, so their totals are compared. "
            "Profile the same batch sizes, each run with its capture, or annotate the steps.",
            inconclusive=True,
        )
    else:
        note = Note("assumed", "The runs do not both have steps or mostly replays: they are taken to do the same work.")
    usage = [_weighted(each, np.ones(len(each.kinds) + 1)) for each in units]
    return Footing("run", usage, _groups(units, [each.kinds.iloc[:0].assign(group="") for each in units]), [note], True)


def _whole(kinds: pd.DataFrame) -> pd.DataFrame:
    """Return the kinds that lost no events, if there are any: a step that lost some would look fast."""
    return kinds[kinds.whole] if kinds.whole.any() else kinds


def _group_steps(kinds: _Kinds) -> tuple[_Kinds, list[Note]]:
    """Return the kinds with a `group` column, and notes. Groups are by phase and, if possible, batch size."""
    notes, phases = [], [set(each.phase) for each in kinds]
    if not phases[0] & phases[1]:
        before, after = (", ".join(sorted(each)) for each in phases)
        message = f"The runs share no phase ({before} before, {after} after), so their mean steps are compared."
        notes.append(Note("different_work", message, inconclusive={"unknown"} not in phases))
        kinds = [each.assign(phase="any phase") for each in kinds]
    labels = [each.phase.astype(object) for each in kinds]
    for phase in sorted(set(kinds[0].phase) & set(kinds[1].phase)):
        own = [each[each.phase == phase] for each in kinds]
        ways = (_by_size(own, columns, f"{phase}, ") for columns in (["requests", "tokens"], ["padded_tokens"]))
        if found := next((way for way in ways if way and _coverage(own, way) >= _ENOUGH), None):
            for label, finer in zip(labels, found, strict=True):
                label[finer.index] = finer
        else:
            notes += _size_notes(own, "tokens", f"{phase} steps")
        notes += _context_notes(own, phase)
    return [each.assign(group=label) for each, label in zip(kinds, labels, strict=True)], notes


def _group_replays(kinds: _Kinds) -> tuple[_Kinds, list[Note]] | None:
    """Return the kinds with a `group` column, and notes; None if the graphs cannot be paired.

    Every graph of one run needs a partner, since one without may be the one that changed.
    """
    fingerprints = ([each[name] for each in kinds] for name in ("shapes", "kernels"))
    ways = [_by_size(kinds, ["padded_tokens"], ""), *(way for way in fingerprints if all(w.all() for w in way))]
    if found := next((way for way in ways if way and _coverage(kinds, way) == 1), None):
        if found is not ways[0]:
            graphs = zip(SIDES, kinds, found, strict=True)
            named = [
                (key, f"graph {n} {side}") for side, k, keys in graphs for key, n in zip(keys, k.graph, strict=True)
            ]
            found = [keys.map(dict(reversed(named))) for keys in found]
        return [each.assign(group=label) for each, label in zip(kinds, found, strict=True)], []
    counts = [each.groupby("graph", sort=False).units.sum().tolist() for each in kinds]
    fewest, most = sorted(map(len, counts))
    if most == 1 or counts[0] == counts[1] or (fewest == 1 and sum(counts[0]) == sum(counts[1])):
        note = Note("assumed", "The graphs differ between the runs; a replay is taken to do the same work in both.")
        notes = [note, *_size_notes(kinds, "padded_tokens", "replays")]
        return [each.assign(group="any graph") for each in kinds], notes
    return None


def _by_size(kinds: _Kinds, columns: list[str], prefix: str) -> "list[pd.Series[str]] | None":
    """Return a label for each kind from its batch size; None if any size is unknown."""

    def label(sizes: list[int]) -> str:
        known = (counted(n, name[:-1].replace("_", " ")) for name, n in zip(columns, sizes, strict=True) if n != NONE)
        return prefix + ", ".join(known)

    if any((each[columns] == NONE).all(axis=1).any() for each in kinds):
        return None
    return [pd.Series(list(map(label, each[columns].to_numpy().tolist())), each.index, str) for each in kinds]


def _coverage(kinds: _Kinds, labels: "Sequence[pd.Series[str]]") -> float:
    """Return the share of the time whose label occurs in both runs, for the run where it is larger."""
    pairs = zip(kinds, labels, reversed(labels), strict=True)
    return float(max(each.ns[own.isin(other)].sum() / max(each.ns.sum(), 1) for each, own, other in pairs))


def _means(kinds: _Kinds, column: str) -> list[float]:
    known = [each[each[column] > 0] for each in kinds]
    return [float(np.average(each[column], weights=each.units)) if len(each) else np.nan for each in known]


def _size_notes(kinds: _Kinds, column: str, what: str) -> Iterator[Note]:
    """Yield a note on unequal batch sizes. Only smaller ones after can hide a slowdown, and are inconclusive."""
    before, after = _means(kinds, column)
    if abs(after / before - 1) > _SAME_BATCH:
        message = f"The {what} have other batch sizes, {before:,.1f} tokens on average before and {after:,.1f} after"
        yield Note("different_work", f"{message}, so the change is not one of speed alone.", after < before)
    elif after > 0 and before > 0:
        yield Note("assumed", f"Too few {what} have the same batch size in both runs, so their means are compared.")


def _context_notes(kinds: _Kinds, phase: str) -> Iterator[Note]:
    before, after = _means(kinds, "context")
    if abs(after / before - 1) > _SAME_CONTEXT:
        message = f"The mean KV length of the {phase} steps is {before:,.0f} before and {after:,.0f} after"
        yield Note("different_context", f"{message}; attention's time changes with it.")


def _footing(unit: str, sides: Sequence[Side], units: Sequence[Units], kinds: _Kinds, notes: list[Note]) -> Footing:
    groups = _groups(units, kinds)
    shared = groups.dropna(subset="delta_us").set_index("group")
    used = [each[each.group.isin(shared.index)] for each in kinds]
    all_used = all(len(own) == len(each.kinds) for own, each in zip(used, units, strict=True))
    as_run = all_used and shared.before_count.equals(shared.after_count)
    mix = shared.before_count / (1 if as_run else shared.before_count.sum())
    usage = []
    notes += _too_little_shared(unit, kinds, used)
    for name, side, each, own in zip(SIDES, sides, units, used, strict=True):
        weights = np.zeros(len(each.kinds) + 1)
        weights[own.index] = (mix / shared[f"{name}_count"])[own.group]
        if unit == "replay":  # the work between replays has no step to go with, so all replays share it
            weights[NONE] = 1 if as_run else 1 / each.kinds.units.sum()
        usage.append(_weighted(each, weights))
        notes += _left_out(name, unit, side, each.kinds, own)
    if len(shared) > 1 and not np.allclose(mix / mix.sum(), shared.after_count / shared.after_count.sum()):
        notes.append(Note("different_mix", f"The runs mix their {unit}s differently; both are weighted as before."))
    if unit == "replay" and not as_run:
        notes.append(
            Note("assumed", "With no steps in both runs, a replay is the unit; other work is spread over them.")
        )
    return Footing("run" if as_run else unit, usage, groups, notes, not all(own.whole.all() for own in used))


def _too_little_shared(unit: str, kinds: _Kinds, used: _Kinds) -> Iterator[Note]:
    """Yield an inconclusive note if most of a run is in a phase, or in new graphs, that the other lacks."""
    if unit == "step":
        shares = [each.ns[each.phase.isin(used[0].phase)].sum() / max(each.ns.sum(), 1) for each in kinds]
    else:
        shares = [used[1].ns.sum() / max(kinds[1].ns.sum(), 1)]
    if min(shares) < _MOST and all(each.ns.sum() for each in kinds):
        yield Note(
            "different_work",
            f"Most of a run's time is in {unit}s of a kind that the other lacks. Profile the same load twice, or "
            "narrow both runs with --steps or --phase.",
            inconclusive=True,
        )


def _weighted(units: Units, weights: Floats) -> pd.DataFrame:
    weight = weights[units.usage.kind]
    times = {f"{time}us": units.usage[f"{time}ns"] * weight / 1000 for time in ("", "exclusive_", "needed_")}
    usage = units.usage.assign(**times, launches=units.usage.launches * weight)
    return usage[weight > 0].groupby(["cell", "part"])[[*times, "launches"]].sum()


def _groups(units: Sequence[Units], kinds: _Kinds) -> pd.DataFrame:
    """Return a row per group, with the mean time of one step or replay."""
    columns: dict[str, pd.Series[Any]] = {}
    needed: dict[str, pd.Series[Any]] = {}
    for name, each, own in zip(SIDES, units, kinds, strict=True):
        shown = each.usage.groupby("kind")[["ns", "needed_ns"]].sum().reindex(own.index, fill_value=0)
        totals = shown.assign(units=own.units).groupby(own.group, sort=False).sum()
        needed[f"{name}_needed_us"] = totals.needed_ns / totals.units / 1000
        columns |= {f"{name}_count": totals.units, f"{name}_us": totals.ns / totals.units / 1000}
    table = pd.concat(list(columns.values()), keys=list(columns), axis=1, sort=False).rename_axis("group").reset_index()
    counts = {f"{name}_count": table[f"{name}_count"].fillna(0).astype(np.int64) for name in SIDES}
    table = table.assign(**counts, delta_us=table.after_us - table.before_us)
    return table.assign(**{name: time.reindex(table.group).to_numpy() for name, time in needed.items()})


def _left_out(name: str, unit: str, side: Side, kinds: pd.DataFrame, used: pd.DataFrame) -> Iterator[Note]:
    cut = int(kinds.units.sum() - _whole(kinds).units.sum())
    unpaired = int(kinds.units.sum() - used.units.sum()) - cut
    outside_ns = side.total_ns - kinds.ns.sum() if unit == "step" else 0
    parts = [f"{counted(cut, unit)} cut off or with lost events"] if cut else []
    parts += [f"{counted(unpaired, unit)} of a kind that the other run lacks"] if unpaired else []
    parts += ["work launched before the first step"] if outside_ns else []
    if parts:
        share = (kinds.ns.sum() - used.ns.sum() + outside_ns) / max(side.total_ns, 1)
        yield Note("left_out", f"{share:.1%} of the GPU time {name} is left out: {', '.join(parts)}.")
