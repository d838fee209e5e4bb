"""What a plugin works with: the `Plugin` that its `register` function is given, and the calls that it models."""

from tracelens_graph.plugins.plugin import InputTensor, OpCall, Plugin

__all__ = ["InputTensor", "OpCall", "Plugin"]
