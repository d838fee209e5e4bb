"""A Kineto trace, written as another profiler would write it, gives the same report."""

import shutil
from functools import cache
from itertools import product

import pytest

from tests.builders import annotation, api, document, eager, kernel, op, write_trace
from tests.cases import case_folder, read_json, write_json
from tests.reports import GEMM, RELU, mm, quietly
from tests.trace.profilers.writers import WRITERS, nsys, rocprof_csv, rocprof_json, rpd
from tracelens_graph import analyze_many, compare

STEP = "execute_context_0(0)_generation_8(8)"
EVENTS = [
    annotation(STEP, 0, 400),
    annotation("my block", 5, 100),
    *mm(64, 512, 256, 1, 10, 20, grid=[4, 2, 1], block=[128, 1, 1]),
    op("aten::copy_", 40, 5, [[1024], [1024], []], ["float", "float", "Scalar"]),
    api(2, 41, name="cudaMemcpyAsync"),
    kernel("Memcpy DtoD (Device -> Device)", 2, 50, 3, cat="gpu_memcpy", bytes=4096),
    api(3, 60, name="cudaGraphLaunch"),
    kernel(GEMM, 3, 70, 30, grid=[8, 1, 1], block=[256, 1, 1]),
    kernel(RELU, 3, 100, 4, grid=[2, 1, 1], block=[128, 1, 1]),
]


@pytest.mark.parametrize("write", WRITERS)
def test_events_have_their_times_ops_and_steps(tmp_path, write):
    report = quietly(write(tmp_path, document(EVENTS)))
    events = report.events
    assert events.kernel[:3].tolist() == [GEMM, "Memcpy DtoD (Device -> Device)", GEMM]
    assert (events.start_us - events.start_us[0]).tolist() == [0, 40, 60, 90]
    assert events.duration_us.tolist() == [20, 3, 30, 4]
    assert events.op[:2].tolist() == ["aten::mm", "aten::copy_"]
    assert events.in_graph.tolist() == [False, False, True, True]
    assert report.steps[["phase", "tokens", "gpu_us"]].to_numpy().tolist() == [["decode", 8, 57]]
    assert report.timeline.gpu.fillna("").tolist() == ["" if write is rpd else "H200"]


@pytest.mark.parametrize("write", WRITERS)
def test_a_ranges_shapes_give_the_work_with_the_dtype_of_the_kernels_name(tmp_path, write):
    row = quietly(write(tmp_path, document(EVENTS))).ops.set_index("op").loc["aten::mm"]
    assert (row.input_dims, row.shape_provenance) == ("[[64, 256], [256, 512]]", "torch_trace")
    assert (row.flops, row.bytes) == (2 * 64 * 512 * 256, 2 * (64 * 256 + 256 * 512 + 64 * 512))
    assert "dtype is read from the kernel's name" in row.assumptions


@pytest.mark.parametrize(
    ("name", "kernel_name", "size"),
    [
        (
            "aten::mul",
            "void at::native::vectorized_elementwise_kernel<4, F<c10::Half, MulFunctor<float> > >(int)",
            6000,
        ),
        ("aten::add", "void at::native::vectorized_elementwise_kernel<4, CUDAFunctor_add<float> >(int)", 12_000),
        ("aten::add", "void at::native::unrolled_elementwise_kernel<CUDAFunctor_add<float>, LoadWithCast<2> >(int)", 0),
        ("aten::add", "void at::native::vectorized_elementwise_kernel<4, CUDAFunctor_add<long> >(int)", 0),
        ("aten::index_select", "void at::native::indexSelectSmallIndex<c10::Half, long>(int)", 0),
    ],
)
def test_no_dtype_is_assumed_where_the_operands_may_differ(tmp_path, name, kernel_name, size):
    ops = quietly(nsys(tmp_path, document(eager(name, [[1000], [1000]], kernel_name, 1, 10, 5)))).ops
    assert ops.bytes.fillna(0).tolist() == [size]


def options_for(case, source):
    folder = case_folder(case)
    return {"capture": folder} if source == "capture" else {"capture": False, "model_config": folder / "config.json"}


@cache
def replay_of(case):
    return read_json(case_folder(case) / "replay.json.gz")


@cache
def kineto_report(case, source):
    return quietly(case_folder(case) / "replay.json.gz", **options_for(case, source))


def replayed_products(report):
    events = report.events
    is_memset = events.kernel.str.match("Memset|__amd_rocclr")
    products = events[events.in_graph & events.category.str.match("GEMM|MoE_(un)?fused") & ~is_memset]
    return products[["op", "input_dims", "shape_provenance", "step", "duration_us"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("write", "case", "source"),
    [
        # rpd has no grids in a replay, and only those show that this server pads 24 requests to 32.
        *product(
            [write for write in WRITERS if write is not rpd], ["sglang_qwen3_moe_recorded"], ["capture", "config"]
        ),
        (rpd, "sglang_llama_eagle_own", "capture"),
        (nsys, "vllm_llama_eagle_recorded", "capture"),
        (nsys, "vllm_qwen3_moe_own", "capture"),
        (nsys, "vllm_gpt_oss_stock", "config"),
    ],
)
def test_a_real_servers_replays_get_the_same_shapes_without_ops_or_graph_marks(tmp_path, write, case, source):
    """Under another profiler, a server writes only its step marks."""
    replay, wanted = replay_of(case), kineto_report(case, source)
    kept = [e for e in replay["traceEvents"] if e.get("cat") != "cpu_op" and not e["name"].startswith("tracelens_")]
    report = quietly(write(tmp_path, {**replay, "traceEvents": kept}), **options_for(case, source))
    assert len(replayed_products(wanted)) > 100
    assert replayed_products(report) == replayed_products(wanted)
    assert report.steps[["phase", "requests", "gpu_us"]].equals(wanted.steps[["phase", "requests", "gpu_us"]])


def recording_of(folder, case):
    shutil.copytree(case_folder(case) / "capture", folder / "capture")
    write_json(
        folder / "config.json", {**read_json(case_folder(case) / "config.json"), "tracelens_graph": {"version": 1}}
    )
    return folder


def kineto(folder, document):
    return write_json(folder / "trace.json", document)


def without_shapes(case):
    events = [e for e in replay_of(case)["traceEvents"] if not e["name"].startswith("tracelens_")]
    bare = [{**e, "args": {k: v for k, v in e.get("args", {}).items() if "Input" not in k}} for e in events]
    return {**replay_of(case), "traceEvents": bare}


def gemm_flops(report):
    return report.ops.flops[report.ops.category == "GEMM"].sum()


LLAMA = "vllm_llama_breakable_recorded"
# Four layers on 32 padded tokens, and outside the graph the LM head on 24 requests.
LLAMA_LAYERS, LLAMA_HEAD = 4 * 2 * 32 * 4096 * (6144 + 4096 + 3 * 14336), 2 * 24 * 4096 * 128256


def full_step(case):
    steps = kineto_report(case, "capture").steps
    return int(steps.step[(steps.phase == "decode") & (steps.requests == 24)].iloc[0])


@pytest.mark.parametrize(
    ("write", "capture", "config"),
    [(nsys, "run", None), (nsys, "run/capture", None), (kineto, "run", None), (nsys, "run", "run/config.json")],
)
def test_the_config_of_a_captures_recording_gives_eager_kernels_their_shapes(tmp_path, write, capture, config):
    recording_of(tmp_path / "run", LLAMA)
    options = {"capture": tmp_path / capture, "model_config": config and tmp_path / config, "steps": full_step(LLAMA)}
    report = quietly(write(tmp_path, without_shapes(LLAMA)), **options)
    assert gemm_flops(report) == LLAMA_LAYERS + LLAMA_HEAD
    assert set(report.events.shape_provenance[report.events.category == "GEMM"]) == {"capture_link", "model_config"}


def test_one_capture_file_of_sglangs_recording_brings_its_config_too(tmp_path):
    case = "sglang_qwen3_moe_recorded"
    capture = next(recording_of(tmp_path / "run", case).glob("capture/*"))
    report = quietly(nsys(tmp_path, without_shapes(case)), capture=capture)
    assert gemm_flops(report) == gemm_flops(kineto_report(case, "capture"))
    assert "model_config" in set(report.events.shape_provenance)


def test_the_config_of_a_recording_to_which_nothing_links_is_not_used(tmp_path):
    run = recording_of(tmp_path / "run", "sglang_qwen3_moe_recorded")
    write_json(
        run / "config.json", {**read_json(case_folder(LLAMA) / "config.json"), "tracelens_graph": {"version": 1}}
    )
    report = quietly(nsys(tmp_path, without_shapes(LLAMA)), capture=run)
    assert "model_config" not in set(report.events.shape_provenance)
    assert "capture_mismatch" in set(report.diagnostics.code)


def test_a_config_gives_rpds_replays_their_weights(tmp_path):
    case = "sglang_qwen3_moe_recorded"
    events = quietly(rpd(tmp_path, replay_of(case)), **options_for(case, "config")).events
    wanted = kineto_report(case, "config").events
    rows = wanted.in_graph & wanted.kernel.str.startswith("nvjet")
    weights = [table.input_dims[rows].str.partition("], ")[2].tolist() for table in (events, wanted)]
    assert weights[0] == weights[1] != []


def test_steps_are_inferred_from_a_bare_kernel_trace(tmp_path):
    case = "sglang_qwen3_moe_recorded"
    replay = replay_of(case)
    kernels = [e for e in replay["traceEvents"] if e.get("cat") == "kernel"]
    report = quietly(rocprof_csv(tmp_path, {**replay, "traceEvents": kernels}), **options_for(case, "config"))
    assert len(report.steps) == len(kineto_report(case, "config").steps)
    assert report.steps.host_us.isna().all()
    assert set(report.events.shape_provenance[report.events.category == "GEMM"]) == {"model_config"}
    assert {"no_api_calls", "inferred_steps"} <= set(report.diagnostics.code)


@pytest.mark.parametrize("write", [nsys, rocprof_json])
def test_compare_finds_no_change_against_the_kineto_trace(tmp_path, write):
    ops = compare(quietly(write_trace(tmp_path / "a.json", EVENTS)), quietly(write(tmp_path, document(EVENTS)))).ops
    assert sorted(ops.before_us) == [3, 4, 20, 30]
    assert ops.after_us.tolist() == ops.before_us.tolist()


@pytest.mark.filterwarnings("ignore")
def test_a_batch_takes_every_format(tmp_path):
    for write in (nsys, rpd, rocprof_csv):
        write(tmp_path, document(EVENTS))
    analyze_many([tmp_path], tmp_path / "out")
    reports = {path.parent.name for path in tmp_path.glob("out/*/ops.csv")}
    assert reports == {"900_kernel_trace", "profile", "trace"}
