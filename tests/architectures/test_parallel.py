import pytest

from tests.architectures import servers as s
from tests.architectures.servers import ACT, ALL_REDUCE, EXPERTS, GEMM, LLAMA, TOP_K, decode, forward, gemms

REDUCED = forward(reduce=[ALL_REDUCE])
# Each of four ranks has 2 query heads and a copy of one KV head. The vocabulary is padded to 10048.
QUARTER = {
    "qkv_proj": (8, (2 + 1 + 1) * 64, 512),
    "o_proj": (8, 512, 2 * 64),
    "gate_up_proj": (8, 704, 512),
    "down_proj": (8, 512, 352),
    "lm_head": (8, 2512, 512),
}
TWO_REPLICAS = {"world_size": 8, "pg_config": [{"pg_size": 8}, {"pg_size": 4}, {"pg_size": 2}]}


def test_tensor_parallel_size_from_the_option(tmp_path):
    assert gemms(decode(tmp_path, LLAMA, REDUCED, world=TWO_REPLICAS, tensor_parallel=4)) == QUARTER


def test_tensor_parallel_size_from_the_ranks(tmp_path):
    report = decode(tmp_path, LLAMA, REDUCED, world={"world_size": 4})
    assert gemms(report) == QUARTER
    assert "tensor parallel size 4" in s.assumptions(report, "o_proj")


def test_tensor_parallel_size_from_the_all_reduces_name(tmp_path):
    kernels = forward(reduce=["void vllm::cross_device_reduce_1stage<__nv_bfloat16, 4>(vllm::RankData*)"])
    assert gemms(decode(tmp_path, LLAMA, kernels, world=TWO_REPLICAS)) == QUARTER


@pytest.mark.parametrize("world", [None, TWO_REPLICAS])
def test_an_unknown_size_is_asked_for(tmp_path, world):
    report = decode(tmp_path, LLAMA, REDUCED, world=world)
    assert "how many ranks" in s.message(report, "config_mismatch")
    assert gemms(report) == {}


def test_ranks_without_collectives_hold_whole_models(tmp_path):
    report = decode(tmp_path, LLAMA, forward(), world={"world_size": 4})
    assert gemms(report)["down_proj"] == (8, 512, 1408)
    assert "no tensor parallelism assumed" in s.assumptions(report, "down_proj")


@pytest.mark.parametrize(("expert_parallel", "experts", "width"), [(None, 16, 40), (4, 4, 160), (2, 8, 80)])
def test_deepseek_splits_its_experts_either_way(tmp_path, expert_parallel, experts, width):
    kernels = forward(s.ABSORBED, [s.DENSE, *[s.DENSE + s.ROUTED] * 3], [ALL_REDUCE])
    report = decode(tmp_path, s.DEEPSEEK, kernels, world={"world_size": 4}, expert_parallel=expert_parallel)
    whole = {"qkv_a_proj": (8, 352, 512), "router": (8, 16, 512)}
    split = {"q_b_proj": (8, 2 * 96, 192), "o_proj": (8, 512, 2 * 48), "shared_down_proj": (8, 512, 80)}
    assert gemms(report).items() >= (whole | split).items()
    assert report.ops.input_dims[report.ops.role == "experts_down"].item().endswith(f"[{experts}, 512, {width}]]")
    assert s.total(report, "experts_down", "flops") == 3 * 2 * (8 * 4) * 160 * 512 / 4


def test_experts_behind_an_all_to_all_serve_every_ranks_tokens(tmp_path):
    moe = [GEMM, TOP_K, "void deep_ep::dispatch<512>()", EXPERTS, ACT, EXPERTS, "void deep_ep::combine<512>()"]
    report = decode(tmp_path, s.QWEN3_MOE, forward(s.QK_NORMED, [moe] * 4), world={"world_size": 4})
    assert gemms(report)["qkv_proj"] == (8, 1536, 512)
    assert s.total(report, "experts_down", "flops") == 4 * 2 * (4 * 8 * 4 / 4) * 96 * 512
    assert "as many tokens as this one" in s.assumptions(report, "experts_down")


def test_a_block_that_sees_gathered_tokens_gets_no_shapes(tmp_path):
    moe = ["ncclDevKernel_AllGather_RING_LL", *s.ROUTED, "ncclDevKernel_ReduceScatter_Sum_bf16_RING_LL"]
    report = decode(tmp_path, s.MIXTRAL, forward(blocks=[moe] * 4), world={"world_size": 4})
    assert gemms(report) == {"qkv_proj": (8, 768, 512), "o_proj": (8, 512, 512)}
    assert "exchange tokens" in s.message(report, "config_partial")
