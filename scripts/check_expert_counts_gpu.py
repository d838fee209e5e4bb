"""Check `record --count-experts` on a GPU: graphs that share a pool, and eager calls, against the true routing.

It records itself, with a stand-in for SGLang's MoE layer, and takes about 20 seconds.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

LAYERS, EXPERTS, TOP_K, WIDTH = 3, 64, 4, 256
LAYER_FILE = "sglang/srt/layers/moe/fused_moe_triton/layer.py"
LAYER = f"""
class FusedMoE:
    moe_ep_size, num_local_experts = 1, {EXPERTS}
    def run_moe_core(self, dispatch_output):
        return dispatch_output.hidden_states.roll(1, 1) + dispatch_output.topk_output.topk_ids.sum(1, True) * 1e-3
"""


def serve():
    import torch
    from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE

    routers, layer = torch.randn(LAYERS, WIDTH, EXPERTS, device="cuda"), FusedMoE()

    def forward(x, seen=None):
        for router in routers:
            ids = (x @ router).topk(TOP_K).indices.int()
            if seen is not None:
                seen.append([EXPERTS, len(ids.unique()), ids.numel(), ids.numel()])
            x = layer.run_moe_core(SimpleNamespace(hidden_states=x, topk_output=SimpleNamespace(topk_ids=ids)))

    pool, graphs = torch.cuda.graph_pool_handle(), {}
    for tokens in (5000, 16, 4):
        graphs[tokens] = graph, x = torch.cuda.CUDAGraph(), torch.zeros(tokens, WIDTH, device="cuda")
        forward(x)
        with torch.cuda.graph(graph, pool=pool):
            forward(x)
    inputs = [torch.randn(tokens, WIDTH, device="cuda") for tokens in (4, 16, 4, 5000, 16, 7, 6000)]
    truth = []
    for x in inputs:
        forward(x, seen := [])
        truth += [seen] if len(x) in graphs else [[each] for each in seen]
    with torch.profiler.profile() as profile:
        torch.cuda.set_sync_debug_mode("error")
        for x in inputs:
            if len(x) in graphs:
                graphs[len(x)][1].copy_(x)
                graphs[len(x)][0].replay()
            else:
                forward(x)
        torch.cuda.set_sync_debug_mode("default")
    profile.export_chrome_trace("trace.json")
    counts = list(json.loads(Path("trace.json").read_text())["tracelens_experts"]["counts"].values())
    assert counts == truth, f"counted {counts}, but the routing was {truth}"


def main():
    from tracelens_graph import analyze

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / LAYER_FILE).parent.mkdir(parents=True)
        (folder / LAYER_FILE).write_text(LAYER)
        (folder / "sglang/__init__.py").touch()
        record = [sys.executable, "-m", "tracelens_graph", "record", "-o", "run", "--count-experts", "--"]
        path = os.pathsep.join([name, *map(os.path.abspath, sys.path)])
        program = [sys.executable, os.path.abspath(__file__), "serve"]
        subprocess.run([*record, *program], cwd=folder, env=os.environ | {"PYTHONPATH": path}, check=True)
        ops = set(analyze(folder / "trace.json", capture=folder / "run/capture").events.op)
    assert not ops & {"aten::cat", "aten::histc"}, ops
    print("The counts are the true ones, no step waited for the GPU, and the report holds none of the counting.")


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else main()
