"""Each finding's action suits its server, its GPU and what is already on."""

import re
from string import Template

import pytest

from tests.builders import BF16, H200, MI300X, annotation, eager, op, write_trace
from tests.cases import case_folder
from tests.reports import GEMM, case_report, decode, quietly
from tracelens_graph.servers import SERVERS
from tracelens_graph.servers.action import Facts
from tracelens_graph.tables.findings.general_actions import GENERAL_ACTIONS

A100 = {"name": "NVIDIA A100-SXM4-80GB", "computeMajor": 8, "computeMinor": 0, "numSms": 108}
FP8 = "c10::Float8_e4m3fn"
MARKS = {
    "vllm": [decode(32, 1, 5000)],
    "sglang": [annotation("step[DECODE bs=32]", 1, 5000)],
    "patched sglang": [decode(32, 1, 5000), op("sgl_kernel::rmsnorm", 2, 1)],
    "torch": [],
}
LINEAR = ("aten::mm", [[32, 4096], [4096, 8192]], GEMM, 60, None)
TENSILE = (*LINEAR[:2], "Cijk_Alik_Bljk_BBS_BH_MT16x16x128", 60, None)
LM_HEAD = ("aten::mm", [[32, 4096], [4096, 128256]], GEMM, 600, None)
FP8_LINEAR = ("aten::_scaled_mm", [[32, 512], [512, 512]], "nvjet_qqtst_64x8", 2, [FP8] * 2)
COMPILED = ("triton_poi_fused_add_0", [[8]], "triton_poi_fused_add_0", 1, None)
AITER = ("aiter::gemm", [[32, 512], [512, 512]], "aiter_gemm_kernel", 1, None)
ROPE_AND_CACHE = [
    ("aten::mul", [[8], [8]], "rotary_embedding_kernel", 3, None),
    ("aten::copy_", [[8], [8]], "reshape_and_cache_flash_kernel", 3, None),
    LINEAR,
]
FUSED_ROPE = ("aiter::fused", [[8]], "_fused_qk_rope_reshape_and_cache_kernel", 1, None)


def attention(name, cache=BF16):
    dims = [[32, 32, 128], [32, 8, 128], [32, 8, 128], [32, 32, 128]]
    return "vllm::unified_attention_with_output", dims, name, 50, [BF16, cache, cache, BF16]


def actions(folder, program, gpu, calls):
    events, start = [*MARKS[program]], 10
    for number, (name, dims, kernel_name, time_us, types) in enumerate(calls * 3):
        events += eager(name, dims, kernel_name, number + 1, start, time_us, types)
        start += time_us + 4
    table = quietly(write_trace(folder / "trace.json", events, gpu)).priorities
    return " ".join(table.action[table.kind != "idle"])


@pytest.mark.parametrize(
    ("program", "gpu", "calls", "words", "is_named"),
    [
        ("vllm", H200, [LINEAR], "`--quantization fp8` (in vLLM", True),
        ("sglang", H200, [LINEAR], "`--quantization fp8` (in SGLang", True),
        ("patched sglang", H200, [LINEAR], "`--quantization fp8` (in SGLang", True),
        ("torch", H200, [LINEAR], "--", False),
        ("vllm", A100, [(*LINEAR[:3], 200, None)], "fp8", False),
        ("vllm", H200, [LINEAR, FP8_LINEAR], "--quantization", False),
        ("vllm", H200, [LM_HEAD], "--quantization", False),
        ("vllm", MI300X, [TENSILE], "TUNABLEOP", True),
        ("torch", MI300X, [TENSILE], "TUNABLEOP", True),
        ("vllm", H200, [LINEAR], "TUNABLEOP", False),
        ("vllm", MI300X, [attention("kernel_unified_attention_3d"), COMPILED], "--kv-cache-dtype fp8", True),
        ("vllm", MI300X, [attention("paged_attention_kernel<__nv_fp8_e4m3>"), COMPILED], "--kv-cache-dtype", False),
        ("vllm", H200, [attention("kernel_unified_attention_3d"), COMPILED], "--attention-backend FLASH_ATTN", True),
        ("vllm", MI300X, [*ROPE_AND_CACHE, COMPILED, AITER], '"fuse_rope_kvcache": true', True),
        ("vllm", MI300X, [*ROPE_AND_CACHE, COMPILED, AITER, FUSED_ROPE], "fuse_rope_kvcache", False),
        ("vllm", MI300X, [*ROPE_AND_CACHE, AITER], "fuse_rope_kvcache", False),
        ("vllm", H200, [*ROPE_AND_CACHE, COMPILED, AITER], "fuse_rope_kvcache", False),
        ("sglang", MI300X, [*ROPE_AND_CACHE, COMPILED, AITER], "fuse_rope_kvcache", False),
    ],
)
def test_an_action_needs_its_server_gpu_and_setting(tmp_path, program, gpu, calls, words, is_named):
    found = actions(tmp_path, program, gpu, calls)
    assert found and (words in found) == is_named


@pytest.mark.parametrize(
    ("case", "kind", "words"),
    [
        ("sglang_qwen3_moe_recorded", "MoE_unfused", "E=128, N=768 on H100"),
        ("sglang_qwen3_moe_recorded", "MoE_unfused", "SGLANG_MOE_CONFIG_DIR"),
        ("sglang_qwen3_moe_recorded", "padding", "`--cuda-graph-bs-decode`"),
        ("serving", "padding", "`--cudagraph-capture-sizes`"),
    ],
)
def test_real_servers(case, kind, words):
    table = case_report(case).priorities
    assert words in table.action[(table.kind == kind) | (table.category == kind)].iloc[0]
    assert not table.action.str.contains("SGLang" if case.startswith(("vllm", "serving")) else "vLLM").any()


def test_vllms_experts_get_their_tuner():
    folder = case_folder("vllm_qwen3_moe_own")
    table = quietly(folder, model_config=folder).priorities
    action = table.action[table.category == "MoE_unfused"].iloc[0]
    assert "E=128, N=768 on H100" in action and "VLLM_TUNED_CONFIG_FOLDER" in action


def test_padding_names_batches_that_were_padded():
    report = case_report("vllm_qwen3_moe_own")
    (action,) = report.priorities.action[report.priorities.kind == "padding"]
    sizes = {int(size) for size in re.findall(r"\d+", action.partition(" to ")[0])}
    assert sizes and sizes <= set(report.steps.query("padded_tokens > tokens").tokens)


def test_the_tables_of_actions_are_well_formed():
    of_servers = [(server.name, action) for server in SERVERS for action in server.actions]
    assert all(re.search(rf"(from|in) {name} \d", action.release) for name, action in of_servers)
    for action in (*GENERAL_ACTIONS, *(action for _, action in of_servers)):
        assert "\n" not in Template(action.text).substitute(dict.fromkeys(Facts.__annotations__, ""))
        for name, pattern in (*action.when.items(), *action.unless.items()):
            assert name in Facts.__annotations__ and re.compile(pattern)
    assert not GENERAL_ACTIONS[-1].when
