"""Whether a capture comes from the run that was profiled: its GPU, its ranks and its dtype."""

from collections import Counter
from typing import Any, NamedTuple

from perf_models import DType
from tracelens_graph.base.snapshots import METADATA_KEY
from tracelens_graph.classify import name_facts
from tracelens_graph.graphs.linked import Replays
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.metadata import distributed, group_sizes, listed_gpus

_FLOATS = {"c10::BFloat16": DType.BF16, "c10::Half": DType.FP16, "float": DType.FP32}


class Difference(NamedTuple):
    text: str  # such as "a world size of 8, and the trace 4"
    changes_shapes: bool


def differences(capture: dict[str, Any], trace: dict[str, Any]) -> list[Difference]:
    """Return where the top-level keys of a capture file and of the trace contradict each other."""
    found = []
    captured, profiled = _gpus(capture), _gpus(trace)
    if captured and profiled and not captured & profiled:
        found.append(Difference(f"the GPU {min(captured)}, and the trace {min(profiled)}", False))
    ranks, own_ranks = (distributed(each, "world_size") for each in (capture, trace))
    if ranks and ranks != (own_ranks or 1):  # a trace that states none may have lost the key
        found.append(Difference(f"a world size of {ranks}, and the trace {own_ranks or 'none'}", bool(own_ranks)))
    shards, own_shards = _tensor_parallel(capture), _tensor_parallel(trace)
    groups, own_groups = (sorted(set(group_sizes(each)) - {1}) for each in (capture, trace))
    if shards and own_shards and shards != own_shards:
        found.append(Difference(f"a tensor parallel size of {shards}, and the trace {own_shards}", True))
    elif ranks == own_ranks and groups and own_groups and groups != own_groups:
        sizes = f"process groups of {groups} ranks, and the trace of {own_groups}"
        found.append(Difference(f"{sizes}, as another tensor parallel size would give", False))
    return found


def _gpus(metadata: dict[str, Any]) -> set[str]:
    # ROCm may give no name, or one name to several products.
    return {f"{gpu.get('name') or 'without a name'} ({gpu.get('numSms', '?')} units)" for gpu in listed_gpus(metadata)}


def _tensor_parallel(metadata: dict[str, Any]) -> object:
    facts = metadata.get(METADATA_KEY)
    return facts.get("tensor_parallel") if isinstance(facts, dict) else None


def other_dtype(trace: Trace, replays: Replays) -> Difference | None:
    """Return the difference if most linked kernels that name a float type have no operand of that type."""
    votes: Counter[tuple[DType, DType] | None] = Counter()
    linked = Counter((node.name, node.link.site) for graph in replays.graphs for node in graph.nodes if node.link)
    for (name, site), nodes in linked.items():
        if site and (named := name_facts(trace.names[name]).precision.floats):
            captured = [_FLOATS[arg.type] for arg in site.op.args if arg.type in _FLOATS and arg.dims]
            if captured:
                votes[None if named in captured else (captured[0], named)] += nodes
    pair, count = next(iter(votes.most_common(1)), (None, 0))
    if pair is None or 2 * count <= votes.total():
        return None
    return Difference(f"{pair[0]} tensors, and the trace {pair[1]} kernels", pair[0].bits != pair[1].bits)


def describe(found: list[Difference], *, is_used: bool) -> str:
    verdict = "Its shapes are used, and are wrong if that run had others" if is_used else "It is not used"
    return (
        f"The capture is of another run: it has {'; '.join(each.text for each in found)}. {verdict}. "
        "Pass the capture of the run that was profiled with --capture."
    )
