"""What a launch's grid and a kernel's name tell of its size. Neither is an operand shape."""

from tracelens_graph.classify import name_facts
from tracelens_graph.trace.columns import Geometry


def describe_geometry(kernel: str, geometry: Geometry) -> str | None:
    launch = [f"{name} {list(sizes)}" for name, sizes in (("grid", geometry.grid), ("block", geometry.block)) if sizes]
    tile = name_facts(kernel).tile
    return " ".join([*launch, f"tile {tile}"] if tile else launch) or None
