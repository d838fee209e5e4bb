"""From a kernel's name to its category."""

from tracelens_graph.classify.classifier import Classification, Classifier, classify_kernel
from tracelens_graph.classify.mangling import demangle
from tracelens_graph.classify.names import KernelName, function_name, parse_name
from tracelens_graph.classify.rules import CATEGORIES

__all__ = [
    "CATEGORIES",
    "Classification",
    "Classifier",
    "KernelName",
    "classify_kernel",
    "demangle",
    "function_name",
    "parse_name",
]
