"""Captured graphs, their replays and the links between them."""

from tracelens_graph.graphs.link import link_replays
