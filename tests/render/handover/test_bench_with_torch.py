"""Runs the scripts on the CPU. Stand-ins take the place of the servers' kernels."""

import json
import runpy
import sys
from collections import Counter, defaultdict
from types import SimpleNamespace

import pytest

from tests.builders import annotation, api, kernel, op
from tests.cases import case_folder
from tests.render.handover.samples import call, expert_layer, tensor, written
from tests.reports import GEMM, RELU, quietly

pytestmark = pytest.mark.torch
INPUTS = ("Input Dims", "Input Strides", "Input type", "Concrete Inputs")
FA3 = "void cutlass::device_kernel<flash::FlashAttnFwdSm90>"
CASES = {
    "mm": (GEMM, lambda t, new: t.mm(new(8, 64)[:, :32], new(48, 32).T)),
    "addmm": (GEMM, lambda t, new: t.addmm(new(48), new(8, 32), new(48, 32).T, alpha=0.5, out=new(8, 48))),
    "bmm": (GEMM, lambda t, new: t.bmm(new(8, 4, 32).transpose(0, 1), new(32, 48).expand(4, 32, 48))),
    "mul": (RELU, lambda t, new: new(8, 32) * 0.5),
    "add": (RELU, lambda t, new: t.add(new(8, 32), new(32).float(), alpha=2)),
    "gelu": (RELU, lambda t, new: t.nn.functional.gelu(new(8, 32))),
    "clamp": (RELU, lambda t, new: new(8, 32).clamp(min=float("-inf"), max=1e-6)),
    "copy_": (RELU, lambda t, new: new(8, 32).float().copy_(new(32, 8).T)),
    "sum": ("at::native::reduce_kernel", lambda t, new: new(8, 4, 32).sum([1], dtype=t.bfloat16)),
    "argmax": ("at::native::reduce_kernel", lambda t, new: new(8, 32).argmax(-1)),
    "native_layer_norm": ("vectorized_layer_norm_kernel", lambda t, new: t.layer_norm(new(8, 32), [32], new(32))),
    "index_select": ("indexSelectLargeIndex", lambda t, new: new(5, 32).index_select(0, t.zeros(9, dtype=t.int64))),
}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def profiled_inputs(torch, work, name, path):
    with torch.profiler.profile(record_shapes=True) as profile:
        work()
    profile.export_chrome_trace(str(path))
    events = [event for event in json.loads(path.read_text())["traceEvents"] if event["name"] == name]
    return {key: max(events, key=lambda event: event["ts"])["args"][key] for key in INPUTS}


def built(folder, name="*"):
    return runpy.run_path(str(min(folder.glob(f"{name}.py"))))["build"]()


@pytest.mark.parametrize("name", CASES)
def test_the_profiler_sees_the_same_inputs_in_the_script(torch, tmp_path, capsys, name):
    (kernel_name, work), name = CASES[name], f"aten::{name}"

    def new(*shape):
        return torch.randn(shape, dtype=torch.bfloat16)

    traced = profiled_inputs(torch, lambda: work(torch, new), name, tmp_path / "traced.json")
    folder = written(tmp_path, [op(name, 7, 2.5, args=traced), api(1, 8), kernel(kernel_name, 1, 10, 50)], "bench")
    assert profiled_inputs(torch, built(folder), name, tmp_path / "script.json") == traced
    runpy.run_path(str(next(folder.glob("*.py"))), run_name="__main__")
    assert "traced       50.00 us" in capsys.readouterr().out


def test_a_linear_layer_from_a_config(torch, tmp_path):
    case = case_folder("vllm_gpt_oss_stock")
    quietly(case, model_config=case, phase="decode").write(tmp_path, formats="bench")
    linear = built(tmp_path / "bench", "*qkv_proj")
    assert [(arg.shape, arg.stride()) for arg in linear.args[:2]] == [
        ((32, 2880), (2880, 1)),
        ((5120, 2880), (2880, 1)),
    ]
    assert (linear.args[2].shape, linear().shape) == ((5120,), (32, 5120))


def stand_in(monkeypatch, module, **contents):
    monkeypatch.setitem(sys.modules, module, SimpleNamespace(__spec__=None, **contents))


def decode_step(requests, keys):
    sums = f"sq{requests}sk{keys}sqsq{requests}sqsk{keys}"
    return [annotation(f"execute_{requests}_context_0(sq0sk0sqsq0sqsk0)_generation_{requests}({sums})", 0, 500)]


def test_each_expert_block_holds_only_that_experts_rows(torch, tmp_path, monkeypatch):
    launches = defaultdict(lambda: dict)
    stand_in(monkeypatch, "vllm.model_executor.layers.fused_moe.fused_moe", fused_moe_kernel=launches)
    stand_in(monkeypatch, "triton.language", bfloat16="bf16")
    args = built(written(tmp_path, expert_layer(68)[:3], "bench"))()
    rows, experts, total = (
        args[f"{name}_ptr"] for name in ("sorted_token_ids", "expert_ids", "num_tokens_post_padded")
    )
    # 136 pairs give each of 8 experts 17 rows, which need two blocks of 16.
    assert total.item() == 256
    assert sorted(rows[rows < 136].tolist()) == list(range(136))
    chosen = {row: experts[at // 16].item() for at, row in enumerate(rows.tolist()) if row < 136}
    assert Counter(chosen.values()) == dict.fromkeys(range(8), 17)
    assert all(chosen[2 * token] != chosen[2 * token + 1] for token in range(68))
    assert (list(launches), args["num_warps"], args["compute_type"]) == ([(16 * 4,)], 4, "bf16")


def test_paged_attention_gets_the_steps_lengths_and_pages_of_its_own(torch, tmp_path, monkeypatch):
    q, cache = tensor([4, 8, 64]), tensor([40, 16, 2, 64])
    inputs = [
        q,
        cache,
        cache,
        None,
        None,
        None,
        q,
        tensor([5], dtype="int"),
        None,
        None,
        None,
        tensor([4], dtype="int"),
    ]
    inputs += [
        1,
        128,
        tensor([4, 8], dtype="int"),
        *[None] * 8,
        0.125,
        True,
        -1,
        -1,
        0.0,
        True,
        tensor([9], dtype="int"),
        0,
    ]
    types = {tuple: "Tensor", type(None): "Tensor?", int: "int", float: "float", bool: "bool"}
    library = torch.library.Library("_vllm_fa3_C", "FRAGMENT")
    library.define(f"fwd({', '.join(f'{types[type(value)]} a{at}' for at, value in enumerate(inputs))}) -> ()")
    stand_in(monkeypatch, "vllm.vllm_flash_attn", get_scheduler_metadata=lambda *_, **__: torch.ones(9))
    events = decode_step(3, 100) + call("_vllm_fa3_C::fwd", *inputs, kernel_name=FA3)
    args = built(written(tmp_path, events, "bench")).args
    assert (args[7].tolist(), args[11].tolist()) == ([0, 1, 2, 3, 3], [34, 33, 33, 0])
    assert len(set(args[14][:3, :3].flatten().tolist())) == 9
    assert args[14].max() < 40
    assert args[29].sum() == 9


def test_sglangs_decode_attention_gets_offsets_into_valid_slots(torch, tmp_path, monkeypatch):
    name, cache = "_fwd_grouped_kernel_stage1", tensor([120, 2, 64])
    stand_in(monkeypatch, "sglang.kernels.ops.attention.decode_attention", **{name: defaultdict(lambda: dict)})
    inputs = {"Q": tensor([4, 8, 64]), "K_Buffer": cache, "V_Buffer": cache, "kv_indptr": tensor([5], dtype="int")}
    inputs |= {"kv_indices": tensor([512], dtype="long int"), "Att_Out": tensor([4, 8, 8, 64], dtype="float")}
    inputs |= {"Att_Lse": tensor([4, 8, 8], dtype="float"), "num_kv_splits": tensor([4], dtype="int")}
    events = decode_step(3, 100) + call(name, kernel_name=name, **inputs, kv_group_num=4, BLOCK_H=16)
    args = built(written(tmp_path, events, "bench"))()
    assert args["kv_indptr"].tolist() == [0, 34, 67, 100, 100]
    assert len(set(args["kv_indices"][:100].tolist())) == 100
    assert args["kv_indices"].max() < 120
    assert args["num_kv_splits"].min() >= 1
