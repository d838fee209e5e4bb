"""Finds the steps of a trace: from its annotations, completed with what its kernels show."""

from tracelens_graph.steps.finding import find_steps
