"""Stand-ins for the classes and functions through which vLLM and SGLang run a layer's experts."""

VLLM_MOE = "vllm/model_executor/layers/fused_moe"
FILES = {
    f"{VLLM_MOE}/modular_kernel.py": """
        class FusedMoEKernelModularImpl:
            def _fused_experts(self, a1q, topk_ids, global_num_experts, local_num_experts, expert_map,
                               expert_tokens_meta=None):
                return a1q * 2
    """,
    f"{VLLM_MOE}/routed_experts.py": """
        from types import SimpleNamespace as Fields
        import torch
        from .modular_kernel import FusedMoEKernelModularImpl

        class RoutedExperts:
            def __init__(self, experts, expert_map=None, dispatch=None):
                parallel = Fields(dp_size=2 if dispatch else 1, pcp_size=1, use_all2all_kernels=bool(dispatch))
                self.moe_config = Fields(moe_parallel_config=parallel)
                self.local_num_experts, self._expert_map, self.dispatch = experts, expert_map, dispatch

            def forward_modular(self, x, topk_weights, topk_ids):
                return FusedMoEKernelModularImpl()._fused_experts(
                    a1q=x, topk_ids=self.dispatch(topk_ids) if self.dispatch else topk_ids,
                    global_num_experts=self.local_num_experts if self._expert_map is None else len(self._expert_map),
                    local_num_experts=self.local_num_experts, expert_map=self._expert_map)
    """,
    f"{VLLM_MOE}/experts/gpt_oss_triton_kernels_moe.py": """
        def triton_kernel_fused_experts(output_tensor, hidden_states, w1, w2, routing_data):
            return output_tensor
    """,
    "sglang/srt/layers/moe/fused_moe_triton/layer.py": """
        class StandardDispatcher:
            skip_local_expert_mapping = use_aiter_moe_runner = False

        class FusedMoE:
            moe_ep_size, moe_ep_rank, num_fused_shared_experts = 1, 0, 0

            def __init__(self, experts):
                self.num_local_experts, self.dispatcher = experts, StandardDispatcher()

            def run_moe_core(self, dispatch_output):
                return dispatch_output.hidden_states * 2
    """,
}
