import json

import pytest

from tests.builders import annotation, api, document, kernel, span
from tests.trace.reading import read_bytes
from tracelens_graph.classify import Classifier
from tracelens_graph.servers import read_step_mark
from tracelens_graph.servers.step_load import Lengths, StepLoad
from tracelens_graph.steps import find_steps

DECODE = "execute_4_context_0(sq0sk0sqsq0sqsk0)_generation_4(sq4sk400sqsq4sqsk400)"


def steps_of(folder, events):
    return find_steps(read_bytes(folder, json.dumps(document(events)).encode())[0], Classifier())


@pytest.mark.parametrize(
    ("name", "load"),
    [
        (DECODE, StepLoad("decode", 4, 4, None, Lengths(4, 4, 400, 4, 400))),
        (
            "execute_13_context_1(sq10sk30sqsq100sqsk300)_generation_3(sq3sk60sqsq3sqsk60)",
            StepLoad("mixed", 4, 13, Lengths(1, 10, 30, 100, 300), Lengths(3, 3, 60, 3, 60)),
        ),
        ("execute_context_2(50)_generation_0(0)", StepLoad("prefill", 2, 50, Lengths(2, 50))),
        ("execute_context_1(30_900)_generation_0(0)", StepLoad("prefill", 1, 30, Lengths(1, 30))),
        ("execute_context_0(0)_generation_2(8)", StepLoad("verify", 2, 8, None, Lengths(2, 8))),
        ("execute_new_1_cached_5", StepLoad("unknown", 6)),
        ("step[DECODE bs=7]", StepLoad("decode", 7, 7, None, Lengths(7, 7))),
        ("step[EXTEND bs=2 toks=90]", StepLoad("prefill", 2, 90, Lengths(2, 90))),
        ("step[TARGET_VERIFY bs=3]", StepLoad("verify", 3)),
        ("step[DRAFT_EXTEND bs=3]", StepLoad("draft", 3)),
        (
            "step[MIXED bs=3 c_sq=10 c_sk=30 c_sqsq=100 c_sqsk=300 g_sq=2 g_sk=50 g_sqsq=2 g_sqsk=50]",
            StepLoad("mixed", 3, 12, Lengths(1, 10, 30, 100, 300), Lengths(2, 2, 50, 2, 50)),
        ),
        ("execute_diffusion_1_256x256", StepLoad()),
        ("nccl:all_reduce", None),
    ],
)
def test_annotations(name, load):
    assert read_step_mark(name) == load


def test_nested_annotations_and_their_copies_on_the_gpu_are_one_step(tmp_path):
    marks = [annotation("ProfilerStep#1", 0, 99), annotation(DECODE, 1, 20), annotation("step[DECODE bs=4]", 2, 18)]
    steps = steps_of(tmp_path, [*marks, span("gpu_user_annotation", DECODE, 30, 5, pid=0, tid=7)])
    assert (len(steps), steps.load_of(0).decode.sk, steps.annotation) == (1, 400, [DECODE])


def test_draft_and_verify_inside_one_annotation_are_steps_of_their_own(tmp_path):
    outer = annotation("execute_context_0(0)_generation_2(8)", 0, 50)
    inner = [annotation("step[DRAFT_DECODE bs=2]", 5, 10), annotation("step[TARGET_VERIFY bs=2]", 20, 10)]
    steps = steps_of(tmp_path, [outer, *inner])
    assert [(steps.load_of(at).phase, steps.load_of(at).tokens) for at in (0, 1)] == [("draft", None), ("verify", 8)]


def test_a_kernel_belongs_to_the_step_of_its_launch(tmp_path):
    marks = [annotation("ProfilerStep#7", 10, 10), annotation("ProfilerStep#8", 30, 10)]
    launches = [api(1, 5), api(2, 12), api(3, 25), api(4, 31)]
    steps = steps_of(tmp_path, [*marks, *launches, *(kernel("k", number, 35 + number, 1) for number in range(5))])
    assert steps.of_event.tolist() == [-1, -1, 0, 0, 1]
