"""ATOM, AMD's server. Its step marks are read from `atom/model_engine/run_labels.py`; it was not run."""

import re

from msgspec.structs import replace

from tracelens_graph.servers.server import Server
from tracelens_graph.servers.step_load import NUMBER, Lengths, StepLoad, numbers_in

_KINDS = ("prefill", "decode", "eager_decode")
_STEP = re.compile(rf"(dummy_)?({'|'.join(_KINDS)})\[bs=\d")
_CONTEXTS = re.compile(r"\bctx=\[?([\d, ]+)")


def _read_step(name: str) -> StepLoad | None:
    """Reads `decode[bs=117/128 tok=117 d=117]`, or `prefill[bs=2 tok=300 ctx=[100, 200] sqsq=... sqsk=... sk=...]`."""
    if not (found := _STEP.match(name)):
        return None
    fields = numbers_in(name)
    requests, tokens = fields["bs"], fields.get("tok")
    if found[1] or not requests:  # a dummy pass keeps data-parallel ranks in step, and serves nobody
        return StepLoad("idle", 0, 0)
    if fields.get("p") and fields.get("d"):  # the sums cover both groups, and cannot be divided between them
        return StepLoad("mixed", requests, tokens)
    lengths = Lengths(requests, tokens, fields.get("sk") or _summed_contexts(name, requests))
    lengths = replace(lengths, sqsq=fields.get("sqsq"), sqsk=fields.get("sqsk"))
    if found[2] == "prefill" or fields.get("p"):
        return StepLoad.of(lengths, None)
    return StepLoad.of(None, lengths)


def _summed_contexts(name: str, requests: int) -> int | None:
    """The sum of the KV lengths; None where the mark lists only the first few."""
    found = _CONTEXTS.search(name)
    listed = re.findall(NUMBER, found[1]) if found else []
    return sum(map(int, listed)) if len(listed) == requests else None


SERVER = Server(name="ATOM", read_step=_read_step, name_prefixes=tuple(f"{kind}[bs=" for kind in _KINDS))
