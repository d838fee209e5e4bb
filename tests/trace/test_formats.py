"""A format is one file in `trace/formats`."""

import gzip
import sys

import pytest

from tests.reports import quietly
from tracelens_graph.trace import formats

READER = """
import csv

from tracelens_graph.trace.collected import Collected, Key, Table
from tracelens_graph.trace.formats import Format


def read(source, diagnostics):
    _, *rows = csv.reader(b"".join(source.blocks).decode().splitlines())
    names, starts, durations = zip(*rows)
    collected = Collected()
    keys = collected.numbers("key", [Key(name, pid=0, tid=7) for name in names])
    collected.append(Table.GPU, key=keys, start=list(map(int, starts)), duration=list(map(int, durations)))
    return collected


FORMAT = Format((".csv",), lambda head: head.startswith(b"kernel,start_ns"), read)
"""
KERNELS = b"kernel,start_ns,duration_ns\nsecond,9000,500\nfirst,1000,2000\n"


@pytest.fixture
def csv_format(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("formats")
    (folder / "kernel_list.py").write_text(READER)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(folder)])
    formats.all_formats.cache_clear()
    yield
    formats.all_formats.cache_clear()
    del sys.modules[f"{formats.__name__}.kernel_list"]


@pytest.mark.parametrize(
    ("name", "data"), [("a.csv", KERNELS), ("a.json", KERNELS), ("a.gz", gzip.compress(KERNELS, mtime=0))]
)
def test_a_new_format_is_found_by_content_and_gets_a_report(tmp_path, csv_format, name, data):
    (tmp_path / name).write_bytes(data)
    (tmp_path / "notes.csv").write_text("no,trace\n")
    events = quietly(tmp_path).events
    assert events[["kernel", "start_us", "duration_us", "stream"]].to_numpy().tolist() == [
        ["first", 1, 2, 7],
        ["second", 9, 0.5, 7],
    ]
