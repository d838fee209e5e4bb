"""What a step's annotation says about its requests and tokens."""

import re

from msgspec import Struct

PHASES = ("prefill", "decode", "mixed", "draft", "verify", "idle", "train", "unknown")
SUMS = ("sq", "sk", "sqsq", "sqsk")  # the fields of `Lengths`, as annotations name them
NUMBER = r"(\d{1,18})"  # fits 64 bits


class Lengths(Struct, frozen=True):
    """Sums over a group of requests, each with q new tokens and a KV length of k that includes them."""

    requests: int
    sq: int | None = None  # the sum of q
    sk: int | None = None  # of k
    sqsq: int | None = None  # of q * q
    sqsk: int | None = None  # of q * k


_NO_REQUESTS = Lengths(0, 0)


class StepLoad(Struct, frozen=True):
    """The real batch, before the server pads it to a graph's size. None means that the annotation does not say."""

    phase: str = "unknown"  # one of PHASES
    requests: int | None = None
    tokens: int | None = None
    prefill: Lengths | None = None  # also None when the step has no such requests
    decode: Lengths | None = None

    @property
    def queries(self) -> int | None:
        """The tokens that the model computes. In a draft step, those of its first pass, which `tokens` leaves out."""
        return self.tokens or sum(group.sq or 0 for group in (self.prefill, self.decode) if group) or None

    @classmethod
    def of(cls, prefill: Lengths | None, decode: Lengths | None) -> "StepLoad":
        """The load of these groups of requests. Decoding requests with several tokens each make a verify step."""
        first, second = prefill or _NO_REQUESTS, decode or _NO_REQUESTS
        tokens = None if first.sq is None or second.sq is None else first.sq + second.sq
        if prefill:
            phase = "mixed" if decode else "prefill"
        elif decode:
            phase = "verify" if (decode.sq or 0) > decode.requests else "decode"
        else:
            phase = "idle"
        return cls(phase, first.requests + second.requests, tokens, prefill, decode)


def numbers_in(annotation: str) -> dict[str, int]:
    """The `name=123` fields of an annotation."""
    return {key: int(value) for key, value in re.findall(rf"(\w+)={NUMBER}", annotation)}
