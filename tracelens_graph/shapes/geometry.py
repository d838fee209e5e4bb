"""What a launch's grid and a kernel's name tell of its size. Neither is an operand shape."""

from tracelens_graph.classify import name_facts
from tracelens_graph.trace.columns import Geometry
from tracelens_graph.trace.ops import sizes_as_json


def describe_geometry(kernel: str, geometry: Geometry) -> str | None:
    facts = [f"grid {sizes_as_json(geometry.grid)}"] if geometry.grid else []
    if geometry.block:
        facts.append(f"block {sizes_as_json(geometry.block)}")
    if tile := name_facts(kernel).tile:
        facts.append(f"tile {tile}")
    return " ".join(facts) or None
