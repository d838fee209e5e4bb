import gzip
import io
import json
import zipfile
import zlib

import pytest

from tests.builders import T0, api, document, eager, frame, kernel, op, span
from tests.trace.reading import names_of, read_bytes
from tracelens_graph import TraceError
from tracelens_graph.trace.columns import KERNEL, MEMSET
from tracelens_graph.trace.formats.kineto.scanner import MAX_DEPTH

EVENTS = [event for n in range(1, 300) for event in eager("aten::relu", [[4, 8]], f"käl_{n}", n, 10 * n, 2.5)]
TEXT = json.dumps(document(EVENTS), ensure_ascii=False, indent=1).encode()


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def dumped(events, **keys):
    return json.dumps(document(events, **keys)).encode()


PACKINGS = {
    "plain": TEXT,
    "gzip": gzip.compress(TEXT),
    "gzip twice": gzip.compress(gzip.compress(TEXT)),
    "gzip members": gzip.compress(TEXT[:1]) + gzip.compress(TEXT[1:5000]) + gzip.compress(TEXT[5000:]) + bytes(512),
    "zip": zipped(**{"run/trace.json": TEXT, "__MACOSX/run/._trace.json": b"x", "notes.txt": b"x"}),
    "gzip in zip": zipped(**{"trace.json.gz": gzip.compress(TEXT)}),
    "mark and CRLF": b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n"),
    **{name: TEXT.decode().encode(name) for name in ("utf-16", "utf-16-be", "utf-16-le", "utf-32")},
    "utf-16 in gzip": gzip.compress(TEXT.decode().encode("utf-16")),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_every_packing_gives_the_same_events(tmp_path, packing):
    trace, diagnostics = read_bytes(tmp_path, PACKINGS[packing])
    assert names_of(trace, trace.gpu) == [f"käl_{n}" for n in range(1, 300)]
    assert trace.gpu.duration.tolist() == [2500] * 299
    assert (trace.metadata["deviceProperties"][0]["numSms"], diagnostics) == (132, {})


def test_a_block_boundary_of_the_inflater_loses_nothing(tmp_path):
    padded = dumped([frame("f" * (9 << 20), 0, 1), *EVENTS])
    trace, diagnostics = read_bytes(tmp_path, gzip.compress(padded, 1))
    assert (len(trace.gpu), len(trace.frames), diagnostics) == (299, 1, {})


def test_a_cut_gzip_keeps_its_first_events(tmp_path):
    packed = gzip.compress(TEXT)
    trace, diagnostics = read_bytes(tmp_path, packed[: len(packed) // 2])
    assert names_of(trace, trace.gpu) == [f"käl_{n}" for n in range(1, len(trace.gpu) + 1)]
    assert len(trace.gpu) > 100
    assert "gzip data ends early" in diagnostics["truncated"]


def test_gzip_data_that_turns_invalid_keeps_what_came_before(tmp_path):
    packer = zlib.compressobj(wbits=31)
    half = packer.compress(TEXT[: TEXT.index("käl_200".encode())]) + packer.flush(zlib.Z_FULL_FLUSH)
    trace, diagnostics = read_bytes(tmp_path, half + b"\xff" * 100)
    assert len(trace.gpu) == 199
    assert "damaged" in diagnostics["truncated"]


def test_a_wrong_checksum_loses_no_event_and_is_told(tmp_path):
    packed = bytearray(gzip.compress(TEXT))
    packed[-6] ^= 1
    trace, diagnostics = read_bytes(tmp_path, bytes(packed))
    assert len(trace.gpu) == 299
    assert "damaged" in diagnostics["repaired"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b" \n", "empty"),
        (b'{"hidden_size": 4096}', "no 'traceEvents'"),
        (b'{"nested": {"traceEvents": []}}', "no 'traceEvents'"),
        (b"[1, 2]", "list of something other"),
        (b'[{"role": "user"}]', "no 'ph'"),
        (b"<html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\x28\xb5\x2f\xfd....", "zstd"),
        (b"\x1f\x8bnot gzip at all", "gzip"),
        (zipped(**{"a.json": TEXT, "b.json": TEXT}), "2 possible traces"),
        (zipped(**{"a.json": TEXT})[:500], "zip archive"),
        (b'[{"ph": "X", "args": ' + b"[" * 100_000, f"limit of {MAX_DEPTH} levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_trace_is_refused_by_name(tmp_path, data, cause):
    with pytest.raises(TraceError, match=rf"odd näme\.json.*{cause}"):
        read_bytes(tmp_path, data, "odd näme.json")


def test_nesting_up_to_the_limit_is_read(tmp_path):
    deep = b"[" * (MAX_DEPTH - 4) + b"]" * (MAX_DEPTH - 4)
    trace, _ = read_bytes(tmp_path, dumped([kernel("k", 1, 0, 1, grid="@")]).replace(b'"@"', deep))
    assert trace.gpu.correlation.tolist() == [1]


@pytest.mark.parametrize("written", ["8796093022207.999", "1712345678901234.567", "1623212388476227", "7.001"])
def test_times_keep_every_nanosecond(tmp_path, written):
    trace, _ = read_bytes(tmp_path, dumped([{**kernel("k", 1, 0, 1), "ts": "@"}]).replace(b'"@"', written.encode()))
    whole, _, fraction = written.partition(".")
    assert trace.gpu.start.tolist() == [int(whole) * 1000 + int(fraction or 0)]


def test_ids_keep_all_64_bits(tmp_path):
    ids = [9, 2**32 + 9, 2**53, 2**53 + 1, 2**63 + 9]
    events = [e for at, number in enumerate(ids) for e in (api(number, 5 * at), kernel("k", number, 100 - at, 1))]
    trace, _ = read_bytes(tmp_path, dumped(events))
    assert trace.gpu.correlation.tolist() == ids[::-1]
    assert trace.launch.tolist() == [4, 3, 2, 1, 0]


def test_the_names_of_2021(tmp_path):
    old = [
        {**op("ProfilerStep#3", 0, 50), "cat": "Operator", "tid": "900"},
        {**op("aten::relu", 1, 5, [[2]], ["float"]), "cat": "Operator", "tid": "900"},
        {**api(4, 2), "cat": "Runtime", "tid": "900"},
        span("Kernel", "k", 9, 2, pid=1, tid="stream 7", args={"correlation": 4}),
        span("Memcpy", "Memcpy HtoD", 12, 2, pid=1, tid="stream 13", args={"correlation": 5}),
    ]
    trace, _ = read_bytes(tmp_path, dumped(old))
    assert (names_of(trace, trace.annotations), names_of(trace, trace.ops)) == (["ProfilerStep#3"], ["aten::relu"])
    assert (trace.gpu.device.tolist(), trace.gpu.stream.tolist(), trace.launch.tolist()) == ([1, 1], [7, 13], [0, -1])


def test_events_of_one_name_keep_their_own_category_and_place(tmp_path):
    places = [("kernel", 0, 7), ("kernel", 0, 8), ("kernel", 1, 8), ("gpu_memset", 1, 8), ("kernel", 0, 7)]
    events = [span(cat, "fill", 5 * at, 1, pid=pid, tid=tid) for at, (cat, pid, tid) in enumerate(places)]
    gpu = read_bytes(tmp_path, dumped(events))[0].gpu
    assert (gpu.device.tolist(), gpu.stream.tolist()) == ([0, 0, 1, 1, 0], [7, 8, 8, 8, 7])
    assert gpu.kind.tolist() == [KERNEL, KERNEL, KERNEL, MEMSET, KERNEL]


def test_an_odd_argument_spoils_no_other(tmp_path):
    events = [kernel("a", 1, 0, 1, grid="wide", block=[8, 1, 1], bytes="N/A"), {**kernel("b", 2, 5, 1), "args": None}]
    trace, diagnostics = read_bytes(tmp_path, dumped(events))
    assert trace.geometries[trace.gpu.geometry[0]] == ((), (8, 1, 1))
    assert (trace.gpu.correlation[0], trace.gpu.stream.tolist(), diagnostics) == (1, [7, 7], {})


def test_a_negative_duration_counts_as_zero(tmp_path):
    trace, diagnostics = read_bytes(tmp_path, dumped([kernel("a", 1, 0, -4), kernel("b", 2, 1, 3)]))
    assert (trace.gpu.duration.tolist(), trace.gpu.start[0]) == ([0, 3000], T0 * 1000)
    assert "1 GPU event" in diagnostics["bad_timestamps"]


@pytest.mark.parametrize(
    ("labels", "ranks"),
    [(["[TP02]", "[TP05]"], [2, 5]), (["[TP00-PP00]", "[TP01-PP00]", "[TP00-PP01]", "[TP01-PP01]"], [0, 1, 2, 3])],
)
def test_merged_ranks_keep_their_own_launches(tmp_path, labels, ranks):
    events = [
        {**event, "pid": f"{label} {event['pid']}"}
        for at, label in enumerate(labels)
        for event in (api(7, at), kernel("k", 7, 10 + at, 1))
    ]
    trace, _ = read_bytes(tmp_path, dumped(events))
    assert trace.gpu.rank.tolist() == trace.rank_of(trace.api.thread[trace.launch]).tolist() == ranks


@pytest.mark.parametrize(
    ("name", "keys", "rank"),
    [
        ("dp0_tp3_rank3.123.pt.trace.json", {}, 3),
        ("1757.2-TP-6-DP-0.trace.json", {}, 6),
        ("rank3.json", {"distributedInfo": {"rank": 5}}, 5),
        ("frank2.json", {}, None),
    ],
)
def test_the_rank_of_a_file(tmp_path, name, keys, rank):
    assert read_bytes(tmp_path, dumped(EVENTS[:3], **keys), name)[0].rank == rank
