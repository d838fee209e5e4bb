"""Expected lines are worked out by hand from each tuner's format."""

import json
import subprocess

import pytest
from click.testing import CliRunner

from tests.builders import write_trace
from tests.cases import case_folder
from tests.render.handover.samples import FP8, call, expert_layer, rows_of, tensor, turned, written
from tests.reports import mm, quietly, report_of
from tracelens_graph.cli.main import main

X, W, ONE = tensor([32, 256]), turned(256, 384), tensor([], dtype="float")
X8, W8 = tensor([32, 256], dtype=FP8), turned(256, 384, FP8)
BF16_CODE = 15
BY_ROW = tensor([32, 1], dtype="float"), tensor([1, 384], dtype="float")


def lines(folder, name):
    return (folder / name).read_text().splitlines()


def reason(folder, tuner):
    (found,) = {row["reason"] for row in rows_of(folder / "left_out.csv") if row["tuner"] == tuner}
    return found


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        (("aten::mm", X, W), "GemmTunableOp_BFloat16_TN,tn_384_32_256_ld_256_256_384"),
        (("aten::mm", X, tensor([256, 384])), "GemmTunableOp_BFloat16_NN,nn_384_32_256_ld_384_256_384"),
        (("aten::mm", turned(32, 256), tensor([256, 384])), "GemmTunableOp_BFloat16_NT,nt_384_32_256_ld_384_32_384"),
        (("aten::mm", tensor([32, 256], [1024, 1]), W), "GemmTunableOp_BFloat16_TN,tn_384_32_256_ld_256_1024_384"),
        (("aten::mm", tensor([32, 256], [512, 2]), W), "GemmTunableOp_BFloat16_TN,tn_384_32_256_ld_256_256_384"),
        (("aten::addmm", tensor([384]), X, W, 1, 1), "GemmAndBiasTunableOp_BFloat16_TN,tn_384_32_256_ld_256_256_384"),
        (("aten::addmm", tensor([32, 384]), X, W, 1, 1), "GemmTunableOp_BFloat16_TN,tn_384_32_256_ld_256_256_384"),
        (
            ("aten::bmm", tensor([4, 32, 256], [256, 1024, 1]), tensor([4, 256, 384])),
            "GemmStridedBatchedTunableOp_BFloat16_NN,nn_384_32_256_B_4_ld_384_1024_384",
        ),
        (
            ("aten::_scaled_mm", X8, W8, ONE, ONE, None, None, BF16_CODE, False),
            "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_384_32_256_ld_256_256_384_rw_0_bias_None",
        ),
        (
            ("aten::_scaled_mm", X8, W8, *BY_ROW, tensor([384]), None, BF16_CODE, False),
            "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_384_32_256_ld_256_256_384_rw_1_bias_BFloat16",
        ),
    ],
)
def test_tunableop_line(tmp_path, inputs, expected):
    assert lines(written(tmp_path, call(*inputs), "tuning"), "tunableop_untuned.csv") == [expected]


@pytest.mark.parametrize(
    ("events", "why"),
    [
        (call("aten::mm", tensor([1, 256]), W), "a size of 1"),
        (call("aten::mm", tensor([32, 256], [384, 1]), W), "slice"),
        (call("aten::mm", X, W, tensor([32, 384], [1024, 1])), "part of a wider tensor"),
        (call("aten::mm", X, W, turned(32, 384)), "column-major"),
        (call("_C::cutlass_scaled_mm", tensor([32, 384]), X8, W8, ONE, ONE, None), "not one of torch's"),
        (mm(32, 384, 256, 1, 10, 50), "no strides"),
    ],
)
def test_what_tunableop_cannot_take_is_listed(tmp_path, events, why):
    folder = written(tmp_path, events, "tuning")
    assert why in reason(folder, "TunableOp")
    assert not (folder / "tunableop_untuned.csv").exists()


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        (
            ("aten::addmm", tensor([384]), X, W, 1, 1),
            "-m 384|-n 32|-k 256|--lda 256|--ldd 384|--transA T|--transB N|--beta 0|--bias_vector|--bias_type bf16_r",
        ),
        (("aten::addmm", tensor([32, 384]), X, W, 1, 2), "--alpha 2|--beta 1"),
        (
            (
                "aten::bmm",
                tensor([4, 32, 256], [256, 1024, 1]),
                tensor([4, 256, 384]),
                tensor([4, 32, 384], [384, 1536, 1]),
            ),
            "--batch_count 4|--stride_a 98304|--stride_b 256|--ldb 1024|--stride_d 384|--ldd 1536|--any_stride",
        ),
        (
            ("aten::_scaled_mm", X8, W8, *BY_ROW, None, None, BF16_CODE, False),
            "--scaleA 2|--scaleB 2|--a_type f8_r|--d_type bf16_r",
        ),
    ],
)
def test_hipblaslt_line(tmp_path, inputs, expected):
    _, line = lines(written(tmp_path, call(*inputs), "tuning"), "hipblaslt_bench.sh")
    assert [option for option in expected.split("|") if f" {option} " not in line] == []


@pytest.mark.parametrize(
    ("inputs", "name", "expected"),
    [
        (
            ("aten::addmm", tensor([384]), X, W, 1, 1),
            "bf16",
            "32,384,256,True,torch.bfloat16,torch.bfloat16,False,False",
        ),
        (("aten::_scaled_mm", X8, W8, *BY_ROW, None, None, BF16_CODE), "a8w8", "32,384,256,torch.float8_e4m3fn"),
        (
            ("_C::cutlass_scaled_mm", tensor([32, 384]), X8, W8, tensor([32, 2], dtype="float"), turned(2, 3, "float")),
            "a8w8_blockscale",
            "32,384,256",
        ),
    ],
)
def test_aiter_gemm_row(tmp_path, inputs, name, expected):
    assert lines(written(tmp_path, call(*inputs), "tuning"), f"aiter_{name}_untuned_gemm.csv")[1:] == [expected]


def test_lines_are_merged_and_sorted_by_time(tmp_path):
    wide = turned(256, 512)
    events = call("aten::mm", X, wide, dur=50) + call("aten::mm", X, W, at=1, dur=30)
    folder = written(tmp_path, events + call("aten::mm", X, W, tensor([32, 384]), at=2, dur=120), "tuning")
    assert [line.split("_")[3] for line in lines(folder, "tunableop_untuned.csv")] == ["384", "512"]
    index = [row for row in rows_of(folder / "index.csv") if row["file"] == "tunableop_untuned.csv"]
    assert [(row["line"], row["calls"], row["time_percent"]) for row in index] == [
        ("1", "2", "75.0"),
        ("2", "1", "25.0"),
    ]


def test_two_expert_products_make_one_layer(tmp_path):
    folder = written(tmp_path, expert_layer(24) + expert_layer(64, at=2), "tuning")
    rest = "512,128,8,2,ActivationType.Silu,torch.bfloat16,torch.bfloat16,torch.bfloat16,QuantType.No,1,0"
    assert lines(folder, "aiter_untuned_fmoe.csv")[1:] == [f"32,{rest}", f"64,{rest}"]


def test_benchmark_moe_gets_a_config_and_the_batch_sizes(tmp_path):
    scales = {"group_n": 128, "group_k": 128, "per_channel_quant": False}
    events = expert_layer(64, dtype=FP8, **scales) + expert_layer(24, at=2, dtype=FP8, **scales)
    script = written(tmp_path, events, "tuning") / "benchmark_moe.sh"
    fake_python = 'python() { cat "$3/config.json"; shift 3; echo "$@"; }'
    output = subprocess.run(["sh", "-c", f'{fake_python}; . "$0"', script], capture_output=True, text=True, check=True)
    config, arguments = output.stdout.splitlines()
    sizes = {"hidden_size": 512, "intermediate_size": 128, "num_local_experts": 8, "num_experts_per_tok": 2}
    assert json.loads(config).items() >= sizes.items()
    assert json.loads(config)["quantization_config"]["weight_block_size"] == [128, 128]
    assert arguments == "--tp-size 1 --dtype fp8_w8a8 --tune --save-dir tuned_moe --batch-size 24 64"


def test_shapes_from_a_config_have_the_layout_of_a_linear_layer(tmp_path):
    case = case_folder("vllm_gpt_oss_stock")
    quietly(case, model_config=case, phase="decode").write(tmp_path, formats="tuning")
    found = lines(tmp_path / "tuning", "tunableop_untuned.csv")
    assert "GemmAndBiasTunableOp_BFloat16_TN,tn_5120_32_2880_ld_2880_2880_5120" in found
    assert "only fused_moe_kernel" in reason(tmp_path / "tuning", "benchmark_moe.py")


def test_gemms_have_a_row_of_ops_for_each_layout(tmp_path):
    ops = report_of(tmp_path, call("aten::mm", X, W, dur=60) + call("aten::mm", X, tensor([256, 384]), at=1)).ops
    assert ops.input_strides.tolist() == ["[[256, 1], [1, 256]]", "[[256, 1], [384, 1]]"]
    assert report_of(tmp_path, mm(32, 384, 256, 1, 10, 50)).ops.input_strides.isna().all()


def test_each_trace_of_a_batch_gets_its_own_files(tmp_path):
    traces = [write_trace(tmp_path / f"{n}.json", call("aten::mm", X, turned(256, n))) for n in (384, 512)]
    arguments = ["report", *map(str, traces), "-o", str(tmp_path / "out"), "--format", "tuning,bench"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    for n in (384, 512):
        assert f"tn_{n}_32_256" in lines(tmp_path / f"out/{n}/tuning", "tunableop_untuned.csv")[0]
        assert (tmp_path / f"out/{n}/bench/01_aten_mm.py").exists()


def test_a_second_report_replaces_only_its_own_files(tmp_path):
    out = tmp_path / "out"
    report_of(tmp_path, expert_layer(24)).write(out, formats="tuning,bench")
    for name in ("tuning/results.csv", "bench/mine.py"):
        (out / name).write_text("the user's")
    report_of(tmp_path, call("aten::mm", X, W)).write(out, formats="tuning,bench")
    assert {path.name for path in (out / "bench").iterdir()} == {"01_aten_mm.py", "index.csv", "mine.py"}
    assert (out / "tuning/results.csv").exists()
    assert not (out / "tuning/benchmark_moe.sh").exists()
