"""Gathers the GPU events into calls, each with the best shapes that there are for it."""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from tracelens_graph.architectures.roles import RoleOp, Roles
from tracelens_graph.base.arrays import NONE, Ints, distinct, mix, pick, run_starts, sort_order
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


@dataclass(frozen=True)
class Calls:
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
    kinds = [
        _describe(order[start : start + size].tolist(), trace, origins, roles, classifier)
        for start, size in zip(starts[examples].tolist(), sizes[examples].tolist(), strict=True)
    ]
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


def _describe(events: list[int], trace: Trace, origins: Origins, roles: Roles, classifier: Classifier) -> CallKind:
    gpu = trace.gpu
    kernels, provenances, own_roles = [], [], []
    for event in events:
        name, origin = trace.names[gpu.name[event]], origins.origins[origins.origin[event]]
        role = roles.ops[roles.of_event[event]] if roles.of_event[event] != NONE else None
        known = classifier.classify(name)
        category = known.category if gpu.kind[event] == KERNEL or known.rule else Category.MEMORY
        size = int(gpu.bytes[event])
        kernels.append(Kernel(name, category, known.helper, size if size >= 0 else None))
        has_grid = bool(trace.geometries[gpu.geometry[event]].grid)
        provenances.append(origin.provenance or _fallback(name, role, has_grid))
        own_roles.append(role)
    origin, launch = origins.origins[origins.origin[events[0]]], trace.launch[events[0]]
    least = own_roles[0].kernels if own_roles[0] and not origin.provenance else origin.least_events
    parent = "unlaunched" if launch == NONE else trace.names[trace.api.name[launch]]
    return CallKind(origin.site, parent, tuple(kernels), tuple(provenances), tuple(own_roles), len(events) >= least)


def _fallback(name: str, role: RoleOp | None, has_grid: bool) -> str:
    if role:
        return "model_config"
    if has_grid:
        return "launch_grid"
    return "tile_name" if name_facts(name).tile else "unresolved"
