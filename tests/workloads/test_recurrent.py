"""Recurrent layers. The arguments' names are those of vLLM 0.26 and SGLang 0.5.16."""

import pytest

from perf_models import DType, Recurrence
from tests.workloads.calls import bf16, call, decoding, estimates, fp32, group, i32, launch, only, op
from tracelens_graph.servers.step_load import StepLoad
from tracelens_graph.workloads import Hints, Tensor, work_of

PADDED, REAL, SLOTS = 32, 24, 2000
DECODE = decoding(REAL, 1000)
STATE = 32 * 128 * 128
POOL, QK, V, GATE = fp32(SLOTS, 32, 128, 128), bf16(1, PADDED, 16, 128), bf16(1, PADDED, 32, 128), bf16(PADDED, 32)
DELTA_BYTES = REAL * (2 * 4 * STATE + 2 * (2 * 2048 + 2 * 4096) + 2 * 2 * 32)
SGLANG = {"a": GATE, "q": QK, "k": QK, "v": V, "b": GATE, "o": V, "h0_source": POOL, "h0_indices": i32(PADDED)}
PACKED = {"mixed_qkv": bf16(PADDED, 8192), "a": GATE, "b": GATE, "o": V, "h0": POOL, "ht": POOL, "K": 128}


@pytest.mark.parametrize(
    "made",
    [
        launch("fused_sigmoid_gating_delta_rule_update_kernel", **SGLANG, B=1, K=128),
        launch("fused_recurrent_gated_delta_rule_packed_decode_kernel", **PACKED, ssm_state_indices=i32(PADDED)),
    ],
)
def test_the_delta_rule_moves_the_states_of_the_real_requests(made):
    [(category, estimate)] = estimates(made, DECODE)
    assert (category, estimate.model.bytes, estimate.model.flops) == ("LinearAttention", DELTA_BYTES, REAL * 7 * STATE)
    assert not estimate.assumptions


def test_without_a_step_the_padded_batch_counts_and_says_so():
    estimate = only(launch("fused_sigmoid_gating_delta_rule_update_kernel", **SGLANG))
    assert estimate.model.requests == PADDED
    assert "taken to be a request" in estimate.assumptions[0]


def test_speculation_writes_a_state_for_each_token():
    arguments = {**SGLANG, "h0_indices": i32(8), "intermediate_states_buffer": fp32(SLOTS, 4, 32, 128, 128)}
    load = StepLoad("verify", 6, 24, decode=group(*[(4, 1000)] * 6))
    model = only(launch("fused_sigmoid_gating_delta_rule_update_kernel", **arguments), load).model
    assert model.bytes == DELTA_BYTES - (24 - 6) * 4 * STATE


def test_mamba_2_with_a_step_size_that_a_heads_channels_share():
    x, keys = bf16(PADDED, 64, 64), bf16(PADDED, 8, 128)
    arguments = {"x_ptr": x, "dt_ptr": bf16(PADDED, 64, 64, strides=(64, 1, 0)), "B_ptr": keys, "C_ptr": keys}
    made = launch("_selective_scan_update_kernel", state_ptr=bf16(SLOTS, 64, 64, 128), **arguments)
    model = only(made, DECODE).model
    assert (model.flops, model.bytes) == (REAL * 5 * 4096 * 128, REAL * 2 * (2 * 4096 * 128 + 2 * 4096 + 2 * 1024 + 64))


def test_mambas_prefill():
    x, keys = bf16(8192, 500), bf16(1, 16, 500)
    rest = (fp32(8192), x, fp32(8192), True, i32(3), i32(2), None, fp32(SLOTS, 8192, 16))
    model = only(call(op("_C::selective_scan_fwd", x, x, fp32(8192, 16), keys, keys, *rest), "selective_scan")).model
    assert model.bytes == 500 * 2 * (4 * 8192 + 2 * 16) + 2 * 2 * 4 * 8192 * 16


@pytest.mark.parametrize(
    ("made", "tokens", "requests"),
    [
        (
            launch(
                "_causal_conv1d_update_kernel",
                x_ptr=bf16(32, 512, 1),
                w_ptr=bf16(512, 4),
                conv_state_ptr=fp32(99, 512, 3),
            ),
            24,
            24,
        ),
        (
            call(
                op("sgl_kernel::causal_conv1d_update", bf16(32, 512, 1), fp32(99, 512, 3), bf16(512, 4)),
                "causal_conv1d_update",
            ),
            24,
            24,
        ),
        (
            call(
                op("sgl_kernel::causal_conv1d_fwd", bf16(512, 20), bf16(512, 4), None, fp32(99, 512, 3), i32(3)),
                "causal_conv1d_fwd",
            ),
            20,
            2,
        ),
    ],
)
def test_the_causal_convolution(made, tokens, requests):
    assert only(made, DECODE).model.bytes == 512 * (tokens * 4 + requests * 2 * 3 * 4 + 4 * 2)


def test_a_stage_of_a_chunked_prefill_counts_only_its_requests_slots():
    chunks = {"k": bf16(1, 640, 16, 128), "v": bf16(1, 640, 32, 128), "h": bf16(1, 10, 32, 128, 128)}
    listed = 2 * (640 * 48 * 128 + 10 * STATE)
    name = "chunk_gated_delta_rule_fwd_kernel_h_blockdim64"
    assert only(launch(name, **chunks, h0=fp32(3, 32, 128, 128), cu_seqlens=i32(4))).model.bytes == listed + 12 * STATE
    assert (
        only(launch(name, **chunks, initial_state=POOL, initial_state_indices=i32(3))).model.bytes
        == listed + 24 * STATE
    )


@pytest.mark.parametrize(("side", "blocks"), [(64, 10), (32, 3)])
def test_inverting_a_chunks_matrix_touches_only_its_lower_blocks(side, blocks):
    made = launch(f"merge_16x16_to_{side}x{side}_inverse_kernel", A=fp32(1, 640, 32, side), Ai=bf16(1, 640, 32, side))
    matrices = 640 // side * 32
    assert only(made).model.bytes == matrices * blocks * 16 * 16 * (4 + 2)


def test_an_unknown_decode_op_is_read_by_its_shapes():
    own = op("_C::fused_kda_decode", bf16(PADDED, 12288), bf16(SLOTS, 3, 12288), POOL, i32(PADDED), V)
    estimate = only(call(own, "fused_kda_decode_kernel"), DECODE)
    assert estimate.model.bytes == 2 * PADDED * (12288 + 4096) + 2 * REAL * (4 * STATE + 2 * 3 * 12288)
    assert "inferred" in estimate.assumptions[0]


@pytest.mark.parametrize(
    "made",
    [
        call(op("vllm::gdn_attention_core", bf16(PADDED, 8192), GATE, GATE, V), "fused_recurrent_gated_delta_rule"),
        launch("track_mamba_state_if_needed_kernel", ssm_states_ptr=POOL, cache_indices=i32(8), track_mask=i32(8)),
    ],
)
def test_no_model_where_the_states_that_are_touched_do_not_show(made):
    assert only(made, DECODE).missing


def test_a_gated_norm_reads_its_gate():
    x = bf16(1024, 128)
    model = only(launch("layer_norm_fwd_kernel", X=x, Y=x, W=bf16(128), Z=x, IS_RMS_NORM=True)).model
    assert (model.bytes, model.centered) == (3 * 2 * 1024 * 128 + 2 * 128, False)


@pytest.mark.parametrize(("served", "tokens", "requests"), [("decode", 2, 2), ("prefill", 100, 1), (None, 102, 3)])
def test_a_configs_scan_serves_its_group_of_a_mixed_step(served, tokens, requests):
    shapes = {"k": (128, 16, 128), "v": (128, 32, 64), "state": (1, 32, 128, 64)}
    work = work_of(
        "recurrence", [], Hints(), **{r: Tensor(DType.BF16, dims) for r, dims in shapes.items()}, group=served
    )
    model = work(StepLoad("mixed", 3, 102, prefill=group((100, 100)), decode=group((1, 9), (1, 9)))).model
    assert (model.tokens, model.requests, model.key_heads, model.key_dim) == (tokens, requests, 16, 128)


def test_a_chunked_scan_runs_as_matrix_products():
    sizes = {"heads": 4, "key_heads": 1, "key_dim": 128, "value_dim": 64}
    model = Recurrence(tokens=512, requests=1, **sizes, x="bf16", state="fp32", chunk=256)
    # Two products with each head's state, half of C B^T for the group, and half of its product with each head's x.
    assert model.flops == 4 * 2 * 2 * 512 * 128 * 64 + 512 * 256 * 128 + 4 * 512 * 256 * 64
    assert model.precision == "bf16"
