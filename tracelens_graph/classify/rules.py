"""The built-in rules. The first that matches decides, so a fused kernel's main job comes before its side jobs."""

from tracelens_graph.classify import vocabulary as words
from tracelens_graph.classify.matching import Rule

_ANY_NORM = f"{words.NORM} {words.RMS_NORM}"
_ANY_MLA = f"{words.MLA} in:mla"
_TEMPLATE = "^triton_tem"
# Kernels with these words only prepare a GEMM's operands, although their names mention it.
_GEMM_GLUE = "deep_gemm interleave repack"
# These sound like attention but are not: attention residuals, attention gates, and FlashInfer's own name.
_NOT_ATTENTION = "attn_res attention_gate flash_infer"
_READS_CACHE = "with_kv_cache with_paged_kv with_ragged_kv fwd_kv_cache fmha attn attention"

RULES: dict[str, Rule] = {
    "driver-copy": Rule("memory", "^memcpy ^memset rocclr ^copy_buffer ^fill_buffer ^copy_device_to ^copy_host_to"),
    # Inductor: only templates do the work of a GEMM, a convolution or attention.
    "inductor-attention-backward": Rule("SDPA_bwd", _TEMPLATE, "flex_attention_backward"),
    "inductor-attention": Rule("SDPA_fwd", _TEMPLATE, "flex_attention flex_decoding"),
    "inductor-grouped-gemm": Rule("MoE_unfused", _TEMPLATE, "grouped_mm"),
    "inductor-conv": Rule("Conv", _TEMPLATE, "convolution", unless=words.GEMM),
    "inductor-gemm": Rule("GEMM", _TEMPLATE),
    "inductor-rms-norm": Rule("RMSNorm", words.INDUCTOR, words.RMS_NORM, unless="aiter"),
    "inductor-norm": Rule("Norm", words.INDUCTOR, "layer_norm batch_norm group_norm instance_norm"),
    "inductor-variance-norm": Rule("Norm", words.INDUCTOR, "rsqrt", "var"),
    "inductor-mean-square-norm": Rule("RMSNorm", words.INDUCTOR, "rsqrt", "mean", "pow mul"),
    "inductor-sampling": Rule("sampling", words.INDUCTOR_REDUCTION, "argmax", "log exponential"),
    "inductor-softmax": Rule("reduce", words.INDUCTOR, "softmax pool2d pool3d"),
    "inductor-activation": Rule("elementwise", words.INDUCTOR, words.ACTIVATION),
    "inductor-quant": Rule("GroupQuant", words.INDUCTOR, "abs", "max amax", "clamp", "to_copy"),
    "inductor-reduction": Rule("reduce", words.INDUCTOR_REDUCTION),
    "inductor-rope": Rule("RoPE", words.INDUCTOR, words.ROPE, "mul"),
    "inductor-index": Rule(
        "index", words.INDUCTOR, "index embedding gather scatter", unless="mul slice_scatter select_scatter rotary all"
    ),
    "inductor-copy": Rule(
        "memory", words.INDUCTOR, f"{words.COPY} {words.LAYOUT} view stack", unless=words.INDUCTOR_ARITHMETIC
    ),
    "inductor-pointwise": Rule("elementwise", words.INDUCTOR),
    "inductor-foreach": Rule("optimizer", "^triton_for"),
    # Generated families, whose long names can hold any word.
    "tensile-gemm": Rule("GEMM", "cijk", "ailk alik"),
    "tensile-helper": Rule("GEMM", "cijk", helper=True),
    "nvjet": Rule("GEMM", "nvjet"),
    "trtllm-expert-gemm": Rule("MoE_unfused", "^bmm", "dyn_b dyn_batch"),
    # ATen's launchers over reductions and lists of tensors.
    "aten-reduce": Rule("reduce", "^reduce_kernel", "in:native"),
    "foreach-copy": Rule("memory", "multi_tensor_apply", "copy arg:copy"),
    "foreach-norm": Rule("reduce", "lp_norm lp_max l2_norm_functor max_norm_functor"),
    "foreach": Rule("optimizer", "multi_tensor_apply"),
    "embedding-table": Rule(
        "index", words.EMBEDDING, unless=f"{words.ROPE} {_ANY_NORM} {words.COLLECTIVE} timestep lora"
    ),
    "dispatch-layout": Rule("MoE_aux", "dispatch_layout"),
    "collective": Rule("Communication", words.COLLECTIVE, unless="lora"),
    "linear-attention": Rule("LinearAttention", words.LINEAR_ATTENTION, unless="rms_norm layer_norm block_table"),
    "chunked-recurrence": Rule("LinearAttention", "^chunk ^chunkwise ^parallel", "fwd bwd", unless=words.ATTENTION),
    # Convolutions, before the GEMMs that they are made of.
    "conv-stage": Rule("Conv", words.CONVOLUTION_STAGE, helper=True),
    "cudnn-helper": Rule("Conv", f"{words.SPLIT_K} compute_offsets", "cudnn in:cudnn in:cask", helper=True),
    "conv-workspace": Rule("Conv", "init_device_workspace", helper=True),
    "conv": Rule("Conv", words.CONVOLUTION, unless=_ANY_NORM),
    "conv-pass": Rule(
        "Conv", words.CONVOLUTION_PASS, unless=f"{words.ATTENTION} {_ANY_NORM} {words.MOE} {words.GROUPED_GEMM}"
    ),
    # Mixture of experts.
    "router-gemm": Rule("GEMM", "router", f"{words.GEMM} linear"),
    "grouped-gemm-setup": Rule("MoE_aux", words.GROUPED_GEMM, "args starts prepare postprocess setup data offsets"),
    "moe-routing": Rule("MoE_aux", words.ROUTING, unless="swiglu silu matmul_kernel"),
    "moe-one-kernel": Rule("MoE_fused", "fmoe mega_moe e2e_moe", unless=f"stage1 stage2 {words.MOE_BOOKKEEPING}"),
    "ck-fused-moe": Rule("MoE_fused", "fused_moe_gemm", "in:ck_tile"),
    "moe-gemm": Rule("MoE_unfused", words.MOE, f"{words.GEMM} mfma", unless=f"{_GEMM_GLUE} starts offsets"),
    "moe-bookkeeping": Rule("MoE_aux", words.MOE, words.MOE_BOOKKEEPING),
    "moe-stage": Rule("MoE_unfused", words.MOE, "fused_moe stage1 stage2 moe1 moe2 fc up down wna16 moe_vec moe_q"),
    "moe-activation": Rule("elementwise", f"{words.MOE} in:moe", words.ACTIVATION),
    "moe-quant": Rule("GroupQuant", words.MOE, words.QUANT),
    "grouped-gemm": Rule("MoE_unfused", words.GROUPED_GEMM),
    "gemm-over-groups": Rule(
        "MoE_unfused",
        words.GEMM,
        """grouped in:moe in:m_grouped in:k_grouped arg:moe arg:group_problem_shape arg:grouped_contiguous
        arg:grouped_masked arg:grouped_with_offset""",
        unless="lora",
    ),
    "deepgemm-grouped": Rule("MoE_unfused", words.GEMM, "in:deep_gemm", arguments=r"GemmType\)[1235]"),
    "moe-other": Rule("MoE_aux", f"{words.MOE} in:moe", unless=_ANY_NORM),
    # Attention. RoPE, cache and quantising kernels come first, since their names often mention it.
    "rope": Rule("RoPE", words.ROPE, unless="fwd_grouped_kernel flash fmha"),
    "kv-cache": Rule("KVCache", words.KV_CACHE, unless=f"{words.GEMM} {_READS_CACHE}"),
    "attention-quant": Rule(
        "GroupQuant", f"{words.ATTENTION} {words.MLA}", words.QUANT, unless="attn attention fmha pa"
    ),
    # A sparse attention's indexer goes with that attention: DeepSeek's is MLA, and MiniMax's is not.
    "indexer-stage": Rule("MLA", "mqa_logits indexer", "metadata clean topk", helper=True),
    "indexer-top-k": Rule("MLA", words.INDEXER_TOP_K, helper=True),
    "indexer": Rule("MLA", "mqa_logits"),
    "block-indexer": Rule("SDPA_fwd", "index_score"),
    "attention-copy": Rule("memory", f"{words.ATTENTION} {words.MLA}", "concat copy transpose"),
    "mla-stage": Rule("MLA", _ANY_MLA, words.ATTENTION_STAGE, helper=True),
    "mla": Rule("MLA", _ANY_MLA),
    # FlashAttention 3 runs MLA with heads of 64 for the rotary part and values of 512.
    "flash-attention-mla": Rule("MLA", "flash_attn_fwd", arguments=r"\b64> ?>, (?:\(int\))?512,"),
    "attention-backward-stage": Rule(
        "SDPA_bwd", f"{words.ATTENTION} in:attn", words.BACKWARD, words.ATTENTION_STAGE, helper=True
    ),
    "attention-backward-setup": Rule("SDPA_bwd", "dot_do_o convert_dq dq_shuffle ^bwd_preprocess", helper=True),
    "attention-backward": Rule("SDPA_bwd", words.ATTENTION, words.BACKWARD, unless=_NOT_ATTENTION),
    "attention-stage": Rule("SDPA_fwd", f"{words.ATTENTION} in:flash", words.ATTENTION_STAGE, helper=True),
    "attention-merge": Rule(
        "SDPA_fwd", "merge_state merge_states ^fwd_kernel_stage2 reduce_segments lean_reduction", helper=True
    ),
    "attention": Rule("SDPA_fwd", words.ATTENTION, unless=_NOT_ATTENTION),
    # Dense GEMMs.
    "gemm-split-k": Rule("GEMM", words.SPLIT_K, helper=True),
    "gemm-stage": Rule("GEMM", words.GEMM, "reduce_kernel scale_kernel pointers", helper=True),
    "gemm": Rule("GEMM", f"{words.GEMM} in:gemvx", unless=_GEMM_GLUE),
    # Kernels bound by bandwidth.
    "rms-norm": Rule("RMSNorm", words.RMS_NORM),
    # ATen's layer norm kernels do RMSNorm when their last template argument is true.
    "aten-rms-norm": Rule("RMSNorm", "layer_norm", "in:native", arguments=r"^<[^<>]*(?:true|\(bool\)1)>"),
    "norm": Rule("Norm", words.NORM),
    "activation": Rule("elementwise", words.ACTIVATION),
    "quant": Rule("GroupQuant", words.QUANT),
    "narrowing-cast": Rule("GroupQuant", "^cast ^cvt ^convert", words.NARROW_FORMAT),
    "unary-to-fp8": Rule("GroupQuant", "^unary_kernel", "arg:fp8 arg:float8"),
    "optimizer": Rule("optimizer", words.OPTIMIZER),
    "sampling-bookkeeping": Rule("sampling", words.SAMPLING_BOOKKEEPING, helper=True),
    "sampling": Rule("sampling", words.SAMPLING, unless="up_sample grid_sampler"),
    "sampling-library": Rule("sampling", "in:sampling", unless="softmax"),
    "aten-generator": Rule("elementwise", "masked_fill elementwise_kernel_with_index"),
    "index": Rule("index", words.INDEX, unless="sort scan topk pool"),
    "copy": Rule("memory", words.COPY, unless="softmax reduce sort in:mbtopk"),
    "pointwise-launcher": Rule("elementwise", "elementwise"),
    # Triton's attention tutorial named its kernels so, and its many descendants kept the names.
    "triton-attention-backward": Rule("SDPA_bwd", "^bwd_kernel ^bwd_hd"),
    "triton-attention": Rule("SDPA_fwd", "^fwd_kernel ^fwd_grouped_kernel ^fwd_hd"),
    "decode-merge": Rule("SDPA_fwd", "sparse paged swa", "decode", words.ATTENTION_STAGE, helper=True),
    "decode": Rule("SDPA_fwd", "sparse paged swa", "decode prefill fwd", unless="build"),
    "reduction": Rule("reduce", words.REDUCTION),
    # Last resorts: words with several meanings, then the namespace, then the arguments.
    "gemm-by-hint": Rule("GEMM", words.GEMM_HINT, unless="upsample hadamard"),
    "layout": Rule("memory", words.LAYOUT, unless=words.POINTWISE),
    "pointwise": Rule("elementwise", words.POINTWISE),
    "synchronisation": Rule("Communication", "barrier nvlink ipc wait_signal"),
    "batch-bookkeeping": Rule("index", words.BATCH_BOOKKEEPING),
    "primitives-library": Rule("reduce", "in:cub in:rocprim in:hipcub in:topk in:mbtopk in:sbtopk"),
    "embedding-library": Rule("index", "in:fbgemm_gpu"),
    "attention-by-context": Rule("SDPA_fwd", "in:flash in:fmha in:attn arg:fmha arg:attention"),
    "cublas-epilogue": Rule("GEMM", "arg:cublas_lt_epilogue", helper=True),
    "gemm-by-context": Rule("GEMM", "in:cublas in:xmma in:weight_only arg:gemm arg:gemv"),
    "conv-by-context": Rule("Conv", "in:cudnn arg:conv"),
}
