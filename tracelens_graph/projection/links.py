"""The time of a collective between the GPUs of a tensor parallel group. None of this was measured."""

from dataclasses import dataclass

from perf_models import Collective, Device
from tracelens_graph.projection.timing import Ranged, total

_GPUS_IN_NODE = 8
_PCIE_GB_PER_S = 31  # PCIe 4, 16 lanes
_NETWORK_GB_PER_S = 50  # a 400 Gbit/s adapter for each GPU
_DIRECT_LATENCY_US = Ranged(8, 4, 20)
_INDIRECT_LATENCY_US = Ranged(25, 10, 60)
_SLOWDOWN = Ranged(1 / 0.7, 1 / 0.9, 1 / 0.4)  # against the link's peak


@dataclass(frozen=True)
class Link:
    name: str
    ranks: int
    gb_per_s: float  # of one GPU, in one direction
    latency_us: Ranged

    def time(self, kind: str, message_bytes: float) -> Ranged:
        crossings = Collective(kind=kind, message_bytes=message_bytes, ranks=self.ranks).bus_factor or 0
        return total(self.latency_us, _SLOWDOWN.times(crossings * message_bytes / self.gb_per_s / 1e3))

    def describe(self) -> str:
        likely, least, most = self.latency_us
        return (
            f"{likely:g} us of latency ({least:g} to {most:g}), and {1 / _SLOWDOWN.likely:.0%} of "
            f"{self.gb_per_s:g} GB/s over {self.name}"
        )


def link_of(device: Device, ranks: int) -> Link:
    if ranks > _GPUS_IN_NODE:
        return Link(f"a network between nodes of {_GPUS_IN_NODE}", ranks, _NETWORK_GB_PER_S, _INDIRECT_LATENCY_US)
    if not device.link_gb_per_s:
        name = f"PCIe 4, as no link_gb_per_s is known for {device.name}"
        return Link(name, ranks, _PCIE_GB_PER_S, _INDIRECT_LATENCY_US)
    to_peers = (device.peer_gb_per_s or device.link_gb_per_s) * max(ranks - 1, 1)
    return Link("the GPUs' direct links", ranks, min(device.link_gb_per_s, to_peers), _DIRECT_LATENCY_US)
