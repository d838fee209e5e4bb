"""Reasons to distrust a comparison: damage, runs that do different work, and loose matches."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tracelens_graph.base.text import shorten
from tracelens_graph.comparison.footing import Footing
from tracelens_graph.comparison.identity import other_model
from tracelens_graph.comparison.notes import Note
from tracelens_graph.comparison.side import Side
from tracelens_graph.options import SIDES

_SAME_LENGTH = 0.05
_FEW_LOST, _MANY_LOST = 0.01, 0.1
_NEARLY_ALL = 0.9
# What a report's own diagnostics mean here: whether its totals can no longer be trusted.
_PASSED_ON = {
    **dict.fromkeys(("truncated", "lost_events"), True),
    **dict.fromkeys(("bad_timestamps", "capture_mismatch", "option_conflict", "no_match"), False),
}


def doubts(sides: Sequence[Side], footing: Footing, ops: pd.DataFrame) -> list[Note]:
    notes = [*_damage(sides, footing), *_lost_events(sides, footing)]
    if all(usage.us.sum() for usage in footing.usage):
        before, after = sides
        notes += other_model(before.identity, after.identity, None if before.by_kernel or after.by_kernel else ops)
    notes += footing.notes
    if not any(note.code in ("different_work", "different_model", "no_gpu_events") for note in notes):
        notes += [*_other_length(ops, footing), *_vanished_work(ops)]
    return [*notes, *_other_launching(*sides), *_loose_matches(ops)]


def _damage(sides: Sequence[Side], footing: Footing) -> Iterator[Note]:
    for name, side, usage in zip(SIDES, sides, footing.usage, strict=True):
        if not usage.us.sum():
            yield Note("no_gpu_events", f"The run {name}, {side.name}, has no GPU time to compare.", inconclusive=True)
        for code, message in side.diagnostics:
            if code in _PASSED_ON:
                yield Note(code, f"{name.capitalize()}: {message}", _PASSED_ON[code])


def _lost_events(sides: Sequence[Side], footing: Footing) -> Iterator[Note]:
    before, after = (side.lost_share for side in sides)
    uneven = abs(after - before) > (_FEW_LOST if footing.uses_cut_units else _MANY_LOST)
    if uneven or (footing.uses_cut_units and min(before, after) > _MANY_LOST):
        yield Note(
            "lost_gpu_events",
            f"The profiler lost about {before:.0%} of the GPU events before and {after:.0%} after. Profile fewer "
            "steps, and let the GPU finish before the profiler stops.",
            inconclusive=uneven or min(before, after) > 0.5,
        )


def _other_length(ops: pd.DataFrame, footing: Footing) -> Iterator[Note]:
    """Yield a note if most ops run more or less often after: a run is longer, or a step was cut off."""
    both = ops[(ops.before_launches > 0) & (ops.after_launches > 0)]
    if both.empty:
        return
    both = both.assign(factor=both.after_launches / both.before_launches).sort_values("factor")
    weight = (both.before_us + both.after_us).cumsum().to_numpy()
    factor = float(both.factor.iloc[int(np.searchsorted(weight, weight[-1] / 2))])
    if min(abs(factor - 1), (both.factor - 1).abs().median()) <= _SAME_LENGTH:
        return
    message = f"Most ops run {factor:.2f} times as often after"
    if footing.groups.empty:
        advice = "Mark the steps with the profiler's step(), or profile as many in both."
        yield Note("different_work", f"{message}, so the runs seem to differ in length. {advice}", inconclusive=True)
    else:  # less work in a step could hide a slowdown; more work is one
        cause = "the model has changed, or the profiler stopped in mid-step; leave such a step out with --steps"
        yield Note("different_work", f"{message}, in like steps or replays: {cause}.", inconclusive=factor < 1)


def _vanished_work(ops: pd.DataFrame) -> Iterator[Note]:
    gone, new = ops.before_us[ops.after_launches == 0].sum(), ops.after_us[ops.before_launches == 0].sum()
    if (share := (gone - new) / ops.before_us.sum()) > _NEARLY_ALL:
        message = f"{share:.0%} of the time before is in kernels that are gone after, with nothing in their place."
        yield Note("different_work", f"{message} Check that the run after did its work.", inconclusive=True)


def _other_launching(before: Side, after: Side) -> Iterator[Note]:
    if abs(after.replayed_share - before.replayed_share) > 0.5 and max(before.gap_share, after.gap_share) >= 0.01:
        yield Note(
            "different_launching",
            f"Graphs replay {before.replayed_share:.0%} of the time before and {after.replayed_share:.0%} after. Gaps "
            "inside replays count and those between eager launches do not, so also compare the steps' wall_us.",
        )


def _loose_matches(ops: pd.DataFrame) -> Iterator[Note]:
    time_us = ops.before_us + ops.after_us
    loose = ~ops.matched_by.astype(str).str.startswith(("op_and_shape", "only_", "shape"))
    if time_us.sum() and (share := time_us[loose].sum() / time_us.sum()) >= 0.01:
        largest = shorten(str(ops.op[loose].iloc[time_us[loose].argmax()]), 50)
        yield Note(
            "matched_without_shapes",
            f"{share:.0%} of the time has no recorded shapes in one run or both, and is matched by name (largest: "
            f"{largest}). Give each run its capture, and profile with record_shapes.",
        )
