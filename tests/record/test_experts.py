"""`record --count-experts`, with real torch on the CPU. A layer's counts are [held, used, rows, slots]."""

import json
import textwrap

import pytest

from tests.record.moe_servers import FILES
from tests.record.programs import CPU_GRAPHS, record, write_files
from tests.record.test_snapshots import serving

pytestmark = pytest.mark.torch

HEAD = """
from contextlib import contextmanager
from types import SimpleNamespace as Fields
import torch
from cpu_graphs import base, capture
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.fused_moe.experts import gpt_oss_triton_kernels_moe as gpt_oss
from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE

x = torch.ones(2, 4)
def ids(*rows, dtype=torch.int32): return torch.tensor(rows, dtype=dtype)
def vllm(layer, chosen): return layer.forward_modular(x=x, topk_weights=None, topk_ids=chosen)
def sglang(layer, **chosen): return layer.run_moe_core(Fields(hidden_states=x, topk_output=Fields(**chosen)))

@contextmanager
def profiled():
    with torch.profiler.profile(record_shapes=True) as profile:
        yield
    profile.export_chrome_trace("trace.json")
"""


def counted(folder, program):
    files = {"cpu_graphs.py": CPU_GRAPHS, **FILES}
    run = record(folder, HEAD + textwrap.dedent(program), "--count-experts", files=files)
    stored = json.loads((folder / "trace.json").read_text())["tracelens_experts"]
    assert stored["version"] == 1
    marks = [event["name"] for event in run.trace("trace.json", "user_annotation") if "_experts_" in event["name"]]
    expected = [f"tracelens_experts_{end}#{number}" for number in stored["counts"] for end in ("begin", "end")]
    assert marks == [*expected, "tracelens_experts_end#"]
    return list(stored["counts"].values()), run


def test_each_replay_has_its_own_counts_and_a_shared_buffer_none(tmp_path):
    program = """
        layer, first, second = RoutedExperts(8), ids([0, 0], [0, 0]), ids([0, 0], [0, 0])
        graph = capture(lambda: (vllm(layer, first), vllm(layer, second)))
        shared = capture(lambda: (vllm(layer, first), vllm(layer, first)))
        graph.replay()
        with profiled():
            for one, other in [([[0, 1], [2, 3]], [[5, 6], [6, 5]]), ([[0, 7], [-1, -1]], [[1, 2], [2, 3]])]:
                base.replay = lambda self: (first.copy_(ids(*one)), second.copy_(ids(*other)))
                graph.replay()
                shared.replay()
    """
    counts, run = counted(tmp_path, program)
    assert counts == [[[8, 4, 4, 4], [8, 2, 4, 4]], [[8, 2, 2, 4], [8, 3, 4, 4]]]
    assert "share one buffer" in run.stderr
    captured = {
        op["name"] for path in run.files("out/capture/*") for op in run.trace(f"out/capture/{path.name}", "cpu_op")
    }
    assert "aten::mul" in captured and "aten::cat" not in captured


def test_eager_calls_of_both_servers(tmp_path):
    program = """
        second_half = torch.tensor([-1, -1, -1, -1, 0, 1, 2, 3])
        with_global_ids = FusedMoE(4)
        with_global_ids.moe_ep_size, with_global_ids.moe_ep_rank = 2, 1
        with_global_ids.dispatcher.skip_local_expert_mapping = True
        long_prompt = ids([1, 6], [-1, 7]).repeat(10_000, 1)
        with profiled():
            vllm(RoutedExperts(8), ids([0, 1], [1, 2], dtype=torch.uint32))
            vllm(RoutedExperts(4, second_half), ids([0, 4], [4, 7], dtype=torch.int64))
            vllm(RoutedExperts(4, second_half, lambda own: torch.cat([own, ids([5, 6])])), ids([0, 4], [4, 1]))
            vllm(RoutedExperts(4, second_half), long_prompt)
            gpt_oss.triton_kernel_fused_experts(x, x, x, x, Fields(expt_data=Fields(hist=ids(3, 0, 0, 1))))
            sglang(FusedMoE(8), topk_ids=ids([3, 4], [-1, -1]))
            sglang(FusedMoE(4), routing_data=Fields(expt_data=Fields(slice_sizes=ids(2, 1, 0, 1))))
            sglang(with_global_ids, topk_ids=ids([0, 4], [3, 4]))
            sglang(FusedMoE(8), router_logits=x)
    """
    counts, _ = counted(tmp_path, program)
    assert [layer for (layer,) in counts] == [
        [8, 3, 4, 4],
        [4, 2, 3, 4],
        [4, 3, 4, 6],
        [4, 2, 20_000, 40_000],
        [4, 2, 4, None],
        [8, 2, 2, 4],
        [4, 3, 4, None],
        [4, 1, 2, 4],
    ]


def test_compiled_code_is_counted_inside_a_custom_op_and_traces_past_the_counter_elsewhere(tmp_path):
    program = """
        layer = RoutedExperts(8)
        @torch.library.custom_op("vllm::moe_forward", mutates_args=())
        def moe_forward(chosen: torch.Tensor) -> torch.Tensor: return vllm(layer, chosen)
        moe_forward.register_fake(lambda chosen: torch.empty(2, 4))
        model = torch.compile(lambda chosen: moe_forward(chosen) + vllm(layer, chosen), backend="eager", fullgraph=True)
        model(ids([0, 0], [0, 0]))
        with profiled():
            assert model(ids([1, 2], [2, 3])).sum() == 32
    """
    assert counted(tmp_path, program)[0] == [[[8, 3, 4, 4]]]


def test_a_snapshot_has_the_counts_of_its_steps_also_if_the_load_stops_early(tmp_path):
    write_files(tmp_path, {name: text for name, text in FILES.items() if name.startswith("vllm")})
    module = "__import__('importlib').import_module('vllm.model_executor.layers.fused_moe.routed_experts')"
    layer = f"{module}.RoutedExperts(8).forward_modular(torch.ones(2), None, torch.tensor([[0, 1], [1, 5]]))"
    change = ("gpu_worker.py", "torch.ones(2).exp()", layer)
    with serving(tmp_path, "serve_vllm.py", 1, 0, options=["--count-experts"], change=change) as server:
        server.send("pass")
        (whole,), _ = server.snapshot([30], "--steps", 2)
        (short,), _ = server.snapshot([2], "--steps", 20, "--timed-steps", 0)
    counts = [list(trace["tracelens_experts"]["counts"].values()) for trace in (whole, short)]
    assert counts == [[[[8, 3, 4, 4]]] * steps for steps in (2, 3)]
