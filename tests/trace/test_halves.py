import dataclasses
import gzip
import json
import sys

import numpy as np
import pytest

from tests.builders import document, eager, frame
from tests.trace.reading import read_bytes
from tracelens_graph.trace.formats.kineto import halves

EVENTS = [
    event
    for n in range(1, 3000)
    for event in (frame(f"f{n % 7}", 10 * n - 4, 5), *eager("aten::relu", [[n]], f"k{n % 50}", n, 10 * n, 2, grid=[n]))
]
TEXT = json.dumps({"traceEvents": EVENTS, **document(EVENTS)}).encode()
FALSE_BOUNDARIES = [{**frame("f", 0, 1), "args": {"list": [{"name": "x" * 200} for _ in range(15_000)]}}]
FILES = {
    "plain": (TEXT, True),
    "gzip": (gzip.compress(TEXT, 0), True),
    "bare array": (json.dumps(EVENTS).encode(), True),
    "cut": (TEXT[:-100_000], True),
    "repaired in both parts": (TEXT.replace(b'"f3"', b'"f"3"'), True),
    "a wrong guess": (json.dumps(document(EVENTS[:99] + FALSE_BOUNDARIES + EVENTS[99:200])).encode(), False),
}


@pytest.fixture
def whole_reads(monkeypatch):
    """Splits any file, and lists the ones that had to be read again."""
    found, scan_whole = [], halves._scan_again
    monkeypatch.setattr(halves, "_scan_again", lambda *given: found.append(given) or scan_whole(*given))
    monkeypatch.setattr(halves, "_is_worth_splitting", lambda *_: True)
    return found


def assert_same(one, other):
    assert (one.names, one.geometries, one.metadata) == (other.names, other.geometries, other.metadata)
    assert [one.op_pool[op] for op in one.ops.op] == [other.op_pool[op] for op in other.ops.op]
    for table in ("frames", "api", "gpu"):
        np.testing.assert_equal(dataclasses.asdict(getattr(one, table)), dataclasses.asdict(getattr(other, table)))


@pytest.mark.parametrize("name", FILES)
def test_two_processes_read_what_one_does(tmp_path, request, name):
    data, fits = FILES[name]
    alone, wanted = read_bytes(tmp_path, data)
    whole_reads = request.getfixturevalue("whole_reads")
    together, diagnostics = read_bytes(tmp_path, data)
    assert_same(together, alone)
    assert (diagnostics, not whole_reads) == (wanted, fits)


@pytest.mark.parametrize("program", ["false", "/no/such/python"])
def test_a_second_process_that_fails_loses_nothing(tmp_path, monkeypatch, whole_reads, program):
    monkeypatch.setattr(sys, "executable", program)
    trace, diagnostics = read_bytes(tmp_path, TEXT)
    assert (len(trace.gpu), diagnostics) == (2999, {})
