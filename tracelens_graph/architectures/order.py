"""Latent attention without compressed queries begins with two GEMMs in a row, and their order depends on the server.

SGLang and Transformers run the queries' first. Most releases of vLLM run the latent's first.
"""

from collections.abc import Sequence
from statistics import median

from tracelens_graph.architectures.alignment import Pass
from tracelens_graph.architectures.marks import Kernel

PAIR = ("q_proj", "kv_a_proj")
BY_TIME = "the slower of q_proj and kv_a_proj taken to be the wider"
_WIDER, _SLOWER = 2, 1.1


def settle_order(kernels: Sequence[Kernel], found: Pass, widths: Sequence[int], is_sglang: bool) -> tuple[str, ...]:
    """Swaps the pair's roles, or clears them, in place. `widths` are their outputs'. Returns what it assumed."""
    parts = [layer.before for layer in found.layers if tuple(layer.before.values())[:2] == PAIR]
    if not parts or is_sglang:
        return ()
    first, second = ([kernels[list(part)[at]] for part in parts] for at in range(2))
    by_shapes = _by_shapes(first[0], widths)
    roles = by_shapes or _by_time(first, second, widths)
    for part in parts:
        part.update(zip(list(part), roles, strict=False))
    return () if by_shapes else (BY_TIME,)


def _by_shapes(first: Kernel, widths: Sequence[int]) -> tuple[str, ...] | None:
    sizes = {size for arg in first.op.args for size in arg.dims[-2:]} if first.op else set()
    is_query, is_latent = (width in sizes for width in widths)
    return None if is_query == is_latent else PAIR if is_query else PAIR[::-1]


def _by_time(first: list[Kernel], second: list[Kernel], widths: Sequence[int]) -> tuple[str, ...]:
    times = [median(kernel.duration for kernel in own) for own in (first, second)]
    if widths[0] < _WIDER * widths[1] or max(times) <= _SLOWER * min(times):
        return "", ""
    return PAIR if times[0] > times[1] else PAIR[::-1]
