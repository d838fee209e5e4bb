"""The measured step that a projection starts from: its ops, with their time and work."""

from collections import Counter
from functools import cached_property
from math import prod
from statistics import mode
from typing import TypeVar

import numpy as np
import pandas as pd
from msgspec.structs import replace

from perf_models import Attention, Collective, DType, Gemm, Indexer, Mla, Model
from perf_models.moe import Routed
from tracelens_graph.architectures.parallel import world_of
from tracelens_graph.architectures.roles import PARTS
from tracelens_graph.base.arrays import NONE, Ints, distinct, groups
from tracelens_graph.base.errors import TraceError
from tracelens_graph.classify import Category, Trait, categories_with, name_facts
from tracelens_graph.servers.step_load import Lengths
from tracelens_graph.shapes.ledger import Entry
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.tables import Tables
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.metadata import compute_units
from tracelens_graph.workloads.reading import at_step

Attending = Attention | Mla | Indexer
BLOCKS = ("attention", "linear_attention", "mlp", "experts")  # the parts that make up the layers

_LEAST_SHAPED = 0.8  # of the matrix products' time
_GET_SHAPES = (
    "Pass the model's config.json with --model-config (model_config= in analyze), pass the graphs' capture with "
    "--capture, or run the server under `tracelens-graph record`"
)
_Model = TypeVar("_Model", bound=Model)


class MeasuredOp:
    """Calls that do the same work in the same part of the model."""

    def __init__(self, analysis: Analysis, events: Ints, steps: int) -> None:
        """`events` are all its GPU events in so many steps."""
        ledger, first, durations = analysis.ledger, events[0], analysis.trace.gpu.duration[events]
        part, calls = analysis.places.part[analysis.calls.first_event[first]], max(int(ledger.is_main[events].sum()), 1)
        self.entry: Entry = ledger.entries[ledger.of_event[first]]
        self.part: str | None = None if part == NONE else PARTS[part]
        self.load = analysis.steps.load_of(analysis.steps.of_event[first])
        self.in_graph = bool(analysis.replays.of_event[first] != NONE)
        self.calls = calls / steps  # in one step
        self.kernels = len(events) / calls  # of one call
        self.call_us = int(durations.sum()) / 1000 / calls
        self.waves = _waves(analysis.trace, events[durations.argmax()])
        self.time_us = self.calls * self.call_us
        self.model, self.is_draft = self.entry.estimate.model, self.load.phase == "draft"
        attends = self.entry.category in (Category.SDPA_FWD, Category.MLA)
        self.reads_cache = attends and not name_facts(self.entry.label.kernel).helper  # with a model or without

    @property
    def collective(self) -> str | None:
        """Return the kind of collective, such as "all_reduce"; None for any other op."""
        if isinstance(self.model, Collective):
            return self.model.kind
        label = self.entry.label
        return (name_facts(label.kernel).collective or "unknown") if label.category == Category.COMMUNICATION else None

    def at_context(self, length: float) -> Attending | None:
        """Return the attention's work if its requests were this long, with its window or top-k applied."""
        if not self.entry.by_step:
            return None
        requests = self.load.requests or (round(self.model.lengths.queries) if isinstance(self.model, Attending) else 1)
        queries = self.load.queries or requests
        lengths = Lengths(requests, queries, max(round(requests * length), queries))
        phase = "decode" if self.load.phase == "unknown" else self.load.phase
        model = at_step(self.entry.by_step, replace(self.load, phase=phase, decode=lengths)).model
        return model if isinstance(model, Attending) else None


class MeasuredStep:
    """The median decode step of the largest batch. A verify step includes the draft model's steps after it."""

    def __init__(self, tables: Tables) -> None:
        """Raises TraceError if the trace has no decode step, shapes or known GPU."""
        analysis = tables.analysis
        like = _decode_steps(tables)
        batch = like[like.requests == like.requests.max()]
        batch = batch[batch.tokens == batch.tokens.max()]
        cycles = _with_drafts(analysis, batch.index.tolist())
        gpu_us = dict(zip(np.flatnonzero(analysis.selection.steps).tolist(), tables.steps.gpu_us, strict=True))
        times = [sum(gpu_us[step] for step in cycle) for cycle in cycles]
        # The mean of the middle one or two is the median, and their ops add up to it exactly.
        middle = [cycles[at] for at in np.argsort(times)[(len(times) - 1) // 2 : len(times) // 2 + 1]]
        events = np.flatnonzero(np.isin(analysis.steps.of_event, np.concatenate(middle)))
        ops = _ops_of(analysis, events, len(middle))
        _require_shapes(analysis, ops)
        if not (device := ops[0].entry.device):
            raise TraceError(
                f"{analysis.trace.path}: the GPU that it ran on is unknown. Name it, or give a file of its peaks, with "
                "--measured-device (device= in analyze)"
            )
        first, padded = batch.loc[middle[0][0]], like.dropna(subset="padded_tokens")
        self.analysis, self.ops, self.device = analysis, ops, device
        self.phase = str(first.phase)
        if self.phase == "unknown" and any(each.lengths.pairs > each.lengths.keys for each in self.attention):
            raise TraceError(
                f"{analysis.trace.path}: has no decode step to project. Its attention takes several new tokens of each "
                "sequence, as in a prefill or a diffusion model. Profile an LLM server while it decodes"
            )
        self.requests = int(first.requests)
        self.tokens = int(first.tokens)
        self.padded_tokens = None if pd.isna(first.padded_tokens) else int(first.padded_tokens)
        # The tokens and padded tokens of each step like this one, of any batch.
        self.paddings = frozenset(zip(map(int, padded.tokens), map(int, padded.padded_tokens), strict=True))
        self.step_times = tuple(times)  # of all steps with this batch
        # In the layers of all its passes; each ends in an all-reduce under tensor parallelism.
        self.blocks = _count_blocks(analysis, events) / len(middle)
        # Tokens that a request gains in a step; None where speculation hides it.
        self.accepted = _accepted(analysis, batch.index.tolist()) if first.tokens > first.requests else 1

        self.gpu_us = sum(op.time_us for op in ops)
        heads = [op.model for op in ops if op.part == "lm_head" and isinstance(op.model, Gemm)]
        # The LM head's product gives the hidden size, and this rank's share of the vocabulary.
        self.head = max(heads, key=lambda model: model.n * model.k, default=None)
        self.hidden = self.head.k if self.head else mode([model.k for model in self.models(Gemm)] or [0])
        outputs = (DType(model.out) for model in self.models(Gemm))
        self.activations = next((dtype for dtype in outputs if dtype.bits == 16), DType.BF16)
        self.expert_counts = {op.model.experts for op in ops if isinstance(op.model, Routed)}

    def models(self, kind: type[_Model]) -> list[_Model]:
        """Return the target model's work of one kind, the longest-running first."""
        ops = sorted(self.ops, key=lambda op: -op.time_us)
        return [op.model for op in ops if isinstance(op.model, kind) and not op.is_draft]

    @cached_property
    def attention(self) -> list[Attending]:
        """Return the target model's attention. Where the trace has no KV length, only the heads and dtypes hold."""
        found = (op.model or op.at_context(1) for op in self.ops if not op.is_draft)
        return [model for model in found if isinstance(model, Attending)]

    @cached_property
    def context_length(self) -> float | None:
        """Return the mean KV length, from the steps' annotations or else from the attention's work."""
        timed = [(op.load.decode, op.time_us) for op in self.ops if not op.is_draft]
        if stated := [(group.sk / group.requests, time) for group, time in timed if group and group.sk]:
            return float(np.average([length for length, _ in stated], weights=[time for _, time in stated]))
        keys = [op.model.lengths.keys for op in self.ops if isinstance(op.model, Attending)]
        return self.analysis.context_length or (max(keys) / self.requests if keys else None)

    @cached_property
    def tensor_parallel(self) -> int | None:
        """Return the measured size; None where the layers hold all-reduces over an unknown number of ranks."""
        served, facts = self.analysis.served, self.analysis.snapshot.facts
        if stated := (served and served.tensor_parallel) or facts.tensor_parallel:
            return stated
        sums_over_ranks = [op for op in self.ops if op.collective == "all_reduce"]
        if not sums_over_ranks:
            return 1
        named = [name_facts(op.entry.label.kernel).ranks for op in sums_over_ranks]
        named += [model.ranks for model in self.models(Collective) if model.kind == "all_reduce"]
        world = world_of(self.analysis.trace, self.analysis.steps.server, gpus=1)
        return next(filter(None, named), None if world.has_subgroups else world.size)


def _decode_steps(tables: Tables) -> pd.DataFrame:
    """Return the first rank's whole decode or verify steps, indexed like `Steps`."""
    steps = tables.steps.set_axis(np.flatnonzero(tables.analysis.selection.steps))
    steps = steps[(steps.gpu_us > 0) & ~steps.cut_off]
    steps = steps[steps["rank"] == steps["rank"].min()]
    found = steps[steps.phase.isin(("decode", "verify")) & steps.requests.notna()]
    if found.empty:
        found = _likely_decoding(tables.analysis, steps[(steps.phase == "unknown") & steps.padded_tokens.notna()])
    if found.empty:
        path, phases = tables.analysis.trace.path, ", ".join(sorted(set(steps.phase))) or "none"
        cause = (
            f"Their batch is unknown. {_GET_SHAPES}" if "unknown" in phases else "Profile the server while it decodes"
        )
        raise TraceError(f"{path}: has no whole decode step to project (phases of its steps: {phases}). {cause}")
    main: pd.DataFrame = found[found.phase == found.groupby("phase").gpu_us.sum().idxmax()]
    return main.assign(tokens=main.tokens.fillna(main.padded_tokens).fillna(main.requests))


def _likely_decoding(analysis: Analysis, unmarked: pd.DataFrame) -> pd.DataFrame:
    """Return the steps of the commonest batch, which is taken to be full. Beside replays, eager steps are prefill."""
    is_replayed = unmarked.index.isin(analysis.steps.of_event[analysis.replays.of_event != NONE])
    steps = unmarked[is_replayed] if is_replayed.any() else unmarked
    steps = steps[steps.padded_tokens.isin(steps.padded_tokens.mode()[:1])]
    return steps.assign(requests=steps.padded_tokens)


def _with_drafts(analysis: Analysis, chosen: list[int]) -> list[list[int]]:
    """Return each step with the draft steps after it. Those that lack some, as at the profile's end, are left out."""
    steps, cycles = analysis.steps, []
    for first in chosen:
        end = first + 1
        while end < len(steps) and analysis.selection.steps[end] and steps.load_of(end).phase == "draft":
            end += 1
        cycles.append(list(range(first, end)))
    lengths = Counter(map(len, cycles))
    usual = max(lengths, key=lambda length: (lengths[length], length))
    return [cycle for cycle in cycles if len(cycle) == usual]


def _ops_of(analysis: Analysis, events: Ints, steps: int) -> list[MeasuredOp]:
    call_part = analysis.places.part[analysis.calls.first_event[events]]
    group = distinct(analysis.ledger.of_event[events], call_part, analysis.replays.of_event[events] != NONE)[0]
    return [MeasuredOp(analysis, events[members], steps) for _, members in groups(group)]


def _waves(trace: Trace, event: int) -> float | None:
    """Return the blocks of the event's kernel, over the GPU's compute units."""
    grid, units = trace.geometries[trace.gpu.geometry[event]].grid, compute_units(trace.metadata)
    return prod(grid) / units if grid and units else None


def _require_shapes(analysis: Analysis, ops: list[MeasuredOp]) -> None:
    products = [op for op in ops if op.entry.category in categories_with(Trait.PRODUCT) and not op.is_draft]
    share = sum(op.time_us for op in products if op.model) / (sum(op.time_us for op in products) or 1)
    if share < _LEAST_SHAPED:
        refused = (message for code, message in analysis.diagnostics if code in ("config_mismatch", "capture_mismatch"))
        raise TraceError(
            f"{analysis.trace.path}: a projection needs shapes, and {1 - share:.0%} of the time of the decode step's "
            f"matrix products has none. {next(refused, _GET_SHAPES)}"
        )


def _count_blocks(analysis: Analysis, events: Ints) -> int:
    places = analysis.places
    events = events[(places.layer[events] != NONE) & np.isin(places.part[events], [*map(PARTS.index, BLOCKS)])]
    return len(distinct(places.forward_pass[events], places.layer[events], places.part[events])[1])


def _accepted(analysis: Analysis, chosen: list[int]) -> float | None:
    """Return the tokens that a request gains in a verify step: how fast the KV lengths grow."""
    decodes = [analysis.steps.load_of(step).decode for step in chosen]
    lengths = [each.sk / each.requests for each in decodes if each and each.sk]
    if len(lengths) < 3 or not decodes[0]:
        return None
    most = (decodes[0].sq or 0) / decodes[0].requests
    growth = [each for each in np.diff(lengths).tolist() if 0 < each <= most]  # any other has a new request
    return max(float(np.median(growth)), 1) if growth else None
