"""What linking hands to the later stages."""

from dataclasses import dataclass, field

from msgspec import Struct

from tracelens_graph.base.arrays import Bools, Ints
from tracelens_graph.trace.ops import OpSite
from tracelens_graph.trace.stacks import CallStack


# There is one of each per node, and a Struct is made ten times as fast as a dataclass.
class NodeLink(Struct, frozen=True, gc=False):
    """The captured launch behind a replayed node."""

    site: OpSite | None  # None for a launch that no op owns
    stack: CallStack | None = None
    call: int = 0  # shared by the nodes that one call of the op launched, and by no others of this graph
    position: int = 0  # among that call's launches
    call_size: int = 1  # how many launches that call made
    exact: bool = True  # False: it may be one of several launches, which all have this op and these shapes


class Node(Struct, frozen=True, gc=False):
    name: int  # into `Trace.names`
    geometry: int  # into `Trace.geometries`
    link: NodeLink | None = None


class ReplayedGraph(Struct, frozen=True):
    nodes: tuple[Node, ...]  # all that its replays show: in capture order if linked, else in a whole replay's
    capture: str | None = None  # the captured graph that it was matched to, as a user would find it
    tokens: int | None = None  # the padded batch that it was captured with


class Health(Struct, frozen=True):
    """What the profiler lost. What is normal at the edges of the recording is not counted."""

    launches_without_kernels: int = 0  # of kernels and of graphs
    graph_launches_without_kernels: int = 0
    replays_cut_short: int = 0
    lost_events: int = 0  # of those replays
    kernels_without_launches: int = 0


@dataclass(frozen=True)
class Replays:
    """The graph launches that have GPU events, in order of time."""

    graphs: list[ReplayedGraph]
    graph: Ints  # per replay
    launch: Ints  # per replay: its row in `trace.api`; NONE if it was launched before the recording began
    of_event: Ints  # per GPU event: its replay; NONE outside graphs
    node_of_event: Ints  # per GPU event: its place in the graph's `nodes`; NONE outside graphs or where unsettled
    backfilled: Bools  # per GPU event: it may be another node than that, but one with the same op and shapes
    lost: Ints  # per replay: how many of its graph's events it lacks, also at an edge of the recording
    health: Health = field(default_factory=Health)
