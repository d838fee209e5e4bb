"""The report of a trace that `record --count-experts` made."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.builders import BF16, annotation, api, kernel, op, write_trace
from tests.cases import case_folder, read_json
from tests.reports import ROUND_GPU, case_report, decode, quietly, relu, rocm_capture, rocm_replay
from tracelens_graph.trace.cuts import Cuts

# 4 tokens go to 2 of 16 experts. The hidden size is 64, and the intermediate one 32.
DIMS = [[4, 64], [16, 64, 64], [16, 64, 32], [4, 2], [4, 2]]
TYPES = [BF16, BF16, BF16, "float", "int"]
EXPERT_BYTES = 3 * 64 * 32 * 2
COPY = "void at::native::CatArrayBatchedCopy<int>(int*)"
COUNTED = "experts counted by the recorder"


def layer(start):
    """Launched from `start`, it runs from 10 to 30 us later."""
    return [
        op("vllm::outplace_fused_experts", start, 6, DIMS, TYPES),
        *(api(start + at, start + at) for at in (1, 3)),
        kernel("fused_moe_kernel", start + 1, start + 10, 10),
        kernel("fused_moe_kernel", start + 3, start + 20, 10),
    ]


def marks(number, begin, end, copy_runs_at):
    """The counting takes 5 us of the host from `end`, and 2 us of the GPU."""
    return [
        annotation(f"tracelens_experts_begin#{number}", begin, 0),
        annotation(f"tracelens_experts_end#{number}", end, 5),
        op("aten::cat", end + 1, 3),
        api(9000 + number, end + 2),
        kernel(COPY, 9000 + number, copy_runs_at, 2),
    ]


def report(folder, events, *runs, version=1, **options):
    folder.mkdir(exist_ok=True)
    (folder / "gpu.txt").write_text(json.dumps(ROUND_GPU))
    stored = {"tracelens_experts": {"version": version, "counts": dict(enumerate(runs))}} if runs else {}
    return quietly(write_trace(folder / "trace.json", events, **stored), device=folder / "gpu.txt", **options)


def experts_of(found):
    return found.ops[found.ops.kernel == "fused_moe_kernel"]


def messages(found):
    return " ".join(found.diagnostics.message[found.diagnostics.code == "experts_not_counted"])


TWO_CALLS = [*layer(10), *marks(0, 9, 17, 41), *layer(50), *marks(1, 49, 57, 81)]


def test_counts_replace_uniform_routing(tmp_path):
    few, many = (report(tmp_path / str(used), TWO_CALLS, [[16, 2, 8, 8]], [[16, used, 8, 8]]) for used in (2, 7))
    assert experts_of(many).bytes.sum() - experts_of(few).bytes.sum() == 5 * EXPERT_BYTES
    for row in experts_of(many).itertuples():
        assert row.bytes_min == row.bytes == row.bytes_max
        assert COUNTED in row.assumptions and "uniform" not in row.assumptions
    assert not messages(many)


def test_padding_that_goes_to_no_expert_is_no_work(tmp_path):
    found = report(tmp_path, TWO_CALLS, [[16, 2, 6, 8]], [[16, 0, 0, 8]])
    assert experts_of(found).flops.sum() == 2 * 6 * 3 * 64 * 32


def test_each_layer_of_a_replay_gets_its_own_count(tmp_path):
    wide = [[4, 64], [16, 128, 64], [16, 64, 64], [4, 2], [4, 2]]
    capture = rocm_capture(4, [])
    capture[0]["dur"], capture[2]["ts"] = 45, capture[2]["ts"] + 30
    for start, dims in ((5, DIMS), (15, wide)):
        capture.append(op("vllm::outplace_fused_experts", start, 6, dims, TYPES))
        capture += [
            api(100 + at, at, name="hipLaunchKernel", kernel="fused_moe_kernel") for at in (start + 1, start + 3)
        ]
    events = [*capture, *rocm_replay(500, 100, [("fused_moe_kernel", 10)] * 4), *marks(0, 99, 102, 146)]
    totals = [
        experts_of(report(tmp_path / str(first), events, [[16, first, 8, 8], [16, second, 8, 8]])).bytes.sum()
        for first, second in ((2, 2), (3, 7))
    ]
    assert totals[1] - totals[0] == 1 * EXPERT_BYTES + 5 * 2 * EXPERT_BYTES


@pytest.mark.parametrize(
    "second",
    [[[16, 2, 8, 8], [16, 2, 8, 8]], [[32, 2, 8, 8]], [[16, 2, 8, 16]], [[16, 9, 8, 8]], [[16, 2, 9, None]], []],
    ids=["two layers", "other experts", "other tokens", "more experts than rows", "too many rows", "no layer"],
)
def test_a_count_that_does_not_fit_is_not_used(tmp_path, second):
    found = report(tmp_path, TWO_CALLS, [[16, 2, 8, 8]], second)
    assert all(COUNTED in text and "uniform routing assumed" in text for text in experts_of(found).assumptions)
    assert "do not fit" in messages(found)


@pytest.mark.parametrize(("runs", "cause"), [((), "has no count"), (([[16, 2, 8, 8]],), "cannot be read")])
def test_lost_or_newer_counts_leave_uniform_routing(tmp_path, runs, cause):
    found = report(tmp_path, TWO_CALLS, *runs, version=2)
    assert cause in messages(found)
    assert not any(COUNTED in text for text in found.ops.assumptions) and COPY not in set(found.events.kernel)


@pytest.mark.parametrize(
    ("plain", "counting"),
    [
        # The next kernel is queued. The copy holds it up for its gap and its duration.
        ([api(7, 24), kernel("next", 7, 41, 5)], [*marks(0, 9, 17, 41), api(7, 24), kernel("next", 7, 44, 5)]),
        # The GPU is idle, and waits for the host's 5 us. The copy runs meanwhile.
        (relu(8, 7, 60, 5), [*marks(0, 9, 45, 52), *relu(8, 7, 65, 5)]),
    ],
    ids=["GPU-bound", "host-bound"],
)
def test_the_counting_is_in_no_time(tmp_path, plain, counting):
    expected = report(tmp_path / "plain", [decode(4, 5, 60), *layer(10), *plain])
    found = report(tmp_path / "counting", [decode(4, 5, 65), *layer(10), *counting], [[16, 2, 8, 8]])
    times = ["kernel", "start_us", "duration_us", "op"]
    pd.testing.assert_frame_equal(found.events[times], expected.events[times])
    pd.testing.assert_frame_equal(found.timeline, expected.timeline)
    assert list(found.steps.wall_us) == list(expected.steps.wall_us)


def test_cut_times_can_be_put_back_on_the_files_clock():
    cuts = Cuts(np.array([10, 20, 22]), np.array([15, 22, 30]))
    assert list(cuts.shorten(np.array([0, 10, 12, 15, 18, 25, 31]))) == [0, 10, 10, 10, 13, 15, 16]
    assert list(cuts.restore(np.array([0, 10, 13, 16]))) == [0, 10, 18, 31]


def test_a_real_snapshot_of_sglang():
    document = read_json(case_folder("sglang_qwen3_moe_counted") / "replay.json.gz")
    found, runs = case_report("sglang_qwen3_moe_counted"), document["tracelens_experts"]["counts"].values()
    # A decode graph has four layers, and pads to 8 tokens of top-8. The sizes are 2048 and 768, in bf16.
    used = [layer[1] for run in runs if len(run) == 4 for layer in run]
    activations = 64 * (2048 + 2 * 768 + 768 + 2048) * 2
    experts = experts_of(found)
    assert experts.bytes[experts.phase == "decode"].sum() == sum(used) * 3 * 2048 * 768 * 2 + len(used) * activations
    assert all(COUNTED in text for text in experts.assumptions) and not messages(found)

    # Each run has one copy, which is read back once.
    recorded = [
        event for event in document["traceEvents"] if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")
    ]
    assert len(found.events) == found.ops.launches.sum() == len(recorded) - 2 * len(runs)
    assert found.ops.time_us.sum() == pytest.approx(found.categories.time_us.sum())
