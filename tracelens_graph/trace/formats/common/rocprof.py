"""What rocprofv3 records, whether it is written as JSON, as CSV or as a rocpd database."""

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tracelens_graph.base.arrays import Ints
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.trace.collected import Collected, Table
from tracelens_graph.trace.columns import KERNEL, MEMCPY, NO_CORRELATION
from tracelens_graph.trace.formats.common.events import Events, Rows, in_blocks, per_distinct
from tracelens_graph.trace.formats.common.names import copy_name, kernel_name


class MemoryBank(Struct):
    size_in_bytes: int = 0


class Agent(Struct):
    """A CPU or a GPU, in the fields of `rocprofiler_agent_t`."""

    product_name: str = ""
    cu_count: int = 0
    gfx_target_version: int = 0  # 90402 for gfx942
    mem_banks: list[MemoryBank] = []


class RocprofEvents(Events):
    """A device is the number of its agent, among CPUs and GPUs alike, as in Kineto's traces from ROCm."""

    def __init__(self) -> None:
        super().__init__("rocprofv3")
        self._cpus: set[int] = set()
        self._range_ids: list[Ints] = []

    def add_agent(self, number: int, agent: Agent, *, is_gpu: bool) -> None:
        if not is_gpu:
            self._cpus.add(number)
            return
        properties = {
            "id": number,
            "name": agent.product_name,
            "numSms": agent.cu_count,
            "computeMajor": agent.gfx_target_version // 10_000,
            "computeMinor": agent.gfx_target_version // 100 % 100,
            "totalGlobalMem": sum(bank.size_in_bytes for bank in agent.mem_banks),
            "warpSize": 64,  # shows the vendor
        }
        self.metadata.setdefault("deviceProperties", []).append(properties)

    def add_kernels(self, names: NDArray[Any], rows: Rows) -> None:
        """Add dispatches, whose rows have a `queue`, and grids in threads."""
        self.add_gpu(KERNEL, per_distinct(kernel_name, names), in_blocks(rows))

    def add_copies(self, directions: NDArray[Any], rows: Rows) -> None:
        """Add copies, whose rows have the agents `source` and `target` in place of a device."""
        names = per_distinct(self._copy_name, directions, rows["source"], rows["target"])
        from_host = per_distinct(lambda name: "(Host ->" in name, names).astype(bool)
        device = np.where(from_host, rows["target"], rows["source"])
        self.add_gpu(MEMCPY, names, {**rows, "device": np.where(np.isin(device, list(self._cpus)), -1, device)})

    def _copy_name(self, direction: str, source: int, target: int) -> str:
        if ends := self._cpus & {source, target}:  # a copy of pinned memory can be labelled as one on the device
            direction = "_to_".join("host" if agent in ends else "device" for agent in (source, target))
        return copy_name(direction, between_gpus=source != target)

    def add_ranges(self, parsed: Ints, rows: Rows) -> None:
        """Add ROCTx ranges, whose rows have a `correlation`."""
        super().add_ranges(parsed, rows)
        self._range_ids.append(rows["correlation"].astype(np.uint64))

    def finish(self, file_name: str, diagnostics: Diagnostics) -> Collected:
        stream, correlation = (self.collected.peek(Table.GPU, column) for column in ("stream", "correlation"))
        if not (stream > 0).any():  # before ROCm 7 there are only hardware queues
            stream[:] = -1
        if len(stream) and not self.count(Table.API):
            # Kernels that only share the id of a range around them are no graph's replay.
            correlation[np.isin(correlation, np.concatenate([correlation[:0], *self._range_ids]))] = NO_CORRELATION
            diagnostics.add(
                "no_api_calls",
                f"{file_name} comes without HIP calls, so no kernel has a launch, an op or a step mark, and replays "
                "may not be told from other kernels. Profile with `rocprofv3 --runtime-trace`.",
            )
        return super().finish(file_name, diagnostics)
