"""What a call of the runtime or the driver does, from its name."""

import re

import numpy as np

from tracelens_graph.base.arrays import NONE, Bools, Ints, pick
from tracelens_graph.trace.columns import KERNEL, MEMCPY, MEMSET, Trace

GRAPH_LAUNCH, BEGIN_CAPTURE, END_CAPTURE, WAIT, SYNCHRONIZE, OTHER = range(3, 9)  # after the kinds of GPU events
_ROLES = {
    GRAPH_LAUNCH: re.compile("GraphLaunch"),
    BEGIN_CAPTURE: re.compile("StreamBeginCapture"),
    END_CAPTURE: re.compile("StreamEndCapture"),
    WAIT: re.compile("StreamWaitEvent"),
    SYNCHRONIZE: re.compile("(?:Device|Ctx|Stream)Synchronize"),
    OTHER: re.compile("Graph|HostFunc"),  # building a graph launches nothing
    KERNEL: re.compile(r"Launch\w*Kernel|LaunchByPtr"),
    MEMCPY: re.compile("Memcpy"),
    MEMSET: re.compile("Memset"),
}


def roles_of(trace: Trace) -> Ints:
    """Each API call's role. A driver call that only carries out the runtime call around it is OTHER."""
    api = trace.api
    of_name = np.full(len(trace.names), OTHER, np.int8)
    for number in np.flatnonzero(np.bincount(api.name)).tolist():
        of_name[number] = next((role for role, sign in _ROLES.items() if sign.search(trace.names[number])), OTHER)
    roles = of_name[api.name]
    again = (pick(roles, api.parent) == roles) & (pick(api.name, api.parent) != api.name)
    roles[again & ~has_gpu_events(trace)] = OTHER
    return roles


def has_gpu_events(trace: Trace) -> Bools:
    found = np.zeros(len(trace.api) + 1, bool)
    found[trace.launch] = True
    return found[:NONE]
