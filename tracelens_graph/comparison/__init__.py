"""What changed between two runs."""

from tracelens_graph.comparison.result import compare
