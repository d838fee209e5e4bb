"""Captured graphs, their replays and the links between them."""
