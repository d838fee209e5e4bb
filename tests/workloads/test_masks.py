"""Scalar arguments that change attention's work. Expected pairs are counted one by one."""

from itertools import product

import pytest

from tests.workloads.calls import bf16, call, fp8, fp32, i32, only, op
from tracelens_graph.trace.ops import Arg
from tracelens_graph.workloads.masks import Mask

FORWARD, BACKWARD = "flash_fwd_kernel", "flash_bwd_dq_dk_dv_loop_seqk_parallel_kernel"
Q, K, LSE = bf16(2, 20, 8, 64), bf16(2, 50, 8, 64), fp32(2, 8, 20)
HEADS_FIRST = bf16(2, 8, 20, 64), bf16(2, 8, 50, 64), bf16(2, 8, 50, 64)
PACKED, OFFSETS = bf16(100, 8, 64), i32(4)
RAGGED = (OFFSETS, OFFSETS, 80, 80)  # requests of 80, 10 and 10 tokens
GRADIENT, PACKED_GRADIENT = (Q, Q, K, K, Q, LSE), (*[PACKED] * 5, fp32(8, 100))


def seen(queries, keys, left=None, right=None, top_left=False):
    own = 0 if top_left else keys - queries
    pairs = product(range(queries), range(keys))
    return [
        (i, j) for i, j in pairs if (left is None or j >= i + own - left) and (right is None or j <= i + own + right)
    ]


def dense(**mask):
    return 2 * len(seen(20, 50, **mask))


def ragged(**mask):
    return sum(len(seen(length, length, **mask)) for length in (80, 10, 10))


def nones(count):
    return [None] * count


def test_every_small_band():
    ends = (None, 0, 2, 9)
    for queries, keys, left, right, top_left in product((1, 4, 7), (1, 4, 7), ends, ends, (False, True)):
        pairs = seen(queries, keys, left, right, top_left)
        found = Mask(left, right, top_left).lengths(1, queries, keys)
        assert (found.pairs, found.keys) == (len(pairs), len({key for _, key in pairs}))


BAND, FROM_TOP = {"left": 5, "right": 3}, {"right": 0, "top_left": True}
SCALES = [fp32(2, 8)] * 3
CASES = [
    ("aten::_flash_attention_forward", (Q, K, K, None, None, 20, 50, 0.0, False, False, None, 5, 3), dense(**BAND)),
    ("aten::_flash_attention_forward", (Q, K, K, None, None, 20, 50, 0.0, False, False, None, 5, -1), dense(left=5)),
    ("aten::_flash_attention_forward", (Q, K, K, *nones(4), 0.0, False, False, *SCALES, None, 5, 3), dense(**BAND)),
    ("aten::_flash_attention_forward", (*[PACKED] * 3, *RAGGED, 0.0, True, False, *nones(3)), ragged(right=0)),
    ("aten::_flash_attention_forward_no_dropout_inplace", (Q, Q, K, K, *nones(5), True), dense(right=0)),
    ("aten::_flash_attention_backward", (*PACKED_GRADIENT, *RAGGED, 0.0, False, *nones(5)), ragged()),
    ("aten::_efficient_attention_forward", (Q, K, K, *nones(6), 1), dense(**FROM_TOP)),
    ("aten::_efficient_attention_forward", (Q, K, K, *nones(6), 2, False, None, None, 6), dense(left=5, right=0)),
    ("aten::_efficient_attention_forward", (*[bf16(1, 100, 8, 64)] * 3, None, *RAGGED, 0.0, 1), ragged(right=0)),
    ("aten::_efficient_attention_backward", (Q, Q, K, K, None, Q, *nones(8), 1), dense(**FROM_TOP)),
    ("aten::_cudnn_attention_forward", (*HEADS_FIRST, *nones(7), True), dense(**FROM_TOP)),
    ("aten::_cudnn_attention_forward", (*[PACKED] * 3, None, *RAGGED, True, 0.0, False), ragged()),
    ("aten::scaled_dot_product_attention", (*HEADS_FIRST, None, 0.0, True), dense(**FROM_TOP)),
    ("flash_attn::_flash_attn_forward", (Q, K, K, 0.0, 0.1, False, 5, 3), dense(**BAND)),
    ("flash_attn::_flash_attn_backward", (*GRADIENT, Q, K, K, 0.0, 0.1, True, 5, -1), dense(left=5, right=0)),
    ("flash_attn::_flash_attn_varlen_forward", (*[PACKED] * 3, *RAGGED, 0.0, 0.1, False, 5, 3), ragged(**BAND)),
    (
        "flash_attn::_flash_attn_varlen_backward",
        (*PACKED_GRADIENT, *[PACKED] * 3, *RAGGED, 0.0, 0.1, False, -1, -1),
        ragged(),
    ),
    ("flash_attn_3::_flash_attn_backward", (*GRADIENT, *nones(6), Q, K, K, 0.1, False, 5, 3), dense(**BAND)),
    ("FlashAttnFunc", (Q, K, K, 0.0, 0.1, False, [5, 3]), dense(**BAND)),
    (
        "_vllm_fa2_C::varlen_fwd",
        (*[PACKED] * 4, *RAGGED[:2], *nones(4), 80, 80, *nones(3), False, 5, 3),
        ragged(**BAND),
    ),
    (
        "sgl_kernel::fwd",
        (*[PACKED] * 3, *nones(4), *RAGGED[:2], *nones(3), 80, 80, *nones(10), False, -1, -1),
        ragged(),
    ),
    ("aiter::mha_fwd", (Q, K, K, 0.0, 0.1, False, 5, 3), dense(**BAND)),
    ("aiter::fmha_v3_bwd", (*GRADIENT, 0.0, 0.1, True, -1, -1), dense(right=0)),
    ("aiter::mha_varlen_fwd", (*[PACKED] * 3, *RAGGED, *nones(5), False, 5, 3), ragged(**BAND)),
    ("aiter::mha_varlen_bwd", (*PACKED_GRADIENT, *RAGGED, 0.0, 0.1, True, False, -1, -1), ragged()),
    ("xformers::efficient_attention_forward_ck", (Q, K, K, *nones(6), 1), dense(**FROM_TOP)),
]


@pytest.mark.parametrize(("name", "arguments", "pairs"), CASES, ids=[case[0] for case in CASES])
def test_an_ops_scalars_decide_its_pairs(name, arguments, pairs):
    is_backward = name.endswith(("backward", "bwd"))
    estimate = only(call(op(name, *arguments), BACKWARD if is_backward else FORWARD), eager=True)
    assert estimate.model.flops == 2 * 8 * 64 * pairs * (5 if is_backward else 2)
    assert not any("inferred" in text for text in estimate.assumptions)


@pytest.mark.parametrize(("longest", "assumed"), [(25, []), (100, ["requests of equal length assumed"])])
def test_a_longest_length_that_is_the_mean_or_only_a_limit(longest, assumed):
    arguments = (*[PACKED] * 3, i32(5), i32(5), longest, longest, 0.0, 0.1, False, -1, -1)
    estimate = only(call(op("flash_attn::_flash_attn_varlen_forward", *arguments), FORWARD), eager=True)
    assert (estimate.model.lengths.pairs, list(estimate.assumptions)) == (4 * 25 * 25, assumed)


def test_an_unknown_varlen_op_whose_flags_are_all_false_is_not_causal():
    made = call(op("lib::varlen_backward", *PACKED_GRADIENT, i32(5), i32(5), 25, 25, False, False), BACKWARD)
    assert only(made).model.lengths.pairs == 4 * 25 * 25


@pytest.mark.parametrize("name", ["xformers::efficient_attention_forward_ck", "lib::attention"])
def test_a_group_axis_shares_each_groups_keys(name):
    k = bf16(2, 500, 4, 8, 64, strides=(128_000, 256, 64, 0, 1))
    model = only(call(op(name, bf16(2, 200, 4, 8, 64), k, k, *nones(6), 0), FORWARD)).model
    assert (model.heads, model.kv_heads, model.lengths.pairs) == (32, 4, 2 * 200 * 500)


def test_transformer_engines_sequence_first_layout():
    q, k = bf16(512, 2, 32, 64), bf16(512, 2, 8, 64)
    model = only(call(op("FusedAttnFunc", True, 512, 512, i32(3), i32(3), q, k, k, Arg(), [-1, 0]), FORWARD)).model
    assert (model.heads, model.kv_heads, model.lengths.pairs) == (32, 8, 2 * 512 * 513 / 2)


def test_the_quantised_overload_has_its_flag_further_back():
    arguments = (fp8(2, 8, 20, 64), fp8(2, 8, 50, 64), fp8(2, 8, 50, 64), *SCALES, 0.0, True)
    made = call(op("aten::_scaled_dot_product_flash_attention", *arguments), FORWARD)
    assert only(made).model.lengths.pairs == dense(right=0)
