"""The command's side of a snapshot, against threads that answer as recorded processes do. No torch is needed."""

import json
import threading
import time
from pathlib import Path

import pytest

from tests.cli.running import run
from tracelens_graph.record import folder, snapshot
from tracelens_graph.record.injected.tracelens_recorder.control import Mailbox


@pytest.fixture
def recording(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_ANSWER_S", 0.5)
    monkeypatch.setattr(snapshot, "_STRAGGLERS_S", 0.5)
    (tmp_path / "run" / "workloads").mkdir(parents=True)
    return tmp_path / "run"


@pytest.fixture
def start_process(recording):
    def answer(mailbox, name, error):
        while (request := mailbox.request()) is None:
            time.sleep(0.01)
        mailbox.answer(request.id, "status", {})
        if name:
            Path(mailbox.path(request.id, name)).write_text("a profile")
        if name or error:
            facts = {"server": "vllm", "release": "0.26.0", "steps": request.steps}
            mailbox.answer(request.id, "result", {"file": name, "facts": facts, "error": error})

    def start(name=None, error="", *, locks=True):
        mailbox = Mailbox(str(recording))
        mailbox.open()
        mailboxes.append(mailbox)
        if not locks:
            mailbox.release()
        threading.Thread(target=answer, args=(mailbox, name, error), daemon=True).start()

    mailboxes = []
    yield start
    for mailbox in mailboxes:
        mailbox.close()


def test_a_folder_without_a_server_is_named(recording, tmp_path):
    missing, ended = run("snapshot", tmp_path / "typo"), run("snapshot", recording)
    assert (missing.exit_code, ended.exit_code) == (2, 2)
    assert "typo: no recording here" in missing.output and not (tmp_path / "typo").exists()
    assert "run: no recorded server is running" in ended.output
    assert not (recording / ".control" / "request.json").exists()


def test_a_program_that_is_still_starting_is_waited_for(recording):
    with folder.recording_into(recording, print):
        assert (
            "gave up after 1 s: the recorded program has started no"
            in run("snapshot", recording, "--timeout", 1).output
        )


def test_a_process_behind_a_mount_without_locks_is_heard(recording, start_process):
    start_process("snapshot_pid1.json.gz", locks=False)
    done = run("snapshot", recording, "--steps", 7)
    assert done.exit_code == 0 and "7 steps of vllm 0.26.0" in done.output
    assert (recording / "snapshots/1/snapshot_pid1.json.gz").read_text() == "a profile"


@pytest.mark.parametrize(
    ("error", "status", "reason"),
    [("", 0, "has no profile: no request has arrived"), ("disk full", 1, "could not profile: disk full")],
)
def test_a_process_without_a_profile_is_named_and_the_others_are_kept(recording, start_process, error, status, reason):
    start_process("snapshot_pid1.json.gz")
    start_process(error=error)
    done = run("snapshot", recording)
    assert done.exit_code == status and reason in done.output
    assert [path.name for path in recording.glob("snapshots/*/*")] == ["snapshot_pid1.json.gz"]


@pytest.mark.parametrize("config", [{"hidden_size": 1}, {"hidden_size": 1, "tracelens_graph": {"version": 1}}])
def test_a_new_recording_sets_snapshots_aside_and_a_config_only_if_it_kept_it(recording, config):
    (recording / "snapshots/3").mkdir(parents=True)
    (recording / "snapshots/3/snapshot_pid1.json.gz").touch()
    (recording / "config.json").write_text(json.dumps(config))
    with folder.recording_into(recording, print):
        assert not list((recording / "snapshots").iterdir())
    assert (recording / ".earlier/1/snapshots/3/snapshot_pid1.json.gz").exists()
    assert (recording / (".earlier/1" if "tracelens_graph" in config else ".") / "config.json").exists()
