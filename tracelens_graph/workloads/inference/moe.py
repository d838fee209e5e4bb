"""Which of an unknown op's tensors are the experts' weights and their input."""

from collections.abc import Iterator
from itertools import permutations

from perf_models import DType
from tracelens_graph.workloads.cues import says
from tracelens_graph.workloads.moe import count_products, expert_weights
from tracelens_graph.workloads.operands import Operands, Roles, Tensor, require, tensors_of
from tracelens_graph.workloads.routing import router_width, tokens_and_top_k

_NO_WEIGHTS = "the experts' weights are in no recorded shape: pass the model's config.json with --model-config"


def find_moe(operands: Operands) -> Iterator[Roles]:
    return _layers(operands, expert_weights(operands.tensors))


def find_moe_nearby(operands: Operands) -> Iterator[Roles]:
    """Roles for an op that takes only activations, with the weights that nested or neighbouring ops list."""
    site = operands.call.site
    weights = expert_weights(tensors_of(site.nested))
    if len(weights) < 2 and count_products(operands) > 1:
        weights = expert_weights(tensors_of((*site.ancestors[:1], *site.family)))
    require(len(weights) > 1, _NO_WEIGHTS)
    return _layers(operands, weights)


def find_moe_by_activation(operands: Operands) -> Iterator[Roles]:
    """Roles where no op lists the weights: the logits give the experts, and a nested activation their width."""
    call = operands.call
    rows = [tensor for tensor in operands.tensors if tensor.rank == 2 and tensor.is_float]
    formats = [kernel.facts.precision for kernel in call.kernels]
    is_packed = any(each.packed or (each.narrow and each.narrow.bits < 8) for each in formats)
    require(rows and count_products(operands) == 2 and not is_packed)
    x = max(rows, key=lambda tensor: tensor.width)
    experts = router_width(rows, x.rows, 0) or 0
    _, top_k = tokens_and_top_k(operands, x, experts) or (0, 0)
    activated = tensors_of(op for op in call.site.nested if "and_mul" in op.name)
    widths = sorted({tensor.width for tensor in activated if tensor.rows == x.rows * top_k})
    nested = tensors_of(call.site.nested)
    has_map = any(tensor.is_index and tensor.dims == (experts,) for tensor in nested)
    require(len(widths) == 2 and not has_map)
    stored = next((t.type for t in nested if t.is_narrow and t.dims == x.dims), x.type)
    yield {
        "x": x,
        "w1": Tensor(stored, (experts, widths[1], x.width)),
        "w2": Tensor(stored, (experts, x.width, widths[0])),
    }


def find_grouped_gemm(operands: Operands) -> Iterator[Roles]:
    weights = expert_weights(operands.tensors)
    require(len(weights) == 1 and count_products(operands) < 2)
    return ({"x": x, "w": weights[0]} for x in _activations(operands, weights))


def _layers(operands: Operands, weights: list[Tensor]) -> Iterator[Roles]:
    require(len(weights) in (2, 3))
    activations = _activations(operands, weights)
    stages = ["both"]
    # One kernel beside a tensor of tokens x top-k x intermediate reads only one of the two weights.
    between = any(tensor.rank == 3 for tensor in _rows(operands, weights))
    if count_products(operands) == 1 and not says(operands.call, "fmoe(?!.*stage)"):
        named = [s for s, digit in (("up", 1), ("down", 2)) if says(operands.call, f"(stage|gemm|moe)_?{digit}(?!st)")]
        stages = named if len(named) == 1 else ["up", "down"] if between else stages
    for stage in stages:
        for x in activations:
            for ordered in permutations(weights):
                yield {"x": x, "stage": stage, **dict(zip(("w1", "w2", "w3"), ordered, strict=False))}


def _rows(operands: Operands, weights: list[Tensor]) -> list[Tensor]:
    """Inputs, outputs and intermediates: as wide as a weight, with a row per token or per token and expert."""
    experts, floor = weights[0].dims[0], min(min(weight.dims[1:]) for weight in weights) // 2
    wide = [t for t in operands.tensors if t not in weights and t.width >= floor and not t.is_index]
    # With as many tokens as experts, [tokens, top-k, N] looks like the [experts, groups, N] of 4-bit weights' scales.
    has_groups = weights[0].is_index or weights[0].dtype == DType.UINT8 or weights[0].is_fp4
    return [t for t in wide if t.rank == 2 or (t.rank == 3 and not (has_groups and t.dims[0] == experts))]


def _activations(operands: Operands, weights: list[Tensor]) -> list[Tensor]:
    """The tensors that may be the input. If one is quantised, the wider ones are outputs."""
    rows = _rows(operands, weights)
    return [tensor for tensor in rows if tensor.is_narrow] or rows
