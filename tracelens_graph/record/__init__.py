"""Runs a program with the recorder and sums up what it wrote."""
