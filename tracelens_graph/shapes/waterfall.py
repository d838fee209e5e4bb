"""Gathers the GPU events into calls, each with the best shapes that there are for it."""

import numpy as np
from msgspec import Struct

from tracelens_graph.architectures.roles import RoleOp, Roles
from tracelens_graph.base.arrays import NONE, Bools, Ints, distinct, mix, pick, run_starts, sort_order
from tracelens_graph.classify import Category, Classifier, name_facts
from tracelens_graph.graphs.linked import Replays
from tracelens_graph.shapes.origins import Origins, find_origins
from tracelens_graph.trace.columns import KERNEL, Trace
from tracelens_graph.trace.ops import OpSite
from tracelens_graph.trace.stacks import CallStack
from tracelens_graph.workloads.call import Kernel

RECORDED = ("torch_trace", "capture_link", "capture_backfill")
PROVENANCES = (*RECORDED, "model_config", "launch_grid", "tile_name", "unresolved")  # best first


class CallKind(Struct, frozen=True):
    """What calls that look alike have in common. The tuples have one entry per GPU event, in launch order."""

    site: OpSite | None
    parent: str  # the API call that launched its first event
    kernels: tuple[Kernel, ...]
    provenances: tuple[str, ...]
    roles: tuple[RoleOp | None, ...]
    complete: bool


class Calls(Struct, frozen=True):
    """Columns over the GPU events."""

    kinds: list[CallKind]
    stacks: list[CallStack]
    kind: Ints
    position: Ints  # in the kind's tuples
    first_event: Ints  # of its call
    stack: Ints
    node: Ints  # numbered through all graphs; NONE outside them


def resolve_calls(trace: Trace, replays: Replays, roles: Roles, classifier: Classifier) -> Calls:
    origins, gpu = find_origins(trace, replays), trace.gpu
    order, starts = _in_calls(origins, roles)
    sizes = np.diff(starts, append=len(order))
    position, first_event, kind = (np.empty(len(order), np.int32) for _ in range(3))
    position[order] = np.arange(len(order)) - np.repeat(starts, sizes)
    first_event[order] = np.repeat(order[starts], sizes)

    has_grid = np.array([bool(geometry.grid) for geometry in trace.geometries], bool)[gpu.geometry]
    launch_name = pick(trace.api.name, trace.launch)
    looks = mix(
        origins.origin, gpu.name, gpu.bytes, roles.of_event, launch_name, position * 8 + gpu.kind * 2 + has_grid
    )
    kind_of_call, examples = distinct(np.add.reduceat(looks[order], starts) if len(order) else looks)
    kind[order] = np.repeat(kind_of_call, sizes)
    is_example = np.zeros(len(starts), bool)
    is_example[examples] = True
    shown = order[np.repeat(is_example, sizes)]
    kinds = _describe(shown, sizes[examples], trace, origins, roles, has_grid, classifier)
    return Calls(kinds, origins.stacks, kind, position, first_event, origins.stack, origins.node)


def _in_calls(origins: Origins, roles: Roles) -> tuple[Ints, Ints]:
    """The events call by call, and where each call begins. An event with neither op nor role is a call of its own."""
    call = np.where(origins.call == NONE, np.arange(len(origins.call)) * 3, origins.call * 3 + 1)
    position = origins.position
    if roles.ops:
        recorded = np.array([bool(origin.provenance) for origin in origins.origins])[origins.origin]
        by_role = (roles.of_event != NONE) & ~recorded
        call[by_role] = roles.call_of_event[by_role].astype(np.int64) * 3 + 2
        position = np.where(by_role, origins.node, position)
    order = sort_order(call, position)
    return order, run_starts(call[order])


def _describe(
    events: Ints, sizes: Ints, trace: Trace, origins: Origins, roles: Roles, has_grid: Bools, classifier: Classifier
) -> list[CallKind]:
    """Return the kind of each call. `events` lists them call by call, and `sizes` counts each call's."""
    gpu, names, role_ops = trace.gpu, trace.names, [*roles.ops, None]
    look, first = distinct(gpu.name[events], gpu.kind[events], gpu.bytes[events])
    known = [_kernel(trace, event, classifier) for event in events[first].tolist()]
    kernels = tuple(map(known.__getitem__, look.tolist()))
    own_origins = list(map(origins.origins.__getitem__, origins.origin[events].tolist()))
    own_roles = tuple(map(role_ops.__getitem__, roles.of_event[events].tolist()))
    provenances = tuple(
        origin.provenance or _fallback(kernel.name, role, grid)
        for origin, kernel, role, grid in zip(own_origins, kernels, own_roles, has_grid[events].tolist(), strict=True)
    )
    starts = np.cumsum(sizes) - sizes
    parents = pick(trace.api.name, trace.launch[events[starts]])
    kinds = []
    for start, size, parent in zip(starts.tolist(), sizes.tolist(), parents.tolist(), strict=True):
        own, origin, role = slice(start, start + size), own_origins[start], own_roles[start]
        least = role.kernels if role and not origin.provenance else origin.least_events
        launcher = "unlaunched" if parent == NONE else names[parent]
        kinds.append(CallKind(origin.site, launcher, kernels[own], provenances[own], own_roles[own], size >= least))
    return kinds


def _kernel(trace: Trace, event: int, classifier: Classifier) -> Kernel:
    name, size = trace.names[trace.gpu.name[event]], int(trace.gpu.bytes[event])
    known = classifier.classify(name)
    category = known.category if trace.gpu.kind[event] == KERNEL or known.rule else Category.MEMORY
    return Kernel(name, category, known.helper, size if size >= 0 else None)


def _fallback(name: str, role: RoleOp | None, has_grid: bool) -> str:
    if role:
        return "model_config"
    if has_grid:
        return "launch_grid"
    return "tile_name" if name_facts(name).tile else "unresolved"
