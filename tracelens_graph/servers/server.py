"""The record that holds one server's habits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tracelens_graph.servers.action import Action
from tracelens_graph.servers.step_load import StepLoad

# Default graph sizes: up to each bound (None for the rest), the multiples of a step.
Ladder = tuple[tuple[int | None, int], ...]


class CaptureLabel(NamedTuple):
    """A captured graph's padded batch, as the annotation around its capture states it."""

    tokens: int | None
    mode: str = ""  # graphs of one mode are one ladder of sizes
    requests: int | None = None  # where the server picks the graph by the step's requests
    is_auxiliary: bool = False  # of a model beside the main one, which has a batch of its own
    is_from_shapes: bool = False  # no annotation stated it

    @property
    def size(self) -> int:
        return self.requests or self.tokens or 0


class Startup(NamedTuple):
    """How the server is started, for `record --disable-cuda-graph`."""

    package: str
    commands: tuple[str, ...]  # a pattern for each way to start it; a space stands for any gap between words
    # The flags that turn graphs off, by the first release that takes them; the newest first.
    eager_flags: Mapping[tuple[int, ...], tuple[str, ...]]
    images: tuple[str, ...] = ()  # container images whose entry point is the server


@dataclass(frozen=True, eq=False)
class Server:
    name: str  # as its makers write it
    read_step: Callable[[str], StepLoad | None]  # from an annotation's name; None if it is no step mark
    read_capture: Callable[[str], CaptureLabel | None] = lambda annotation: None
    name_prefixes: tuple[str, ...] = ()  # of events that only this server's traces have
    borrows_names: bool = False  # its traces may also have another server's marks or ops, so it is looked for first
    # Annotations around a draft model's work, and whether that runs before or after the target's step.
    draft_spans: Mapping[str, Literal["before", "after"]] = field(default_factory=dict)
    token_kernels: str = ""  # a pattern for kernels with one block per token, where step marks may lack the tokens
    capture_advice: str = ""  # why a trace may have no capture beside it
    rank_advice: str = ""  # why the capture may be only of other ranks
    capture_folders: tuple[str, ...] = ()  # beside the trace
    rank_pattern: str = ""  # what stands before the rank's number in a file name
    # The tokens of the default graph that holds a step, from its phase, tokens and requests.
    padded_tokens: Callable[[str, int, int], int] = lambda phase, tokens, requests: tokens
    # The requests that a default graph of speculative decoding is captured with, from the step's requests.
    padded_requests: Callable[[int], int] = lambda requests: requests
    # Latent attention starts with q_proj and then kv_a_proj. False where the order varies between releases.
    runs_query_projection_first: bool = False
    keeps_states_in_fp32: bool = False  # of recurrent layers, by default; else they have the model's dtype
    experts_module: str = ""  # the module of its Triton experts, if a benchmark script can call them from sizes alone
    launch: Startup | None = None
    actions: tuple[Action, ...] = ()  # a finding gets the first that fits
    by_compute_major: Mapping[int, "Server"] = field(default_factory=dict)  # on NVIDIA GPUs where its habits differ


def next_size(size: int, ladder: Ladder) -> int:
    """The smallest graph size that holds `size`."""
    return next(round_up(size, step) for bound, step in ladder if bound is None or size <= bound)


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def tokens_per_request(phase: str, tokens: int, requests: int) -> int:
    """How many tokens each request has in a speculative step; 1 in any other."""
    return tokens // requests if phase in ("verify", "draft") and tokens % requests == 0 else 1
