"""From a kernel's name to the line that defines it."""

from tracelens_graph.sources.index import Location, SourceIndex
