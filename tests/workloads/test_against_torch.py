"""FLOPs against those of torch's own counter."""

import pytest

from tests.workloads.calls import call, only, op
from tracelens_graph.trace.ops import Arg

pytestmark = pytest.mark.torch


@pytest.fixture
def both():
    """Runs an ATen op on tensors without data; gives our FLOPs for its arguments, and torch's."""
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    def count(name, kernel, *args):
        real = [
            torch.empty(arg, dtype=torch.bfloat16, device="meta") if isinstance(arg, tuple) else arg for arg in args
        ]
        with FlopCounterMode(display=False) as counter:
            getattr(torch.ops.aten, name)(*real)
        recorded = [Arg("c10::BFloat16", arg) if isinstance(arg, tuple) else arg for arg in args]
        assert counter.get_total_flops() > 0
        return only(call(op(f"aten::{name}", *recorded), kernel)).model.flops, counter.get_total_flops()

    return count


Q, K, V = (2, 8, 100, 64), (2, 2, 300, 64), (2, 2, 300, 64)
IMAGE = (2, 8, 17, 19)


@pytest.mark.parametrize(
    ("name", "kernel", "args"),
    [
        ("mm", "gemm", [(48, 96), (96, 80)]),
        ("addmm", "gemm", [(80,), (48, 96), (96, 80)]),
        ("bmm", "gemm", [(3, 48, 96), (3, 96, 80)]),
        ("baddbmm", "gemm", [(3, 48, 80), (3, 48, 96), (3, 96, 80)]),
        ("convolution", "conv", [IMAGE, (16, 8, 3, 3), None, [2, 1], [1, 0], [1, 2], False, [0, 0], 1]),
        ("convolution", "conv", [IMAGE, (16, 2, 3, 3), None, [1, 1], [1, 1], [1, 1], False, [0, 0], 4]),
        ("convolution", "conv", [IMAGE, (8, 3, 4, 4), None, [2, 2], [1, 1], [1, 1], True, [1, 1], 2]),
        ("convolution", "conv", [(2, 8, 50), (4, 8, 5), None, [3], [2], [1], False, [0], 1]),
        *(
            (
                "convolution_backward",
                "conv",
                [(2, 16, 9, 10), IMAGE, (16, 8, 3, 3), [16], [2, 2], [1, 1], [1, 1], False, [0, 0], 1, wanted],
            )
            for wanted in ([True, True, False], [False, True, False])
        ),
        ("_scaled_dot_product_flash_attention", "flash_fwd", [Q, K, V, 0.0, False]),
        (
            "_scaled_dot_product_efficient_attention",
            "fmha",
            [Q, (2, 8, 300, 64), (2, 8, 300, 32), None, False, 0.0, False],
        ),
        (
            "_scaled_dot_product_flash_attention_backward",
            "flash_bwd",
            [Q, Q, K, V, Q, Q[:3], None, None, 100, 300, 0.0, False, (2,), (2,)],
        ),
    ],
)
def test_flops_are_torchs(both, name, kernel, args):
    ours, torchs = both(name, kernel, *args)
    assert ours == torchs


def test_a_causal_mask_halves_what_torch_counts(both):
    ours, torchs = both("_scaled_dot_product_flash_attention", "flash_fwd", Q, Q, Q, 0.0, True)
    assert ours == torchs * 101 / 200


def test_experts_and_latent_attention_cost_what_their_plain_forms_do():
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    from perf_models import AttentionLengths, Mla, Moe

    x, up, down = torch.randn(10, 32), torch.randn(6, 32, 48), torch.randn(6, 24, 32)
    chosen = torch.randn(10, 6).topk(2).indices
    with FlopCounterMode(display=False) as counter:
        for expert in range(6):
            gate, value = (x[(chosen == expert).any(1)] @ up[expert]).chunk(2, 1)
            (gate.sigmoid() * value) @ down[expert]
    sizes = {"tokens": 10, "experts": 6, "top_k": 2, "hidden": 32, "intermediate": 24}
    assert Moe(**sizes, x="fp32", weights="fp32", out="fp32").flops == counter.get_total_flops()

    q, cache = torch.randn(3, 16, 72), torch.randn(3, 50, 72)
    with FlopCounterMode(display=False) as counter:
        (q @ cache.mT).softmax(-1) @ cache[..., :64]
    lengths = AttentionLengths.uniform(batch=3, query_length=1, kv_length=50)
    model = Mla(lengths=lengths, heads=16, latent_dim=64, rope_dim=8, q="fp32", kv="fp32", out="fp32")
    assert model.flops == counter.get_total_flops()
