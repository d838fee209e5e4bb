"""Steps without annotations, and annotations that are no steps."""

import pytest

from tests.builders import annotation, api, kernel
from tests.cases import case_folder, read_json, write_json
from tests.reports import GEMM, case_report, decode, quietly, relu, report_of
from tracelens_graph.servers import read_step_mark, server_of
from tracelens_graph.servers.step_load import Lengths, StepLoad

KERNELS = {"G": GEMM, "A": "flash_fwd_kernel", "E": "fused_moe_kernel", "S": "_gumbel_sample_kernel"}


def launched(text):
    """Each word is one launch: of a kernel or, with several letters, of a graph."""
    events = []
    for number, word in enumerate(text.split(), 1):
        events.append(api(number, 100 * number, name="cudaGraphLaunch" if word[1:] else "cudaLaunchKernel"))
        events += [kernel(KERNELS[letter], number, 100 * number + 5 + at, 1) for at, letter in enumerate(word)]
    return events


@pytest.mark.parametrize(
    ("step", "kernels"),
    [
        ("GAGGGAGG G S ", 10),
        ("GAGGGAGGGS ", 10),
        ("GAGGGAGG ", 8),
        ("GG A GGG A GG G S S ", 12),
        ("G A G G A G S ", 7),
        ("G A G S E G A G S E G S ", 12),
    ],
    ids=["full", "sampler in the graph", "no sampler", "piecewise", "eager", "a router's argmax"],
)
def test_samplers_or_whole_replays_show_the_steps(tmp_path, step, kernels):
    report = report_of(tmp_path, launched(step * 3))
    assert report.steps[["gpu_us", "annotation"]].values.tolist() == [[kernels, "(inferred)"]] * 3
    assert report.steps.tokens_per_s.isna().all() and "inferred_steps" in set(report.diagnostics.code)


def test_pieces_without_a_sampler_are_no_steps(tmp_path):
    assert report_of(tmp_path, launched("GG A GGG A GG " * 3)).steps.empty


def test_a_first_step_that_began_before_the_profile_is_cut_off(tmp_path):
    assert report_of(tmp_path, launched("A G S " + "G A G G A G S " * 3)).steps.cut_off.tolist() == [1, 0, 0, 0]


def test_short_passes_between_whole_ones_are_a_drafts(tmp_path):
    steps = report_of(tmp_path, launched(("GAGG" * 4 + " S " + "GAGG S " * 2) * 3)).steps
    assert steps.phase.tolist() == ["unknown", "draft"] * 3


def test_a_prefills_attention_in_parts_does_not_make_decode_a_draft(tmp_path):
    steps = report_of(tmp_path, launched(("GAGAGAGG" * 2 + " S " + "GAGG" * 2 + " S ") * 4)).steps
    assert steps.phase.tolist() == ["unknown"] * 8


@pytest.mark.parametrize("case", ["vllm_gpt_oss_stock", "vllm_granite_hybrid_stock"])
def test_a_real_server_without_its_annotations_has_the_same_steps(tmp_path, case):
    document = read_json(case_folder(case) / "replay.json.gz")
    document["traceEvents"] = [event for event in document["traceEvents"] if event.get("cat") != "user_annotation"]
    marked, inferred = case_report(case).steps, quietly(write_json(tmp_path / "t.json", document)).steps
    assert inferred.gpu_us.tolist() == pytest.approx(marked.gpu_us[marked.phase != "idle"].tolist(), rel=0.03)


@pytest.mark.parametrize("name", ["execute_my_hook", "execute_model", "step[3]", "decode[warm]"])
def test_a_users_annotation_is_no_step(tmp_path, name):
    events = [decode(8, 0, 50), *relu(8, 1, 10, 5), annotation(name, 60, 20), *relu(8, 2, 70, 5)]
    assert report_of(tmp_path, events).steps.gpu_us.tolist() == [10]
    assert server_of([name, "step[DECODE bs=1]"]).name == "SGLang"


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("prefill[bs=1 tok=300 ctx=500]", StepLoad("prefill", 1, 300, Lengths(1, 300, 500))),
        ("prefill[bs=2 tok=30 ctx=[10, 20] tbo=1]", StepLoad("prefill", 2, 30, Lengths(2, 30, 30))),
        ("prefill[bs=6 tok=60 ctx=[10, 10, 10]...+3]", StepLoad("prefill", 6, 60, Lengths(6, 60))),
        ("decode[bs=5/8 tok=5 d=5]", StepLoad("decode", 5, 5, None, Lengths(5, 5))),
        ("eager_decode[bs=2 tok=2 ctx=[7, 9]]", StepLoad("decode", 2, 2, None, Lengths(2, 2, 16))),
        (
            "decode[bs=2 tok=8 d=2 spec=3 sqsq=32 sqsk=400 sk=100]",
            StepLoad("verify", 2, 8, None, Lengths(2, 8, 100, 32, 400)),
        ),
        ("decode[bs=4 tok=40 p=1 d=3 sqsq=1372 sqsk=1669 sk=337]", StepLoad("mixed", 4, 40)),
        ("dummy_decode[bs=1 tok=1 d=1]", StepLoad("idle", 0, 0)),
    ],
)
def test_atoms_marks(name, load):
    assert read_step_mark(name) == load
