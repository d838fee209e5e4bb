import math

import pytest

from tests.builders import annotation, api, kernel
from tests.comparison.runs import reports, step, steps, traces
from tests.reports import GEMM, RELU, mm, quietly, relu, rocm_replay
from tracelens_graph import compare


def prefill(tokens, start, dur):
    sums = f"sq{tokens}sk{tokens}sqsq{tokens**2}sqsk{tokens**2}"
    return annotation(f"execute_{tokens}_context_1({sums})_generation_0(sq0sk0sqsq0sqsk0)", start, dur)


def profiler_step(_, start, dur):
    return annotation(f"ProfilerStep#{start}", start, dur)


def replays(count, kernels, first=0):
    return [event for n in range(first, first + count) for event in rocm_replay(n + 1, 1000 * n, kernels)]


def compared(folder, before, after, **options):
    return compare(*reports(folder, before, after, **options))


def totals(result):
    return result.unit, result.categories.before_us.sum(), result.categories.after_us.sum()


def objections(result):
    assert result.conclusive != result.diagnostics.inconclusive.any()
    return result.diagnostics.code[result.diagnostics.inconclusive].tolist()


def test_equal_step_counts_give_totals(tmp_path):
    result = compared(tmp_path, steps(3), steps(3, gemm_us=112))
    assert totals(result) == ("run", 360, 396) and result.delta_percent == 10 and result.diagnostics.empty


@pytest.mark.parametrize("options", [{}, {"mark": profiler_step}])
def test_other_step_counts_give_times_per_step(tmp_path, options):
    result = compared(tmp_path, steps(2, **options), steps(5, gemm_us=112, **options))
    assert totals(result) == ("step", 120, 132) and result.delta_percent == 10 and result.conclusive
    assert result.ops.before_launches.tolist() == result.ops.after_launches.tolist() == [1, 1]


@pytest.mark.parametrize("large", [{"requests": 64}, {"requests": 64, "mark": prefill}])
def test_another_mix_of_steps_is_no_change(tmp_path, large):
    before = steps(3) + steps(1, 3, gemm_us=400, **large)
    after = steps(1) + steps(3, 1, gemm_us=400, **large)
    result = compared(tmp_path, before, after)
    assert totals(result) == ("step", 195, 195) and result.conclusive  # (3 x 120 + 420) / 4
    assert result.groups[["before_count", "after_count", "before_us"]].to_numpy().tolist() == [[3, 1, 120], [1, 3, 420]]


def test_a_batch_size_that_one_run_lacks_is_left_out(tmp_path):
    result = compared(tmp_path, steps(2) + steps(2, 2, requests=64, gemm_us=340), steps(4, gemm_us=106))
    assert totals(result) == ("step", 120, 126) and result.conclusive
    assert result.diagnostics.message[0].startswith("75.0% of the GPU time before is left out")


def test_a_smaller_batch_cannot_pass(tmp_path):
    result = compared(tmp_path, steps(2, requests=64), steps(2, gemm_us=90))
    assert objections(result) == ["different_work"]


def test_a_larger_batch_can_pass_and_is_named(tmp_path):
    result = compared(tmp_path, steps(2), steps(2, requests=64))
    assert result.conclusive and "8.0 tokens on average before and 64.0 after" in result.diagnostics.message[0]


@pytest.mark.parametrize("decode_steps", [0, 1])
def test_a_phase_with_most_of_the_time_must_be_in_both(tmp_path, decode_steps):
    before = steps(1, requests=64, gemm_us=400, mark=prefill) + steps(decode_steps, 1)
    assert set(objections(compared(tmp_path, before, steps(2)))) == {"different_work"}


def test_phase_narrows_both_runs(tmp_path):
    before = steps(1, requests=64, gemm_us=400, mark=prefill) + steps(1, 1)
    result = compared(tmp_path, before, steps(2, gemm_us=130), phase="decode")
    assert totals(result) == ("step", 120, 150) and result.conclusive


def test_kernels_narrows_what_is_summed(tmp_path):
    result = compared(tmp_path, steps(2), steps(4, gemm_us=110, relu_us=5), kernels="nvjet*")
    assert totals(result) == ("step", 100, 110)


def test_the_tail_of_the_step_before_the_profile_is_left_out(tmp_path):
    result = compared(tmp_path, steps(2, 1), [kernel(GEMM, 99, 0, 80), *steps(2, 1)])
    assert totals(result) == ("run", 240, 240) and result.diagnostics.code.tolist() == ["left_out"]


def test_a_step_that_lost_an_event_does_not_look_fast(tmp_path):
    cut = [event for event in step(9) if event["name"] != GEMM]
    result = compared(tmp_path, steps(10), steps(9) + cut)
    assert totals(result) == ("step", 120, 120) and result.conclusive


def test_steps_that_all_lost_events_cannot_pass(tmp_path):
    after = [event for event in steps(3) if event["name"] != RELU]
    assert objections(compared(tmp_path, steps(3), after)) == ["lost_gpu_events"]


def test_a_profiler_that_records_no_replay_cannot_pass(tmp_path):
    eager = [profiler_step(0, 0, 5000), *(event for n in range(200) for event in relu(8, n + 10, 1000 + 10 * n, 1))]
    before = eager + rocm_replay(1, 10, [(GEMM, 300)])
    assert objections(compared(tmp_path, before, [*eager, api(1, 10, name="hipGraphLaunch")])) == ["lost_gpu_events"]


def test_a_step_that_the_profiler_cut_off_cannot_pass(tmp_path):
    def layers(count):
        return [profiler_step(0, 0, 9000), *steps(count, mark=None)]

    assert objections(compared(tmp_path, layers(8), layers(4))) == ["different_work"]
    longer = compared(tmp_path, layers(4), layers(8))
    assert longer.conclusive and longer.delta_percent == 100


def test_a_run_that_skipped_its_work_cannot_pass(tmp_path):
    small = relu(8, 2, 900, 5)
    assert objections(compared(tmp_path, mm(8, 64, 64, 1, 10, 500) + small, small)) == ["different_work"]


def test_without_steps_a_replay_is_the_unit(tmp_path):
    result = compared(tmp_path, replays(2, [(GEMM, 100), (RELU, 20)]), replays(6, [(GEMM, 130), (RELU, 20)]))
    assert totals(result) == ("replay", 120, 150) and result.conclusive


def test_a_new_graph_with_most_of_the_time_cannot_pass(tmp_path):
    old = replays(2, [(GEMM, 100), (RELU, 20)])
    assert objections(compared(tmp_path, old, old + replays(2, [("scan_kernel", 500)], 2))) == ["different_work"]


def test_eager_runs_without_steps_must_be_equally_long(tmp_path):
    assert objections(compared(tmp_path, steps(4, mark=None), steps(2, mark=None))) == ["different_work"]
    result = compared(tmp_path, steps(2, mark=None), steps(2, gemm_us=112, mark=None))
    assert totals(result) == ("run", 240, 264) and result.conclusive


@pytest.mark.parametrize("empty", [(0,), (1,), (0, 1)])
def test_a_run_with_no_gpu_events_has_no_percentage(tmp_path, empty):
    host_only = [event for event in steps(2) if event["cat"] != "kernel"]
    result = compared(tmp_path, *(host_only if side in empty else steps(2) for side in (0, 1)))
    assert math.isnan(result.delta_percent) and objections(result)[0] == "no_gpu_events"


def test_a_cut_file_cannot_pass(tmp_path):
    before, after = traces(tmp_path, steps(4), steps(4))
    after.write_bytes(after.read_bytes()[:-700])
    assert "truncated" in objections(compare(quietly(before), quietly(after)))
