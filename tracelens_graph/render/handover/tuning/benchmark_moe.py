"""Commands for vLLM's benchmarks/kernels/benchmark_moe.py, which tunes the Triton kernel `fused_moe_kernel`.

That script reads its sizes from a model's config. Each command gives it a Mixtral config with one rank's traced sizes,
so it needs neither the model's name nor support for its architecture.
"""

import json

from perf_models import DType
from tracelens_graph.render.handover.calls import PLAIN_FLOATS, TracedCall, need
from tracelens_graph.render.handover.experts import ExpertLayer
from tracelens_graph.render.handover.tuning.line import Line

_HEADER = """#!/bin/sh
# Run this in a checkout of vLLM. Then serve with VLLM_TUNED_CONFIG_FOLDER set to the folder tuned_moe.
model=$(mktemp -d)
trap 'rm -r "$model"' EXIT"""


def line(call: TracedCall) -> Line:
    layer = ExpertLayer(call)
    need(call.kernel.startswith("fused_moe_kernel"), "it tunes only fused_moe_kernel, and these experts run in another")
    need(layer.is_gated, "it tunes only gated experts")
    config: dict[str, object] = {
        "architectures": ["MixtralForCausalLM"],
        "model_type": "mixtral",
        "hidden_size": layer.hidden,
        "intermediate_size": layer.intermediate,
        "num_local_experts": layer.experts,
        "num_experts_per_tok": min(layer.top_k, layer.experts),
        "torch_dtype": layer.dtype,
    }
    if layer.weights in PLAIN_FLOATS:
        dtype = "auto"
    elif layer.weights == DType.INT8 and layer.x in PLAIN_FLOATS:
        dtype = "int8_w8a16"
    else:
        need(layer.weights == layer.x == DType.FP8, "give it the model's own config for this weight format")
        need(layer.scales != "unknown", "the trace does not show what its scales cover: give it the model's own config")
        dtype = "fp8_w8a8"
        if layer.scales == "block":
            config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    text = (
        f"""echo '{json.dumps(config)}' > "$model/config.json" && python benchmarks/kernels/benchmark_moe.py """
        f'--model "$model" --tp-size 1 --dtype {dtype} --tune --save-dir tuned_moe --batch-size'
    )
    return Line("benchmark_moe.sh", text, _HEADER, layer.assumptions, layer.tokens)
