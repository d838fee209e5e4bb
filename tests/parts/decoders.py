"""Traces of a made-up decoder, with no capture, config or stacks."""

from tests.builders import api, kernel
from tests.reports import GEMM, decode, rocm_replay

NORM, ATTENTION, ACTIVATION = "fused_add_rms_norm_kernel", "paged_attention_v1_kernel", "act_and_mul_kernel"
EMBEDDING, SAMPLER, EXPERTS = "embedding_kernel", "_gumbel_sample_kernel", "fused_moe_kernel"


def dense(attention_us=20, down_us=30):
    """40 us of attention and 80 us of MLP."""
    attention = [(NORM, 2), (GEMM, 10), (ATTENTION, attention_us), (GEMM, 8)]
    return [*attention, (NORM, 2), (GEMM, 45), (ACTIVATION, 3), (GEMM, down_us)]


def sparse(experts_us=70):
    """40 us of attention and 80 us of experts."""
    return [*dense()[:4], (NORM, 2), (GEMM, 8), (EXPERTS, experts_us)]


def forward(layers):
    """Adds 4 us of input, 52 us of LM head and 6 us of sampling."""
    return [(EMBEDDING, 4), *(each for layer in layers for each in layer), (NORM, 2), (GEMM, 50), (SAMPLER, 6)]


def launched(correlation, start, kernels):
    """The kernels, each with a launch of its own."""
    events, at = [], start + 5
    for number, (name, dur) in enumerate(kernels):
        events += [
            api(correlation + number, start + number / 100, 0.005),
            kernel(name, correlation + number, at, dur, stream=0),
        ]
        at += dur
    return events


def in_pieces(correlation, start, kernels):
    """The kernels as a piecewise graph runs them: attention is launched between the pieces."""
    cuts = [at + side for at, (name, _) in enumerate(kernels) if name == ATTENTION for side in (0, 1)]
    events = []
    for number, (begin, end) in enumerate(zip([0, *cuts], [*cuts, len(kernels)], strict=True)):
        launch = launched if number % 2 else rocm_replay
        events += launch(correlation + number, start + sum(dur for _, dur in kernels[:begin]), kernels[begin:end])
    return events


def steps(passes, launch=rocm_replay):
    events = []
    for number, kernels in enumerate(passes):
        start = 10_000 * number
        events += [decode(4, start, 9000), *launch(1000 * number + 1, start + 1, kernels)]
    return events
