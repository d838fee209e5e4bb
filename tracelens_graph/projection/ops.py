"""Each op of the step after the change, with the ops that the change adds."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import log2

from perf_models import Attention, Collective, DType, Gemm, GroupedGemm, Mla, Model, Moe, Quantize, Transfer
from perf_models.dtypes import size_of
from perf_models.moe import Routed
from tracelens_graph.classify import Category, name_facts
from tracelens_graph.projection import formats, timing
from tracelens_graph.projection.formats import Product, inputs_of, weights_of
from tracelens_graph.projection.links import link_of
from tracelens_graph.projection.measured import BLOCKS, Attending, MeasuredOp, MeasuredStep
from tracelens_graph.projection.scenario import Scenario
from tracelens_graph.projection.sizes import Resizer
from tracelens_graph.projection.timing import Ranged, Rework
from tracelens_graph.shapes.ledger import is_synthetic

_LONGEST_CONTEXT = 2**24
_LEAST_EXPLAINED = 0.25  # of an attention's time, where only that time hints at its KV length
_QUANTISE_LATENCY_US = Ranged(2, 0, 4)  # none where a compiler fuses it into the norm before it


@dataclass(frozen=True)
class ProjectedOp:
    name: str
    category: str
    part: str | None
    phase: str
    calls: float
    before_us: float  # of all its calls
    after_us: Ranged
    how: str
    source: MeasuredOp | None = None  # None for an op that the change adds
    work: Rework | None = None


class OpProjector:
    def __init__(self, step: MeasuredStep, scenario: Scenario) -> None:
        self._step, self._scenario, self._resizer = step, scenario, Resizer(step, scenario)
        self._measured, self._target = timing.comparable(step.device, scenario.device)
        self._quantisable = formats.quantisable(step)
        products = self._quantisable.values()
        was_narrow = any(inputs_of(model).bits < 16 for model in products)
        self._drops_quantising = was_narrow and all(inputs_of(self._in_format(each)).bits >= 16 for each in products)

    def ops(self) -> list[ProjectedOp]:
        kept = [self._project(op) for op in self._step.ops]
        return [*kept, *self._added_quantising(kept), *self._added_collectives()]

    def _project(self, op: MeasuredOp) -> ProjectedOp:
        label, work = op.entry.label, None
        if op.collective:
            time, how = self._collective(op)
        elif self._drops_quantising and op.entry.category == Category.QUANT and op.part in BLOCKS and not op.is_draft:
            time, how = Ranged.around(0), "removed: the products take 16-bit inputs"
        elif works := self._works(op):
            spans = [timing.call_time(op, each, self._measured, self._target) for each in works]
            work, time = works[0], Ranged.around(*(value for span in spans for value in span))
            how = _describe(work, self._measured != self._target)
        else:
            growth, per_query = self._resizer.unmodelled_growth(op), self._resizer.key_growth(op, None)
            time = timing.unmodelled_time(op, growth, per_query, self._measured, self._target)
            is_kept = op.call_us <= timing.latency_us(op) or time.least == time.most
            how = "no model: kept" if is_kept else "no model: partly follows the sizes and the GPU"
        name = label.role or (name_facts(label.kernel).short_name if is_synthetic(label.op) else label.op)
        after_us = time.times(op.calls)
        return ProjectedOp(name, label.category, op.part, op.load.phase, op.calls, op.time_us, after_us, how, op, work)

    def _works(self, op: MeasuredOp) -> list[Rework]:
        """Return the likely change of the op's work, and then the others that the measurement leaves possible."""
        works = []
        for before in self._measured_work(op):
            for hot_set in (False, True) if isinstance(before, Routed) else (False,):
                after = resized = self._resizer.resize(op, before, hot_set=hot_set)
                if isinstance(resized, Product) and op in self._quantisable:
                    after = self._in_format(resized)
                after = formats.with_cache(after, self._scenario.kv_dtype, self._step.activations)
                works.append(Rework(before, resized, after, self._resizer.key_growth(op, before)))
        return works

    def _in_format(self, model: Product) -> Product:
        return formats.with_weights(model, self._scenario.weights, self._target, self._step.activations)

    def _measured_work(self, op: MeasuredOp) -> list[Model]:
        """Return what the call did, the likeliest first. Where the trace leaves that open, its time tells."""
        model = op.model
        if isinstance(model, GroupedGemm | Moe) and model.counted_experts is None:
            return self._experts_that_fit(op, model)
        if model is None and op.at_context(1):
            busy_us = max(op.call_us - timing.latency_us(op), op.call_us / 4)
            return [self._attention_that_fits(op, busy_us * share) for share in (1, _LEAST_EXPLAINED)]
        return [] if model is None or isinstance(model, Transfer) else [model]

    def _experts_that_fit(self, op: MeasuredOp, model: GroupedGemm | Moe) -> list[Model]:
        """A call too fast for uniform routing read fewer experts: as many as its time allows, or fewer still."""
        if timing.work_us(model, self._measured, unpacking=0) <= op.call_us:
            return [model]
        fewest = max(model.active_experts_range[0], 1)
        busy_us = op.call_us - timing.latency_us(op)
        most = self._largest_within(lambda count: replace(model, counted_experts=count), model.experts, busy_us)
        return [replace(model, counted_experts=max(count, fewest)) for count in (most, round(most * 0.75))]

    def _attention_that_fits(self, op: MeasuredOp, time_us: float) -> Model:
        def at(length: int) -> Model:
            model = op.at_context(length)
            assert model is not None
            return model

        return at(self._largest_within(at, _LONGEST_CONTEXT, time_us))

    def _largest_within(self, work_of: Callable[[int], Model], most: int, time_us: float) -> int:
        sizes = range(1, most + 1)
        return max(bisect_right(sizes, time_us, key=lambda size: timing.work_us(work_of(size), self._measured)), 1)

    def _collective(self, op: MeasuredOp) -> tuple[Ranged, str]:
        """A measured collective changes by as much as the link's model does."""
        step, scenario = self._step, self._scenario
        if scenario.tensor_parallel == 1 and scenario.split != 1:
            return Ranged.around(0), "removed: one GPU"
        rows = step.padded_tokens or step.tokens
        size = op.model.message_bytes if isinstance(op.model, Collective) else self._hidden_bytes(rows)
        kind = "all_reduce" if op.collective == "all_reduce" else "all_gather"
        before = link_of(step.device, max(step.tensor_parallel or 1, 2)).time(kind, size)
        after = link_of(scenario.device, max(scenario.tensor_parallel or 1, 2))
        pairs = list(zip(before, after.time(kind, size * self._resizer.row_growth(op)), strict=True))
        added = [max(op.call_us + new - old, op.call_us * min(new / old, 1)) for old, new in pairs]
        time = Ranged.around(*added, *(op.call_us * new / old for old, new in pairs))
        return time, "kept" if time.least == time.most else "follows the message and the link"

    def _added_quantising(self, kept: list[ProjectedOp]) -> Iterator[ProjectedOp]:
        """Yield a kernel for each product whose input is now narrow."""
        for op in kept:
            before, after = (op.work.before, op.work.after) if op.work else (None, None)
            if isinstance(before, Product) and isinstance(after, Product):
                if not inputs_of(after).bits < 16 <= inputs_of(before).bits:
                    continue
                rows, width = _input_shape(after)
                work = Quantize(rows=rows, width=width, x=self._step.activations, out=inputs_of(after))
                time = timing.total(_QUANTISE_LATENCY_US, Ranged.around(timing.work_us(work, self._target)))
                how = f"added: quantises the products' inputs to {inputs_of(after)}"
                yield ProjectedOp("quantize", Category.QUANT, op.part, op.phase, op.calls, 0, time.times(op.calls), how)

    def _added_collectives(self) -> Iterator[ProjectedOp]:
        """Yield an all-reduce after each block and the embedding, and an all-gather of the logits."""
        step, ranks = self._step, self._scenario.tensor_parallel or 1
        if step.tensor_parallel != 1 or ranks == 1:
            return
        link = link_of(self._scenario.device, ranks)

        def added(kind: str, part: str | None, calls: float, size: float) -> ProjectedOp:
            time, how = link.time(kind, size).times(calls), f"added: {size / 1024:,.0f} KiB over {ranks} ranks"
            return ProjectedOp(kind, Category.COMMUNICATION, part, step.phase, calls, 0, time, how)

        heads = [(op, op.model) for op in step.ops if op.part == "lm_head" and isinstance(op.model, Gemm)]
        blocks = step.blocks or 2 * sum(op.calls for op in step.ops if op.reads_cache)
        embeddings = sum(op.calls for op, _ in heads)
        yield added("all_reduce", None, blocks + embeddings, self._hidden_bytes(self._scenario.padded_tokens))
        for op, head in heads:
            logits = head.m * self._resizer.row_growth(op, head.m) * head.n
            yield added("all_gather", op.part, op.calls, size_of(logits, head.out))

    def _hidden_bytes(self, rows: int) -> float:
        return size_of(rows * self._step.hidden, self._step.activations)


def _input_shape(model: Product) -> tuple[int, int]:
    if isinstance(model, Gemm):
        return model.m * model.batch, model.k
    if isinstance(model, GroupedGemm):
        return round(model.rows), model.k
    return (round(model.rows), model.intermediate) if model.stage == "down" else (model.tokens, model.hidden)


def _describe(work: Rework, on_other_gpu: bool) -> str:
    before, after = _facts(work.before), _facts(work.after)
    changes = [
        f"{name} {before[name]} to {after[name]}" for name in before if after.get(name, before[name]) != before[name]
    ]
    if abs(log2((work.after.bytes or 1) / (work.before.bytes or 1))) > 0.01:
        changes.append(f"bytes x{work.after.bytes / (work.before.bytes or 1):.2f}")
    return ", ".join(changes + ["other GPU"] * on_other_gpu) or "kept"


def _facts(model: Model) -> dict[str, object]:
    facts: dict[str, object] = {}
    if isinstance(model, Gemm):
        facts["rows"] = model.m
    if isinstance(model, Routed):
        facts["experts read"] = round(model.active_experts)
    if isinstance(model, Product):
        facts["weights"] = weights_of(model)
    if isinstance(model, Attending):
        facts["keys"] = f"{model.lengths.keys:,.0f}"
    if isinstance(model, Attention | Mla):
        facts["cache"] = DType(model.kv)
    return facts
