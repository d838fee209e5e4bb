"""This folder goes on the recorded program's PYTHONPATH. Its code needs only the standard library and torch."""
