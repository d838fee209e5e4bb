"""The record that holds one server's habits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from tracelens_graph.servers.step_load import StepLoad

# Default graph sizes: up to each bound (None for the rest), the multiples of a step.
Ladder = tuple[tuple[int | None, int], ...]


@dataclass(frozen=True, eq=False)
class Server:
    name: str  # as its makers write it
    read_step: Callable[[str], StepLoad | None]  # from an annotation's name; None if it is no step mark
    name_prefixes: tuple[str, ...] = ()  # of events that only this server's traces have
    # Annotations around a draft model's work, and whether that runs before or after the target's step.
    draft_spans: Mapping[str, Literal["before", "after"]] = field(default_factory=dict)
    token_kernels: str = ""  # a pattern for kernels with one block per token, where step marks may lack the tokens
    capture_advice: str = ""  # why a trace may have no capture beside it, or none of its rank
    capture_folders: tuple[str, ...] = ()  # beside the trace
    rank_pattern: str = ""  # what stands before the rank's number in a file name
    # The tokens of the default graph that holds a step, from its phase, tokens and requests.
    padded_tokens: Callable[[str, int, int], int] = lambda phase, tokens, requests: tokens
    # The requests that a default graph of speculative decoding is captured with, from the step's requests.
    padded_requests: Callable[[int], int] = lambda requests: requests
    # Latent attention starts with q_proj and then kv_a_proj. False where the order varies between releases.
    runs_query_projection_first: bool = False
    by_compute_major: Mapping[int, "Server"] = field(default_factory=dict)  # on NVIDIA GPUs where its habits differ


def next_size(size: int, ladder: Ladder) -> int:
    """The smallest graph size that holds `size`."""
    return next(round_up(size, step) for bound, step in ladder if bound is None or size <= bound)


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def tokens_per_request(phase: str, tokens: int, requests: int) -> int:
    """How many tokens each request has in a speculative step; 1 in any other."""
    return tokens // requests if phase in ("verify", "draft") and tokens % requests == 0 else 1
