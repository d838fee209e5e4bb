"""Parts a call's kernels into rows, each with its category and the work that it does."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from tracelens_graph.base.estimate import Estimate
from tracelens_graph.workloads.attention_structure import merges_latents
from tracelens_graph.workloads.call import Call, Kernel
from tracelens_graph.workloads.cues import op_category
from tracelens_graph.workloads.layouts import layouts_of
from tracelens_graph.workloads.operands import Operands, Unfit
from tracelens_graph.workloads.part import Hints, Part
from tracelens_graph.workloads.reading import Reading, Slot, read_with
from tracelens_graph.workloads.structure import STRUCTURES
from tracelens_graph.workloads.transfers import by_own_size, is_driver_call, is_memset, leaves_device

_NO_SHAPES = "the op has no recorded shapes: profile with record_shapes=True"
_SIDE_KERNEL = "the op's shapes do not show what this kernel works on"
_LATER_STAGE = "a helper of another op's kernel, with which the work is counted"

# An op of the first category may compute its work with kernels whose names say only the others.
_VAGUER = {
    "MoE_unfused": ("MoE_fused", "GEMM"),
    "MoE_fused": ("GEMM",),
    "MLA": ("SDPA_fwd",),
    "SDPA_fwd": ("MLA",),
    "SDPA_bwd": ("SDPA_fwd",),
    "Conv": ("GEMM",),
    "RMSNorm": ("Norm",),
}
_KEPT = ("MoE_fused", "MLA")  # these names say more than any op
# The ops of these categories also launch kernels for other jobs, such as routing, quantising and staging.
_COMPOSITE = ("GEMM", "MoE_unfused", "MoE_fused", "SDPA_fwd", "SDPA_bwd", "MLA", "LinearAttention", "Communication")
_UNREAD = Reading(Estimate())


@dataclass(frozen=True)
class _Claim:
    """The kernels that do an op's own work."""

    mains: list[int]
    category: str
    takes_all: bool = False  # the op has one job, so its other kernels are helpers
    reading: Reading = _UNREAD


_Attempt = tuple[_Claim, Callable[[], Reading]]


def plan(call: Call, hints: Hints) -> tuple[Part, ...]:
    """Each kernel is in exactly one part, and no work in two."""
    call = _as_mla_helpers(_named_by_op(call), hints)
    local = [i for i, kernel in enumerate(call.kernels) if not leaves_device(kernel)]
    workers = [i for i in local if not is_memset(call.kernels[i])]
    candidates = [i for i in workers if not call.kernels[i].helper] or workers or local
    claim = _claim(Operands.of(call, hints), candidates) if candidates else None
    parts = _claimed_parts(call, claim) if claim else []
    taken = {position for part in parts for position in part.positions}
    if claim and claim.takes_all:
        first = parts[0]
        parts[0] = Part((*first.positions, *(i for i in local if i not in taken)), first.category, first.estimate)
        taken.update(local)
    loose = [i for i in range(len(call.kernels)) if i not in taken and (i in candidates or i not in local)]
    parts += _side_parts(call, claim, loose)
    return _with_helpers(call, parts)


def _named_by_op(call: Call) -> Call:
    """Where no rule knows a kernel and no layout its op, the rules may know the words of the op's name."""
    named, name = {kernel.category for kernel in call.kernels}, call.site.op.name
    if "other" not in named or "::" not in name or layouts_of(name):
        return call
    category = op_category(name)
    inside = {op_category(op.name) for op in call.site.nested if op.has_tensors}
    if category in named or category in inside or named.intersection(_COMPOSITE):
        return call
    kernels = [replace(k, category=category) if k.category == "other" else k for k in call.kernels]
    return replace(call, kernels=tuple(kernels))


def _as_mla_helpers(call: Call, hints: Hints) -> Call:
    """A helper goes with its main kernel, also where each Triton launch is an op of its own."""
    if all(k.helper and k.category == "SDPA_fwd" for k in call.kernels) and merges_latents(Operands.of(call, hints)):
        return replace(call, kernels=tuple(replace(kernel, category="MLA") for kernel in call.kernels))
    return call


def _claim(operands: Operands, candidates: list[int]) -> _Claim | None:
    """The first reading that fits; with none, what the op's name says and why there is no model."""
    op = operands.call.site.op
    attempts = [*_by_layout(operands, candidates), *_by_structure(operands, candidates)]
    reasons = []
    for claim, read in attempts if op.has_tensors or op.attributes else ():
        try:
            return replace(claim, reading=read())
        except Unfit as unfit:
            reasons.append(unfit)
    if not attempts:
        return None
    claim = attempts[0][0]
    missing = str(max(reasons, key=lambda unfit: unfit.weight)) if op.has_tensors else _NO_SHAPES
    copied = by_own_size([operands.call.kernels[i] for i in candidates])
    return replace(claim, reading=Reading(copied or Estimate(missing=missing)))


def _by_layout(operands: Operands, candidates: list[int]) -> Iterator[_Attempt]:
    call, name = operands.call, operands.call.site.op.name
    is_leaf = name.startswith(("aten::", "triton_"))
    for layout in layouts_of(name):
        mains = _of_category(call, candidates, layout.category)
        # A wrapper's kernels of other names prepare for the op inside it.
        if not mains and not any(layout.category in _categories(op.name) for op in call.site.nested):
            named = {i: call.kernels[i].category for i in candidates}
            never = "memory" if layout.category in (*_COMPOSITE, "Conv") else None  # a copy computes no product
            mains = [i for i, own in named.items() if own == "other" or (is_leaf and own != never)]
        if mains:
            claim = _Claim(mains, layout.category, takes_all=is_leaf or layout.category not in _COMPOSITE)
            yield claim, partial(read_with, layout.reader, layout.bind(operands))


def _by_structure(operands: Operands, candidates: list[int]) -> Iterator[_Attempt]:
    call, name = operands.call, operands.call.site.op.name
    kernels = [call.kernels[i] for i in candidates]
    named = {kernel.category for kernel in kernels}
    category = next((category for category in STRUCTURES if category in named), "other")
    if name.startswith("triton_") and layouts_of(name):
        return  # its loop's size is the only guide to what it touches
    if any(kernel.helper or is_driver_call(kernel) for kernel in kernels if kernel.category == category):
        return
    # Where an op does several small jobs, or one several times, its shapes are not those of any one kernel.
    is_one_job = len(named) == 1 and len({kernel.name for kernel in kernels}) == len(kernels)
    if category not in _COMPOSITE and not (is_one_job and _is_innermost(call)):
        return
    for structure in STRUCTURES[category]:
        yield _Claim(_of_category(call, candidates, category), structure.category), partial(structure.read, operands)


def _categories(op_name: str) -> set[str]:
    return {layout.category for layout in layouts_of(op_name)}


def _is_innermost(call: Call) -> bool:
    """Whether the op is no wrapper of a product or of attention, whose operands its own would be."""
    names = {call.site.op.name, *(op.name for op in call.site.nested)}
    return not any(_categories(name).intersection(_COMPOSITE) for name in names)


def _of_category(call: Call, candidates: list[int], category: str) -> list[int]:
    for accepted in (category, *_VAGUER.get(category, ())):
        mains = [i for i in candidates if call.kernels[i].category == accepted and not call.kernels[i].helper]
        if mains:
            return mains
    return []


def _claimed_parts(call: Call, claim: _Claim) -> list[Part]:
    reading, named = claim.reading, call.kernels[claim.mains[0]].category
    category = reading.category or claim.category
    if named in _KEPT or named not in ("other", *_VAGUER.get(category, ())):
        category = named
    if len({call.kernels[i].name for i in claim.mains}) == len(claim.mains) == len(reading.stages):
        return [Part((i,), category, stage) for i, stage in zip(claim.mains, reading.stages, strict=True)]
    if claim.takes_all or callable(reading.estimate) or reading.estimate.model:
        return [Part(tuple(claim.mains), category, reading.estimate)]
    by_name: dict[str, list[int]] = defaultdict(list)  # without a model, nothing says that they do one job
    for position in claim.mains:
        by_name[call.kernels[position].name].append(position)
    return [Part(tuple(group), category, reading.estimate) for group in by_name.values()]


def _side_parts(call: Call, claim: _Claim | None, positions: list[int]) -> list[Part]:
    """Kernels beside the main ones: a row for each job that the op's shapes give, and one for each other name."""
    sides = claim.reading.sides if claim else {}
    groups: dict[tuple[str, Slot | str], list[int]] = defaultdict(list)
    for position in positions:
        kernel = call.kernels[position]
        job = (kernel.category, _slot(position, claim.mains) if claim else Slot.BEFORE)
        groups[job if job in sides else (kernel.category, kernel.name)].append(position)
    parts = []
    for (category, key), group in groups.items():
        kernels = [call.kernels[i] for i in group]
        estimate = sides[category, key] if isinstance(key, Slot) else by_own_size(kernels)
        parts.append(Part(tuple(group), category, estimate or Estimate(missing=_why_not(call, kernels[0], claim))))
    return parts


def _slot(position: int, mains: list[int]) -> Slot:
    return Slot.BEFORE if position < mains[0] else Slot.AFTER if position > mains[-1] else Slot.BETWEEN


def _why_not(call: Call, kernel: Kernel, claim: _Claim | None) -> str:
    if leaves_device(kernel):
        return "a copy to or from another device or the host, whose size the trace does not record"
    if not call.site.op.has_tensors:
        return _NO_SHAPES
    if kernel.helper:
        return _LATER_STAGE
    if kernel.category == "other":
        return "neither the kernel nor its op is known: give the kernel a category with --rules"
    return _SIDE_KERNEL if claim or STRUCTURES.get(kernel.category) else f"no model reads this {kernel.category} op"


def _with_helpers(call: Call, parts: list[Part]) -> tuple[Part, ...]:
    """A helper joins the nearest part of its own category, and a memset the kernel that follows it."""
    owners = {i: index for index, part in enumerate(parts) for i in part.positions}
    hosts = sorted(i for i in owners if not leaves_device(call.kernels[i]))
    joined: dict[int, list[int]] = defaultdict(list)
    for position, kernel in enumerate(call.kernels):
        if position not in owners:
            kin = [i for i in hosts if kernel.helper and kernel.category in _kinds(call.kernels[i], parts[owners[i]])]
            before = [i for i in kin if i < position]
            host = before[-1] if before else next((i for i in kin or hosts if i > position), hosts[-1])
            joined[owners[host]].append(position)
    parts = [replace(part, positions=(*part.positions, *joined[index])) for index, part in enumerate(parts)]
    return tuple(sorted(parts, key=lambda part: part.positions[0]))


def _kinds(kernel: Kernel, part: Part) -> tuple[str, ...]:
    return kernel.category, *_VAGUER.get(part.category, ())
