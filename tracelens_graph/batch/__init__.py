"""Many traces at once."""

from tracelens_graph.batch.many import analyze_many

__all__ = ["analyze_many"]
