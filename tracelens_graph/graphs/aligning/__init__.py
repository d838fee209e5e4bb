"""Pairs a replay's kernels with a captured graph's launches."""
