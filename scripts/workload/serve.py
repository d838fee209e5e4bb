"""serve.py bare|known [streams]: captures the decoder at two batch sizes, replays it, and prints its outputs' digest.

It has no profiler calls and knows nothing of the recorder.
"""

import hashlib
import json
import sys

import torch
import triton
from decoder import Decoder

BATCHES = (32, 8)

torch.manual_seed(0)
model = Decoder(sys.argv[1], side_stream="streams" in sys.argv)
graphs = []
for batch in BATCHES:
    step = model.step(batch)
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tokens = step()
    graphs.append((graph, step, [tokens, *model.routes]))

for _ in range(4):
    for graph, _, _ in graphs:
        graph.replay()

outputs = [*(output for _, _, outputs in graphs for output in outputs), model.layers[-1].kv[4095::4096]]
digest = hashlib.sha256(b"".join(output.contiguous().view(torch.uint8).cpu().numpy().tobytes() for output in outputs))
machine = f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}"
print(json.dumps({"digest": digest.hexdigest(), "machine": machine}))
