"""The words by which kernel families are known. `matching` explains the terms, and `rules` puts them in order."""

BACKWARD = "bwd backward bprop grad dgrad wgrad bw dq dk dv dkdv dkv dqkv cutlass_b"

COLLECTIVE = """
    nccl* rccl* msccl* nvshmem* rocshmem* all_reduce all_gather reduce_scatter all_to_all all_2_all a2a send_recv
    cross_device quick_reduce two_shot one_shot lamport multimem userbuffers kuserbuffers ar_ll custom_ar p2p
    *allreduce* *allgather* *alltoall* symm_mem ep_dispatch ep_combine intra_node inter_node
    in:nccl* in:rccl* in:msccl* in:nvshmem* in:deep_ep in:internode in:intranode in:pplx in:mori in:quickreduce
    in:symmetric_memory in:c10d in:uccl in:hybrid_ep in:moe_comm"""

LINEAR_ATTENTION = """
    delta_rule delta_net gated_delta gdn kda gla gsa hgrn rwkv wkv retention mamba ssm ssd selective_scan selective_state
    causal_conv1d linear_attn linear_attention lightning_attn lightning_attention fused_recurrent chunk_scan chunk_state
    chunk_cumsum state_passing bmm_chunk chunk_fwd chunk_bwd chunk_local_cumsum chunk_global_cumsum chunk_scaled_dot kkt
    solve_tril recompute_w_u wy_repr wy_fast 16x16_to fused_chunk dplr comba seg_la qkvzba fwd_diag fwd_none_diag
    fwd_kv_parallel fwd_kv_reduce"""

CONVOLUTION = """
    conv convolve convolution* scudnn hcudnn icudnn fprop dgrad wgrad winograd im2col col2im im2d2col im3d2col col2im2d
    col2im3d vol2col col2vol implicit_gemm gtcx gtc depthwise fft1d fft2d fft3d flip_filter mult_and_sum_complex
    s884cudnn h884cudnn s1688cudnn h1688cudnn s16816cudnn"""

MOE = "moe *moe* expert experts"
GROUPED_GEMM = "grouped_gemm group_gemm grouped_mm grouped_matmul m_grouped gmm tgmm ptgmm nptgmm matmul_ogs mul_mat_id"
MOE_BOOKKEEPING = """
    align sort sorting sorted topk top_k routing gate gating finalize permute unpermute reorder scatter gather sum
    reduction reduce combine count offsets offset strides starts problem_sizes prepare preprocess postprocess args
    metadata expand shuffle_rows mask index indices"""
ROUTING = """
    topk_softmax topk_gating topk_sigmoid topk_softplus grouped_topk group_topk biased_topk topk_with_k2 topk_sum
    group_idx_and_topk noaux_tc routing router routed fused_gate dispatch_layout expand_input_rows expand_to_fused
    reduce_fused fused_mapping compute_strides_tma finalize_matmul finalize_scatter reduce_grouped bitmatrix writeback_idx
    compute_writeback expt topk_forward topk_backward ep_scatter ep_gather pre_reorder post_reorder src2dst seg_indptr
    masked_m m_indices problem_sizes compute_arg_sorts shuffle_rows row_id_map sort_chunks topk_ids topk_idx eplb
    apply_shuffle_mul_sum deepep_permute sort_tokens topk_with_score"""

MLA = "mla *flashmla* hqk576 sparse_attn_fwd fwd_kvcache_mla"
ATTENTION = """
    attn attention *attention* flash fmha mha mqa gqa sdpa paged_attn pa xqa mmha sage sageattn fattn flex_decoding
    with_kv_cache with_paged_kv_cache with_ragged_kv_cache fa2 fa3 fa4 nsa swa"""
ATTENTION_STAGE = """
    combine reduce reduction merge stage2 fixup preprocess postprocess convert_dq convert_q_grad dot_do_o o_grad_dot_o
    clear_dkvaccum odo dq_convert dq_shuffle metadata prepare scheduler plan"""
# Triton's attention tutorial named its kernels so, and its many descendants kept the names.
UNNAMED_ATTENTION = "fwd_kernel fwd_grouped_kernel bwd_kernel bwd_preprocess"

GEMM = """
    *gemm* *gemv* *matmul* mat_mul mat_vec mm bmm addmm baddbmm scaled_mm marlin machete wv_split_k wv_split_krc wv_splt_k
    llmm xmma tensorop wmma lora_shrink lora_expand lora_a lora_b bgmv sgmv dot_kernel mmq mmvq mmv syrk trsm trmm
    linear w8a8 w4a16 w8a16 a8w8 a4w4 ampere_gemm"""

RMS_NORM = "rms_norm *rmsnorm* rms qk_norm t5_layer_norm"
NORM = """
    norm *layernorm* *batchnorm* *groupnorm* *instancenorm* l2norm ln_fwd ln_bwd bn_fw bn_bw bn_fwd bn_bwd ada_ln
    normalization normalize rowwise_moments gamma_beta compute_internal_gradients compute_fused_params
    compute_backward_fused_params cu_compute_grad_input compute_gradients_cuda in:layer_norm"""

ACTIVATION = """
    silu gelu relu *swiglu* swi_glu geglu reglu glu swish mish elu selu prelu softplus sigmoid tanh hardswish hardtanh
    fatrelu xielu dgelu dsilu situ act_and_mul act_mul activation gated_act"""

ROPE = "rope mrope rotary *rotary* llama3_rope"

KV_CACHE = """
    cache kvcache kv_buffer kv_indices kv_indptr kv_splits block_table block_tables page_table page_indices slot_mapping
    slot_mappings copy_blocks swap_blocks set_k set_kv set_mla_kv get_k_and_s store_kv transfer_kv append_kv paged_kv
    req_to_token alloc_extend alloc_decode last_loc cache_locs kv_block flashmla_kv"""

QUANT = """
    quant* *quant dequant* requant* *quantize* cast_to_fp8 cast_to_fp4 cast_fp8 cast_back to_fp8 to_fp4 to_mxfp to_mxfp4
    to_mxfp8 from_mxfp mxfp8 mxfp4 nvfp4 hfp8 per_token_cast per_block_cast per_channel_cast amax absmax
    cast_transpose scale_1x128 scale_128x128 segmented_max_reduction block_scale_interleave swizzle_scales
    scaling_factors rowwise_to_float to_fused8bitrowwise convert_fp8 scale_inv compute_scale"""

SAMPLING = """
    sampl* *sampling* *sampler* penalty penalties top_p min_p topk_topp top_k_renorm top_k_mask renorm_prob renorm_probs
    gumbel multinomial temperature logit_bias logits_bias bad_words token_bitmask logprob logprobs log_probs greedy
    speculative rejection eagle draft beam_search verify_tree build_tree ban_repeat stop_words in:sampling"""

OPTIMIZER = """
    adam adamw adamax adagrad adadelta nadam radam sgd lamb lars lion novograd rmsprop adafactor muon optimizer
    amp_update_scale non_finite_check"""

EMBEDDING = """
    embedding embeddings embs embed tbe jagged compute_grad_weight compute_grad_weight_bags sum_and_scatter
    partial_segment partials_per_segment num_of_partial_segments bounds_check_indices linearize_index"""
INDEX = """
    index indexing indices gather scatter take put masked_select nonzero get_rows set_rows one_hot bucketize
    searchsorted lookup repeat_interleave compute_cuda_kernel"""

COPY = """
    copy* memcpy memset cat concat* transpose* permute cast convert* contiguous clone pad padding unpad slice split roll
    flip tile repeat pack unpack repack shuffle swizzle interleave reshape fill zero zeros to_nhwc to_nchw tensor_transform
    sub_tensor_op cpy set_tensor"""

POINTWISE = """
    elementwise element_wise pointwise eltwise unary binary ternary add sub mul div scale scal axpy axpby bias residual clamp
    dropout where arange linspace exp sqrt pow neg abs triu tril mask masked bcast op_tensor upsample interpolate softcap
    softcapping lerp hadamard distribution philox rand random position positions modulate"""

REDUCTION = """
    reduce* reduction soft_max *softmax* logsumexp lse scan cumsum cumprod prefix_sum sort sorting argsort radix bitonic topk
    top_k argmax argmin sum mean max min var welford histogram bincount unique pool pooling avgpool maxpool loss
    criterion cross_entropy kl_div jsd nrm2 asum median"""

# Inductor names a kernel after the ops that it came from, those of its neighbours included.
INDUCTOR = "triton_poi triton_red triton_per triton_unk triton_mix triton_spl"
INDUCTOR_REDUCTION = "triton_red triton_per triton_mix triton_spl"
INDUCTOR_ARITHMETIC = """
    add sub rsub mul div neg exp log pow sqrt rsqrt sin cos abs where clamp eq ne lt le gt ge bitwise logical maximum
    minimum arange dropout reciprocal masked_fill"""
