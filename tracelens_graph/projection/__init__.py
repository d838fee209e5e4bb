"""Predicts a measured decode step under another load, GPU, format or tensor parallel size."""

from tracelens_graph.projection.predicting import project
