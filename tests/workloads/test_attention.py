"""Where attention gets its lengths from."""

import pytest

from tests.workloads.calls import bf16, call, decoding, fp8, group, i8, i32, i64, only, op, u8
from tracelens_graph.servers.step_load import Lengths, StepLoad
from tracelens_graph.trace.attention_lengths import NO_WINDOW, step_lengths

MIXED = StepLoad("mixed", 5, 103, prefill=group((40, 100), (60, 60)), decode=group((1, 500), (1, 700), (1, 900)))
PREFILL_PAIRS = sum(range(61, 101)) + sum(range(1, 61))


def unified(tokens, name="kernel_unified_attention_2d", **site):
    q, new = bf16(tokens, 32, 128), bf16(tokens, 8, 128)
    return call(op("vllm::unified_attention_with_output", q, new, new, q), name, **site)


def paged(tokens, requests, causal=True, window=-1):
    q, pool = bf16(tokens, 32, 128), bf16(90_000, 8, 128)
    rest = (i32(requests + 1), i32(requests + 1), i32(10**6), 1, 1, 0.0, 0.1, 0.0, False, causal, window)
    return call(op("aiter::mha_batch_prefill", q, pool, pool, *rest), "fmha_kernel")


def lengths(made, load=None, **hints):
    found = only(made, load, **hints).model.lengths
    return found.queries, found.keys, found.pairs


def test_a_mixed_step_sums_its_causal_pairs_exactly():
    assert lengths(unified(128), MIXED) == (103, 2260, PREFILL_PAIRS + 2100)


def test_calls_that_split_a_mixed_step_each_get_their_own_requests():
    assert lengths(paged(100, 2), MIXED) == (100, 160, PREFILL_PAIRS)
    assert lengths(paged(3, 3), MIXED) == (3, 2100, 2100)
    assert "part of the step" in only(paged(50, 1), MIXED).missing


def test_an_op_whose_child_takes_the_prefill_does_not_count_it_again():
    outer = unified(103, nested=[paged(100, 2).site.op])
    assert only(outer, MIXED).model is None


def test_padding_adds_no_work():
    assert lengths(unified(32), decoding(27, 100)) == (27, 2700, 2700)


def test_without_lengths_there_is_no_model_and_the_option_is_named():
    estimate = only(unified(32), StepLoad("decode", 32, 32))
    assert estimate.model is None
    assert "--context-length" in estimate.missing


def test_context_length_serves_only_where_the_trace_is_silent():
    assert lengths(unified(32), StepLoad("decode", 27), context_length=50) == (27, 1350, 1350)
    assert lengths(paged(32, 32), context_length=50) == (32, 1600, 1600)
    assert lengths(unified(32), decoding(27, 100), context_length=50)[1] == 2700
    assert "context_length" in " ".join(only(paged(32, 32), context_length=50).assumptions)


def test_tokens_are_not_taken_for_requests_without_evidence():
    assert "how many requests" in only(unified(8192), context_length=50).missing


def test_a_window_comes_from_the_op_then_from_the_config():
    load = decoding(4, 1000)
    assert lengths(paged(4, 4, window=127), load, sliding_window=64)[1] == 4 * 128
    assert lengths(unified(4), load, sliding_window=64)[1] == 4 * 64
    assert NO_WINDOW in only(unified(4), load).assumptions
    assert NO_WINDOW not in only(unified(4), load, sliding_window=0).assumptions


def test_the_dtype_of_a_hidden_cache_comes_from_nested_ops():
    made = unified(4, nested=[op("aten::select", u8(9000, 2, 16, 8, 128), 1, 0)])
    assert only(made, decoding(4, 10)).model.kv == "fp8"


def test_indices_give_the_length_only_outside_graphs():
    q, q_pe, pools = bf16(4, 16, 512), bf16(4, 16, 64), (bf16(9000, 1, 512), bf16(9000, 1, 64))
    made = call(op("batch_mla_attention::run", u8(9), u8(9), i64(18), q, q_pe, *pools, i32(4100), q, None, 0), "mla")
    assert lengths(made, eager=True) == (4, 4100, 4100)
    assert only(made).model is None


def test_packed_keys_win_over_an_annotation_of_other_totals():
    q = bf16(100, 8, 64)
    made = call(op("aiter::mha_varlen_fwd", q, q, q, i32(3), i32(3), *[None] * 7, True, -1), "fmha_kernel")
    assert lengths(made, MIXED) == (100, 100, 2 * 50 * 51 / 2)
    assert "requests of equal length assumed" in only(made, MIXED).assumptions


def test_sparse_attention_gets_no_dense_model():
    own = op("sgl_kernel::fwd_kvcache_mla", bf16(4, 1, 16, 576), bf16(900, 64, 1, 576), 512, i32(4), i32(4, 1, 2048))
    assert "sparse" in only(call(own, "flash_fwd_mla_kernel"), decoding(4, 10**5)).missing


def test_dense_tensors_of_an_unknown_op_need_a_plain_order_of_axes():
    sage = op("sage_fwd_1", i8(1, 24, 768, 128), i8(1, 24, 768, 128), fp8(1, 24, 768, 128), bf16(1, 24, 768, 128))
    model = only(call(sage, "sage_fwd")).model
    assert (model.flops, model.bytes, model.precision) == (4 * 24 * 768**2 * 128, 5 * 24 * 768 * 128, "int8")
    assert "heads" in only(call(op("new::attend", *[bf16(1, 77, 12, 64)] * 3), "attn_fwd")).missing


def test_a_pool_whose_heads_may_be_its_page_gets_no_model():
    q, pool = bf16(4, 64, 128), bf16(9000, 16, 32, 128)
    assert "page size" in only(call(op("new::attend", q, pool, pool), "attn_fwd"), decoding(4, 10)).missing


@pytest.mark.parametrize("load", [StepLoad(), StepLoad("prefill", 2), StepLoad("idle", 0, 0)])
def test_a_step_without_tokens_has_no_lengths(load):
    assert step_lengths(load, context_length=100) is None


def test_a_verify_step_has_several_queries_a_request():
    found, _ = step_lengths(StepLoad("verify", 2, 8, decode=Lengths(2, 8)), context_length=100)
    assert (found.keys, found.pairs) == (200, 2 * (97 + 98 + 99 + 100))


def test_the_new_keys_tell_a_pools_heads_from_its_page_size():
    q, pool = bf16(4, 32, 128), bf16(5000, 16, 32, 128)
    own = op("new::attend", q, pool, pool, i32(4, 64))
    assert "page size" in only(call(own, "attention_kernel"), context_length=100).missing
    around = [op("vllm::unified_attention_with_output", q, bf16(4, 16, 128), bf16(4, 16, 128), q)]
    assert only(call(own, "attention_kernel", ancestors=around), context_length=100).model.kv_heads == 16
