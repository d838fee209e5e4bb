"""Which findings get a script, and that a trace's text stays text in it."""

import ast

import pandas as pd
import pytest

from tests.cases import case_folder
from tests.render.handover.samples import call, experts_product, rows_of, tensor, turned, written
from tests.reports import RELU, case_report, quietly, report_of
from tracelens_graph.render.handover import bench

X, W = tensor([32, 256]), turned(256, 384)
HOSTILE = [
    '"""\nattack()\n"""',
    "'); attack() #",
    "x\\",
    "\rattack()",
    "{attack()}",
    "../../attack",
    "\u202eattack\x00",
]


def names_in(folder):
    """Return the identifiers of all scripts, which must be plain ASCII."""
    trees = [ast.parse(path.read_bytes().decode("ascii")) for path in folder.glob("*.py")]
    return {getattr(node, "id", getattr(node, "attr", "")) for tree in trees for node in ast.walk(tree)}


def facts_of(script):
    assigned = (node for node in ast.parse(script.read_text()).body if isinstance(node, ast.Assign))
    return next(ast.literal_eval(node.value) for node in assigned if node.targets[0].id == "TRACED")


def test_experts_from_a_config_are_timed_product_by_product(tmp_path):
    case = case_folder("vllm_qwen3_moe_own")
    report = quietly(case, model_config=case, capture=False, phase="decode")
    report.write(tmp_path, formats="bench")
    up, down = (next((tmp_path / "bench").glob(f"*experts_{name}.py")).read_text() for name in ("gate_up", "down"))
    assert "tensor([128, 1536, 2048], [3145728, 2048, 1], torch.bfloat16)" in up
    assert "tensor([128, 2048, 768], [1572864, 768, 1], torch.bfloat16)" in down
    assert "mul_routed_weight=False, top_k=8," in up
    assert "mul_routed_weight=True, top_k=1," in down


def test_a_script_names_the_config_that_completed_a_captures_shapes(tmp_path):
    case = case_folder("vllm_qwen3_moe_own")
    quietly(case, model_config=case).write(tmp_path, formats="bench")
    assumed = [text for script in (tmp_path / "bench").glob("*.py") for text in facts_of(script)["assumptions"]]
    assert "sizes from the model's config, since the recorded shapes lack them" in assumed


def test_a_script_has_the_median_time_and_the_roofline(tmp_path):
    events = [event for at, dur in enumerate((20, 21, 90)) for event in call("aten::mm", X, W, at=at, dur=dur)]
    facts = facts_of(next(written(tmp_path, events, "bench").glob("*_aten_mm.py")))
    moved = 2 * (32 * 256 + 256 * 384 + 32 * 384)
    assert (facts["us"], facts["roofline_us"]) == (21, round(moved / 1e6, 3))


@pytest.mark.parametrize(
    ("events", "why"),
    [
        (call("triton_poi_fused_0", X, X, 8192, kernel_name="triton_poi_fused_0"), "Inductor"),
        (call("vllm::moe_forward", X, X, kernel_name="fused_moe_kernel"), "outside the server"),
        (call("aten::index", X, None, kernel_name="index_elementwise_kernel"), "not known"),
        (
            call("_C::silu_and_mul", X, tensor([32, 512]), tensor([32], dtype="int"), kernel_name="act_and_mul_kernel"),
            "argument 2",
        ),
        (
            call("_C::silu_and_mul", X, tensor([32, 512]), None, kernel_name="act_and_mul_kernel"),
            "left out an argument",
        ),
        (call("aten::take", X, tensor([32, 256], dtype="long int"), kernel_name=RELU), "not known"),
    ],
)
def test_no_script_without_valid_inputs(tmp_path, events, why):
    folder = written(tmp_path, events, "bench")
    (row,) = rows_of(folder / "index.csv")
    assert why in row["why_no_script"]
    assert not list(folder.glob("*.py"))


@pytest.mark.parametrize("text", HOSTILE)
def test_names_stay_strings(tmp_path, text):
    up = (tensor([24, 512]), tensor([8, 256, 512]), tensor([24, 2, 256]))
    events = call("aten::mm", X, W, kernel_name=f"nvjet{text}", dur=90) + experts_product(
        24, *up, top_k=2, at=1, **{text: 1}
    )
    folder = written(tmp_path, events, "bench")
    assert len(list(folder.glob("*.py"))) == 2
    assert "attack" not in names_in(folder)
    assert facts_of(next(folder.glob("*aten_mm.py")))["kernel"] == f"nvjet{text}"


@pytest.mark.parametrize("text", [*HOSTILE, "attack()", '"attack"', '[1, "attack"]', '{"attack": 1}'])
def test_hostile_ops_scalars_and_dtypes_get_no_script(tmp_path, text):
    events = call(f"aten::mm.{text}", X, W) + call("aten::add", X, X, text, kernel_name=RELU, at=1)
    events += call("aten::relu", tensor([32, 256], dtype=text), kernel_name=RELU, at=2)
    folder = written(tmp_path, events, "bench")
    assert [path.name for path in folder.iterdir()] == ["index.csv"]


@pytest.mark.parametrize(
    ("case", "ops"),
    [
        ("vllm_llama_breakable_recorded", {"_vllm_fa3_C::fwd", "aten::mm"}),
        ("sglang_qwen3_moe_counted", {"_fwd_grouped_kernel_stage1", "fused_moe_kernel", "aten::mm"}),
    ],
)
def test_a_real_servers_top_findings_get_scripts(tmp_path, case, ops):
    case_report(case).write(tmp_path, formats="bench")
    assert {facts_of(path)["op"] for path in (tmp_path / "bench").glob("*.py")} >= ops


def test_findings_about_one_op_share_its_script(tmp_path):
    tables = report_of(tmp_path, call("aten::mm", X, W))._tables
    tables.priorities = pd.concat([tables.priorities] * 2, ignore_index=True)
    index, *scripts = bench.write(tables, tmp_path, events=False)
    assert [path.name for path in scripts] == ["01_aten_mm.py"]
    assert pd.read_csv(index).script.tolist() == ["01_aten_mm.py"] * 2
