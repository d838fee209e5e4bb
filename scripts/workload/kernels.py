"""Triton kernels for a small DeepSeek-style decoder, used only to record traces."""

import torch
import triton
import triton.language as tl

FP8 = torch.float8_e4m3fn


@triton.jit
def fused_add_rmsnorm_kernel(X, R, W, eps, H: tl.constexpr, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    m = c < H
    o = tl.program_id(0) * H + c
    s = tl.load(X + o, m, 0.0).to(tl.float32) + tl.load(R + o, m, 0.0).to(tl.float32)
    tl.store(R + o, s, m)
    tl.store(X + o, s * tl.rsqrt(tl.sum(s * s) / H + eps) * tl.load(W + c, m, 0.0), m)


def add_rmsnorm(x, residual, weight, eps):
    fused_add_rmsnorm_kernel[(x.shape[0],)](x, residual, weight, eps, x.shape[1], triton.next_power_of_2(x.shape[1]))


@triton.jit
def _per_token_group_quant_fp8(X, Q, S, G: tl.constexpr):
    g = tl.program_id(0)
    o = g * G + tl.arange(0, G)
    x = tl.load(X + o).to(tl.float32)
    s = tl.maximum(tl.max(tl.abs(x)), 1e-10) / 448.0
    tl.store(Q + o, (x / s).to(Q.dtype.element_ty))
    tl.store(S + g, s)


def group_quant(x, q, s, group):
    _per_token_group_quant_fp8[(x.numel() // group,)](x, q, s, group)


@triton.jit
def _w8a8_block_fp8_matmul(
    A, B, C, AS, BS, M, N: tl.constexpr, K: tl.constexpr, BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr
):
    m = tl.program_id(0) * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)
    n = tl.program_id(1) * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)
    k = tl.arange(0, 128)
    acc = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    for i in range(K // 128):
        a = tl.load(A + (m % M)[:, None] * K + i * 128 + k[None, :])
        b = tl.load(B + n[None, :] * K + i * 128 + k[:, None])
        acc += (
            tl.dot(a, b)
            * tl.load(AS + (m % M) * (K // 128) + i)[:, None]
            * tl.load(BS + n // 128 * (K // 128) + i)[None, :]
        )
    tl.store(C + m[:, None] * N + n[None, :], acc, m[:, None] < M)


def block_fp8_mm(a, b, a_scale, b_scale):
    (M, K), N = a.shape, b.shape[0]
    c = torch.empty(M, N, device=a.device, dtype=torch.bfloat16)
    _w8a8_block_fp8_matmul[(triton.cdiv(M, 64), N // 32)](a, b, c, a_scale, b_scale, M, N, K, 64, 32, num_stages=4)
    return c


@triton.jit
def _fwd_grouped_kernel_stage1(Q, KV, INDPTR, IDX, MID, LSE, scale, HEADS: tl.constexpr, SPLITS: tl.constexpr):
    b = tl.program_id(0)
    h = tl.program_id(1) * 16 + tl.arange(0, 16)
    sp = tl.program_id(2)
    d = tl.arange(0, 512)
    r = 512 + tl.arange(0, 64)
    q = tl.load(Q + (b * HEADS + h)[:, None] * 576 + d[None, :])
    qr = tl.load(Q + (b * HEADS + h)[:, None] * 576 + r[None, :])
    lo = tl.load(INDPTR + b)
    n = tl.load(INDPTR + b + 1) - lo
    per = tl.cdiv(n, SPLITS)
    end = tl.minimum(n, sp * per + per)
    mx = tl.full((16,), -1e30, tl.float32)
    den = tl.zeros((16,), tl.float32)
    acc = tl.zeros((16, 512), tl.float32)
    for t0 in range(sp * per, end, 32):
        t = t0 + tl.arange(0, 32)
        ok = t < end
        row = tl.load(IDX + lo + t, ok, 0).to(tl.int64) * 576
        k = tl.load(KV + row[:, None] + d[None, :], ok[:, None], 0.0)
        kr = tl.load(KV + row[:, None] + r[None, :], ok[:, None], 0.0)
        s = tl.where(ok[None, :], (tl.dot(q, tl.trans(k)) + tl.dot(qr, tl.trans(kr))) * scale, -1e30)
        new = tl.maximum(mx, tl.max(s, 1))
        p = tl.exp(s - new[:, None])
        fix = tl.exp(mx - new)
        acc = acc * fix[:, None] + tl.dot(p.to(k.dtype), k)
        den = den * fix + tl.sum(p, 1)
        mx = new
    o = (b * HEADS + h) * SPLITS + sp
    den = tl.maximum(den, 1e-20)
    tl.store(MID + o[:, None] * 512 + d[None, :], acc / den[:, None])
    tl.store(LSE + o, mx + tl.log(den))


@triton.jit
def _fwd_kernel_stage2(MID, LSE, OUT, SPLITS: tl.constexpr):
    i = tl.program_id(0)
    s = i * SPLITS + tl.arange(0, SPLITS)
    d = tl.arange(0, 512)
    lse = tl.load(LSE + s)
    w = tl.exp(lse - tl.max(lse))
    tl.store(OUT + i * 512 + d, tl.sum(tl.load(MID + s[:, None] * 512 + d[None, :]) * w[:, None], 0) / tl.sum(w))


def mla_decode(q, kv, out, kv_indptr, kv_indices, scale):
    B, H, _ = q.shape
    mid = torch.empty(B, H, 8, 512, device=q.device)
    lse = torch.empty(B, H, 8, device=q.device)
    _fwd_grouped_kernel_stage1[(B, H // 16, 8)](q, kv, kv_indptr, kv_indices, mid, lse, scale, H, 8, num_stages=2)
    _fwd_kernel_stage2[(B * H,)](mid, lse, out, 8)


@triton.jit
def moe_align_block_size_kernel(IDS, SLOTS, COUNT, N, CAP: tl.constexpr, BLOCK: tl.constexpr):
    e = tl.program_id(0)
    i = tl.arange(0, BLOCK)
    mine = tl.load(IDS + i, i < N, -1) == e
    rank = tl.cumsum(mine.to(tl.int32), 0)
    tl.store(SLOTS + e * CAP + rank - 1, i, mine)
    tl.store(COUNT + e, tl.sum(mine.to(tl.int32)))


@triton.jit
def fused_moe_kernel(
    A,
    W,
    C,
    GATE,
    SLOTS,
    COUNT,
    N: tl.constexpr,
    K: tl.constexpr,
    CAP: tl.constexpr,
    TOPK: tl.constexpr,
    WEIGHTED: tl.constexpr,
):
    e = tl.program_id(1)
    count = tl.load(COUNT + e)
    n = tl.program_id(0) * 64 + tl.arange(0, 64)
    k = tl.arange(0, 128)
    for m0 in range(0, count, 32):
        m = m0 + tl.arange(0, 32)
        ok = m < count
        slot = tl.load(SLOTS + e * CAP + m, ok, 0)
        acc = tl.zeros((32, 64), tl.float32)
        for k0 in range(0, K, 128):
            a = tl.load(A + (slot // TOPK)[:, None] * K + k0 + k[None, :], ok[:, None], 0.0)
            acc += tl.dot(a, tl.load(W + (e.to(tl.int64) * N + n[None, :]) * K + k0 + k[:, None]))
        if WEIGHTED:
            acc *= tl.load(GATE + slot, ok, 0.0)[:, None]
        tl.store(C + slot[:, None] * N + n[None, :], acc, ok[:, None])


@triton.jit
def silu_and_mul_kernel(X, OUT, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    r = tl.program_id(0)
    c = tl.arange(0, BLOCK)
    m = c < WIDTH
    g = tl.load(X + r * 2 * WIDTH + c, m, 0.0).to(tl.float32)
    tl.store(OUT + r * WIDTH + c, g * tl.sigmoid(g) * tl.load(X + r * 2 * WIDTH + WIDTH + c, m, 0.0), m)


def silu_and_mul(out, x):
    silu_and_mul_kernel[(x.shape[0],)](x, out, out.shape[1], triton.next_power_of_2(out.shape[1]))


def fused_experts(x, w1, w2, topk_weights, topk_ids):
    (T, H), (E, N, _), k = x.shape, w1.shape, topk_ids.shape[1]

    def new(*shape, dtype=x.dtype):
        return torch.empty(*shape, device=x.device, dtype=dtype)

    slots, count = new(E, T, dtype=torch.int32), new(E, dtype=torch.int32)
    moe_align_block_size_kernel[(E,)](topk_ids, slots, count, T * k, T, triton.next_power_of_2(T * k))
    up, act, down = new(T * k, N), new(T * k, N // 2), new(T, k, H)
    fused_moe_kernel[(N // 64, E)](x, w1, up, topk_weights, slots, count, N, H, T, k, False, num_stages=4)
    silu_and_mul(act, up)
    fused_moe_kernel[(H // 64, E)](act, w2, down, topk_weights, slots, count, H, N // 2, T, 1, True, num_stages=4)
    return down.sum(1)
