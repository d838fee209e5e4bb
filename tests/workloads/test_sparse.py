"""Sparse attention and its indexer, with DeepSeek V3.2's sizes."""

import pytest

from perf_models import DType
from tests.workloads.calls import bf16, call, decoding, fp8, fp32, group, i32, launch, only, op, u8
from tracelens_graph.servers.step_load import StepLoad
from tracelens_graph.workloads import Hints, Tensor, work_of

B, TOP_K = 8, 2048
QUERY_BYTES, PAIR_FLOPS = 2 * 128 * (576 + 512), 2 * 128 * (576 + 512)


def flash_attention(queries):
    pools = bf16(99999, 1, 1, 64), bf16(99999, 1, 1, 512)
    rest = (None, i32(queries + 1), *[None] * 3, i32(queries), 1, TOP_K, i32(queries, TOP_K), *[None] * 9, True)
    return call(
        op("_vllm_fa3_C::fwd", bf16(queries, 128, 64), *pools, None, None, bf16(queries, 128, 512), *rest), "mla"
    )


def flash_mla(compressed=None):
    operands = bf16(B, 1, 128, 576), u8(999, 64, 1, 656), i32(B, 1, TOP_K), *[None] * 4, compressed, None, None, 512
    return call(op("_flashmla_C::sparse_decode_fwd", *operands), "flash_fwd_splitkv_mla_fp8_sparse_kernel")


@pytest.mark.parametrize(("length", "keys"), [(5000, TOP_K), (1000, 1000)])
@pytest.mark.parametrize(("made", "key_bytes"), [(flash_attention(B), 1152), (flash_mla(), 656)])
def test_a_decode_step_reads_at_most_the_top_k(made, key_bytes, length, keys):
    estimate = only(made, decoding(B, length))
    assert (estimate.model.bytes, estimate.model.flops) == (B * (QUERY_BYTES + keys * key_bytes), B * keys * PAIR_FLOPS)
    assert bool(estimate.assumptions) == (keys < length)


def test_a_prefill_attends_to_at_most_the_top_k():
    model = only(flash_attention(3000), StepLoad("prefill", 1, 3000, prefill=group((3000, 3000)))).model
    assert model.flops == sum(min(position, TOP_K) for position in range(1, 3001)) * PAIR_FLOPS


def test_compressed_keys_need_the_config():
    assert "compressed" in only(flash_mla(u8(999, 2, 1, 584)), decoding(B, 5000)).missing


@pytest.mark.parametrize(("top_k", "compression", "keys"), [(512, 4, 128 + 512), (None, 128, 128 + 100)])
def test_a_configs_compressed_keys_beside_a_window(top_k, compression, keys):
    q, k = Tensor(DType.BF16, (B, 64, 512)), Tensor(DType.FP8, (B, 1, 512))
    work = work_of("mla", [], Hints(), q=q, k=k, latent=512, top_k=top_k, compression=compression, local_keys=128)
    lengths = work(decoding(B, 12800)).model.lengths
    assert (lengths.queries, lengths.keys, lengths.pairs) == (B, B * keys, B * keys)


def test_the_indexer_scores_every_key_of_the_real_requests():
    made = launch("fp8_fp4_paged_mqa_logits", **{"q.0": fp8(32, 1, 64, 128)}, kv_cache=u8(999, 64, 1, 132))
    model = only(made, decoding(B, 5000)).model
    assert (model.flops, model.precision) == (2 * 64 * 128 * B * 5000, "fp8")
    assert model.bytes == B * (64 * (128 + 4) + 5000 * (132 + 4))


def test_the_indexer_of_a_mixed_step_and_of_a_part_of_it():
    load = StepLoad("mixed", 2, 101, prefill=group((100, 100)), decode=group((1, 5000)))
    whole, part = (
        only(
            launch("fp8_fp4_mqa_logits", **{"q.0": fp8(rows, 64, 128), "kv.0": fp8(100, 128), "kv.1": fp32(100)}), load
        )
        for rows in (100, 60)
    )
    assert whole.model.bytes == 100 * (64 * 132 + 132) + 4 * 5050
    assert "part of the step" in part.missing


def test_the_top_k_reads_only_the_real_scores():
    own = op("_C::persistent_topk", fp32(32, 163840), i32(32, 1), i32(32, TOP_K), u8(2**20), TOP_K)
    assert only(call(own, "persistent_topk_kernel"), decoding(B, 5000)).model.bytes == 4 * B * (5000 + TOP_K)
