"""What a kernel's name says: its category, role, precision, tile and grid law."""

from tracelens_graph.classify.categories import CATEGORIES, Category, Trait, categories_with, colour_of
from tracelens_graph.classify.classifier import Classifier, classify_kernel
from tracelens_graph.classify.facts import NameFacts, name_facts
from tracelens_graph.classify.names import KernelName
from tracelens_graph.classify.roles import Role
from tracelens_graph.classify.tiles import GridLaw
