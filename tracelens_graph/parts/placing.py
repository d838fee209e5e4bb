"""Each GPU event's layer and part: from the order of the kernels, which the model's config may correct."""

from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
from msgspec import Struct

from tracelens_graph.architectures.roles import PARTS, Roles
from tracelens_graph.base.arrays import NONE, Bools, Ints, distinct, pick, run_starts, sort_order
from tracelens_graph.classify import Category, Classifier, NameFacts, Role
from tracelens_graph.classify.roles import role_of
from tracelens_graph.graphs.linked import Replays
from tracelens_graph.parts.passes import Pass, read_passes
from tracelens_graph.parts.training import FORWARD, find_stages
from tracelens_graph.shapes.ledger import Ledger
from tracelens_graph.shapes.waterfall import Calls
from tracelens_graph.trace.columns import KERNEL, Trace
from tracelens_graph.trace.steps import Steps

_PART_OF_CATEGORY = {
    **dict.fromkeys((Category.SDPA_FWD, Category.MLA), PARTS.index("attention")),
    Category.LINEAR_ATTENTION: PARTS.index("linear_attention"),
    **dict.fromkeys((Category.MOE_FUSED, Category.MOE_UNFUSED), PARTS.index("experts")),
}
_LEAST_SHARE = 0.05  # a decoder with less of the time only serves another model, as a diffusion model's text encoder
_Passes = list[tuple[Ints, Pass]]  # each with the events of its step, which its places count in


class Places(Struct, frozen=True):
    """Columns over the GPU events, NONE where unknown."""

    layer: Ints
    part: Ints  # into PARTS
    forward_pass: Ints  # shared by the events of one pass through the model, and by no others
    stage: Ints  # into STAGES
    order: Ints  # not a column: the events, GPU by GPU and in the order of their launches


def place_events(
    trace: Trace,
    steps: Steps,
    classifier: Classifier,
    replays: Replays,
    roles: Roles,
    calls: Calls,
    ledger: Ledger,
    gpu_of_event: Ints,
) -> Places:
    order = _launch_order(trace, replays, gpu_of_event)
    stage = find_stages(trace, calls, order, gpu_of_event)
    layer, forward_pass = np.full((2, len(order)), NONE, np.int32)
    places = Places(layer, np.full(len(order), NONE, np.int8), forward_pass, stage, order)
    order, letters = order[stage[order] <= FORWARD], _letters(trace, classifier, ledger)
    _fill(places, _passes_by_model(order, letters[order], steps, replays, gpu_of_event[order]))
    if trace.gpu.duration[places.part != NONE].sum() < _LEAST_SHARE * trace.gpu.duration[order].sum():
        places.layer[:] = places.part[:] = places.forward_pass[:] = NONE
    if roles.ops:
        run = np.where(steps.of_event != NONE, steps.of_event, len(steps) + replays.of_event)
        _correct(places, roles, _has_role(letters, Role.GEMM, Role.EXPERTS), run, replays.backfilled)

    # A kernel that plans the attention of all layers runs before the first, and is still attention's work.
    own = np.array([_PART_OF_CATEGORY.get(entry.category, NONE) for entry in ledger.entries], np.int8)
    own = own[ledger.of_event]
    np.copyto(places.part, own, where=(own != NONE) & (places.forward_pass != NONE))
    return places


def _passes_by_model(order: Ints, letters: Ints, steps: Steps, replays: Replays, gpu: Ints) -> list[_Passes]:
    """Return the passes of each GPU, with those of a draft model apart."""
    text, step, replay = letters.tobytes().decode("ascii"), steps.of_event[order], replays.of_event[order]
    serves = pick(~np.isin(steps.phase, ("train", "unknown")), step, False)
    by_model: defaultdict[tuple[int, bool], _Passes] = defaultdict(list)
    for start, end in pairwise([*_unit_starts(letters, gpu, step, replay, serves).tolist(), len(order)]):
        begins = step[start] != NONE or (replay[start] != NONE and replays.launch[replay[start]] != NONE)
        ends = end < len(order) and gpu[end] == gpu[start]
        passes = read_passes(text[start:end], begins=bool(begins), serves=bool(serves[start]), ends=bool(ends))
        events, is_draft = order[start:end], steps.load_of(step[start]).phase == "draft"
        by_model[int(gpu[start]), is_draft] += [(events, each) for each in passes]
    return list(by_model.values())


def _correct(places: Places, roles: Roles, is_product: Bools, run: Ints, is_vague: Bools) -> None:
    """Add what the config says. It replaces a pass in which it puts any matrix product elsewhere, and fills the others.

    `run` numbers the steps or replays, which stand for the passes that only the config found.
    `is_vague` marks the events that may be any of several like nodes, so that the config cannot say their layer.
    """
    known, layer = roles.part != NONE, np.where(is_vague, NONE, roles.layer)
    differs = known & is_product & ~is_vague & ((roles.part != places.part) | (roles.layer != places.layer))
    replaced = np.isin(places.forward_pass, np.unique(places.forward_pass[differs]))
    taken = replaced | (known & (places.part == NONE))
    places.layer[taken], places.part[taken] = layer[taken], roles.part[taken]
    new = known & (places.forward_pass == NONE)
    places.forward_pass[new] = places.forward_pass.max() + 2 + run[new]


def _has_role(letters: Ints, *roles: Role) -> Bools:
    return np.isin(letters, [ord(role.value) for role in roles])


def _launch_order(trace: Trace, replays: Replays, gpu_of_event: Ints) -> Ints:
    """Return the events GPU by GPU, in the program's order. On the GPU, the kernels of side streams interleave."""
    unsettled = np.bincount(replays.of_event[replays.node_of_event == NONE] + 1, minlength=len(replays.graph) + 1) > 0
    node = np.where(unsettled[replays.of_event + 1], 0, replays.node_of_event)
    launched = pick(trace.api.start, trace.launch, np.iinfo(np.int64).min)
    order = sort_order(launched, np.where(trace.launch == NONE, 0, node))
    return order[np.argsort(gpu_of_event[order], kind="stable")]


def _letters(trace: Trace, classifier: Classifier, ledger: Ledger) -> Ints:
    """Return each event's letter as a byte."""
    entry = np.where(ledger.is_main, ledger.of_event, NONE)
    categories = [each.category for each in ledger.entries]
    category = pick(np.unique(categories, return_inverse=True)[1], entry)
    kind, first = distinct(trace.gpu.name, category, trace.gpu.kind)
    letters = (
        _letter(classifier.classify(trace.names[trace.gpu.name[at]]), categories[entry[at]] if is_main else None)
        if trace.gpu.kind[at] == KERNEL
        else Role.COPY.value
        for at, is_main in zip(first.tolist(), ledger.is_main[first].tolist(), strict=True)
    )
    return np.frombuffer("".join(letters).encode("ascii"), np.int8)[kind]


def _letter(kernel: NameFacts, category_of_op: str | None) -> str:
    """Return a kernel's letter. Its op and shapes decide where its name says nothing, or only that it multiplies."""
    role = kernel.role
    if category_of_op not in (None, kernel.category) and role in (Role.UNKNOWN, Role.OTHER, Role.GEMM):
        by_op = role_of(str(category_of_op), False, kernel.short_name)
        role = by_op if by_op in (Role.GEMM, Role.EXPERTS, Role.ATTENTION, Role.RECURRENT, Role.NORM) else role
    if role is Role.COLLECTIVE and kernel.collective != "all_reduce":
        return "D"
    return Role.NORM.value if role is Role.COMPILED_NORM else role.value


def _unit_starts(letters: Ints, gpu: Ints, step: Ints, replay: Ints, serves: Bools) -> Ints:
    """Return where the events are cut for reading: at each step and, outside a server's, at a whole model's graph."""
    starts = run_starts(gpu, step)
    mixers = np.bincount(replay + 1, _has_role(letters, Role.ATTENTION, Role.RECURRENT))
    whole = run_starts(replay)
    whole = whole[(replay[whole] != NONE) & (mixers[replay[whole] + 1] > 1) & ~serves[whole]]
    unit = np.searchsorted(starts, whole, "right")
    is_later = np.diff(unit, prepend=NONE) == 0
    return np.union1d(starts, whole[is_later | (step[whole] == NONE)])


def _fill(places: Places, models: list[_Passes]) -> None:
    """Write the passes into the columns. Only those as deep as the model's others get layers.

    A pass with another depth has lost kernels, or is another model's, such as a vision encoder.
    """
    number = 0
    for passes in models:
        depth, some_sample = _depth([each for _, each in passes]), any(each.sampled for _, each in passes)
        columns: dict[int, tuple[Ints, Ints]] = {}  # equal steps share their passes
        for events, each in passes:
            ends_unit = each.end == len(events)
            if each.layers != depth and some_sample and not each.sampled and not ends_unit:
                continue
            if (key := id(each)) not in columns:
                columns[key] = _columns(each)
            own = events[each.start : each.end]
            places.part[own], layer = columns[key]
            if each.layers and (each.layers == depth or (each.layers < depth and ends_unit and not each.has_head)):
                places.layer[own] = layer
            places.forward_pass[own], number = number, number + 1


def _depth(passes: list[Pass]) -> int:
    """Return the number of layers that most of the whole passes' kernels agree on."""
    votes: Counter[tuple[bool, bool, int]] = Counter()
    for each in passes:
        if each.layers:
            votes[each.sampled, each.has_head, each.layers] += each.end - each.start
    return max(votes, key=lambda key: (key[:2], votes[key]), default=(False, False, 0))[2]


def _columns(each: Pass) -> tuple[Ints, Ints]:
    part, layer = np.full((2, each.end - each.start), NONE, np.int32)
    for span in each.spans:
        own = slice(span.start - each.start, span.end - each.start)
        part[own], layer[own] = PARTS.index(span.part) if span.part else NONE, span.layer
    return part, layer
