"""Where a config comes from when no path names it: the hub's cache, the hub, or the recording."""

import sys
from types import SimpleNamespace

import pytest

from tests.architectures import servers as s
from tests.builders import write_trace
from tests.cases import write_json
from tests.cli.running import run
from tests.reports import quietly
from tracelens_graph import TraceError

EVENTS = s.step_events([("step[DECODE bs=8]", s.forward(reduce=[s.ALL_REDUCE]))])


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    """The calls of a stand-in for huggingface_hub, with an empty cache."""
    calls = []

    def download(name, file):
        calls.append((name, file))
        if name != "Acme/Tiny-1.5B":
            raise OSError("404 Client Error")
        return write_json(tmp_path / "fetched.json", s.LLAMA)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=download))
    return calls


def by_name(folder, name):
    return quietly(write_trace(folder / "trace.json", EVENTS), model_config=name, tensor_parallel=2)


def test_a_hub_name_is_read_from_the_cache(tmp_path, fetched):
    model = tmp_path / "hub" / "models--Acme--Tiny-1.5B"
    for folder in (model / "refs", model / "snapshots" / "abc123"):
        folder.mkdir(parents=True)
    (model / "refs" / "main").write_text("abc123")
    write_json(model / "snapshots" / "abc123" / "config.json", s.LLAMA)
    assert s.gemms(by_name(tmp_path, "Acme/Tiny-1.5B"))["down_proj"] == (8, 512, 704)
    assert fetched == []


def test_only_the_config_is_fetched(tmp_path, fetched):
    assert s.gemms(by_name(tmp_path, "Acme/Tiny-1.5B"))["down_proj"] == (8, 512, 704)
    assert fetched == [("Acme/Tiny-1.5B", "config.json")]


def test_a_name_that_cannot_be_fetched_says_why(tmp_path, fetched, monkeypatch):
    with pytest.raises(TraceError, match=r"Acme/Other .*404"):
        by_name(tmp_path, "Acme/Other")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(TraceError, match=r'pip install "\.\[hub\]"'):
        by_name(tmp_path, "Acme/Other")


@pytest.mark.parametrize("path", ["models/tpyo", "other/config.json", "tpyo", "/absent/model"])
def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path, fetched, path):
    (tmp_path / "models").mkdir()
    with pytest.raises(TraceError, match=path):
        by_name(tmp_path, path)
    assert fetched == []


def recording(folder, config, trace="snapshots/1/trace.json"):
    write_json(folder / "config.json", config)
    return quietly(write_trace(folder / trace, EVENTS), context_length=100)


@pytest.mark.parametrize("trace", ["snapshots/1/trace.json", "replay_1.json"])
def test_a_recording_needs_no_config(tmp_path, trace):
    served = {"version": 1, "tensor_parallel": 2, "data_parallel": 1, "kv_dtype": "fp8_e4m3"}
    report = recording(tmp_path, {**s.LLAMA, "tracelens_graph": served}, trace)
    assert s.gemms(report)["down_proj"] == (8, 512, 704)
    assert s.total(report, "attention", "bytes") == 4 * 8 * (100 * 2 * 64 + 2 * 2 * 4 * 64)


def test_a_config_that_the_recorder_did_not_write_is_left_alone(tmp_path):
    assert recording(tmp_path, s.LLAMA).events.role.isna().all()


@pytest.mark.parametrize("config", [{"model_type": "whisper"}, s.MIXTRAL])
def test_a_recordings_config_that_cannot_be_used_is_no_error(tmp_path, config):
    report = recording(tmp_path, {**config, "tracelens_graph": {"version": 1}})
    assert "gives no shapes" in s.message(report, "config_partial")
    assert not s.message(report, "config_mismatch")


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"_name_or_path": "meta-llama/Llama-3.1-8B"}, "Llama-3.1-8B · "),
        ({"_name_or_path": "/hub/models--meta-llama--Llama-3.1-8B/snapshots/0e9e39"}, "Llama-3.1-8B · "),
        ({"_name_or_path": "/data/model/"}, "llama · "),
        ({"_name_or_path": "Other", "num_hidden_layers": 40}, ""),
    ],
)
def test_pages_are_titled_by_the_model_of_a_config_that_fits(tmp_path, fields, name):
    config = write_json(tmp_path / "config.json", {**s.LLAMA, **fields})
    traces = [write_trace(tmp_path / f"runs_x/{side}.json", EVENTS) for side in ("old", "new")]
    options = ("--model-config", config, "--tensor-parallel=2", "--format=html")
    for command in ("report", "compare"):
        run(command, *traces, "-o", tmp_path / command, *options)
    for page, title in (
        ("report/old/report.html", f"{name}old.json"),
        ("report/summary.html", f"Summary of {name}runs_x"),
        ("compare/compare.html", f"{name}old.json → new.json"),
    ):
        assert f"<title>{title}" in (tmp_path / page).read_text(encoding="utf-8")
