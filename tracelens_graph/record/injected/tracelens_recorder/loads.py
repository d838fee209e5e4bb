"""What one step of a server computes, and the mark that says so in a profile."""

from __future__ import annotations

from collections.abc import Sequence
from operator import mul
from typing import NamedTuple


class Group(NamedTuple):
    """The prefilling or the decoding requests of a step. Lengths that are not known stay empty."""

    requests: int = 0
    queries: Sequence[int] = ()  # each request's new tokens
    keys: Sequence[int] = ()  # each request's KV length, the new tokens included

    @staticmethod
    def of(queries: Sequence[int], keys: Sequence[int]) -> Group:
        return Group(len(queries), queries, keys)

    def sums(self) -> dict[str, int]:
        if not self.queries:
            return {"n": self.requests} if self.requests else {}
        q, k = self.queries, self.keys
        return {
            "n": self.requests,
            "sq": sum(q),
            "sk": sum(k),
            "sqsq": sum(map(mul, q, q)),
            "sqsk": sum(map(mul, q, k)),
        }


class Load(NamedTuple):
    phase: str  # prefill, decode, mixed, verify, draft or idle; unknown if the server's batch could not be read
    prefill: Group = Group()
    decode: Group = Group()
    internal: bool = False  # the server's own work: a warm-up request, a health check, a dummy batch

    @staticmethod
    def of(prefill: Group, decode: Group, *, speculative: bool = False, internal: bool = False) -> Load:
        if prefill.requests:
            return Load("mixed" if decode.requests else "prefill", prefill, decode, internal)
        return Load("verify" if speculative else "decode", prefill, decode, internal)

    @property
    def requests(self) -> int:
        return self.prefill.requests + self.decode.requests

    @property
    def tokens(self) -> int:
        return sum(self.prefill.queries) + sum(self.decode.queries)

    def as_draft(self, *, same_lengths: bool) -> Load:
        """A draft model's work on this step's requests."""
        if same_lengths:
            return self._replace(phase="draft")
        return Load("draft", Group(self.prefill.requests), Group(self.decode.requests))

    def drafting(self, width: int) -> Load:
        """A draft model's passes that each add `width` tokens to every request of this step."""
        return Load("draft", decode=Group.of([width] * self.requests, [*self.prefill.keys, *self.decode.keys]))

    def mark(self) -> str:
        """The annotation's name, which `tracelens_graph.servers.recorder` reads."""
        groups = (("p", self.prefill), ("d", self.decode))
        fields = [f"{letter}_{name}={value}" for letter, group in groups for name, value in group.sums().items()]
        return f"tracelens_step[{' '.join([f'phase={self.phase}', *fields])}]"


IDLE = Load("idle", internal=True)  # a rank without requests takes part in the other ranks' collectives
UNKNOWN = Load("unknown")
