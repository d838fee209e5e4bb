"""Chooses the captured graph that each replay ran."""
