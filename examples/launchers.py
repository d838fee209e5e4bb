"""Plain functions in the place of a server's launchers. Torch has no op for any of them."""

import torch
import torch.nn.functional as F


def rms_norm(x, weight, eps=1e-6):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * weight


def silu_and_mul(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def prefill_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


class Experts:
    def run(self, x, w1, w2, topk_ids):
        hidden = silu_and_mul(torch.einsum("th,tkih->tki", x, w1[topk_ids]))
        return torch.einsum("tki,tkhi->th", hidden, w2[topk_ids])
