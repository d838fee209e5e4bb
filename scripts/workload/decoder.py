"""A DeepSeek-style decode step (MLA, MoE, FP8 block GEMMs) on the kernels beside this file."""

import types

import kernels as K
import torch
import torch.nn.functional as F

LIBS = []


def _op(name, schema, fn):
    ns, short = name.split("::")
    lib = torch.library.Library(ns, "FRAGMENT")
    LIBS.append(lib)
    lib.define(short + schema)
    lib.impl(short, fn, "CUDA")
    return getattr(getattr(torch.ops, ns), short)


def launchers(style):
    """bare: plain Python calls. known: custom ops named as in serving stacks."""
    o = types.SimpleNamespace(
        norm=K.add_rmsnorm,
        quant=K.group_quant,
        mm=K.block_fp8_mm,
        mla=K.mla_decode,
        moe=K.fused_experts,
        act=K.silu_and_mul,
    )
    if style == "known":
        o.norm = _op("_C::fused_add_rms_norm", "(Tensor(a!) x, Tensor(b!) r, Tensor w, float eps) -> ()", K.add_rmsnorm)
        o.quant = _op(
            "_C::per_token_group_fp8_quant", "(Tensor x, Tensor(a!) q, Tensor(b!) s, int g) -> ()", K.group_quant
        )
        o.mm = _op(
            "vllm::w8a8_triton_block_scaled_mm_func",
            "(Tensor a, Tensor b, Tensor sa, Tensor sb) -> Tensor",
            K.block_fp8_mm,
        )
        o.mla = _op(
            "demo::mla_decode_fwd",
            "(Tensor q, Tensor kv, Tensor(a!) o, Tensor p, Tensor i, float s) -> ()",
            K.mla_decode,
        )
        o.moe = _op(
            "vllm::outplace_fused_experts",
            "(Tensor x, Tensor w1, Tensor w2, Tensor w, Tensor i) -> Tensor",
            K.fused_experts,
        )
        o.act = _op("_C::silu_and_mul", "(Tensor(a!) o, Tensor x) -> ()", K.silu_and_mul)
    return o


def w(*d):
    return (torch.randn(*d, device="cuda") * d[-1] ** -0.5).bfloat16()


def q8(n, k):
    return torch.randn(n, k, device="cuda").to(K.FP8), torch.full((n // 128, k // 128), k**-0.5, device="cuda")


def ones(n):
    return torch.ones(n, device="cuda", dtype=torch.bfloat16)


class Decoder:
    def __init__(
        s, style, hidden=2048, heads=16, experts=64, topk=6, inter=1408, layers=3, kv_len=4096, side_stream=False
    ):
        s.o, s.H, s.heads, s.topk, s.inter, s.kv_len = launchers(style), hidden, heads, topk, inter, kv_len
        s.side = torch.cuda.Stream() if side_stream else None
        s.emb, s.head, s.final = w(32000, hidden) * hidden**0.5, w(32000, hidden), ones(hidden)
        s.layers = [
            types.SimpleNamespace(
                n1=ones(hidden),
                n2=ones(hidden),
                nkv=ones(512),
                q=q8(heads * 192, hidden),
                kva=w(576, hidden),
                uk=w(heads, 128, 512),
                uv=w(heads, 512, 128),
                out=q8(hidden, heads * 128),
                gate=w(experts, hidden),
                w1=w(experts, 2 * inter, hidden),
                w2=w(experts, hidden, inter),
                up=w(4 * inter, hidden),
                down=w(hidden, 2 * inter),
                kv=torch.randn(80 * kv_len, 1, 576, device="cuda").bfloat16(),
            )
            for _ in range(layers)
        ]
        s.indices = torch.arange(80 * kv_len, device="cuda", dtype=torch.int32)
        s.routes = []

    def fp8_linear(s, x, weight):
        q = torch.empty_like(x, dtype=K.FP8)
        scale = torch.empty(x.shape[0], x.shape[1] // 128, device="cuda")
        s.o.quant(x, q, scale, 128)
        return s.o.mm(q, weight[0], scale, weight[1])

    def shared_expert(s, x, L):
        up = F.linear(x, L.up)
        act = torch.empty(x.shape[0], 2 * s.inter, device="cuda", dtype=x.dtype)
        s.o.act(act, up)
        return F.linear(act, L.down)

    def step(s, B):
        ids = torch.randint(32000, (B,), device="cuda")
        indptr = torch.arange(B + 1, device="cuda", dtype=torch.int32) * s.kv_len
        slot = indptr[1:].long() - 1

        def run():
            s.routes = []
            x = F.embedding(ids, s.emb)
            res = torch.zeros_like(x)
            for L in s.layers:
                s.o.norm(x, res, L.n1, 1e-6)
                q = s.fp8_linear(x, L.q).view(B, s.heads, 192)
                kv = F.linear(x, L.kva)
                L.kv.index_copy_(
                    0, slot, torch.cat([F.rms_norm(kv[:, :512].contiguous(), (512,), L.nkv), kv[:, 512:]], 1)[:, None]
                )
                q = torch.cat([torch.bmm(q[..., :128].transpose(0, 1), L.uk).transpose(0, 1), q[..., 128:]], 2)
                o = torch.empty(B, s.heads, 512, device="cuda", dtype=x.dtype)
                s.o.mla(q, L.kv, o, indptr, s.indices, 0.07)
                x = s.fp8_linear(torch.bmm(o.transpose(0, 1), L.uv).transpose(0, 1).reshape(B, -1).contiguous(), L.out)
                s.o.norm(x, res, L.n2, 1e-6)
                if s.side:
                    s.side.wait_stream(torch.cuda.current_stream())
                    with torch.cuda.stream(s.side):
                        shared = s.shared_expert(x, L)
                else:
                    shared = s.shared_expert(x, L)
                weights, chosen = F.linear(x, L.gate).float().softmax(-1).topk(s.topk)
                chosen = chosen.int()
                s.routes.append(chosen)
                routed = s.o.moe(x, L.w1, L.w2, weights, chosen)
                if s.side:
                    torch.cuda.current_stream().wait_stream(s.side)
                x = routed + shared
            s.o.norm(x, res, s.final, 1e-6)
            return F.linear(x, s.head).argmax(-1)

        return run
