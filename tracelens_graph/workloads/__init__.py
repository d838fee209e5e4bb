"""From an op, its shapes and its step to a model of its work."""

from tracelens_graph.workloads.part import Hints, Part
from tracelens_graph.workloads.planning import plan

__all__ = ["Hints", "Part", "plan"]
