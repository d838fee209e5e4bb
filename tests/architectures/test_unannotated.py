"""A real server's profile without its step annotations: nothing says which steps are prefill."""

import pytest

from tests.cases import case_folder, read_json, write_json
from tests.reports import quietly
from tracelens_graph import project

CASE = case_folder("vllm_llama_breakable_recorded")
LEFT_OUT = ("user_annotation", "gpu_user_annotation", "cpu_op")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    trace = read_json(CASE / "replay.json.gz")
    trace["traceEvents"] = [event for event in trace["traceEvents"] if event.get("cat") not in LEFT_OUT]
    path = write_json(tmp_path_factory.mktemp("unannotated") / "trace.json", trace)
    return quietly(path, model_config=CASE, context_length=1665)


def test_a_prefills_few_logits_do_not_refute_the_config(report):
    assert "config_mismatch" not in set(report.diagnostics.code)
    tokens = report.steps.padded_tokens.sum()
    assert report.steps.padded_tokens.max() > 1000
    assert report.ops.flops[report.ops.role == "o_proj"].sum() == pytest.approx(4 * 2 * tokens * 4096 * 4096)


def test_a_prefill_is_not_projected_as_a_decode_step(report):
    assert project(report).requests == 32
