import json
from pathlib import Path
from unittest.mock import patch

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracelens_graph import TraceError
from tracelens_graph.trace.formats.kineto import scanner
from tracelens_graph.trace.formats.kineto.scanner import Scanner

TRICKY = ['}, {"ph": "X"}', "}]", '"traceEvents": [', "\\", '"', "},{", "\n", "é", "\U0001f600", "inf", "1."]
texts = st.lists(st.sampled_from(TRICKY) | st.text(max_size=8), max_size=4).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["ph", "traceEvents"]) | texts, inner),
    max_leaves=8,
)
events = st.fixed_dictionaries(
    {"ph": st.sampled_from("XMsf"), "name": texts, "ts": st.integers(0, 2**52), "args": values},
    optional={"pid": st.integers(-1, 99) | texts, "dur": st.floats(0, 1e9), "other": values},
)
styles = st.fixed_dictionaries(
    {"indent": st.sampled_from([None, 0, 2]), "sort_keys": st.booleans(), "ensure_ascii": st.booleans()}
)


def scan(data, block=1 << 20, chunk=1 << 18):
    with patch.object(scanner, "CHUNK_BYTES", chunk):
        found = Scanner(iter([data[at : at + block] for at in range(0, len(data), block)]), Path("t.json"))
    return [event for each in found.chunks() for event in each.events], found


def numbered(count):
    return [{"ph": "X", "name": f"e{number}", "ts": number, "args": {"id": number}} for number in range(count)]


@given(st.lists(events, max_size=12), values, values, styles, st.integers(1, 5000), st.integers(1, 5000))
def test_a_valid_file_reads_as_json_loads_reads_it(listed, before, after, style, block, chunk):
    data = json.dumps({"a": before, "traceEvents": listed, "z": after}, **style).encode()
    wanted = json.loads(data)
    read, found = scan(data, block, chunk)
    assert [(e.ph, e.name, e.pid, e.ts, e.dur, msgspec.json.decode(e.args)) for e in read] == [
        (e["ph"], e["name"], e.get("pid", 0), e["ts"], e.get("dur", 0), e["args"]) for e in wanted.pop("traceEvents")
    ]
    assert found.metadata == wanted
    assert not (found.truncated or found.repaired or found.skipped or found.metadata_repaired)


@given(st.data(), styles, st.integers(1, 3000))
def test_a_cut_file_gives_every_whole_event_and_no_other(data, style, chunk):
    parts = [json.dumps(event, **style) for event in numbered(40)]
    text = '{"traceEvents": [' + ", ".join(parts) + '], "traceName": "t"}'
    cut = text[: data.draw(st.integers(len('{"traceEvents": ['), len(text) - 1))]
    read, found = scan(cut.encode(), chunk=chunk)
    assert [event.ts for event in read] == [number for number, part in enumerate(parts) if part in cut]
    assert found.truncated


@given(st.data(), styles, st.binary(min_size=1, max_size=30), st.integers(1, 3000))
def test_damage_inside_one_event_costs_no_other(data, style, garbage, chunk):
    parts = [json.dumps(event, **style).encode() for event in numbered(30)]
    at = data.draw(st.integers(12, len(parts[15]) - 2))
    parts[15] = parts[15][:at] + garbage + parts[15][at:]
    read, found = scan(b'{"traceEvents": [' + b",\n".join(parts) + b"]}", chunk=chunk)
    intact = {(f"e{number}", number) for number in range(30) if number != 15}
    assert intact <= {(event.name, event.ts) for event in read}
    assert not found.truncated


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (b'say "hi" now', 'say "hi" now'),
        (b'f("a", "b")', 'f("a", "b")'),
        (b'one " quote', 'one " quote'),
        (b'ends in "', 'ends in "'),
        (b'd["k"], {"a": 1}', 'd["k"], {"a": 1}'),
        (rb"C:\Users\new\train.py(3): f", r"C:\Users\new\train.py(3): f"),
        (b"C:\\dir\\", "C:\\dir\\"),
        (b"f\xff\x01g", "f\ufffd\x01g"),
        (b"two\nlines", "two\nlines"),
        (b'inf "1." nan', 'inf "1." nan'),
    ],
)
@pytest.mark.parametrize("place", [0, 2, 4])
def test_names_that_the_profiler_did_not_escape(written, meant, place):
    listed = numbered(5)
    listed[place]["name"] = "@@"
    read, found = scan(json.dumps({"traceEvents": listed}, indent=1).encode().replace(b"@@", written))
    assert [event.name for event in read] == [meant if number == place else f"e{number}" for number in range(5)]
    assert [event.ts for event in read] == [0, 1, 2, 3, 4]
    assert (found.repaired, found.skipped, found.truncated) == (1, 0, False)


@pytest.mark.parametrize(
    ("written", "meant"),
    [(b"1.", 1.0), (b"inf", None), (b"-inf", None), (b"-nan", None), (b"NaN", None), (b"[2., 3,]", [2, 3])],
)
def test_numbers_that_json_does_not_have(written, meant):
    read, found = scan(b'[{"ph": "X", "name": "1. inf", "args": {"x": %b, "y": 2}}]' % written)
    assert (read[0].name, json.loads(bytes(read[0].args))) == ("1. inf", {"x": meant, "y": 2})
    assert found.repaired == 1


def test_a_field_of_another_type_spoils_neither_its_event_nor_the_next():
    read, found = scan(b'[{"ph": "X", "name": null, "ts": "12.5", "pid": [1]}, 7, {"ph": "X", "name": "b"}]')
    assert [(event.name, event.ts) for event in read] == [("", 12.5), ("b", 0)]
    assert not found.truncated


@pytest.mark.parametrize("into_name", [0, 2])
def test_a_block_of_zeros_is_skipped_and_counted(into_name):
    text = json.dumps({"traceEvents": numbered(100)}).encode()
    begin, end = text.index(b'"e40"') + into_name, text.index(b'"e60"') + into_name
    read, found = scan(text[:begin] + bytes(end - begin) + text[end:])
    assert [(event.name, event.ts) for event in read] == [(f"e{n}", n) for n in (*range(40), *range(61, 100))]
    assert found.skipped == 1


def test_a_repair_never_takes_an_event_s_times_into_its_name():
    read, found = scan(b'[{"ph": "X", "name": "a", "ts": ?!, "cat": "kernel"}, {"ph": "X", "name": "b"}]')
    assert ([event.name for event in read], found.skipped) == (["b"], 1)


def test_a_log_line_in_the_header_costs_no_device():
    head = b'{"INFO": ["a "quoted"\nline"], "deviceProperties": [{"id": 0}], "x": {oops}, "traceEvents": ['
    read, found = scan(head + b'{"ph": "X"}]}')
    assert (len(read), found.metadata["deviceProperties"], found.metadata_repaired) == (1, [{"id": 0}], True)


def test_two_traces_in_one_file_are_refused():
    with pytest.raises(TraceError, match="more than one trace"):
        scan(json.dumps({"traceEvents": numbered(2)}).encode() * 2)


@pytest.mark.parametrize(
    "start", [b'{"traceEvents": [{"name": "', b'{"distributedInfo": "', b'{"traceEvents": [], "tracelens_graph": "']
)
def test_an_endless_value_is_refused_at_the_limit(start, monkeypatch):
    monkeypatch.setattr(scanner, "MAX_EVENT_BYTES", 1 << 20)
    blocks = iter([start, *[b"a" * (1 << 16)] * 100])
    with pytest.raises(TraceError, match=r"t\.json.*limit of 1 MiB"):
        list(Scanner(blocks, Path("t.json")).chunks())
    assert next(blocks, None) is not None
