import gzip
import json
import sys

import numpy as np
import pytest
from msgspec.structs import asdict

from tests.builders import document, eager, frame
from tests.trace.reading import read_bytes
from tracelens_graph.trace import byte_source
from tracelens_graph.trace.collected import Collected
from tracelens_graph.trace.formats import kineto
from tracelens_graph.trace.formats.kineto import pieces

EVENTS = [
    event
    for n in range(1, 3000)
    for event in (frame(f"f{n % 7}", 10 * n - 4, 5), *eager("aten::relu", [[n]], f"k{n % 50}", n, 10 * n, 2, grid=[n]))
]
TEXT = json.dumps({"traceEvents": EVENTS, **document(EVENTS)}).encode()
FALSE_BOUNDARIES = [{**frame("f", 0, 1), "args": {"list": [{"name": "x" * 200} for _ in range(15_000)]}}]
FILES = {
    "plain": TEXT,
    "gzip": gzip.compress(TEXT, 1),
    "bare array": json.dumps(EVENTS).encode(),
    "cut": TEXT[:-100_000],
    "cut after an event": TEXT[: TEXT.rindex(b'{"ph"')],
    "repaired in every piece": TEXT.replace(b'"f3"', b'"f"3"'),
    "a hole": TEXT[:1_500_000] + bytes(5000) + TEXT[1_505_000:],
    "a wrong guess": json.dumps(document(EVENTS[:6000] + FALSE_BOUNDARIES + EVENTS[6000:])).encode(),
    "events under another key": json.dumps({"traceEvents": EVENTS, "others": EVENTS[:4000]}).encode(),
}


@pytest.fixture
def absorbed(monkeypatch):
    """Splits any file among three workers, and lists the pieces that they read."""
    found, absorb = [], Collected.absorb
    monkeypatch.setattr(Collected, "absorb", lambda *given: found.append(given) or absorb(*given))
    monkeypatch.setattr(kineto, "workers_for", lambda _: 3)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 100_000)
    for size in ("HEAD_BYTES", "_BLOCK_BYTES", "_READ_BYTES"):
        monkeypatch.setattr(byte_source, size, 70_000)
    return found


def assert_same(one, other):
    assert (one.names, one.geometries, one.metadata) == (other.names, other.geometries, other.metadata)
    assert [one.op_pool[op] for op in one.ops.op] == [other.op_pool[op] for op in other.ops.op]
    for table in ("frames", "api", "gpu"):
        np.testing.assert_equal(asdict(getattr(one, table)), asdict(getattr(other, table)))


@pytest.mark.parametrize("name", FILES)
def test_several_processes_read_what_one_does(tmp_path, request, name):
    alone, wanted = read_bytes(tmp_path, FILES[name])
    absorbed = request.getfixturevalue("absorbed")
    together, diagnostics = read_bytes(tmp_path, FILES[name])
    assert_same(together, alone)
    assert diagnostics == wanted
    assert len(absorbed) > 3


@pytest.mark.parametrize("program", ["false", "/no/such/python"])
def test_a_worker_that_fails_loses_nothing(tmp_path, monkeypatch, absorbed, program):
    monkeypatch.setattr(sys, "executable", program)
    trace, diagnostics = read_bytes(tmp_path, TEXT)
    assert (len(trace.gpu), diagnostics) == (2999, {})
