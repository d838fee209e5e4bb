"""The words by which kernel families are known. `matching` explains the terms, and `rules` puts them in order."""

BACKWARD = "bwd backward bprop grad dq dk dv dkdv dkv dqkv cutlass_b"

COLLECTIVE = """
    nccl* rccl* msccl* nvshmem* rocshmem* all_reduce all_gather reduce_scatter all_to_all all_2_all a2a send_recv
    *allreduce* *allgather* *alltoall* *reducescatter* cross_device quick_reduce one_shot two_shot lamport multimem
    mnnvl *userbuffers ar_ll custom_ar rsag p2p symm_mem ep_dispatch ep_combine intra_node inter_node in:nccl* in:rccl*
    in:msccl* in:nvshmem* in:deep_ep in:ep in:internode in:intranode in:pplx in:mori in:quickreduce in:symmetric_memory
    in:c10d in:uccl in:hybrid_ep in:moe_comm dispatch_token combine_token"""

LINEAR_ATTENTION = """
    delta_rule delta_net gated_delta *gdn *kda gla gsa hgrn rwkv wkv retention mamba ssm *ssm ssd ssu selective_scan
    selective_state causal_conv1d short_conv post_conv conv_state conv_window linear_attn linear_attention
    lightning_attn lightning_attention fused_recurrent chunk_scan chunk_state chunk_cumsum state_passing bmm_chunk
    chunk_local_cumsum chunk_global_cumsum kkt solve_tril recompute_w_u wy 16x16_to fused_chunk dplr seg_la fwd_diag
    fwd_none_diag fwd_kv_parallel fwd_kv_reduce parallel_based parallel_rebased ttt mlstm"""

CONVOLUTION = """
    conv convolve convolution* scudnn hcudnn icudnn dcudnn winograd implicit_gemm gtcx gtc depthwise wrw bwd_weight
    mult_and_sum_complex 884_cudnn 1688_cudnn 16816_cudnn 8816_cudnn in:implicit_gemm"""
CONVOLUTION_PASS = "fprop dgrad wgrad"
CONVOLUTION_STAGE = """
    im2col col2im im2d2col im3d2col col2im2d col2im3d vol2col col2vol vol2im image_to_column flip_filter
    generate_winograd winograd_forward winograd_wgrad fft1d fft2d fft3d region_transform precompute_indices
    compute_b_offsets compute_wgrad reduce_wgrad in:dse"""

MOE = "*moe* expert experts"
GROUPED_GEMM = """
    grouped_gemm group_gemm gemm_grouped grouped_mm m_grouped gmm tgmm ptgmm nptgmm matmul_ogs matmul_nnt matmul_nnn
    mul_mat_id grouped_fc ^batched_triton_kernel ^expert_triton_kernel"""
MOE_BOOKKEEPING = """
    align alignment sort sorting sorted topk gating finalize permute reorder scatter gather sum reduction reduce combine
    dispatch count offsets offset strides starts prepare preprocess postprocess args metadata mask index indices input
    inputs route"""
ROUTING = """
    topk_softmax topk_gating topk_sigmoid topk_softplus grouped_topk group_topk biased_topk topk_with_k2 topk_sum
    sum_gate group_idx_and_topk group_limited_topk hash_topk deepseek_v3_topk dsv4_topk gate_topk topk_forward
    topk_backward topk_ids topk_id topk_idx topk_with_score noaux_tc routing router routed route routes fused_gate
    aux_loss eplb expand_input_rows shuffle_input_rows shuffle_rows expand_to_fused reduce_fused fused_mapping
    group_indices group_count aux_fi group_offs compute_strides_tma finalize_matmul finalize_scatter reduce_grouped
    bitmatrix writeback_idx compute_writeback expt ep_scatter ep_gather pre_reorder post_reorder src2dst seg_indptr
    masked_m m_indices problem_sizes compute_arg_sorts row_id_map sort_chunks shuffle_mul_sum deepep gateup_input
    sort_tokens ^permute_kernel unpermute mm_ids ragged_tensor_metadata padded_copy binned_copy indices_to_multihot"""

MLA = "mla *flashmla* hqk576 hqk320 sparse_attn_fwd"
INDEXER_TOP_K = "top_k_per_row cooperative_topk persistent_topk fast_topk topk_transform"
ATTENTION = """
    *attn *attention* attend flash *fmha mha mqa gqa sdpa pa xqa mmha sage flex_decoding with_kv_cache
    with_paged_kv_cache with_ragged_kv_cache fa2 fa3 fa4 nsa att"""
ATTENTION_STAGE = """
    combine reduce reduction merge stage2 fixup preprocess postprocess convert_dq convert_q_grad dot_do_o o_grad_dot_o
    sum_od_o clear_dkvaccum odo dq_convert dq_shuffle metadata meta prepare schedule plan"""

GEMM = """
    *gemm gemmk *gemv gemvx gemvn gemvt *matmul* mat_mul mul_mat mat_vec mm bmm addmm baddbmm *flatmm marlin machete
    wv_split_k wv_split_kq wv_split_krc wv_splt_k llmm lora_shrink lora_expand lora_a lora_b bgmv sgmv dot_kernel syrk
    trsm trmm contraction"""
GEMM_HINT = "linear xmma wmma wgmma mma mfma w8a8 w4a16 w8a16 a8w8 a4w4 a16w16"
SPLIT_K = (
    "split_k_reduce reduce_split_k split_k_reduction reduce_1_block stream_k_fixup ^split_k_kernel execute_split_k"
)

RMS_NORM = "rms_norm *rmsnorm* rms qkrms qk_norm t5_layer_norm"
NORM = """
    norm *layernorm* *batchnorm* *groupnorm* *instancenorm* ^ln ln_fwd ln_bwd ln_modulate bn_fw bn_bw bn_fwd bn_bwd ^gn
    ada_ln dyt lrn normalization normalize rowwise_moments gamma_beta compute_internal_gradients compute_fused_params
    compute_backward_fused_params compute1d_backward_fused_params cu_compute_grad_input compute_gradient_fused_params
    in:layer_norm in:normalization"""

ACTIVATION = """
    silu gelu relu *glu swiglu* swish mish elu selu prelu rrelu softplus *sigmoid tanh hardswish hardtanh fatrelu xielu
    dgelu dsilu drelu situ snake act_and_mul act_mul activation gated_act gated_op gated_kernel active_fwd active_bwd"""

ROPE = "rope mrope *rotary* kn_entry_1c kn_entry_2c"

KV_CACHE = """
    cache kvcache kv_buffer kv_indices kv_indptr kv_splits block_table block_tables page_table page_indices slot_mapping
    slot_mappings copy_blocks swap_blocks set_k set_kv mla_kv_scale mla_kv_concat get_k_and_s store_kv kv_store copy_kv
    transfer_kv append_kv paged_kv kv_block kv_blocks kv_insert insert_k gather_k store_flashmla store_indexer hicache
    req_to_token alloc_extend alloc_decode last_loc block_offsets"""

QUANT = """
    quant* *quant dequant* requant* *quantize* *quantization qparam qparams cast_fp8 cast_back to_fp8 to_fp4 fp8_to
    to_mxfp from_mxfp downcast hfp8 per_token_cast per_block_cast per_channel_cast amax absmax cast_transpose
    scale_1x128 scale_128x128 segmented_max_reduction scale_interleave swizzle_scales row_scaling col_scaling
    scaling_factors input_scale rowwise_to *bitrowwise *nbitrowwise convert_fp8 scale_inv compute_scale data_to_scale
    ue8m0 reconstruct_gptq reconstruct_exllama per_channel_scale initialize_scale in:amax"""
NARROW_FORMAT = "fp8 fp4 mxfp8 mxfp4 nvfp4 e4m3 e5m2"

SAMPLING = """
    sampl* resample *sampling* *sampler* penalty penalties top_p min_p top_k_renorm top_k_mask renorm_prob renorm_probs
    renorm_rows gumbel multinomial temperature logit_bias logits_bias bitmask bad_words stop_words ban_repeat
    length_criterion logprob logprobs log_probs topk_log_softmax greedy speculative rejection eagle draft accept
    accepted bonus beam beams verify_tree build_tree logits_stats residual_mass cumulative_log_p"""
# These handle token ids, and read no logits.
SAMPLING_BOOKKEEPING = "combine_sampled num_sampled insert_resampled draft_inputs bonus_tokens"
BATCH_BOOKKEEPING = """
    seq_lens idx_mapping apply_write post_update chunk_metadata prepare_prefill_inputs prepare_decode_inputs"""

OPTIMIZER = """
    adam adamw adamax adagrad adadelta nadam radam sgd lamb lars lion novograd rmsprop adafactor muon optimizer
    amp_update_scale non_finite_check"""

EMBEDDING = """
    embedding embeddings embs embed tbe jagged compute_grad_weight sum_and_scatter partial_segment partial_segments
    partials_per_segment segment_offsets linearize lxu_cache lru_cache lfu_cache permute_1d permute_2d"""
INDEX = """
    index indexing indices gather scatter take put masked_select nonzero get_rows set_rows one_hot bucketize
    searchsorted lookup repeat_interleave ^compute_cuda_kernel token_ids"""

COPY = """
    copy copies cpy memcpy memset cat concat* transpose* permute cast convert* clone pad padding unpad roll flip repeat
    repack reshape relayout rearrange fill zero zeros to_nhwc to_nchw tensor_transform sub_tensor_op set_tensor"""
# Many kernels with another job also have these words, so their rule comes late.
LAYOUT = """
    contiguous slice split pack unpack shuffle swizzle interleave cvt upcast to_bf16 to_bfloat16 to_float clear
    set_value"""

POINTWISE = """
    pointwise eltwise elem_wise unary binary ternary add addcmul sub mul div scale scal scaling axpy axpby bias residual
    gate clamp dropout where arange linspace exp sqrt pow neg abs sin cos ge gt le lt triu tril mask masked bcast
    op_tensor generic_tensor tensor_generic tensor_lite upsample interpolate grid_sampler softcap* soft_cap lerp
    hadamard distribution philox rand random position positions modulate timestep lstm_cell gru_cell mhc hc attn_res
    assert"""

REDUCTION = """
    reduce* reduction soft_max *softmax* sparsemax logsumexp lse scan *cumsum* cumprod sort sorting argsort radix
    bitonic topk argmax argmin sum mean max min var welford histogram bincount unique pool pooling avgpool maxpool loss
    criterion cross_entropy kl_div jsd nrm2 asum iamax median compute_mode"""

# Inductor names a kernel after the ops that it came from, those of its neighbours included.
INDUCTOR_REDUCTION = "^triton_red ^triton_per ^triton_mix ^triton_spl"
INDUCTOR = f"^triton_poi ^triton_unk {INDUCTOR_REDUCTION}"
INDUCTOR_ARITHMETIC = """
    add sub rsub mul div neg exp log pow sqrt rsqrt sin cos abs where clamp eq ne lt le gt ge bitwise logical maximum
    minimum arange dropout reciprocal masked_fill"""
