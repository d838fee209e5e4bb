"""From an op, its operands and its step to a model of its work."""

from tracelens_graph.workloads.call import Hints
from tracelens_graph.workloads.operands import Tensor
from tracelens_graph.workloads.planning import Part, plan
from tracelens_graph.workloads.reading import Work
from tracelens_graph.workloads.stated import work_of
