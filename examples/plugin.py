"""A plugin for the demo trace, which adds a category, a perf model and a model family."""

from perf_models import Gemm
from tracelens_graph.plugins.blocks import Experts, LatentAttention, Model


def register(plugin):
    plugin.add_category("FP8", kernels=["per_token_group_quant"])
    plugin.add_op("vllm::w8a8_triton_block_scaled_mm_func", block_scaled_mm, category="FP8")
    plugin.add_family("demo_decoder", read_demo_decoder)


def block_scaled_mm(call):
    """x[M, K] times weight[N, K], with an fp32 scale for each block of 128 in either."""
    x, weight, *scales = call.inputs[:4]
    if len(x.dims) != 2:
        return None
    (m, k), (n, _) = x.dims, weight.dims
    scale_bytes = sum(4 * scale.dims[0] * scale.dims[1] for scale in scales)
    return Gemm(m=m, n=n, k=k, a=x.dtype, b=weight.dtype, out="bf16", scale_bytes=scale_bytes)


def read_demo_decoder(config):
    """Latent attention and experts in every layer."""
    layer = LatentAttention.of(config), Experts.of(config, "expert_width")
    return Model.of(config, [layer for _ in config.layers])
