import json
import tracemalloc
from itertools import chain, repeat
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.trace.test_scanner import numbered, scan, styles, values
from tracelens_graph import TraceError
from tracelens_graph.trace.formats.kineto import long_keys, scanner

USED = {"deviceProperties": [{"id": 0}], "hip_runtime_version": 7, "tracelens_experts": {"counts": {"1": [[8, 2]]}}}
LONG = b'"stackFrames": [%b{}]' % (b'{"name": "f", "distributedInfo": {"rank": 9}}, ' * 15_000)
KEYS = json.dumps(USED).encode()[1:-1]
EVENTS = b'"traceEvents": %b' % json.dumps(numbered(3)).encode()


def document(*members):
    return b"{%b}" % b", ".join(members)


@given(values, values, styles, st.integers(1, 60))
def test_used_keys_read_as_json_loads_reads_them(used, other, style, window):
    before = {"pad": "p" * 2100, "a": {"distributedInfo": other}, "tracelens_graph": used, "b": other}
    after = {"c": other, "baseTimeNanoseconds": 5, "d": [{"traceEvents": [other]}], "deviceProperties": used}
    data = json.dumps({**before, "traceEvents": numbered(3), **after}, **{**style, "sort_keys": False}).encode()
    with patch.object(scanner, "_LONG_KEYS_BYTES", 10), patch.object(long_keys, "_WINDOW_BYTES", 20 + window):
        read, found = scan(data, block=500)
    assert found.metadata == {"tracelens_graph": used, "baseTimeNanoseconds": 5, "deviceProperties": used}
    assert (len(read), found.truncated, found.metadata_repaired) == (3, False, False)


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize(
    ("start", "unit", "end"),
    [(b'"a": [', b"[],", b"[]]"), (b'"a": "', b'\\"x', b'"'), (b"", b'"k": {},', b'"z": 0')],
    ids=["one list", "one string", "many keys"],
)
def test_unused_keys_take_no_memory(place, start, unit, end):
    first, last = (KEYS, EVENTS) if place == "before" else (EVENTS, KEYS)
    blocks = chain(
        [b"{%b, %b" % (first, start)], repeat(unit * (100_000 // len(unit)), 100), [b"%b, %b}" % (end, last)]
    )
    tracemalloc.start()
    found = scanner.Scanner(blocks, Path("t.json"))
    events = sum(len(chunk.events) for chunk in found.chunks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (events, found.metadata) == (3, USED)
    assert peak < 6e6  # of 10 MB of text


@pytest.mark.parametrize("damage", [b'"INFO": ["one " quote"]', b'"a": [[' + bytes(100)], ids=["quote", "hole"])
@pytest.mark.parametrize("place", ["before", "after"])
def test_damage_in_an_unused_key_costs_nothing(damage, place):
    read, found = scan(document(*((LONG, damage, KEYS, EVENTS) if place == "before" else (EVENTS, LONG, damage, KEYS))))
    assert (len(read), found.metadata, found.metadata_repaired, found.truncated) == (3, USED, True, False)


@pytest.mark.parametrize("lost", [1, 2, 1000])
def test_a_cut_in_long_keys_is_a_truncation(lost):
    read, found = scan(document(EVENTS, KEYS, LONG)[:-lost])
    assert (len(read), found.metadata, found.truncated) == (3, USED, True)


def test_padding_after_the_file_is_no_damage():
    _, found = scan(document(EVENTS, KEYS) + bytes(1 << 20))
    assert (found.metadata, found.truncated, found.metadata_repaired) == (USED, False, False)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(document(EVENTS, LONG) * 2, "more than one trace"), (document(LONG), "no 'traceEvents'")],
    ids=["two traces", "none"],
)
def test_long_keys_hide_no_wrong_file(data, cause):
    with pytest.raises(TraceError, match=cause):
        scan(data)
