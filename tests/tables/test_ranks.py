import random
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.batch.jobs import TRANSFER, events_of, run_job, write_ranks
from tests.builders import kernel, write_trace
from tests.reports import ALL_REDUCE, GEMM, quietly
from tracelens_graph.tables.ranks import find_jobs, job_tables, rank_records

# Rank 1 comes last in three collectives and rank 2 in one. The waits of ranks 0, 1, 2 are
# (200, 0, 150), (100, 0, 300), (50, 150, 0) and (400, 0, 350).
COMPUTES = [[100, 300, 150], [400, 500, 200], [200, 100, 250], [300, 700, 350]]
WAITS, CAUSED = [750, 150, 800], [0, 1500, 200]


def jobs_of(paths):
    return find_jobs([record for path in paths for record in rank_records(quietly(path)._tables)])


def tables_of(folder, events_by_rank, **options):
    [job] = jobs_of(write_ranks(folder, events_by_rank, **options))
    return job_tables(job)


def stragglers(tables):
    return tables.ranks["rank"][tables.ranks.straggler].tolist()


def noisy(calls, ranks=3, *, base=300, noise=100, slow=200):
    """Rank 1 computes `slow` longer."""
    dice = random.Random(0)
    return [[base + dice.randint(0, noise) + slow * (rank == 1) for rank in range(ranks)] for _ in range(calls)]


def waits(computes):
    return [sum(max(call) - call[rank] for call in computes) for rank in range(len(computes[0]))]


def test_each_ranks_time_and_each_collectives_wait(tmp_path):
    tables = tables_of(tmp_path, map(events_of, run_job(COMPUTES)))
    ranks, collectives = tables.ranks, tables.collectives
    assert ranks.compute_us.tolist() == [1000, 1600, 950]
    assert ranks.communication_us.tolist() == ranks.exposed_communication_us.tolist() == [910, 310, 960]
    assert ranks.idle_us.tolist() == [0, 0, 0]
    assert (ranks.wait_us.tolist(), ranks.caused_wait_us.tolist()) == (WAITS, CAUSED)
    assert ranks.times_last.tolist() == [0, 3, 1] and stragglers(tables) == [1]
    assert collectives.last_rank.tolist() == [1, 1, 2, 1]
    assert collectives.wait_us.tolist() == [350, 400, 200, 750]
    assert collectives.longest_wait_us.tolist() == [200, 300, 150, 400]
    assert set(collectives.transfer_us) == {TRANSFER} and set(collectives.ranks) == {"0..2"}


@pytest.mark.parametrize("offset", [30, 700, -900, 5_000_000])
@pytest.mark.parametrize("calls", [2, 4])
def test_a_clock_that_is_ahead_makes_no_straggler(tmp_path, offset, calls):
    first, *others = run_job(COMPUTES[:calls])
    tables = tables_of(tmp_path, [events_of(first, offset=offset), *map(events_of, others)])
    assert tables.ranks.wait_us.tolist() == waits(COMPUTES[:calls]) and stragglers(tables) == [1]
    assert tables.ranks.clock_offset_us.tolist() == [0, -offset, -offset]


def test_a_drifting_clock_is_followed(tmp_path):
    computes = noisy(100, base=20_000, slow=1000)  # 2 s, in which 100 ppm add up to ten times the reach
    first, *others = run_job(computes)
    tables = tables_of(tmp_path, [events_of(first, offset=3e6, rate=1.0001), *map(events_of, others)])
    assert len(tables.collectives) == 100 and stragglers(tables) == [1]
    assert tables.ranks.wait_us.tolist() == pytest.approx(waits(computes), rel=2e-4)


@pytest.mark.parametrize("noise", [10, 100])
def test_profiles_that_start_apart_are_not_paired_by_position(tmp_path, noise):
    computes = noisy(40, noise=noise)
    # Rank r records the calls from 3r to 3r + 29, so all record those from 6 to 29.
    kernels = [own[6 * rank : 6 * rank + 60] for rank, own in enumerate(run_job(computes))]
    tables = tables_of(tmp_path, [events_of(own, offset=1e6 * rank) for rank, own in enumerate(kernels)])
    assert tables.ranks.wait_us.tolist() == waits(computes[6:30])
    assert "only the matched" in tables.ranks.assumptions[0]


def test_a_collective_that_lost_its_stragglers_kernel_blames_nobody(tmp_path):
    computes = noisy(20)
    kernels = run_job(computes)
    del kernels[1][11]  # of call 5
    tables = tables_of(tmp_path, map(events_of, kernels))
    assert tables.ranks.wait_us.tolist() == waits(computes[:5] + computes[6:])
    assert tables.ranks.times_last.tolist() == [0, 19, 0]


@pytest.mark.parametrize("offset", [0, 44_200, 1e6])
def test_ranks_that_leave_a_long_transfer_apart_still_match(tmp_path, offset):
    dice = random.Random(1)
    kernels = run_job(noisy(40, base=3000, noise=20, slow=500), transfer=1000, late_end=lambda: dice.randint(0, 150))
    tables = tables_of(tmp_path, [events_of(own, offset=offset * rank) for rank, own in enumerate(kernels)])
    assert tables.ranks.times_last.tolist() == [0, 40, 0] and stragglers(tables) == [1]
    assert tables.ranks.clock_offset_us.tolist() == pytest.approx([0, offset, 2 * offset], abs=150)


def test_a_balanced_job_has_no_straggler(tmp_path):
    computes = [[100 + 50 * (rank == call % 3) + 7 * call for rank in range(3)] for call in range(13)]
    tables = tables_of(tmp_path, map(events_of, run_job(computes)))
    assert tables.ranks.caused_wait_us.tolist() == [500, 400, 400] and stragglers(tables) == []


def test_the_wait_for_a_profiler_to_start_does_not_decide(tmp_path):
    tables = tables_of(tmp_path, map(events_of, run_job([[10, 10, 10_000], *noisy(10)])))
    assert tables.ranks.caused_wait_us.idxmax() == 2 and stragglers(tables) == [1]
    assert "first collective" in tables.ranks.assumptions[0]


@pytest.mark.parametrize("named", [True, False])
def test_a_rank_waits_only_for_its_own_group(tmp_path, named):
    computes = noisy(20, 4)
    kernels = run_job(computes, groups=[[[0, 1], [2, 3]]] * 20)
    tables = tables_of(tmp_path, [events_of(own, name_groups=named) for own in kernels])
    assert tables.ranks.wait_us.tolist() == waits([c[:2] for c in computes]) + waits([c[2:] for c in computes])
    assert set(tables.collectives.ranks) == {"0..1", "2..3"} and set(tables.collectives.group_known) == {named}
    assert "2 sets" in tables.ranks.assumptions[0]


def test_named_groups_may_overlap(tmp_path):
    pairs, everyone = [[0, 1], [2, 3]], [[0, 1, 2, 3]]
    # The pairs end at 350 and 550. Ranks then come at 450, 450, 650 and 750.
    kernels = run_job([[100, 300, 500, 100], [100, 100, 100, 200]], groups=[pairs, everyone])
    tables = tables_of(tmp_path, [events_of(own, name_groups=True) for own in kernels])
    assert tables.collectives[["ranks", "last_rank", "wait_us"]].to_numpy().tolist() == [
        ["0..1", 1, 200],
        ["2..3", 2, 400],
        ["0..3", 3, 700],
    ]


def test_absent_ranks_are_said_to_be_absent(tmp_path):
    first, _, last = run_job(COMPUTES)
    tables = tables_of(tmp_path, {0: events_of(first), 2: events_of(last)}, world_size=3)
    assert tables.ranks.wait_us.tolist() == [150, 200]
    assert "only 2 of 3 ranks" in tables.ranks.assumptions[0]


def test_ranks_of_different_runs_get_no_waits(tmp_path):
    one, other = run_job(noisy(30, noise=3000))[0], run_job(noisy(30, base=900, noise=2000)[::-1])[1]
    tables = tables_of(tmp_path, [events_of(one), events_of(other, offset=1e7)])
    assert tables.collectives.empty and tables.ranks.wait_us.isna().all() and stragglers(tables) == []


def test_ranks_without_collectives_keep_their_times(tmp_path):
    tables = tables_of(tmp_path, [[kernel(GEMM, 1, 0, 10), kernel(GEMM, 2, 15, 5)], [kernel(GEMM, 1, 0, 30)]])
    assert (tables.ranks.compute_us.tolist(), tables.ranks.idle_us.tolist()) == ([15, 30], [5, 0])
    assert tables.ranks.wait_us.isna().all() and "no rank has a communication kernel" in tables.assumptions[0]


@pytest.mark.parametrize("apart", [0, 1e7])
def test_two_runs_in_one_batch_are_two_jobs(tmp_path, apart):
    runs = [
        write_ranks(tmp_path / name, [events_of(own, offset=offset) for own in run_job(COMPUTES)])
        for name, offset in (("a", 0), ("b", apart))
    ]
    assert [[record.path for record in job] for job in jobs_of(runs[1] + runs[0])] == runs


def test_traces_that_name_no_rank_are_no_job(tmp_path):
    paths = [write_trace(tmp_path / f"{n}.json", events_of(own)) for n, own in enumerate(run_job(COMPUTES))]
    assert jobs_of(paths) == []


_CALLS = st.lists(st.tuples(st.sampled_from([ALL_REDUCE, GEMM]), st.integers(0, 300), st.integers(0, 90)), max_size=9)


@settings(max_examples=15)
@given(st.lists(_CALLS, min_size=2, max_size=3))
def test_any_kernels_give_waits_that_add_up(calls_by_rank):
    events = [[kernel(name, n, *times) for n, (name, *times) in enumerate(calls)] for calls in calls_by_rank]
    with tempfile.TemporaryDirectory() as folder:
        jobs = jobs_of(write_ranks(Path(folder), events))
    for tables in map(job_tables, jobs):
        ranks = tables.ranks
        assert ranks.wait_us.sum() == ranks.caused_wait_us.sum() == tables.collectives.wait_us.sum()
        assert not (ranks.wait_us > ranks.communication_us).any() and pd.api.types.is_bool_dtype(ranks.straggler)
