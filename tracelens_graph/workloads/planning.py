"""Splits a call's kernels into rows, each with its category and the work that it does."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from tracelens_graph.base.estimate import Estimate
from tracelens_graph.base.grouping import grouped
from tracelens_graph.classify import Category, Trait, categories_with, name_facts
from tracelens_graph.workloads.call import Call, Hints, Kernel
from tracelens_graph.workloads.inference import HELPERS, STRUCTURES
from tracelens_graph.workloads.inference.attention import merges_latents
from tracelens_graph.workloads.operands import Operands, Unfit
from tracelens_graph.workloads.reading import Reading, Slot, Work, assuming, read_with
from tracelens_graph.workloads.schemas import BUILT_IN, Schemas
from tracelens_graph.workloads.transfers import by_own_size, is_driver_call, is_memset, leaves_device
from tracelens_graph.workloads.untyped import BY_KERNEL, with_dtype_of_kernels

_NO_SHAPES = "the op has no recorded shapes: profile with record_shapes=True"
_SIDE_KERNEL = "the op's shapes do not show what this kernel works on"
_LATER_STAGE = "a helper of another op's kernel, with which the work is counted"

# An op of the first category may compute its work with kernels whose names say only the others.
_VAGUER = {
    Category.MOE_UNFUSED: (Category.MOE_FUSED, Category.GEMM),
    Category.MOE_FUSED: (Category.GEMM,),
    Category.MLA: (Category.SDPA_FWD,),
    Category.SDPA_FWD: (Category.MLA,),
    Category.SDPA_BWD: (Category.SDPA_FWD,),
    Category.CONV: (Category.GEMM,),
    Category.RMS_NORM: (Category.NORM,),
}
_KEPT = (Category.MOE_FUSED, Category.MLA)  # these names say more than any op
# The ops of these categories also launch kernels for other jobs, such as routing, quantising and staging.
_COMPOSITE = categories_with(Trait.PRODUCT | Trait.ATTENTION) | {Category.COMMUNICATION}
_UNREAD = Reading(Estimate())


class Part(Struct, frozen=True):
    """Kernels of one call that share a row of the ops table, and the work that they do together."""

    positions: tuple[int, ...]  # in `Call.kernels`; the main kernel comes first
    category: str
    estimate: Work


class _Claim(Struct, frozen=True):
    """The kernels that do an op's own work."""

    mains: list[int]
    category: str
    takes_all: bool = False  # the op has one job, so its other kernels are helpers
    reading: Reading = _UNREAD


_Attempt = tuple[_Claim, Callable[[], Reading]]


def plan(call: Call, hints: Hints, schemas: Schemas = BUILT_IN) -> tuple[Part, ...]:
    """The call's rows. Each kernel is in exactly one, and no work is counted twice."""
    if typed := with_dtype_of_kernels(call):
        return tuple(replace(part, estimate=assuming(part.estimate, BY_KERNEL)) for part in plan(typed, hints, schemas))
    call = _named_by_op(call, schemas)
    is_merge = all(kernel.helper and kernel.category == Category.SDPA_FWD for kernel in call.kernels)
    if is_merge and merges_latents(Operands.of(call, hints)):
        call = replace(call, kernels=tuple(replace(kernel, category=Category.MLA) for kernel in call.kernels))
    local = [i for i, kernel in enumerate(call.kernels) if not leaves_device(kernel)]
    workers = [i for i in local if not is_memset(call.kernels[i])]
    candidates = [i for i in workers if not call.kernels[i].helper] or workers or local
    claim = _claim(Operands.of(call, hints), candidates, schemas) if candidates else None
    parts = _claimed_parts(call, claim) if claim else []
    taken = {position for part in parts for position in part.positions}
    if claim and claim.takes_all:
        parts[0] = replace(parts[0], positions=(*parts[0].positions, *(i for i in local if i not in taken)))
        taken.update(local)
    if len(parts) == 1 and len(taken) == len(call.kernels):
        return (parts[0],)
    loose = [i for i in range(len(call.kernels)) if i not in taken and (i in candidates or i not in local)]
    return _with_helpers(call, parts + _side_parts(call, claim, loose))


def _named_by_op(call: Call, schemas: Schemas) -> Call:
    """The call, with its unknown kernels in the category that the rules give to an unknown op's own name."""
    named, name = {kernel.category for kernel in call.kernels}, call.site.op.name
    if Category.OTHER not in named or "::" not in name or schemas.of(name):
        return call
    ops = [call.site.op, *(op for op in call.site.nested if op.has_tensors)]
    category, *inside = (name_facts(op.name.rpartition("::")[2]).category for op in ops)
    if category in named or category in inside or named.intersection(_COMPOSITE):
        return call
    kernels = [replace(k, category=category) if k.category == Category.OTHER else k for k in call.kernels]
    return replace(call, kernels=tuple(kernels))


def _claim(operands: Operands, candidates: list[int], schemas: Schemas) -> _Claim | None:
    """The first reading that fits, known schemas before inferred ones. If none fits, the claim says why."""
    op = operands.call.site.op
    claims, reasons = [], []
    for claim, read in chain(_by_schema(operands, candidates, schemas), _by_inference(operands, candidates, schemas)):
        claims.append(claim)
        if op.has_tensors or op.attributes:
            try:
                return replace(claim, reading=read())
            except Unfit as unfit:
                reasons.append(unfit)
    if not claims:
        return None
    missing = str(max(reasons, key=lambda unfit: unfit.weight)) if op.has_tensors else _NO_SHAPES
    copied = by_own_size([operands.call.kernels[i] for i in candidates])
    return replace(claims[0], reading=Reading(copied or Estimate(missing=missing)))


def _by_schema(operands: Operands, candidates: list[int], schemas: Schemas) -> Iterator[_Attempt]:
    call, name = operands.call, operands.call.site.op.name
    for schema in schemas.of(name):
        is_leaf = name.startswith(("aten::", "triton_")) or schema.category == Category.OTHER
        mains = _of_category(call, candidates, schema.category)
        # A wrapper's kernels of other names prepare for the op inside it.
        if not mains and not any(schema.category in schemas.categories(op.name) for op in call.site.nested):
            named = {i: call.kernels[i].category for i in candidates}
            # A copy computes no product.
            never = Category.MEMORY if schema.category in (*_COMPOSITE, Category.CONV) else None
            mains = [i for i, own in named.items() if own == Category.OTHER or (is_leaf and own != never)]
        if mains:
            claim = _Claim(mains, schema.category, takes_all=is_leaf or schema.category not in _COMPOSITE)
            yield claim, partial(read_with, schema.reader, schema.bind(operands))


def _by_inference(operands: Operands, candidates: list[int], schemas: Schemas) -> Iterator[_Attempt]:
    call, name = operands.call, operands.call.site.op.name
    kernels = [call.kernels[i] for i in candidates]
    named = {kernel.category for kernel in kernels}
    category = next((category for category in STRUCTURES if category in named), Category.OTHER)
    if name.startswith("triton_") and schemas.of(name):
        return  # its loop's size is the only guide to what it touches
    # A wrapper's operands are those of the op inside it, not of its own helpers.
    if all(kernel.helper for kernel in kernels) and all(op.name.startswith("aten::") for op in call.site.nested):
        for structure in HELPERS.get(category, ()):
            yield _Claim(candidates, category), partial(structure.read, operands)
    if any(kernel.helper or is_driver_call(kernel) for kernel in kernels if kernel.category == category):
        return
    # Where an op does several small jobs, or one several times, its shapes are not those of any one kernel.
    is_one_job = len(named) == 1 and len({kernel.name for kernel in kernels}) == len(kernels)
    is_wrapper = any(schemas.categories(op.name) & _COMPOSITE for op in (call.site.op, *call.site.nested))
    if category not in _COMPOSITE and (is_wrapper or not is_one_job):
        return
    for structure in STRUCTURES.get(category, ()):
        claim = _Claim(_of_category(call, candidates, category), structure.category or category)
        yield claim, partial(structure.read, operands)


def _of_category(call: Call, candidates: list[int], category: str) -> list[int]:
    for accepted in (category, *_VAGUER.get(category, ())):
        mains = [i for i in candidates if call.kernels[i].category == accepted and not call.kernels[i].helper]
        if mains:
            return mains
    return []


def _claimed_parts(call: Call, claim: _Claim) -> list[Part]:
    reading, named = claim.reading, call.kernels[claim.mains[0]].category
    category = reading.category or claim.category
    if named in _KEPT or named not in (Category.OTHER, *_VAGUER.get(category, ())):
        category = named
    if len({call.kernels[i].name for i in claim.mains}) == len(claim.mains) == len(reading.stages):
        return [Part((i,), category, stage) for i, stage in zip(claim.mains, reading.stages, strict=True)]
    if claim.takes_all or callable(reading.estimate) or reading.estimate.model:
        return [Part(tuple(claim.mains), category, reading.estimate)]
    by_name = grouped(claim.mains, lambda i: call.kernels[i].name)  # without a model, they may do several jobs
    return [Part(tuple(group), category, reading.estimate) for group in by_name.values()]


def _side_parts(call: Call, claim: _Claim | None, positions: list[int]) -> list[Part]:
    """Kernels beside the main ones: a row for each job that the op's shapes give, and one for each other name."""
    sides, mains = (claim.reading.sides, claim.mains) if claim else ({}, positions)
    groups: dict[tuple[str, Slot | str], list[int]] = defaultdict(list)
    for position in positions:
        kernel = call.kernels[position]
        slot = Slot.BEFORE if position < mains[0] else Slot.AFTER if position > mains[-1] else Slot.BETWEEN
        groups[kernel.category, slot if (kernel.category, slot) in sides else kernel.name].append(position)
    parts = []
    for (category, key), group in groups.items():
        kernels = [call.kernels[i] for i in group]
        estimate = sides[category, key] if isinstance(key, Slot) else by_own_size(kernels)
        parts.append(Part(tuple(group), category, estimate or Estimate(missing=_why_not(call, kernels[0], claim))))
    return parts


def _why_not(call: Call, kernel: Kernel, claim: _Claim | None) -> str:
    if leaves_device(kernel):
        return "a copy to or from another device or the host, whose size the trace does not record"
    if not call.site.op.has_tensors:
        return _NO_SHAPES
    if kernel.helper:
        return _LATER_STAGE
    if kernel.category == Category.OTHER:
        return "neither the kernel nor its op is known: give the kernel a category with --rules"
    return _SIDE_KERNEL if claim or STRUCTURES.get(kernel.category) else f"no model reads this {kernel.category} op"


def _with_helpers(call: Call, parts: list[Part]) -> tuple[Part, ...]:
    """The parts, with each helper in the nearest one of its category, and each memset in the next one."""
    owners = {i: index for index, part in enumerate(parts) for i in part.positions}
    hosts = sorted(i for i in owners if not leaves_device(call.kernels[i]))
    accepted = {i: (call.kernels[i].category, *_VAGUER.get(parts[owners[i]].category, ())) for i in hosts}
    joined: dict[int, list[int]] = defaultdict(list)
    for position, kernel in enumerate(call.kernels):
        if position not in owners:
            kin = [i for i in hosts if kernel.helper and kernel.category in accepted[i]]
            before = [i for i in kin if i < position]
            host = before[-1] if before else next((i for i in kin or hosts if i > position), hosts[-1])
            joined[owners[host]].append(position)
    parts = [replace(part, positions=(*part.positions, *joined[index])) for index, part in enumerate(parts)]
    return tuple(sorted(parts, key=lambda part: part.positions[0]))
