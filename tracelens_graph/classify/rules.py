"""The built-in rules. The first that matches decides, so a fused kernel's main job comes before its side jobs."""

from tracelens_graph.classify import vocabulary as words
from tracelens_graph.classify.matching import Rule

CATEGORIES: tuple[str, ...] = (
    *("GEMM", "MoE_fused", "MoE_unfused", "MoE_aux", "SDPA_fwd", "SDPA_bwd", "MLA", "LinearAttention"),
    *("RMSNorm", "Norm", "GroupQuant", "RoPE", "KVCache", "Conv", "Communication"),
    *("elementwise", "reduce", "memory", "index", "sampling", "optimizer", "other"),
)

_SIDE_JOBS = f"{words.QUANT} {words.COPY} {words.NORM} {words.RMS_NORM} {words.ROPE} {words.ACTIVATION}"
_ANY_ATTENTION = f"{words.ATTENTION} {words.MLA}"
_SPLIT_K = "split_k_reduce reduce_split_k split_k_reduction reduce_1_block"

RULES: dict[str, Rule] = {
    "driver-copy": Rule("memory", "memcpy memset rocclr copy_buffer fill_buffer copy_device_to copy_host_to"),
    # Inductor: only templates do a GEMM's or attention's work.
    "inductor-rms-norm": Rule("RMSNorm", words.INDUCTOR, words.RMS_NORM),
    "inductor-norm": Rule("Norm", words.INDUCTOR, "layer_norm batch_norm group_norm instance_norm"),
    "inductor-variance-norm": Rule("Norm", words.INDUCTOR, "rsqrt", "var"),
    "inductor-mean-square-norm": Rule("RMSNorm", words.INDUCTOR, "rsqrt", "mean", "pow"),
    "inductor-softmax": Rule("reduce", words.INDUCTOR_REDUCTION, "softmax"),
    "inductor-activation": Rule("elementwise", words.INDUCTOR, words.ACTIVATION),
    "inductor-reduction": Rule("reduce", words.INDUCTOR_REDUCTION),
    "inductor-index": Rule("index", words.INDUCTOR, "index embedding gather scatter", unless="mul slice_scatter"),
    "inductor-copy": Rule("memory", words.INDUCTOR, f"{words.COPY} view stack", unless=words.INDUCTOR_ARITHMETIC),
    "inductor-pointwise": Rule("elementwise", words.INDUCTOR),
    "inductor-foreach": Rule("optimizer", "triton_for"),
    # Families whose long names mention anything.
    "tensile-gemm": Rule("GEMM", "cijk", "ailk alik"),
    "tensile-helper": Rule("GEMM", "cijk", helper=True),
    "nvjet": Rule("GEMM", "nvjet"),
    "aten-reduce": Rule("reduce", "reduce_kernel", "arg:reduce_op", "in:native"),
    "foreach-copy": Rule("memory", "multi_tensor_apply", "copy arg:copy"),
    "foreach-norm": Rule("reduce", "lp_norm l2_norm_functor max_norm_functor"),
    "foreach": Rule("optimizer", "multi_tensor_apply"),
    "embedding-table": Rule("index", words.EMBEDDING, unless=f"{words.ROPE} {words.NORM} timestep {words.COLLECTIVE}"),
    "dispatch-layout": Rule("MoE_aux", "dispatch_layout"),
    "collective": Rule("Communication", words.COLLECTIVE),
    "linear-attention": Rule("LinearAttention", words.LINEAR_ATTENTION),
    # Convolutions, before the GEMMs that they are made of.
    "conv-setup": Rule("Conv", "compute_offsets compute_b_offsets compute_wgrad", helper=True),
    "conv-split-k": Rule("Conv", _SPLIT_K, "in:cudnn cudnn", helper=True),
    "conv-transform": Rule(
        "Conv",
        words.CONVOLUTION,
        "im2col col2im im2d2col im3d2col flip_filter generate_winograd init_device_workspace",
        helper=True,
    ),
    "conv": Rule("Conv", words.CONVOLUTION, unless=f"sdpa flash {words.NORM}"),
    # Mixture of experts.
    "router-gemm": Rule("GEMM", "router gate", "*gemm*", unless="up"),
    "grouped-gemm-setup": Rule("MoE_aux", words.GROUPED_GEMM, "args starts prepare postprocess setup data offsets"),
    "moe-routing": Rule("MoE_aux", words.ROUTING),
    "moe-one-kernel": Rule("MoE_fused", "fmoe mega_moe", unless="stage1 stage2 sorting"),
    "moe-gemm": Rule("MoE_unfused", words.MOE, "*gemm* *matmul* mm mfma marlin fmoe stage1 stage2 flatmm moe1 moe2"),
    "moe-bookkeeping": Rule("MoE_aux", words.MOE, words.MOE_BOOKKEEPING),
    "moe-activation": Rule("elementwise", f"{words.MOE} in:moe", words.ACTIVATION),
    "moe-quant": Rule("GroupQuant", words.MOE, words.QUANT),
    "moe-experts": Rule("MoE_unfused", "fused_moe moe_wna16 moe_vec moe_q"),
    "grouped-gemm": Rule("MoE_unfused", words.GROUPED_GEMM),
    "grouped-gemm-by-arguments": Rule(
        "MoE_unfused",
        words.GEMM,
        "in:moe in:grouped_gemm arg:group_problem_shape arg:moe arg:gemm_type_1 arg:gemm_type_2 arg:gemm_type_3",
    ),
    "trtllm-expert-gemm": Rule("MoE_unfused", "bmm", "dyn_b dyn_batch"),
    "moe-other": Rule("MoE_aux", f"{words.MOE} in:moe"),
    # Attention, and what surrounds it under its name.
    "rope": Rule("RoPE", words.ROPE, unless="fwd_grouped_kernel stage1 flash fmha"),
    "kv-cache": Rule("KVCache", words.KV_CACHE, unless=f"{words.GEMM} with_kv_cache with_paged_kv with_ragged_kv fmha"),
    "attention-quant": Rule("GroupQuant", _ANY_ATTENTION, "quant quantize", unless="attn attention fmha"),
    "attention-copy": Rule("memory", _ANY_ATTENTION, "concat copy transpose"),
    "mla-stage": Rule("MLA", f"{words.MLA} in:mla", words.ATTENTION_STAGE, helper=True),
    "mla": Rule("MLA", f"{words.MLA} in:mla"),
    "attention-backward-stage": Rule("SDPA_bwd", words.ATTENTION, words.BACKWARD, words.ATTENTION_STAGE, helper=True),
    "attention-backward-setup": Rule("SDPA_bwd", "dot_do_o convert_dq bwd_preprocess", helper=True),
    "attention-backward": Rule("SDPA_bwd", words.ATTENTION, words.BACKWARD),
    "attention-stage": Rule("SDPA_fwd", f"{words.ATTENTION} in:flash", words.ATTENTION_STAGE, helper=True),
    "attention-merge": Rule("SDPA_fwd", "merge_state merge_states fwd_kernel_stage2 reduce_segments", helper=True),
    "attention": Rule("SDPA_fwd", words.ATTENTION),
    # Dense GEMMs.
    "gemm-split-k": Rule("GEMM", _SPLIT_K, helper=True),
    "gemm-reduce": Rule("GEMM", "*gemm*", "reduce_kernel", helper=True),
    "gemm-repack": Rule("memory", words.GEMM, "repack"),
    "gemm": Rule("GEMM", f"{words.GEMM} in:gemvx", unless="upsample cross_entropy"),
    # Bandwidth-bound kernels.
    "rms-norm": Rule("RMSNorm", words.RMS_NORM),
    "norm": Rule("Norm", words.NORM),
    "activation": Rule("elementwise", words.ACTIVATION),
    "quant": Rule("GroupQuant", words.QUANT),
    "optimizer": Rule("optimizer", words.OPTIMIZER),
    "sampling": Rule("sampling", words.SAMPLING, unless="upsample grid_sampler"),
    "aten-fill": Rule("elementwise", "fill_functor masked_fill elementwise_kernel_with_index"),
    "index": Rule("index", words.INDEX, unless="sort scan"),
    "copy": Rule("memory", words.COPY, unless="softmax reduce sort"),
    "pointwise-launcher": Rule("elementwise", "elementwise"),
    "reduction": Rule("reduce", words.REDUCTION),
    "pointwise": Rule("elementwise", words.POINTWISE),
    # The function's own name says nothing: go by its namespace, then by its arguments.
    "triton-attention-backward": Rule("SDPA_bwd", "bwd_kernel"),
    "triton-attention": Rule("SDPA_fwd", f"{words.UNNAMED_ATTENTION} sparse_fwd"),
    "inductor-template": Rule("GEMM", "triton_tem"),
    "primitives-library": Rule("reduce", "in:cub in:rocprim in:hipcub in:mbtopk in:sbtopk"),
    "attention-by-arguments": Rule("SDPA_fwd", "in:flash in:fmha arg:fmha arg:attention"),
    "gemm-by-arguments": Rule("GEMM", "in:gemm in:cublas arg:gemm arg:gemv"),
    "conv-by-arguments": Rule("Conv", "in:cudnn in:conv arg:conv"),
}
