"""What the recorder reads from a server's batch, and how it times steps. No torch is needed."""

from itertools import accumulate
from types import SimpleNamespace

import pytest

from tracelens_graph.record.injected.tracelens_recorder.control import Request
from tracelens_graph.record.injected.tracelens_recorder.jobs import Job
from tracelens_graph.record.injected.tracelens_recorder.loads import IDLE, Group, Load
from tracelens_graph.record.injected.tracelens_recorder.servers import sglang, vllm
from tracelens_graph.record.injected.tracelens_recorder.step_times import StepTimes, compare
from tracelens_graph.servers import read_step_mark
from tracelens_graph.servers.step_load import Lengths

PREFILL = Load.of(Group.of([100], [100]), Group())


def decode(requests):
    return Load.of(Group(), Group.of([1] * requests, [500] * requests))


def timed(*steps):
    """Each step is a load and the milliseconds until the next begins."""
    times = StepTimes()
    for (load, _), start in zip(steps, accumulate((ms for _, ms in steps), initial=0), strict=False):
        times.note(load, start / 1000)
    return times


def test_vllms_chunked_and_preempted_requests_prefill_and_the_analysis_reads_the_mark():
    output = SimpleNamespace(
        scheduled_new_reqs=[SimpleNamespace(req_id="new", num_computed_tokens=16)],
        scheduled_cached_reqs=SimpleNamespace(
            req_ids=["chunk", "preempted", "plain", "drafted"],
            num_computed_tokens=[99, 0, 40, 70],
            num_output_tokens=[0, 5, 3, 9],
        ),
        num_scheduled_tokens={"plain": 1, "drafted": 3, "chunk": 1, "preempted": 20, "new": 10},
        scheduled_spec_decode_tokens={"drafted": [7, 8]},
    )
    load = read_step_mark(vllm.read_load(output).mark())
    assert load.phase == "mixed"
    assert load.prefill == Lengths(3, sq=31, sk=26 + 100 + 20, sqsq=100 + 1 + 400, sqsk=260 + 100 + 400)
    assert load.decode == Lengths(2, sq=4, sk=41 + 73, sqsq=1 + 9, sqsk=41 + 219)


@pytest.mark.parametrize(
    ("mode", "mark"),
    [
        ("MIXED", "phase=mixed p_n=1 p_sq=10 p_sk=15 p_sqsq=100 p_sqsk=150 d_n=1 d_sq=1 d_sk=41 d_sqsq=1 d_sqsk=41"),
        ("IDLE", "phase=idle"),
        ("PREBUILT", None),
    ],
)
def test_sglangs_batches(mode, mark):
    requests = [SimpleNamespace(rid="a"), SimpleNamespace(rid="b")]
    lengths = {"prefix_lens": [5, 40], "extend_lens": [10, 1], "decoding_reqs": requests[1:]}
    batch = SimpleNamespace(forward_mode=SimpleNamespace(name=mode), reqs=requests, **lengths)
    load = sglang.Batches(scheduler=None).read_load(batch)
    assert (load and load.mark()) == (mark and f"tracelens_step[{mark}]")


@pytest.mark.parametrize("release", ["0.5.16", "1.0.1"])
def test_sglangs_verify_step_counts_the_token_of_a_step_in_flight(release):
    # Both have a prompt of 777 tokens. The first one's prefill has not been read yet, so it has no output token.
    requests = [SimpleNamespace(rid="unread", seqlen=777), SimpleNamespace(rid="read", seqlen=778)]
    launched = SimpleNamespace(reqs=requests[:1])
    queues = {
        "0.5.16": {"result_queue": [(launched, None)]},
        "1.0.1": {"inflight_steps": [SimpleNamespace(batch=launched)]},
    }
    scheduler = SimpleNamespace(draft_worker=SimpleNamespace(speculative_num_draft_tokens=4), **queues[release])
    eagle = SimpleNamespace(is_none=lambda: False)
    batch = SimpleNamespace(forward_mode=SimpleNamespace(name="DECODE"), reqs=requests, spec_algorithm=eagle)
    assert sglang.Batches(scheduler).read_load(batch).decode == Group.of([4, 4], [781, 781])


def test_a_step_time_is_the_median_of_like_steps_without_pauses_or_the_wait_for_a_prefill():
    before = timed(
        *[(PREFILL, 1), (decode(20), 80)],  # the host waits for the prefill during this step
        *[(decode(20), 3), (decode(21), 4), (decode(20), 5)],
        *[(decode(20), 9000), (PREFILL, 9000), (PREFILL, 1)],  # the server is idle after these
        *[(decode(40), 7)] * 9,
    )
    profiled = timed(*[(decode(20), 9)] * 4, (PREFILL, 1))
    step = {"phase": "decode", "requests": 20, "tokens": 20}
    assert compare(before, profiled) == [step | {"timed_steps": 3, "wall_us": 4000, "profiled_wall_us": 9000}]


def test_a_server_that_only_prefills_is_profiled_untimed_and_dummy_batches_begin_nothing():
    job = Job(Request("id", steps=5, timed_steps=2))
    assert not any(job.note_unprofiled(IDLE) for _ in range(50))
    assert [job.note_unprofiled(PREFILL) for _ in range(11)] == [False] * 10 + [True]
