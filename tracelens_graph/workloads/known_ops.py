"""The ops whose schema is known. A row is a reader, the ops' names, and the roles of their arguments.

A name without a namespace matches any, and `*` is a wildcard. Roles go by position: `_` skips an argument, and
`role@7` jumps to one. `role:a|b` takes the argument named a or b (the recorder names them), and `role=value` is a
constant. A reader checks ranks and dtypes, and sorts out scales, biases and outputs itself. If a row does not fit,
the op's next row is tried, and then `inference`.
"""

from tracelens_graph.classify import Category
from tracelens_graph.workloads import aten, attention, recurrent, sampling, sparse
from tracelens_graph.workloads.conv import read_conv, read_old_conv_gradient, read_pooling
from tracelens_graph.workloads.gemm import read_blas_gemm, read_gemm
from tracelens_graph.workloads.inductor import read_inductor
from tracelens_graph.workloads.moe import read_grouped_gemm, read_moe, read_ragged_matmul, read_split_product
from tracelens_graph.workloads.norm import read_norm, read_quantize
from tracelens_graph.workloads.operands import Roles
from tracelens_graph.workloads.per_token import read_cache_write, read_rope, read_rope_in_qkv
from tracelens_graph.workloads.reading import Reader
from tracelens_graph.workloads.streaming import read_gated_activation, read_listed, read_routing
from tracelens_graph.workloads.transfers import read_collective

Table = dict[str, list[tuple[Reader, str, str]]]  # by category

_UNARY = """
    abs neg exp expm1 exp2 log log1p log2 sqrt rsqrt reciprocal sin cos tanh sigmoid erf floor ceil round sign sgn
    silu gelu relu mish elu leaky_relu hardtanh hardswish hardsigmoid softplus threshold nan_to_num bitwise_not"""
_BINARY = """
    add sub rsub mul div floor_divide remainder fmod pow maximum minimum clamp_min clamp_max bitwise_and bitwise_or
    bitwise_xor gelu_backward silu_backward threshold_backward sigmoid_backward tanh_backward"""
_COMPARISONS = "eq ne lt le gt ge isnan isinf logical_not logical_and logical_or"
_REDUCTIONS = "sum nansum mean prod amax amin max min all any var std var_mean logsumexp count_nonzero"
_FILLS = "fill_ zero_ arange linspace normal_ uniform_ random_ bernoulli_ exponential_"
_BAND, _LONGEST = "window right", "longest_q longest_k"
_VARLEN = f"q k v indptr _ {_LONGEST}"
_FLASH = f"{_VARLEN} _ causal axes=bshd"
_BACKWARD, _SDPA = "backward=1 _ q k v", "axes=bhsd top_left=1"
_CUDNN_BACKWARD = f"{_BACKWARD} out mask@8 indptr _ {_LONGEST} _ causal {_SDPA}"
_any = attention.read_any_layout

ATEN: Table = {
    Category.GEMM: [
        (read_gemm, "mm bmm mv dot", "x w form=kn"),
        (read_gemm, "addmm baddbmm addmv _addmm_activation", "bias x w beta form=kn"),
        (read_gemm, "_int_mm", "x w form=kn out_dtype=3"),
        (read_gemm, "_scaled_mm", "x w out_dtype@6 form=kn"),
        (read_gemm, "_weight_int8pack_mm", "x w form=nk"),
    ],
    Category.MOE_UNFUSED: [
        (read_grouped_gemm, "_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2", "x w form=kn"),
        (read_split_product, "_grouped_mm", "x w offsets _ out_dtype"),
        (read_split_product, "_scaled_grouped_mm", "x w offsets@4 out_dtype@7"),
        (read_split_product, "_scaled_grouped_mm_v2", "x w offsets@8 _ out_dtype"),
    ],
    Category.SDPA_FWD: [
        (_any, "_flash_attention_forward", f"{_FLASH} descale@10 window@14 right used"),
        (_any, "_flash_attention_forward", f"{_FLASH} _ _ {_BAND} used _ table"),
        (_any, "_flash_attention_forward_no_dropout_inplace", f"out {_FLASH} _ _ {_BAND} used _ table"),
        (_any, "_efficient_attention_forward", f"q k v mask indptr _ {_LONGEST} _ mask_type used@12 span axes=bshd"),
        (_any, "_cudnn_attention_forward", f"q k v mask indptr _ {_LONGEST} causal@10 {_SDPA}"),
        (_any, "_scaled_dot_product_flash_attention", "q k v descale causal@7 axes=bhsd"),
        (_any, "_scaled_dot_product_flash_attention", "q k v _ causal axes=bhsd"),
        (_any, "_scaled_dot_product_efficient_attention", f"q k v mask causal@6 {_SDPA}"),
        (_any, "_scaled_dot_product_cudnn_attention", f"q k v mask causal@6 {_SDPA}"),
        (_any, "scaled_dot_product_attention", f"q k v mask _ causal {_SDPA}"),
    ],
    Category.SDPA_BWD: [
        (
            _any,
            "_flash_attention_backward",
            f"{_BACKWARD} out _ indptr _ {_LONGEST} _ causal window@15 right axes=bshd",
        ),
        (
            _any,
            "_efficient_attention_backward",
            f"{_BACKWARD} mask out indptr _ {_LONGEST} mask_type@14 span@18 axes=bshd",
        ),
        (_any, "_cudnn_attention_backward _scaled_dot_product_cudnn_attention_backward", _CUDNN_BACKWARD),
        (_any, "_scaled_dot_product_flash_attention_backward", f"{_BACKWARD} causal@11 axes=bhsd"),
        (_any, "_scaled_dot_product_efficient_attention_backward", f"{_BACKWARD} mask out causal@11 {_SDPA}"),
    ],
    Category.RMS_NORM: [
        (read_norm, "_fused_rms_norm", "x shape"),
        (read_norm, "_fused_rms_norm_backward", "_ x shape backward=1"),
    ],
    Category.NORM: [
        (read_norm, "native_layer_norm", "x shape centered=1"),
        (read_norm, "native_layer_norm_backward", "_ x shape centered=1 backward=1"),
        (read_norm, "*_batch_norm *_batch_norm_legit* native_group_norm", "x centered=1 per_channel=1"),
        (read_norm, "*_batch_norm_backward native_group_norm_backward", "x centered=1 per_channel=1 backward=1"),
    ],
    Category.CONV: [
        (read_conv, "cudnn_convolution", "x w padding stride dilation"),
        (read_conv, "miopen_convolution miopen_depthwise_convolution", "x w _ padding stride dilation"),
        (read_conv, "cudnn_convolution_transpose", "x w padding output_padding stride dilation groups transposed=1"),
        (read_conv, "miopen_convolution_transpose", "x w _ padding output_padding stride dilation groups transposed=1"),
        (read_conv, "_conv_depthwise2d conv_depthwise3d", "x w _ _ stride padding dilation"),
        (read_conv, "convolution _convolution", "x w _ stride padding dilation transposed output_padding groups"),
        (read_conv, "convolution_backward", "gradient x w transposed@7 _ groups wanted"),
        (read_old_conv_gradient, "cudnn_convolution_backward_* miopen_convolution_backward_*", ""),
    ],
    Category.ELEMENTWISE: [
        (aten.read_pointwise, _UNARY, "arity=1"),
        (aten.read_pointwise, f"{_BINARY} mse_loss", "arity=2"),
        (aten.read_pointwise, "where clamp addcmul addcdiv lerp mse_loss_backward", "arity=3"),
        (aten.read_pointwise, _COMPARISONS, "arity=2 compares=1"),
        (aten.read_fill, _FILLS, ""),
        (aten.read_resize, "upsample_*d _upsample_*d _upsample_*aa", "x size"),
    ],
    Category.REDUCE: [
        (aten.read_reduction, _REDUCTIONS, "x dim"),
        (aten.read_reduction, "norm linalg_vector_norm", "x _ dim"),
        (aten.read_reduction, "argmax argmin", "x dim gives_index=1"),
        (aten.read_scan, "_softmax _log_softmax", "x _ widens"),
        (aten.read_pointwise, "_softmax_backward_data _log_softmax_backward_data", "arity=2"),
        (aten.read_scan, "cumsum cumprod", "x _ dtype"),
        (aten.read_scan, "sort", "x gives_index=1"),
        (aten.read_top_k, "topk", "x k dim"),
        (read_pooling, "max_pool2d_with_indices", "x window stride padding dilation axes=2 gives_index=1"),
        (read_pooling, "avg_pool2d", "x window stride padding axes=2"),
        (aten.read_resize, "_adaptive_avg_pool2d _adaptive_avg_pool3d", "x size"),
        (aten.read_gather, "nll_loss_forward", "table index"),
    ],
    Category.MEMORY: [(aten.read_copy, "copy_", "out x"), (aten.read_concatenation, "cat _cat", "")],
    Category.INDEX: [
        (aten.read_select, "index_select", "table dim index"),
        (aten.read_select, "embedding", "table index"),
        (aten.read_select, "index_copy_ index_copy index_fill_", "table dim index values"),
        (aten.read_select, "index_add_ index_add", "table dim index values accumulates=1"),
        (aten.read_gather, "gather scatter_ scatter", "table _ index"),
        (aten.read_gather, "scatter_add_ scatter_add scatter_reduce_", "table _ index accumulates=1"),
        (aten.read_indexing, "index", "table"),
        (aten.read_indexing, "_index_put_impl_ index_put_", "table _ values accumulates"),
    ],
    Category.OPTIMIZER: [
        (aten.read_optimizer, "_fused_adam_ _fused_adamw_ _fused_sgd_ _fused_adagrad_", ""),
        (aten.read_foreach, "_foreach_*", ""),
    ],
}

_AITER_VARLEN = f"{_VARLEN} causal@12 {_BAND}"
_FA2 = f"q k v out indptr table@8 _ {_LONGEST} causal@15 {_BAND} axes=bshd"
_FA3 = f"q k v out@6 indptr used@11 {_LONGEST} table causal@24 {_BAND} axes=bshd"
_MASKED = f"causal {_BAND} axes=bshd"
_FLASH_BACKWARD = f"{_BACKWARD} out _"
_EXTEND = """q:Q_Extend new_k:K_Extend new_v:V_Extend k:K_Buffer v:V_Buffer out:O_Extend indptr:qo_indptr
    causal:IS_CAUSAL window:SLIDING_WINDOW_SIZE"""
_RAGGED = """x:XPtr w:WPtr out:YPtr n:N k:K bias:B scales:WMxScale gather:GatherIndx top_k:N_EXPTS_ACT
    reduction:ACTIVATION_REDUCTION_N"""
_DELTA_RULES = """
    fused_recurrent_gated_delta_rule_* fused_recurrent_kda_* fused_recurrent_linear_replayssm_* kda_packed_decode_*
    fused_sigmoid_gating_delta_rule_update_kernel _gdn_mtp_update_kernel gdn_replayssm_spec_*
    flashinfer::gated_delta_rule_*"""
_STEP = """indptr:cu_seqlens|query_start_loc replay:write_pos speculates:num_accepted_tokens|intermediate_states_buffer
    slots:ssm_state_indices|state_indices|h0_indices|initial_state_indices|state_batch_indices"""
_DELTA = f"{_STEP} state:h0|ht|h0_source|state|initial_state k:k qkv:mixed_qkv decay:g|a|raw_g beta:b|beta|raw_beta"
_MAMBA = f"{_STEP} state:state v:x k:B decay:dt gate:z"
_CONV = "x:x w:w state:conv_state|initial_states|state indptr:query_start_loc slots:conv_state_indices|cache_indices"
# These keep the batch's slots, positions and lengths, or touch a few logits of each request.
_BOOKKEEPING = """
    _compute_slot_mapping*_kernel _gather_block_tables_kernel _apply_write_kernel _prepare_pos_seq_lens_kernel
    _prepare_prefill_inputs_kernel _prepare_decode_inputs_kernel _post_update*_kernel _expand_idx_mapping_kernel
    _dcp_local_seq_lens_kernel eagle_*_kernel _update_draft_inputs_kernel _bias_kernel _bad_words_kernel
    _thinking_budget_kernel _rejection_kernel rejection_*_sample_kernel _compute_cumulative_log_p_kernel
    compute_position_kernel *req_to_token* assign_*_cache_locs* create_*kv_indices* _fused_metadata_kernel_*
    _draft_extend_metadata_kernel _fused_dsa_*_metadata_kernel build_tree_kernel_efficient"""

SERVING: Table = {
    Category.GEMM: [
        (read_gemm, "rocm_unquantized_gemm w8a8_triton_block_scaled_mm_func", "x w form=nk"),
        (read_gemm, "*gemm_a16w16* *gemm_a8w8* *gemm_a4w4*", "x w form=nk"),
        (read_gemm, "fp8_scaled_mm int8_scaled_mm fp8_blockwise_scaled_mm", "x w form=kn"),
        (read_gemm, "cutlass_scaled_mm cutlass_scaled_mm_azp", "_ x w form=kn"),
        (read_gemm, "cutlass_scaled_fp4_mm", "_ x w form=nk"),
        (read_gemm, "wvSplitK wvSplitKQ LLMM1", "w x form=nk"),
        (read_gemm, "fp8_gemm_nt_op deep_gemm_fp8_fp8_bf16_nt", "x _ w form=nk"),
        (read_gemm, "dsv3_router_gemm fp32_router_gemm", "out x w form=nk"),
        (read_blas_gemm, "tex_ts::te_gemm_ts", "w turn_w@4 x turn_x@9 out"),
        (read_gemm, "awq_gemm", "x w form=awq"),
        (read_gemm, "gptq_gemm", "x w form=kn"),
        (read_gemm, "marlin_gemm gptq_marlin_gemm", "x _ w form=marlin"),
    ],
    Category.MOE_UNFUSED: [
        (read_moe, "fused_experts inplace_fused_experts outplace_fused_experts", "x w1 w2"),
        (read_moe, "aiter::fused_moe_ rocm_aiter_fused_moe", "x w1 w2"),
        (read_moe, "fmoe fmoe_g1u1 fmoe_fp8_blockscale_g1u1", "_ x w1 w2 top_k@8"),
        (read_moe, "ck_moe_stage1", "x w1 w2 top_k@7 stage=up"),
        (read_moe, "ck_moe_stage2", "x w1 w2 top_k@7 stage=down"),
        (read_grouped_gemm, "moe_cktile2stages_gemm1_ck moe_cktile2stages_gemm2_ck", "x w top_k@6 form=nk"),
        (read_grouped_gemm, "moe_wna16_marlin_gemm", "x _ w form=marlin"),
        (read_grouped_gemm, "moe_wna16_gemm", "x _ w form=nk"),
        (read_grouped_gemm, "fused_moe_kernel_gptq_awq", "x:a w:b form=nk"),
        (read_ragged_matmul, "_matmul_ogs _p_matmul_ogs _matmul _p_matmul", _RAGGED),
    ],
    Category.MOE_AUX: [
        (read_listed, "_reduce_grouped", "x:X out:Out"),
        (read_routing, "moe_fused_gate topk_softmax moe_align_block_size moe_sum moe_sorting_fwd", ""),
    ],
    Category.SDPA_FWD: [
        (attention.read_hidden_cache, "unified_attention_with_output unified_attention", "q k v out"),
        (attention.read_paged, "*paged_attention_ragged", "out _ q k v indptr"),
        (attention.read_paged, "mha_batch_prefill", _AITER_VARLEN),
        (attention.read_packed, "mha_varlen_fwd fmha_v3_varlen_fwd", _AITER_VARLEN),
        (attention.read_packed, "_vllm_fa2_C::varlen_fwd", _FA2),
        (attention.read_paged, "_vllm_fa2_C::varlen_fwd", _FA2),
        (attention.read_packed, "_vllm_fa3_C::fwd sgl_kernel::fwd", _FA3),
        (attention.read_paged, "_vllm_fa3_C::fwd sgl_kernel::fwd", _FA3),
        (attention.read_paged, "_rocm_C::paged_attention", "out q@4 k v table@9"),
        (attention.read_extend, "_fwd_kernel", _EXTEND),
        (attention.read_packed, "ragged_run", "q@3 k v indptr _ out _ causal _ window"),
        (_any, "flash_attn::_flash_attn_forward aiter::mha_fwd aiter::fmha_v3_fwd", f"q k v _ _ {_MASKED}"),
        (_any, "flash_attn::_flash_attn_varlen_forward", f"{_VARLEN} _ _ {_MASKED} table@15"),
        (_any, "flash_attn_3::_flash_attn_forward flash_attn_3::fwd", _FA3),
        (_any, "FlashAttnFunc", "q k v _ _ causal window axes=bshd"),
        (_any, "FlashAttnVarlenFunc", f"{_VARLEN} _ _ causal window axes=bshd"),
        (
            _any,
            "xformers::efficient_attention_forward_ck",
            "q k v mask indptr _ longest_q mask_type@9 _ used span table axes=bshd",
        ),
    ],
    Category.SDPA_BWD: [
        (_any, "flash_attn::_flash_attn_backward", f"{_FLASH_BACKWARD} _@10 {_MASKED}"),
        (_any, "flash_attn::_flash_attn_varlen_backward", f"{_FLASH_BACKWARD} indptr@9 _ {_LONGEST} _ _ {_MASKED}"),
        (_any, "flash_attn_3::_flash_attn_backward", f"{_FLASH_BACKWARD} indptr _ _ used {_LONGEST} _@15 {_MASKED}"),
        (_any, "aiter::mha_bwd aiter::fmha_v3_bwd", f"{_FLASH_BACKWARD} _ _ {_MASKED}"),
        (_any, "aiter::mha_varlen_bwd", f"{_FLASH_BACKWARD} indptr _ {_LONGEST} _ _ _ {_MASKED}"),
    ],
    Category.MLA: [
        (sparse.read_sparse_mla, "sparse_decode_fwd", "q k chosen compressed@7 latent@10"),
        (sparse.read_sparse_mla, "sparse_prefill_fwd", "q k chosen _ latent"),
        (sparse.read_sparse_mla, "fwd_kvcache_mla", "q k latent chosen@10 _ compressed"),
        (sparse.read_indexer, "*paged_mqa_logits", "q:q.0|q k:kv_cache group=decode"),
        (sparse.read_indexer, "*_mqa_logits", "q:q.0|q k:kv.0 scales:kv.1 group=prefill"),
        (attention.read_mla, "mla_decode_fwd rocm_aiter_mla_decode_fwd", "q k out indptr"),
        (attention.read_mla, "mla_decode_stage1_asm_fwd", "q k indptr out@16"),
        (attention.read_mla, "fwd_kvcache_mla fwd_kvcache_mla_fp8", "q k latent"),
        (attention.read_mla, "fwd_kvcache_mla", "q k _ latent"),
        (attention.read_mla, "cutlass_mla_decode", "out q q_pe k _ table"),
        (attention.read_mla, "sm100_cutlass_mla_decode", "out _ q q_pe k _ table"),
        (attention.read_mla, "batch_mla_attention*::run", "q@3 q_pe k k_pe indices out _ causal"),
        (attention.read_mla, "_vllm_fa3_C::fwd sgl_kernel::fwd", "q_pe k_pe k q@5 out indptr table@14 causal@24"),
        (attention.read_mla_hidden_cache, "unified_mla_attention_with_output unified_mla_attention", "q k k_pe"),
    ],
    Category.LINEAR_ATTENTION: [
        (recurrent.read_recurrence, _DELTA_RULES, f"{_DELTA} v:v|o|out delta=1"),
        (recurrent.read_recurrence, "flashinfer::chunk_gated_delta_rule", f"{_DELTA} v:v delta=1 chunk=64"),
        (
            recurrent.read_recurrence,
            "ChunkGatedDeltaRuleFunction",
            "_ k v decay beta _ state indptr@8 delta=1 chunk=64",
        ),
        (recurrent.read_recurrence, "_linear_attn_decode_kernel", "k:k v:v state:kv_cache slots:slot_idx"),
        (recurrent.read_recurrence, "_selective_scan_update_kernel _replayssm_output_only_kernel", _MAMBA),
        (recurrent.read_recurrence, "flashinfer::selective_state_update", _MAMBA),
        (recurrent.read_recurrence, "_C::selective_scan_fwd", "v decay _ k gate@6 indptr@9 slots _ state"),
        (recurrent.read_causal_conv, "_causal_conv1d_update_kernel *_causal_conv1d_fwd_kernel", _CONV),
        (recurrent.read_causal_conv, "sgl_kernel::causal_conv1d_fwd", "x w _ state indptr slots"),
        (recurrent.read_causal_conv, "sgl_kernel::causal_conv1d_update", "x state w slots@6"),
    ],
    Category.RMS_NORM: [
        (read_norm, "_C::rms_norm rmsnorm gemma_rmsnorm rmsnorm_quant rms_norm_static_fp8_quant", "_ x"),
        (read_norm, "aiter::rms_norm rmsnorm2d_fwd rocm_aiter_rms_norm", "x"),
        (read_norm, "fused_add_rms_norm fused_add_rmsnorm gemma_fused_add_rmsnorm", "x residual"),
        (read_norm, "rocm_aiter_rmsnorm2d_fwd_with_add", "x residual"),
        (read_norm, "add_rmsnorm add_rmsnorm_quant rmsnorm2d_fwd_with_add rmsnorm2d_fwd_with_add_ck", "_ x residual"),
        (read_norm, "rms_norm_per_block_quant", "_ x residual@6"),
        (read_norm, "rocm_aiter_rmsnorm_fp8_group_quant", "x quantises=1"),
        (read_norm, "rocm_aiter_rmsnorm_with_add_fp8_group_quant", "x residual quantises=1"),
    ],
    Category.NORM: [(read_norm, "_groupnorm_run", "x centered=1 per_channel=1")],
    Category.QUANT: [
        (read_quantize, "per_token_group_fp8_quant *per_token_group_quant_8bit* sgl_per_token_quant_fp8", "x"),
        (read_quantize, "per_group_quant_hip rocm_aiter_group_fp8_quant", "x"),
        (read_quantize, "*_scaled_fp8_quant *_scaled_int8_quant *::dynamic_per_*_scaled_quant", "_ x"),
    ],
    Category.ROPE: [
        (read_rope, "rotary_embedding", "index q k head table"),
        (read_rope, "apply_rope_pos_ids_cos_sin_cache", "q k table@4 index"),
    ],
    Category.KV_CACHE: [
        (read_cache_write, "store_cache reshape_and_cache reshape_and_cache_flash", "k v pool _ index"),
        (read_cache_write, "concat_and_cache_mla", "k v pool index"),
    ],
    Category.ELEMENTWISE: [
        (read_gated_activation, "silu_and_mul gelu_and_mul gelu_tanh_and_mul mul_and_silu swigluoai_and_mul", "out x"),
        (read_inductor, "triton_poi_*", ""),
    ],
    Category.REDUCE: [(read_inductor, "triton_red_* triton_per_* triton_spl_*", "reduces=1")],
    Category.SAMPLING: [
        (sampling.read_sampler, "_compute_local_logits_stats_kernel", "logits:target_logits"),
        (sampling.read_sampler, "_ranks_kernel", "logits:logits"),
        (sampling.read_sampler, "_resample_kernel", "logits:target_logits rows:rejected_step"),
        (sampling.read_sampler, "_temperature_kernel _min_p_kernel _topk_topp_kernel", "logits writes=1"),
        (sampling.read_sampler, "_penalties_kernel", "logits counts:output_bin_counts writes=1"),
        (sampling.read_sampler, "top_p_renorm_probs top_k_renorm_probs top_k_mask_logits", "logits writes=1"),
    ],
    Category.OTHER: [  # these keep their kernels' category
        (sampling.read_bookkeeping, _BOOKKEEPING, ""),
        (read_norm, "layer_norm_fwd_kernel _layer_norm_fwd_1pass_kernel", "x:X gate:Z rms:IS_RMS_NORM"),
        (read_norm, "layer_norm_gated_fwd_kernel*", "x:x gate:g residual:residual rms:IS_RMS_NORM"),
        (read_rope_in_qkv, "fused_qk_norm_rope", "qkv q_heads k_heads v_heads head"),
        (read_listed, "fused_inplace_qknorm fused_inplace_qknorm_rope _triton_mrope_forward*", "q k new_q@0 new_k"),
        (read_listed, "apply_rope_inplace_with_kvcache", "q k v new_q@0 new_k cached_v cached_k@1"),
        (read_listed, "concat_and_cache_mla_rope_fused", "_ q k latent new_q@1 new_k cached_latent"),
        (read_listed, "*fp4_experts_quant silu_and_mul_nvfp4_quant", "out _ x"),  # the scales' buffer is a capacity
        (read_listed, "apply_repetition_penalties_", "_ in_prompt in_output"),  # few logits change
        (read_listed, "_apply_grammar_bitmask_kernel apply_token_bitmask_inplace_kernel", "mask:bitmask"),
        (read_listed, "fused_qkvzba_split_reshape_cat_*", ""),
        (read_listed, "_convert_req_index_to_global_index_kernel", "x:token_indices out:out"),
        (sparse.read_indexer_top_k, "_C::cooperative_topk _C::persistent_topk", "scores _ chosen group=decode"),
        (sparse.read_indexer_top_k, "top_k_per_row_decode", "scores chosen@3 group=decode"),
        (sparse.read_indexer_top_k, "top_k_per_row_prefill", "scores chosen@3 group=prefill"),
        (sparse.read_indexer_top_k, "fast_topk", "scores chosen"),
        (sparse.read_indexer_top_k, "fast_topk_transform_fused fast_topk_transform_ragged_fused", "scores _ chosen"),
    ],
    Category.COMMUNICATION: [(read_collective, "record_param_comms c10d::* nccl:*", "")],
}

# The ops of a model's config, whose operands come by role: each one's reader, and the roles that never change.
CONFIG: dict[str, tuple[Reader, Roles]] = {
    "gemm": (read_gemm, {"form": "nk"}),
    "experts": (read_moe, {}),
    "attention": (attention.read_hidden_cache, {"causal": True}),
    "mla": (attention.read_mla, {"causal": True}),
    "indexer": (sparse.read_indexer, {}),
    "indexer_top_k": (sparse.read_indexer_top_k, {}),
    "recurrence": (recurrent.read_recurrence, {}),
    "causal_conv": (recurrent.read_causal_conv, {}),
    "norm": (read_norm, {}),
    "quantize": (read_quantize, {}),
    "rope": (read_rope, {}),
    "cache_write": (read_cache_write, {}),
    "gated_activation": (read_gated_activation, {}),
    "stream": (read_listed, {}),
    "sum": (aten.read_reduction, {}),
    "top_k": (aten.read_top_k, {"dim": -1}),
    "embedding": (aten.read_select, {}),
    "sample": (sampling.read_sampler, {}),
}
