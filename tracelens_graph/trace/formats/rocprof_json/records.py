"""The fields of rocprofv3's records that the analysis reads. Those with a default are absent in some releases."""

from msgspec import Struct

from tracelens_graph.trace.formats.common import rocprof


class Handle(Struct, frozen=True, gc=False):
    handle: int = -1


class Correlation(Struct, frozen=True, gc=False):
    internal: int = -1


class Extent(Struct, frozen=True, gc=False):
    x: int = 0
    y: int = 0
    z: int = 0


class Span(Struct, kw_only=True, gc=False):
    """A HIP call or a ROCTx range. `kind` and `operation` are places in the file's own list of names."""

    start_timestamp: int
    end_timestamp: int
    correlation_id: Correlation = Correlation()
    thread_id: int = 0
    kind: int = -1
    operation: int = -1

    def row(self) -> tuple[int, ...]:
        times = self.start_timestamp, self.end_timestamp
        return *times, self.correlation_id.internal, self.thread_id, self.kind, self.operation


class DispatchInfo(Struct, gc=False):
    kernel_id: int
    agent_id: Handle = Handle()
    queue_id: Handle = Handle()
    grid_size: Extent = Extent()
    workgroup_size: Extent = Extent()


class Dispatch(Span, kw_only=True):
    dispatch_info: DispatchInfo
    stream_id: Handle = Handle()

    def row(self) -> tuple[int, ...]:
        info = self.dispatch_info
        grid, block = info.grid_size, info.workgroup_size
        ids = self.stream_id.handle, info.queue_id.handle, info.agent_id.handle, info.kernel_id
        times = self.start_timestamp, self.end_timestamp
        return *times, self.correlation_id.internal, *ids, grid.x, grid.y, grid.z, block.x, block.y, block.z


class CopyRecord(Span, kw_only=True):
    src_agent_id: Handle = Handle()
    dst_agent_id: Handle = Handle()
    stream_id: Handle = Handle()
    bytes: int = -1

    def row(self) -> tuple[int, ...]:
        return *Span.row(self), self.stream_id.handle, self.src_agent_id.handle, self.dst_agent_id.handle, self.bytes


class AgentRecord(rocprof.Agent):
    id: Handle = Handle()
    type: int = 0
    node_id: int = -1


class Symbol(Struct, gc=False):
    kernel_id: int
    kernel_name: str = ""
    demangled_kernel_name: str = ""
    formatted_kernel_name: str = ""  # may be cut, at the user's wish


class Names(Struct):
    operations: list[str] = []


class Message(Struct, gc=False):
    key: int  # the correlation id of its range
    value: str


class Metadata(Struct):
    pid: int = 0
