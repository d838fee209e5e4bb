"""Links in recordings from a GPU, against an eager run of the same step."""

import pytest

from tests.cases import CASES, case_folder
from tests.graphs.scoring import Profile
from tests.reports import quietly

WITH_TRUTH = sorted(path.parent.name for path in CASES.glob("*/truth.json.gz"))


def profile_of(name):
    return Profile.of_case(case_folder(name) / "replay.json.gz", CASES / name / "truth.json.gz")


@pytest.mark.parametrize("name", WITH_TRUTH)
@pytest.mark.parametrize("lossy", [False, True], ids=["intact", "lossy"])
def test_shapes_are_right_without_annotations(tmp_path, name, lossy):
    profile = profile_of(name).unannotated()
    profile = profile.losing(0.01, seed=3) if lossy else profile
    report = profile.analyze(tmp_path, capture=case_folder(name) / "capture")
    found = profile.score(report)
    assert found.mistakes == []
    assert found.right > (90 if lossy else 99)
    assert ("lost_gpu_events" in set(report.diagnostics.code)) == lossy


@pytest.mark.parametrize(("name", "other"), [("qwen3", "qwen3_compiled"), ("serving", "streams_cold")])
def test_the_capture_of_another_build_is_refused(name, other):
    report = quietly(case_folder(name), capture=case_folder(other) / "capture")
    assert not set(report.coverage.shape_provenance) & {"capture_link", "capture_backfill"}
    assert "capture_mismatch" in set(report.diagnostics.code)


def test_one_batch_sizes_capture_links_only_its_own_graph(tmp_path):
    profile = profile_of("moe_mla_ops").unannotated()
    report = profile.analyze(tmp_path, capture=case_folder("moe_mla_ops") / "capture/graph_1.json.gz")
    assert profile.score(report).mistakes == []
    assert sorted(report.graphs.linked_percent) == [0, 0, 0, 100]
    assert "graph_not_captured" in set(report.diagnostics.code)


def test_a_capture_inside_the_trace_is_used():
    events = quietly(case_folder("reduce_overhead")).events
    assert set(events.shape_provenance[events.in_graph]) == {"capture_link"}
