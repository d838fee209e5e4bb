"""Tells the user which replays have no shapes, why, and what was assumed for the others."""

from collections import Counter

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.text import counted
from tracelens_graph.graphs.captures.library import Library
from tracelens_graph.graphs.choosing.choice import Outcome
from tracelens_graph.graphs.choosing.matching import Match
from tracelens_graph.trace.steps import Steps

_RECORD = "run the server under `tracelens-graph record`"
_MESSAGES = {
    Outcome.ASSUMED_PADDING: (
        "assumed",
        "For {replays}, the shapes are those of the next captured batch size that has the same kernels ({captures}). "
        "No grid confirms that size: if the server also had a graph between the two, pass its capture too.",
    ),
    Outcome.ASSUMED_SIZE: (
        "assumed",
        "For {replays}, no step annotation and no grid shows the batch size, so the one captured graph with the same "
        "kernels is taken to be the one that ran ({captures}). If the server had other sizes, pass their captures too.",
    ),
    Outcome.NO_MATCH: (
        "graph_not_captured",
        "No captured graph has the kernels and grids of {replays}, so their shapes are unknown. "
        "Pass the captures of all batch sizes with --capture.",
    ),
    Outcome.OTHER_SIZE: (
        "graph_not_captured",
        "The capture has the kernels of {replays} only for other batch sizes, so their shapes are unknown. "
        "Pass the captures of all batch sizes with --capture.",
    ),
    Outcome.AMBIGUOUS: (
        "ambiguous_graph",
        "Nothing in the trace settles which captured graph ran in {replays}, so their shapes are unknown. Profile with "
        "the server's step annotations, or run it under `tracelens-graph record`, which marks each graph.",
    ),
}
_MISMATCH = (
    "capture_mismatch",
    "No captured graph has the kernels and grids of {replays}, so the capture is not used: it is of another model, "
    "build or batch size. Pass the capture of the run that was profiled with --capture.",
)
_LISTED = 3


def explain(
    matches: list[Match],
    counts: list[int],
    library: Library,
    steps: Steps,
    diagnostics: Diagnostics,
    *,
    has_config: bool,
) -> None:
    """Adds a diagnostic for each outcome other than a plain link. `counts` are the replays of each match."""
    replays: Counter[Outcome] = Counter()
    for match, count in zip(matches, counts, strict=True):
        replays[match.outcome] += count
    if Outcome.NO_CAPTURE in replays:
        ranks = sorted({match.rank for match in matches if match.outcome is Outcome.NO_CAPTURE})
        text = _no_capture(replays.pop(Outcome.NO_CAPTURE), ranks, library, has_config, steps.is_training)
        advice = steps.server.rank_advice if library.of_other_ranks else steps.server.capture_advice
        diagnostics.add("no_capture", f"{text} {advice}".strip())
    messages = {Outcome.NO_MATCH: _MISMATCH} if set(replays) == {Outcome.NO_MATCH} else _MESSAGES
    for outcome, (code, text) in messages.items():
        if outcome in replays:
            names = [match.graph.name for match in matches if match.outcome is outcome and match.graph]
            diagnostics.add(code, text.format(replays=counted(replays[outcome], "replay"), captures=_some(names)))
    ops = {op for graph in library.graphs for launch in graph.program.launches for op in [launch.op] if op}
    if matches and library.graphs and not any(op.has_tensors for op in ops):
        diagnostics.add(
            "capture_without_shapes",
            "The capture has no op with input shapes. Record it with record_shapes=True and with host activity.",
        )


def _no_capture(replays: int, ranks: list[int], library: Library, has_config: bool, is_training: bool) -> str:
    lack = "shapes only where the config gives them" if has_config else "no op and no shapes"
    start = f"The kernels of {counted(replays, 'graph replay')} have {lack}"
    others = f"or {_RECORD}" if has_config else f"{_RECORD}, or pass the model's config.json with --model-config"
    if is_training:  # a config describes only a served model
        others = "or run the program under `tracelens-graph record`"
    ways = f"Pass a profile of the graphs' capture with --capture, {others}."
    if library.of_other_ranks:
        return (
            f"{start}: no capture is of rank {_some(list(map(str, ranks)))}. If the ranks run equal shards of the same "
            f"layers, name that file: --capture {library.of_other_ranks[0]}. "
            f"Otherwise {others.removeprefix('or ')}."
        )
    if library.files:
        return f"{start}: no whole graph capture is in {_some([path.name for path in library.files])}. {ways}"
    return f"{start}{', since there is no' if has_config else ' without a'} capture. {ways}"


def _some(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:_LISTED]) + f" and {len(names) - _LISTED:,} more" * (len(names) > _LISTED)
