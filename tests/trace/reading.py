from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.trace.reader import read_trace


def read_bytes(folder, data, name="trace.json", **options):
    """The trace, and its diagnostics by code."""
    path, diagnostics = folder / name, Diagnostics()
    path.write_bytes(data)
    return read_trace(path, diagnostics, **options), dict(diagnostics)


def names_of(trace, table):
    return [trace.names[number] for number in table.name]
