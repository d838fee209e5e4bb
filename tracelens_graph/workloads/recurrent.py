"""Recurrent layers: the delta rule, KDA and Mamba, their causal convolution, and the stages of a chunked prefill."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from perf_models import CausalConv, Elementwise, Model, Recurrence
from tracelens_graph.base.estimate import Estimate, Guess
from tracelens_graph.servers.step_load import StepLoad
from tracelens_graph.trace.attention_lengths import groups_of
from tracelens_graph.workloads.operands import Operands, Tensor, require, total_bytes
from tracelens_graph.workloads.reading import Work

_UNPADDED = Guess("every row of the batch is taken to be a request, since no step annotation counts them")
_NO_REQUESTS = "the trace does not say how many requests the tokens are: profile with the server's step annotations"
_STAGE = "each operand is read or written once, the scan's intermediates too"


def read_recurrence(operands: Operands) -> Work:
    """A whole scan. The state is [slots, heads, K, V] with K and V in either order, or Mamba's [slots, V, K]."""
    state, v = operands.tensor("state", 3, 4), operands.tensor("v")
    heads, value_dim = (state.dims[1], v.width) if state.rank == 4 else (1, state.dims[1])
    require(value_dim in state.dims[-2:] and v.numel % (heads * value_dim) == 0)
    tokens, key_dim = v.numel // (heads * value_dim), prod(state.dims[-2:]) // value_dim
    k = operands.optional("k")
    keys = k.numel // tokens if k else (operands.tensor("qkv").width - heads * value_dim) // 2
    require(keys > 0 and keys % key_dim == 0)
    gates = filter(None, map(operands.optional, ("decay", "beta", "gate")))
    model = Recurrence(
        tokens=tokens,
        requests=0,
        heads=heads,
        key_heads=keys // key_dim,
        key_dim=key_dim,
        value_dim=value_dim,
        x=v.dtype,
        state=state.dtype,
        delta=bool(operands.roles.get("delta")),
        gate_bytes=total_bytes(gates) / tokens,
        chunk=operands.integer("chunk"),
    )
    if operands.optional("replay"):
        replayed = replace(model, state_writes=0)
        note = "the state is written only now and then; those writes and the replayed tokens are not counted"
        return _by_step(operands, tokens, lambda t, r: replace(replayed, tokens=t, requests=r), note)
    keeps_all = operands.roles.get("speculates") not in (None, False)
    return _by_step(
        operands, tokens, lambda t, r: replace(model, tokens=t, requests=r, state_writes=t if keeps_all else None)
    )


def read_causal_conv(operands: Operands) -> Work:
    """The weights are [channels, width]. Kernels differ in the order of the axes of x and of the state."""
    x, weight, state = operands.tensor("x", 2, 3), operands.tensor("w", 2), operands.tensor("state", 3)
    channels, width = weight.dims
    require(channels in x.dims and channels in state.dims[1:])
    types = {"x": x.dtype, "state": state.dtype, "weights": weight.dtype}
    return _by_step(
        operands,
        x.numel // channels,
        lambda tokens, requests: CausalConv(tokens=tokens, requests=requests, channels=channels, width=width, **types),
    )


def read_scan_stage(operands: Operands) -> Work:
    """One pass over a kernel's operands. Of each pool in `pools`, the requests' slots are read and written."""
    pools: list[Tensor] = operands.roles["pools"]
    rest = [tensor for tensor in operands.tensors if tensor not in pools and not tensor.is_index]
    require(rest)
    elements, size = max(tensor.numel for tensor in rest), total_bytes(rest)
    notes = [_STAGE]
    if side := operands.call.kernels[0].facts.triangle:
        size -= total_bytes(tensor for tensor in rest if tensor.width == 16 * side) * (side - 1) / (2 * side)
        notes.append("the blocks above the matrices' diagonal are not touched")
    if not pools:
        return Estimate(Elementwise(elements=elements, operand_bytes=size), tuple(notes))
    slot = sum({pool.dims: pool.bytes / pool.dims[0] for pool in pools}.values())  # a pool may be listed twice
    return _by_step(
        operands,
        operands.tensor("slots").dims[0],
        lambda _, requests: Elementwise(elements=elements, operand_bytes=size + 2 * requests * slot),
        *notes,
    )


def _by_step(operands: Operands, tokens: int, build: Callable[[int, int], Model], *assumptions: str) -> Work:
    """The model of each step's real tokens and requests. Kernels skip the rows that pad a graph's batch."""
    indptr, slots, group = operands.optional("indptr"), operands.optional("slots"), operands.roles.get("group")
    listed = indptr.numel - 1 if indptr else slots.dims[0] if slots and slots.rank else operands.integer("requests")

    def estimate(load: StepLoad) -> Estimate:
        groups = groups_of(load)
        if group and len(groups) == 2:
            groups = [groups[group == "decode"]]
        real_tokens = min(tokens, sum(each.sq or tokens for each in groups) or tokens)
        counts = [count for count in (listed, sum(each.requests for each in groups)) if count]
        if not counts:
            return Estimate(missing=_NO_REQUESTS)
        padding = () if groups or operands.hints.eager else (_UNPADDED,)
        return Estimate(build(real_tokens, min(real_tokens, *counts)), (*assumptions, *padding))

    return estimate
