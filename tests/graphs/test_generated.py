"""Seeded properties: whatever the graph and the damage, no shape is wrong."""

from functools import cache

import pytest

from tests.graphs.generated import PLATFORMS, SIZES, Model, replayed, served
from tracelens_graph.graphs.captures import files

SEEDS = (0, 1, 135, 136, 1060, 1084)  # the last four lose events at a fork where another reading tempts

every_platform = pytest.mark.parametrize("platform", PLATFORMS.values(), ids=PLATFORMS)
every_layout = pytest.mark.parametrize("forks", [False, True], ids=["one_stream", "forks"])
every_seed = pytest.mark.parametrize("seed", SEEDS)


@pytest.fixture
def captures_read_once(monkeypatch):
    """For a test that links many profiles to the same capture files."""
    monkeypatch.setattr(files, "read_file", cache(files.read_file))


def score(profile, folder):
    return profile.score(profile.analyze(folder))


@every_platform
@every_seed
def test_one_intact_stream_is_linked_in_full(tmp_path, platform, seed):
    assert score(served(tmp_path, platform, seed, False), tmp_path) == (pytest.approx(100), 0, [])


@every_platform
@every_seed
def test_forks_are_linked_where_the_evidence_settles_them(tmp_path, platform, seed):
    found = score(served(tmp_path, platform, seed, True), tmp_path)
    assert found.mistakes == []
    assert found.right > (99.999 if platform.node_ids else 50)


@every_platform
@every_layout
@every_seed
def test_damage_gives_no_wrong_shape(tmp_path, captures_read_once, platform, forks, seed):
    damaged = served(tmp_path, platform, seed, forks).damaged(seed)
    mistakes = {name: score(each, tmp_path).mistakes for name, each in damaged.items()}
    assert mistakes == {name: [] for name in damaged}


@every_platform
@every_seed
def test_other_replays_make_up_for_lost_events(tmp_path, platform, seed):
    assert score(served(tmp_path, platform, seed, False).losing(0.01, seed), tmp_path).right > 90


@every_platform
@every_layout
@every_seed
def test_a_batch_size_that_was_not_captured_gets_no_shapes_of_another(tmp_path, platform, forks, seed):
    found = score(served(tmp_path, platform, seed, forks, sizes=[16]), tmp_path)
    assert found.mistakes == []
    assert found.right > 15


@every_platform
@every_layout
@every_seed
def test_the_capture_of_another_model_is_refused(tmp_path, platform, forks, seed):
    platform.write_captures(tmp_path / "capture", Model.random(seed + 1000, forks=forks), SIZES)
    profile = replayed(platform, seed, forks)
    report = profile.analyze(tmp_path)
    assert profile.score(report) == (0, 0, [])
    assert "capture_mismatch" in set(report.diagnostics.code)
