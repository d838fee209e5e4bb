import json

import pytest

from tests.builders import annotation, api, document, kernel, op, span
from tests.trace.reading import read_bytes
from tracelens_graph.classify import Classifier
from tracelens_graph.servers import read_step_mark
from tracelens_graph.servers.step_load import Lengths, StepLoad
from tracelens_graph.steps import find_steps

DECODE = "execute_4_context_0(sq0sk0sqsq0sqsk0)_generation_4(sq4sk400sqsq4sqsk400)"
RECORDED = "tracelens_step[phase=decode p_n=0 p_sq=0 p_sk=0 d_n=4 d_sq=4 d_sk=400 d_sqsq=4 d_sqsk=400]"
DRAFT, VERIFY = "tracelens_step[phase=draft]", "tracelens_step[phase=verify d_n=2 d_sq=8 d_sk=200]"
GEMM, ARGMAX = "nvjet_tst_64x8_64x16_2x4_h_bz_TNT", "void at::native::reduce_kernel<512, 1, ArgMaxOps<float>>()"
CACHE_WRITE = "void vllm::reshape_and_cache_flash_kernel<float>()"


def steps_of(folder, events):
    return find_steps(read_bytes(folder, json.dumps(document(events)).encode())[0], Classifier())


def launched(*kernels, **launch):
    """Each kernel is a time, a name and optionally a duration and a number of blocks."""

    def events(time, name, duration=1, blocks=None):
        grid = {"grid": [blocks, 1, 1]} if blocks else {}
        return api(time, time, **launch), kernel(name, time, 1000 * time, duration, **grid)

    return [event for each in kernels for event in events(*each)]


def batches(steps):
    return [(load.phase, load.requests, load.tokens) for load in map(steps.load_of, range(len(steps)))]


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
        (  # SGLang's KV lengths of a verify step leave out its 2 x 4 tokens
            "step[VERIFY bs=2 g_sq=8 g_sqsq=32 g_sqsk=400 g_sk=100 forward_id=7]",
            StepLoad("verify", 2, 8, None, Lengths(2, 8, 108, 32, 432)),
        ),
        (RECORDED, StepLoad("decode", 4, 4, None, Lengths(4, 4, 400, 4, 400))),
        (
            "tracelens_step[phase=mixed p_n=1 p_sq=10 p_sk=30 d_n=3 d_sq=3]",
            StepLoad("mixed", 4, 13, Lengths(1, 10, 30), Lengths(3, 3)),
        ),
        ("tracelens_step[phase=later d_n=2 d_sq=8 new_field=1]", StepLoad("verify", 2, 8, None, Lengths(2, 8))),
        ("tracelens_step[phase=draft]", StepLoad("draft")),
        ("tracelens_step[]", StepLoad()),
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


@pytest.mark.parametrize("span_of_recorder", [(0, 50), (12, 10), (12, 40), (5, 10)])
def test_the_recorders_mark_and_the_servers_are_one_step(tmp_path, span_of_recorder):
    steps = steps_of(tmp_path, [annotation("step[DECODE bs=4]", 10, 20), annotation(RECORDED, *span_of_recorder)])
    assert (batches(steps), steps.load_of(0).decode.sk) == ([("decode", 4, 4)], 400)


def test_the_target_is_the_busiest_gap_between_the_drafts_inside_its_mark(tmp_path):
    marks = [annotation(VERIFY, 0, 100), annotation(DRAFT, 10, 10), annotation(DRAFT, 60, 10)]
    steps = steps_of(tmp_path, marks + launched((2, "k"), (12, "k", 9), (30, "k", 5), (62, "k", 9), (80, "k")))
    assert batches(steps) == [("draft", 2, None), ("verify", 2, 8), ("draft", 2, None)]
    assert steps.of_event.tolist() == [0, 0, 1, 2, 2]


def test_a_draft_pass_that_the_server_marks_as_a_prefill_adds_no_tokens(tmp_path):
    prefill = "step[EXTEND bs=2 toks=90]"
    marks = [annotation(prefill, 0, 20), annotation(prefill, 30, 20), annotation(DRAFT, 32, 15)]
    steps = steps_of(tmp_path, marks + launched((5, "k"), (35, "k")))
    assert batches(steps) == [("prefill", 2, 90), ("draft", 2, None)]


def test_sglangs_spans_may_straddle_the_recorders_marks(tmp_path):
    recorders = [annotation(DRAFT, 100, 50), annotation(VERIFY, 150, 50), annotation(DRAFT, 200, 40)]
    servers = [
        annotation("draft", 110, 42),
        annotation("step[VERIFY bs=2]", 160, 9),
        annotation("draft_extend", 199, 30),
    ]
    steps = steps_of(tmp_path, [annotation("step[DECODE bs=1]", 10, 20), *recorders, *servers])
    assert batches(steps) == [("decode", 1, 1), ("draft", 2, None), ("verify", 2, 8), ("draft", 2, None)]


def test_sglangs_draft_spans_take_the_requests_of_the_step_that_they_serve(tmp_path):
    names = ["step[EXTEND bs=2 toks=90]", "draft_extend", "draft", "step[TARGET_VERIFY bs=5]", "draft_extend"]
    steps = steps_of(tmp_path, [annotation(name, 20 * at, 10) for at, name in enumerate(names)])
    assert [batch[:2] for batch in batches(steps)] == [
        *(("prefill", 2), ("draft", 2)),
        *(("draft", 5), ("verify", 5), ("draft", 5)),
    ]


def test_another_programs_draft_annotation_is_no_step(tmp_path):
    steps = steps_of(tmp_path, [annotation("ProfilerStep#1", 0, 50), annotation("draft", 5, 10)])
    assert batches(steps) == [("unknown", None, None)]


@pytest.mark.parametrize(("tokens", "of_event"), [(8, [0, 0, 0, 1, 1, 1]), (2, [0] * 6)])
def test_a_gemm_after_the_sampler_is_a_drafts_only_where_the_server_speculates(tmp_path, tokens, of_event):
    kernels = launched((5, GEMM), (22, GEMM), (24, ARGMAX), (26, "embedding"), (28, GEMM), (30, ARGMAX))
    steps = steps_of(tmp_path, [annotation(f"execute_context_0(0)_generation_2({tokens})", 0, 20), *kernels])
    assert steps.of_event.tolist() == of_event


def test_speculation_without_a_draft_model_has_no_draft_steps(tmp_path):
    marks = [annotation("execute_context_0(0)_generation_2(8)", start, 20) for start in (0, 40)]
    steps = steps_of(tmp_path, marks + launched((5, GEMM), (24, ARGMAX), (45, GEMM), (64, ARGMAX)))
    assert batches(steps) == [("verify", 2, 8)] * 2


@pytest.mark.parametrize(("blocks", "tokens"), [(12, 12), (13, None), (3, None)])
def test_a_verify_steps_tokens_are_the_rows_of_its_sampler(tmp_path, blocks, tokens):
    kernels = launched((5, ARGMAX, 1, 6), (24, ARGMAX, 1, blocks))  # the first is inside the model
    assert batches(steps_of(tmp_path, [annotation("step[VERIFY bs=3]", 0, 20), *kernels])) == [("verify", 3, tokens)]


def test_without_grids_the_samplers_op_gives_its_rows(tmp_path):
    events = [annotation("step[VERIFY bs=3]", 0, 20), op("aten::argmax", 22, 6, [[12, 32000]]), *launched((24, ARGMAX))]
    assert batches(steps_of(tmp_path, events)) == [("verify", 3, 12)]


@pytest.mark.parametrize(
    ("name", "blocks", "launch", "batch"),
    [
        ("execute_new_0_cached_3", 3, "cudaLaunchKernel", ("decode", 3, 3)),
        ("execute_new_0_cached_3", 4, "cudaGraphLaunch", ("decode", 3, 3)),
        ("execute_new_1_cached_2", 90, "cudaLaunchKernel", ("unknown", 3, 90)),
        ("execute_new_3_cached_0", 90, "cudaLaunchKernel", ("prefill", 3, 90)),
        ("execute_new_3_cached_0", 96, "cudaGraphLaunch", ("prefill", 3, None)),
    ],
)
def test_old_vllm_steps_get_their_tokens_from_the_cache_write(tmp_path, name, blocks, launch, batch):
    events = [annotation(name, 0, 20), *launched((5, CACHE_WRITE, 1, blocks), name=launch)]
    assert batches(steps_of(tmp_path, events)) == [batch]


def test_the_recorders_draft_mark_inside_a_servers_step_leaves_that_step(tmp_path):
    marks = [annotation("execute_context_0(0)_generation_2(8)", 0, 50), annotation(DRAFT, 30, 15)]
    steps = steps_of(tmp_path, marks + launched((5, "k"), (35, "k")))
    assert batches(steps) == [("verify", 2, 8), ("draft", 2, None)]


def test_a_snapshot_names_its_server(tmp_path):
    events = [annotation(RECORDED, 0, 100), api(1, 10), kernel(GEMM, 1, 20, 5)]
    content = json.dumps(document(events, tracelens_graph={"version": 1, "server": "sglang"})).encode()
    assert find_steps(read_bytes(tmp_path, content)[0], Classifier()).server.name == "SGLang"
