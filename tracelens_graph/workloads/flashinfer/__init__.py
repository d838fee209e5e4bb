"""FlashInfer's launchers, which the recorder turns into ops named `flashinfer::*`. Rows are as in `known_ops`."""

from tracelens_graph.classify import Category
from tracelens_graph.workloads.flashinfer import attention, moe, row_wise
from tracelens_graph.workloads.gemm import read_gemm
from tracelens_graph.workloads.known_ops import Table
from tracelens_graph.workloads.norm import read_norm
from tracelens_graph.workloads.per_token import read_rope
from tracelens_graph.workloads.sampling import read_sampler
from tracelens_graph.workloads.streaming import read_listed

# The recorder opens a tuple into NAME.0 and NAME.1, and lists a wrapper's planned settings as self.NAME.
_PLANNED = "out:out window:self.window_left causal:self.causal"
_WRAPPER = f"q:q k:paged_kv_cache|paged_kv_cache.0 v:paged_kv_cache.1 {_PLANNED}"
_TRTLLM = "q:query k:kv_cache|kv_cache.0 v:kv_cache.1 out:out table:block_tables window:window_left"
_TRTLLM_MOE = "x:hidden_states w1:gemm1_weights out:output"
_GEMM = "x:a w:b out:out out_dtype:out_dtype|dtype"

FLASHINFER: Table = {
    Category.SDPA_FWD: [
        (attention.read_paged_decode, "paged_decode", _WRAPPER),
        (attention.read_paged_prefill, "paged_prefill", _WRAPPER),
        (
            attention.read_paged,
            "trtllm_batch_decode_with_kv_cache xqa_batch_decode_with_kv_cache",
            f"{_TRTLLM} causal=1",
        ),
        (attention.read_paged, "trtllm_batch_context_with_kv_cache", f"{_TRTLLM} causal:causal"),
        (attention.read_ragged, "ragged_prefill", f"q:q k:k v:v {_PLANNED}"),
        (
            attention.read_ragged,
            "trtllm_ragged_attention_deepseek",
            "q k v out:out causal:is_causal window:window_left",
        ),
        (attention.read_ragged, "cudnn_batch_prefill_with_kv_cache", "q k v out:out causal:causal window:window_left"),
    ],
    Category.MLA: [
        (attention.read_mla, "paged_mla", "q:q_nope q_pe:q_pe k:ckv_cache k_pe:kpe_cache out:out causal:self.causal"),
        (
            attention.read_mla,
            "paged_mla",
            "q:query|query.0 q_pe:query.1 k:kv_cache|kv_cache.0 k_pe:kv_cache.1 out:out causal:self.causal",
        ),
        (
            attention.read_mla,
            "trtllm_batch_decode_with_kv_cache_mla xqa_batch_decode_with_kv_cache_mla",
            "q:query k:kv_cache latent:kv_lora_rank out:out table:block_tables causal=1",
        ),
    ],
    Category.MOE_UNFUSED: [
        (moe.read_cutlass, "cutlass_fused_moe", "x:input w1:fc1_expert_weights w2:fc2_expert_weights out:output"),
        (moe.read_trtllm, "trtllm_bf16_moe trtllm_bf16_routed_moe", f"{_TRTLLM_MOE} weights=bf16"),
        (moe.read_trtllm, "trtllm_fp8_*_moe", f"{_TRTLLM_MOE} weights=fp8"),
        (moe.read_trtllm, "trtllm_fp4_*_moe", f"{_TRTLLM_MOE} weights=fp4"),
        (moe.read_trtllm, "trtllm_mxint4_*_moe", f"{_TRTLLM_MOE} weights=int4"),
    ],
    Category.GEMM: [
        (read_gemm, "mm_bf16 mm_fp4 mm_mxfp8 bmm_fp8", f"{_GEMM} bias:bias form=kn"),
        (read_gemm, "gemm_fp8_nt_groupwise", f"{_GEMM} form=nk"),
        (read_gemm, "fp8_blockscale_gemm_sm90 tinygemm_bf16", "x w out:out out_dtype:out_dtype bias:bias form=nk"),
    ],
    Category.RMS_NORM: [(read_norm, "*rmsnorm *rmsnorm_quant", "x:input residual:residual")],
    Category.NORM: [(read_norm, "layernorm", "x centered=1")],
    Category.QUANT: [
        (row_wise.read_fp4_quantize, "fp4_quantize", "x block:sf_vec_size"),
        (row_wise.read_mxfp8_quantize, "mxfp8_quantize", "x"),
    ],
    Category.ELEMENTWISE: [(row_wise.read_activation, "silu_and_mul gelu_and_mul gelu_tanh_and_mul", "x")],
    Category.ROPE: [
        (read_rope, "apply_rope_with_cos_sin_cache_inplace", "index q k head table"),
        (row_wise.read_rope_quantize, "mla_rope_quantize_fp8", "q_rope k_rope q_nope k_nope table index"),
    ],
    Category.SAMPLING: [(read_sampler, "*_sampling_from_probs *_sampling_from_logits", "logits")],
    Category.OTHER: [
        (row_wise.read_softmax, "softmax", "x"),
        (row_wise.read_merge_state, "merge_state", "values weights"),
        (read_listed, "concat_mla_k fused_topk_deepseek", ""),
    ],
}
