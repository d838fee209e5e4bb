"""Where each server runs a layer's experts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .experts import Choice, Site, triton_kernels_choice


def _chosen_for_layer(given: Mapping[str, Any]) -> Choice | None:
    layer = given["self"]
    parallel = layer.moe_config.moe_parallel_config
    if parallel.dp_size > 1 or parallel.pcp_size > 1 or parallel.use_all2all_kernels:
        return None  # other ranks' tokens are still to come
    # The `expert_map` property can be AITER's mask instead.
    held = range(layer.local_num_experts) if layer._expert_map is None else layer._expert_map
    return Choice(given["topk_ids"], held)


def _chosen_after_dispatch(given: Mapping[str, Any]) -> Choice | None:
    if given["a1q"].dim() == 3:  # batched by expert, and the ids are still those of this rank's own tokens
        rows = given["expert_tokens_meta"].expert_num_tokens
        return Choice(rows, range(len(rows)), is_histogram=True)
    local, expert_map = given["local_num_experts"], given["expert_map"]
    if expert_map is None:
        return Choice(given["topk_ids"], range(local)) if local == given["global_num_experts"] else None
    is_mask = expert_map.numel() != given["global_num_experts"]  # AITER's has further entries
    return None if is_mask else Choice(given["topk_ids"], expert_map)


_MOE = "vllm.model_executor.layers.fused_moe"
VLLM = (
    Site(f"{_MOE}.routed_experts:RoutedExperts.forward_modular", _chosen_for_layer),
    Site(f"{_MOE}.modular_kernel:FusedMoEKernelModularImpl._fused_experts", _chosen_after_dispatch),
    Site(
        f"{_MOE}.experts.gpt_oss_triton_kernels_moe:triton_kernel_fused_experts",
        lambda given: triton_kernels_choice(given["routing_data"]),
    ),
)


def _chosen_experts(given: Mapping[str, Any]) -> Choice | None:
    """None where the experts' own kernel does the routing, as FlashInfer's trtllm ones do."""
    layer, dispatched = given["self"], given["dispatch_output"]
    held = range(layer.num_local_experts)
    if hasattr(dispatched, "masked_m"):  # DeepEP's low-latency mode
        return Choice(dispatched.masked_m, range(len(dispatched.masked_m)), is_histogram=True)
    if hasattr(dispatched, "num_recv_tokens_per_expert"):  # its normal mode; other dispatchers keep global ids
        return Choice(dispatched.topk_ids, held) if type(dispatched).__name__.startswith("DeepEP") else None
    chosen: Any = getattr(dispatched, "topk_output", None)
    if hasattr(chosen, "routing_data"):
        return triton_kernels_choice(chosen.routing_data)
    if not hasattr(chosen, "topk_ids"):
        return None
    if layer.moe_ep_size > 1:
        dispatcher = layer.dispatcher
        if getattr(dispatcher, "skip_local_expert_mapping", True) or dispatcher.use_aiter_moe_runner:
            if layer.num_fused_shared_experts or type(dispatcher).__name__ != "StandardDispatcher":
                return None
            held = range(layer.moe_ep_rank * len(held), (layer.moe_ep_rank + 1) * len(held))  # the ids are global
    return Choice(chosen.topk_ids, held)


SGLANG = (Site("sglang.srt.layers.moe.fused_moe_triton.layer:FusedMoE.run_moe_core", _chosen_experts),)
