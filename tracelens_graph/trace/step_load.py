"""What a step's annotation says about its requests and tokens."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Lengths:
    """Sums over a group of requests, each with q new tokens and a KV length of k that includes them."""

    requests: int
    sq: int | None = None  # the sum of q
    sk: int | None = None  # of k
    sqsq: int | None = None  # of q * q
    sqsk: int | None = None  # of q * k


@dataclass(frozen=True)
class StepLoad:
    """The real batch, before the server pads it to a graph's size. None means that the annotation does not say."""

    phase: str = "unknown"  # prefill, decode, mixed, draft, verify, idle, train or unknown
    requests: int | None = None
    tokens: int | None = None
    prefill: Lengths | None = None  # also None when the step has no such requests
    decode: Lengths | None = None
