"""Work that need not happen, and its look-alikes."""

import pytest

from tests.builders import BF16, api, eager, kernel, op
from tests.reports import GEMM, case_report, decode, report_of, rocm_replay

COPY = "void at::native::unrolled_elementwise_kernel<at::native::direct_copy_kernel_cuda>(int)"
FP8, LONG = "c10::Float8_e4m3fn", "long int"


def copy(dims, source, result, strides=None, kernel_name=COPY):
    """A call that takes 10 us. `strides` are the source's and the result's."""
    return "aten::copy_", [dims, dims], [result, source], kernel_name, strides and strides[::-1]


def linear(m, n, k):
    return "aten::mm", [[m, k], [k, n]], [BF16] * 2, GEMM, None


def rope(tokens, positions):
    dims = [[tokens], [tokens, 512], [tokens, 64], [positions, 64]]
    return "_C::rotary_embedding", dims, [LONG, BF16, BF16, BF16], "rotary_embedding_kernel", None


def needless(folder, calls, before=(), layers=4):
    """The needless findings of one decode step of 32 requests, in which each layer makes these calls."""
    events = [*before, decode(32, 1, 5000)]
    for number, (name, dims, types, kernel_name, strides) in enumerate(calls * layers):
        start = 10 + 12 * number
        events.append(op(name, start - 3, 2.5, dims, types, args={"Input Strides": strides} if strides else {}))
        events += [api(number + 1, start - 2), kernel(kernel_name, number + 1, start, 10)]
    report = report_of(folder, events)
    work = report.priorities[report.priorities.kind != "idle"]
    assert work.recoverable_us.sum() <= report.ops.time_us.sum()
    found = work[work.kind == "needless"]
    if len(found):  # no other finding counts the copies
        assert (
            work.time_us[work.op == found.op.iloc[0]].sum() <= report.ops.time_us[report.ops.category == "memory"].sum()
        )
    return found


TRANSPOSED, DENSE = [1, 32], [512, 1]
HEADS = [2, 4, 8, 100, 64]
REPEAT = copy(HEADS, BF16, BF16, ([25600, 6400, 0, 64, 1], [204800, 51200, 6400, 64, 1]))
ATTENTION = (
    "aten::_flash_attention_forward",
    [[2, 1, 32, 64], *[[2, 100, 32, 64]] * 2],
    [BF16] * 3,
    "flash_fwd_kernel",
    None,
)
FOUND = {
    "rope table": ([copy([4096, 64], "float", BF16), linear(32, 512, 512), rope(32, 4096)], 40, "RoPE table"),
    "weight": ([copy([1024, 512], "float", BF16), copy([32, 512], "float", BF16), linear(32, 1024, 512)], 40, "weight"),
    "weight's layout": ([copy([512, 1024], BF16, BF16), linear(32, 1024, 512)], 40, "weight"),
    "tall table": ([copy([65536, 128], "float", BF16), linear(32, 512, 512)], 40, "table"),
    "up and down": ([copy([32, 512], BF16, "float"), copy([32, 512], "float", BF16), linear(32, 64, 512)], 80, "pairs"),
    "there and back": (
        [
            copy([32, 512], BF16, BF16, (DENSE, TRANSPOSED)),
            copy([32, 512], BF16, BF16, (TRANSPOSED, DENSE)),
            linear(32, 64, 512),
        ],
        80,
        "pairs",
    ),
    "three casts leave one": (
        [
            *[copy([32, 512], *types) for types in (("float", BF16), (BF16, "float"), ("float", BF16))],
            linear(32, 64, 512),
        ],
        80,
        "pairs",
    ),
    "repeated heads": ([REPEAT, ATTENTION], 40, "KV head"),
}
NEEDED = {
    "an activation": [copy([32, 512], "float", BF16), linear(32, 1024, 512)],
    "an input shaped like the weight": [copy([512, 512], "float", BF16), linear(512, 512, 512)],
    "a row for each head": [copy([32 * 128, 256], BF16, "float"), linear(32, 512, 512)],
    "a dequantised weight": [copy([1024, 512], FP8, BF16), linear(32, 1024, 512)],
    "an offloaded weight": [
        copy([1024, 512], BF16, BF16, None, "Memcpy HtoD (Pinned -> Device)"),
        linear(32, 1024, 512),
    ],
    "keys as long as the table": [copy([4096, 64], "float", BF16), rope(4096, 4096), rope(32, 4096)],
    "work between casts": [
        copy([32, 512], BF16, "float"),
        linear(32, 64, 512),
        copy([32, 512], "float", BF16),
        linear(32, 64, 512),
    ],
    "fake quantisation": [copy([32, 512], BF16, FP8), copy([32, 512], FP8, BF16), linear(32, 64, 512)],
    "casts of Q and K": [copy([1, 8, 32, 64], "float", BF16), copy([1, 8, 32, 64], BF16, "float"), linear(32, 64, 512)],
    "two plain copies": [copy([32, 512], BF16, BF16), copy([32, 512], BF16, BF16), linear(32, 64, 512)],
    "a broadcast for no attention": [REPEAT, linear(32, 64, 512)],
}


@pytest.mark.parametrize("case", FOUND)
def test_all_of_its_time_is_counted(tmp_path, case):
    calls, time_us, word = FOUND[case]
    (found,) = needless(tmp_path, calls).itertuples()
    assert (found.time_us, found.recoverable_us, found.recoverable_us_max) == (time_us,) * 3
    assert word in found.advice and "No specific" not in found.action


@pytest.mark.parametrize("case", NEEDED)
def test_a_look_alike_is_no_finding(tmp_path, case):
    assert needless(tmp_path, NEEDED[case]).empty


def test_training_must_cast_its_weights_again(tmp_path):
    backward = op("autograd::engine::evaluate_function: MmBackward0", 0, 0.5)
    assert needless(tmp_path, FOUND["weight"][0], [backward]).empty


def test_eager_bookkeeping_between_replays(tmp_path):
    """Of four steps, the first one's three copies of 2 us come before any replay. The upload is needed."""
    events = []
    for n in range(4):
        events.append(decode(8, 200 * n, 100))
        for at, name in enumerate([COPY, COPY, COPY, "Memcpy HtoD (Pinned -> Device)"]):
            events += eager("aten::copy_", [[8], [8]], name, 10 * n + at + 1, 200 * n + 5 + 4 * at, 2, [LONG] * 2)
        events += rocm_replay(10 * n + 9, 200 * n + 30, [(GEMM, 50), (GEMM, 50)])
    found = report_of(tmp_path, events).priorities.set_index("op").loc["eager kernels between replays"]
    assert (found.kind, found.phase, found.recoverable_us, found.recoverable_us_min) == ("needless", "decode", 18, 0)


@pytest.mark.parametrize(
    "case", ["vllm_qwen3_moe_own", "vllm_llama_breakable_recorded", "sglang_llama_eagle_own", "train"]
)
def test_real_runs_have_no_needless_copies(case):
    assert set(case_report(case).priorities.query("kind == 'needless'").op) <= {"eager kernels between replays"}


def test_transformers_repeats_its_kv_heads():
    report = case_report("qwen3")
    top = report.priorities.iloc[0]
    assert top.input_dims.startswith("[[16, 8, 2, 1024, 128]") and "enable_gqa" in top.action
    assert top.recoverable_us == pytest.approx(report.ops.exclusive_us[top.op_row])
