"""Finds the replays of a trace, groups those of one graph, and counts the events that they lost."""
