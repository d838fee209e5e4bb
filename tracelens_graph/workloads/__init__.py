"""From an op, its shapes and its step to a model of its work."""
