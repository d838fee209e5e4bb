"""A small network under torch.compile's reduce-overhead mode, which makes its own graphs. It has no profiler calls."""

import json

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.LayerNorm(512), nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)).cuda().bfloat16()
step = torch.compile(model, mode="reduce-overhead")
x = torch.randn(64, 512, device="cuda", dtype=torch.bfloat16)
with torch.inference_mode():
    for _ in range(12):
        y = step(x)
print(json.dumps({"digest": y.double().abs().sum().item()}))
