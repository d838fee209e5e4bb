"""Reads capture files into graphs: launches, each with its op."""
