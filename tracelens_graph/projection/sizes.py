"""An op's work at another batch, context length and tensor parallel size."""

from dataclasses import replace

from perf_models import (
    Attention,
    AttentionLengths,
    CausalConv,
    Elementwise,
    Gemm,
    GroupedGemm,
    Indexer,
    Mla,
    Model,
    Moe,
    Recurrence,
)
from tracelens_graph.classify import Category, Role, Trait, categories_with, name_facts
from tracelens_graph.projection import routing
from tracelens_graph.projection.formats import is_router
from tracelens_graph.projection.measured import Attending, MeasuredOp, MeasuredStep
from tracelens_graph.projection.scenario import Scenario

_WHOLE_ON_EVERY_RANK = ("q_a_proj", "kv_a_proj", "qkv_a_proj", "indexer_", "compressor_", "latent_")  # roles begin so
_FOLLOW_THE_HEADS = (Category.ROPE, Category.KV_CACHE, *categories_with(Trait.ATTENTION))
_OPERANDS = 4  # an op between the products touches no more than so many times the widest row


class Resizer:
    def __init__(self, step: MeasuredStep, scenario: Scenario) -> None:
        self._step, self._scenario = step, scenario
        self.request_growth = scenario.requests / step.requests
        self._graph_growth = scenario.padded_tokens / (step.padded_tokens or step.tokens)
        rows = [max(each.n, each.k) * each.batch for each in step.models(Gemm) if each != step.head]
        rows += [each.top_k * max(each.n, each.k) for each in step.models(GroupedGemm)]
        rows += [each.top_k * max(each.hidden, 2 * each.intermediate) for each in step.models(Moe)]
        self._widest_row = max(rows, default=0)

    def row_growth(self, op: MeasuredOp, rows: int | None = None) -> float:
        """Return how the op's rows grow. A graph computes its padding too."""
        is_padded = op.in_graph or rows == self._step.padded_tokens != self._step.tokens
        return self._graph_growth if is_padded else self.request_growth

    def unmodelled_growth(self, op: MeasuredOp) -> float:
        """Return how an op with no model grows, but for its keys. A product's weights do not grow with its rows."""
        category, split = op.entry.category, self._scenario.split
        if category in categories_with(Trait.ATTENTION):
            return self.request_growth * split
        if category == Category.GEMM:
            return split
        return self.row_growth(op) * (split if category in categories_with(Trait.PRODUCT) else 1)

    def resize(self, op: MeasuredOp, model: Model, *, hot_set: bool = False) -> Model:
        match model:
            case Gemm():
                return self._split_gemm(op, self._gemm_rows(op, model))
            case GroupedGemm() | Moe():
                tokens = _scaled(model.tokens, self.row_growth(op, model.tokens))
                return self._split_experts(routing.with_tokens(model, tokens, hot_set=hot_set))
            case Attention() | Mla() | Indexer():
                return self._attention(op, model)
            case Recurrence() | CausalConv():
                return self._recurrent(model)
        growth = self._stream_growth(op, model)
        return model if growth == 1 else Elementwise(elements=0, operand_bytes=model.bytes * growth)

    def key_growth(self, op: MeasuredOp, model: Model | None) -> float:
        """Return how the keys of each request grow. A window or a top-k caps them."""
        wanted, measured = self._scenario.context_length, self._step.context_length
        attends = isinstance(model, Attending) if model else op.reads_cache
        if not attends or not wanted or not measured:
            return 1
        own = op.load.decode
        measured = own.sk / own.requests if own and own.sk else measured
        shortest, before, after = map(op.at_context, (1, measured, wanted))
        if not (shortest and before and after) or shortest == before:  # the shapes gave the lengths, not the step
            return wanted / measured
        return after.lengths.keys / (before.lengths.keys or 1)

    def _gemm_rows(self, op: MeasuredOp, model: Gemm) -> Gemm:
        batches = (self._step.padded_tokens, self._step.tokens)
        if model.m not in batches and model.batch in batches:
            return replace(model, batch=_scaled(model.batch, self.row_growth(op, model.batch)))
        return replace(model, m=_scaled(model.m, self.row_growth(op, model.m)))

    def _split_gemm(self, op: MeasuredOp, model: Gemm) -> Gemm:
        split = self._scenario.split
        if split == 1 or self._is_whole_on_every_rank(op, model):
            return model
        model = replace(model, scale_bytes=model.scale_bytes * split)
        if model.batch > 1:
            return replace(model, batch=_scaled(model.batch, split))
        for each in self._step.attention:
            if isinstance(each, Attention) and model.n == (each.heads + 2 * each.kv_heads) * each.head_dim:
                return replace(model, n=(_scaled(each.heads, split) + 2 * self._kv_heads(each)) * each.head_dim)
        if model.n == self._step.hidden:
            return replace(model, k=_scaled(model.k, split))
        return replace(model, n=_scaled(model.n, split))

    def _is_whole_on_every_rank(self, op: MeasuredOp, model: Gemm) -> bool:
        """Routers and latent attention's down projections are not split."""
        if is_router(self._step, op) or (op.entry.label.role or "").startswith(_WHOLE_ON_EVERY_RANK):
            return True
        is_latent = op.part == "attention" and any(isinstance(each, Mla) for each in self._step.attention)
        return not op.entry.label.role and is_latent and model.n < model.k == self._step.hidden

    def _split_experts(self, model: GroupedGemm | Moe) -> Model:
        """Every rank takes a slice of each expert. A share of whole experts would be as many bytes."""
        split = self._scenario.split
        model = replace(model, scale_bytes=model.scale_bytes * split)
        if isinstance(model, Moe):
            return replace(model, intermediate=_scaled(model.intermediate, split))
        if model.n == self._step.hidden:
            return replace(model, k=_scaled(model.k, split))
        return replace(model, n=_scaled(model.n, split))

    def _attention(self, op: MeasuredOp, model: Attending) -> Model:
        own, keys = model.lengths, self.request_growth * self.key_growth(op, model)
        lengths = AttentionLengths(
            queries=own.queries * self.request_growth, keys=own.keys * keys, pairs=own.pairs * keys
        )
        if isinstance(model, Indexer):  # every rank scores all keys
            return replace(model, lengths=lengths)
        heads = _scaled(model.heads, self._scenario.split)
        if isinstance(model, Mla):
            return replace(model, lengths=lengths, heads=heads)
        return replace(model, lengths=lengths, heads=heads, kv_heads=self._kv_heads(model))

    def _kv_heads(self, model: Attention) -> int:
        """Ranks that outnumber the KV heads each hold a copy of one. Only the config shows that they did."""
        served, ranks = self._step.analysis.served, self._scenario.tensor_parallel or 1
        kv_heads = _scaled(model.kv_heads, self._scenario.split)
        stated = max((getattr(block, "kv_heads", 0) for _, block in served.model.blocks), default=0) if served else 0
        return min(kv_heads, max(stated // ranks, 1)) if stated and self._scenario.split > 1 else kv_heads

    def _recurrent(self, model: Recurrence | CausalConv) -> Model:
        growth, split = self.request_growth, self._scenario.split
        model = replace(model, tokens=_scaled(model.tokens, growth), requests=_scaled(model.requests, growth))
        if isinstance(model, CausalConv):
            return replace(model, channels=_scaled(model.channels, split))
        writes = model.state_writes and _scaled(model.state_writes, growth)
        model = replace(model, state_writes=writes, gate_bytes=model.gate_bytes * split)
        if model.heads == 1:  # Mamba's channels are the values of one head
            return replace(model, value_dim=_scaled(model.value_dim, split))
        return replace(model, heads=_scaled(model.heads, split), key_heads=_scaled(model.key_heads, split))

    def _stream_growth(self, op: MeasuredOp, model: Model) -> float:
        label, rows = op.entry.label, self._step.padded_tokens or self._step.tokens
        is_between_products = op.part in ("attention", "mlp", "experts") and op.entry.category not in _FOLLOW_THE_HEADS
        if is_between_products and getattr(model, "elements", 0) > _OPERANDS * self._widest_row * rows:
            return 1  # too large to be the tokens' rows: it works on a table or on weights
        is_split = op.entry.category in _FOLLOW_THE_HEADS or name_facts(label.kernel).role is Role.ACTIVATION
        return self.row_growth(op) * (self._scenario.split if is_split else 1)


def _scaled(size: int, growth: float) -> int:
    return max(round(size * growth), min(size, 1))
