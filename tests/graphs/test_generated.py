"""Seeded properties: whatever the graph and the damage, no shape is wrong."""

import random

import pytest

from tests.graphs.generated import PLATFORMS, Model

SIZES = (8, 16, 24)  # near enough to share their kernels
BATCHES = [8, 16, 24] * 3
SEEDS = range(6)

every_platform = pytest.mark.parametrize("platform", PLATFORMS.values(), ids=PLATFORMS)
every_layout = pytest.mark.parametrize("forks", [False, True], ids=["one_stream", "forks"])
every_seed = pytest.mark.parametrize("seed", SEEDS)


def score(profile, folder):
    return profile.score(profile.analyze(folder))


def served(folder, platform, seed, forks, sizes=SIZES):
    model = Model.random(seed, forks=forks)
    platform.write_captures(folder / "capture", model, sizes)
    return platform.serve(model, BATCHES, seed)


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
def test_damage_gives_no_wrong_shape(tmp_path, platform, forks, seed):
    profile = served(tmp_path, platform, seed, forks)
    damaged = {
        "unannotated": profile.unannotated(),
        "1% lost": profile.losing(0.01, seed),
        "5% lost": profile.losing(0.05, seed),
        "burst": profile.losing_burst(seed),
        "ends": profile.losing_ends(seed),
        "cut": profile.cut(seed),
        "one lossy replay": profile.only_replay(random.Random(seed).randrange(len(BATCHES))).losing(0.03, seed),
    }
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
    profile = platform.serve(Model.random(seed, forks=forks), BATCHES, seed)
    report = profile.analyze(tmp_path)
    assert profile.score(report) == (0, 0, [])
    assert "capture_mismatch" in set(report.diagnostics.code)
