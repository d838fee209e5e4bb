"""The steps table, and the phases table that sums it up."""

import numpy as np
import pandas as pd

from tracelens_graph.base.arrays import NONE, Bools, Floats, Ints, pick, sums
from tracelens_graph.base.grouping import grouped
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import integers, optional, ratio, texts
from tracelens_graph.tables.gaps import Gaps
from tracelens_graph.tables.losses import Losses
from tracelens_graph.tables.work import Work

_LEAST_MODELLED_PERCENT = 50  # below it, a speed of light would mostly repeat the measured speed
_PERCENTILES = (50, 90, 99)
_STEP_TEXTS = ("phase", "annotation")


def steps_table(analysis: Analysis, work: Work, gaps: Gaps, losses: Losses) -> pd.DataFrame:
    steps, gpu = analysis.steps, analysis.trace.gpu
    slot = steps.of_event + 1  # events before the first step fall into slot 0, which is dropped

    def per_step(values: Ints | Floats, slots: Ints = slot) -> Floats:
        return np.asarray(sums(slots, values, len(steps) + 1)[1:], np.float64)

    def of_calls(per_call: Floats) -> Floats:
        return per_step(np.nan_to_num(per_call).take(analysis.ledger.of_event) * analysis.ledger.is_main)

    tokens = optional(load.tokens for load in steps.loads)[steps.load]
    padded = padded_tokens(analysis)
    gpu_us, (wall_us, is_timed) = per_step(gpu.duration) / 1000, _wall_us(analysis, losses)
    stall_us = per_step(gaps.length * gaps.is_stall, slot[gaps.before]) / 1000
    steady_us = np.where(wall_us > stall_us, wall_us - stall_us, wall_us)
    unmodelled = np.isnan(work.roofline_us).take(analysis.ledger.of_event)
    modelled_percent = 100 - ratio(per_step(gpu.duration * unmodelled) / 10, gpu_us)
    # A kernel with no roofline counts as it ran, so the speed of light never claims what nobody modelled.
    rest_us = per_step(analysis.timing.exclusive * unmodelled) / 1000
    steady_us[~is_timed | ((losses.lost > 0) & (stall_us > 0))] = np.nan  # lost events look like a stall
    rest_us[losses.is_cut | ~(modelled_percent >= _LEAST_MODELLED_PERCENT)] = np.nan
    known = np.where(np.isnan(rest_us), np.nan, 1)
    per_second = np.where(tokens == NONE, np.nan, tokens * 1e6)

    def speed_of_light(roofline_us: Floats) -> Floats:
        # Overlap and the cache can beat the rooflines' sum, and what ran is possible.
        least_us = of_calls(roofline_us) + rest_us
        return ratio(per_second, np.where(steady_us < least_us, steady_us, least_us))

    table = pd.DataFrame(
        {
            "step": steps.number.astype(np.int64),
            "rank": steps.rank.astype(np.int64),
            "phase": steps.phase,
            "requests": integers(optional(load.requests for load in steps.loads)[steps.load]),
            "tokens": integers(tokens),
            "padded_tokens": integers(padded),
            "padding_percent": np.where((padded >= tokens) & (tokens > 0), 100 - ratio(100.0 * tokens, padded), np.nan),
            "wall_us": wall_us,
            "host_us": (steps.end - steps.start)
            / (1000 if len(analysis.trace.api) or not steps.are_inferred else np.nan),
            "gpu_us": gpu_us,
            "idle_us": np.where(np.isnan(wall_us), np.nan, per_step(gaps.length, slot[gaps.before]) / 1000),
            "one_off_stall_us": stall_us,
            "modelled_percent": modelled_percent,
            "tokens_per_s": ratio(per_second, steady_us),
            "roofline_tokens_per_s": speed_of_light(work.roofline_us),
            "roofline_tokens_per_s_min": speed_of_light(work.longest_roofline_us),
            "roofline_tokens_per_s_max": speed_of_light(work.shortest_roofline_us),
            "mfu_percent": ratio(100 * of_calls(work.compute_us), steady_us * _gpus_per_rank(analysis)) * known,
            "bandwidth_percent": ratio(100 * of_calls(work.memory_us), steady_us * _gpus_per_rank(analysis)) * known,
            "annotation": texts(steps.annotation),
            "cut_off": losses.is_cut,
        }
    )
    return table[analysis.selection.steps].reset_index(drop=True)


def padded_tokens(analysis: Analysis) -> Ints:
    """Per step, the batch that its graphs were captured with; NONE where nothing says."""
    by_capture = pick(optional(graph.tokens for graph in analysis.replays.graphs), analysis.graph_of_event)
    by_config = pick(optional(op.tokens for op in analysis.roles.ops), analysis.roles.of_event)
    padded = np.full(len(analysis.steps) + 1, NONE, np.int64)
    np.maximum.at(padded, analysis.steps.of_event + 1, np.where(by_capture == NONE, by_config, by_capture))
    return padded[1:]


def _gpus_per_rank(analysis: Analysis) -> Ints:
    ranks = np.array([rank for rank, _ in analysis.timing.gpus], np.int64)
    return np.searchsorted(ranks, analysis.steps.rank, "right") - np.searchsorted(ranks, analysis.steps.rank)


def _wall_us(analysis: Analysis, losses: Losses) -> tuple[Floats, Bools]:
    """Return each step's time from its first GPU event to the next step's, and whether both of those are seen.

    The last step ends with its own last event.
    """
    steps, gpu = analysis.steps, analysis.trace.gpu
    slot = np.where(gpu.timed, steps.of_event + 1, 0)
    first, last = (np.full(len(steps) + 1, limit) for limit in (np.iinfo(np.int64).max, np.iinfo(np.int64).min))
    np.minimum.at(first, slot, gpu.start)
    np.maximum.at(last, slot, gpu.start + gpu.duration)
    active = np.flatnonzero(first[1:] <= last[1:])
    start, end = first[1:][active], last[1:][active]
    followed = (steps.rank[active[1:]] == steps.rank[active[:-1]]) & (start[1:] >= start[:-1])
    end[:-1] = np.where(followed, start[1:], end[:-1])
    wall_us = np.full(len(steps), np.nan)
    wall_us[active] = (end - start) / 1000
    has_end = ~losses.is_cut
    starts_missed = np.cumsum(losses.lacks_start)  # also by steps that have lost all their events
    has_end[active[:-1][followed]] = (starts_missed[active[1:]] == starts_missed[active[:-1]])[followed]
    return wall_us, has_end & ~losses.lacks_start


def phases_table(steps: pd.DataFrame) -> pd.DataFrame:
    """A row per phase, over the steps that have GPU events. Percentiles leave out cut steps, unless all are cut."""
    columns = ["phase", "steps", "mean_requests", "mean_tokens", "padding_percent"]
    columns += [f"{time}_p{share}_us" for time in ("wall", "gpu") for share in _PERCENTILES]
    rates = [name for name in steps.columns if "tokens_per_s" in name]
    columns += [*rates, "mfu_percent", "bandwidth_percent"]
    rows, active = [], steps[steps.wall_us.notna()]
    figures = {name: active[name].to_numpy(float, na_value=np.nan) for name in active if name not in _STEP_TEXTS}
    for phase, at in sorted(grouped(range(len(active)), active.phase.tolist().__getitem__).items()):
        own = {name: column[at] for name, column in figures.items()}
        is_whole = (own["cut_off"] == 0) | own["cut_off"].all()
        rows.append(
            (
                *(phase, len(at), *(_weighted(own[count], np.ones(len(at))) for count in ("requests", "tokens"))),
                _weighted(own["padding_percent"], own["padded_tokens"]),
                *(us for time in ("wall_us", "gpu_us") for us in np.percentile(own[time][is_whole], _PERCENTILES)),
                *(_phase_rate(own[rate], own["tokens_per_s"], own["tokens"]) for rate in rates),
                *(_weighted(own[use], own["wall_us"] - own["one_off_stall_us"]) for use in columns[-2:]),
            )
        )
    return pd.DataFrame(rows, columns=columns)


def _phase_rate(rate: Floats, measured: Floats, tokens: Floats) -> float:
    """Return a phase's tokens a second. A speed of light is the measured rate times the headroom of the steps that
    have both, since a mean over other steps could fall below the measured one."""

    def mean(rates: Floats, steps: Bools | slice = slice(None)) -> float:
        return _weighted(rates[steps], ratio(tokens[steps], rates[steps]))

    both = ~np.isnan(rate) & ~np.isnan(measured)
    return mean(rate, both) * float(ratio(mean(measured), mean(measured, both))) if both.any() else mean(rate)


def _weighted(values: Floats, weights: Floats) -> float:
    known = ~np.isnan(values) & ~np.isnan(weights)
    return float(ratio((values * weights)[known].sum(), weights[known].sum()))
