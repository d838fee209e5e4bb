import sys
import textwrap
from pathlib import Path

import pandas as pd
import pytest

from tests.builders import BF16, api, eager, kernel, op, write_trace
from tests.cases import case_folder
from tests.cli.running import run
from tests.reports import ALL_REDUCE, case_report, mm, quietly, report_of
from tracelens_graph import TraceError, analyze_many
from tracelens_graph.comparison.side import Side

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/plugin.py"
MIX = [
    op(
        "acme::mix",
        0,
        5,
        [[1000, 500], [], [[2], [3]]],
        [BF16, "Scalar", "TensorList"],
        args={"Concrete Inputs": ["", "3", ""]},
    ),
    *(api(1, 1), kernel("k1", 1, 10, 3), api(2, 3), kernel("k2", 2, 14, 1)),
]
MIXER = """
from dataclasses import dataclass
from perf_models import DType, Model
from tracelens_graph.plugins import InputTensor

@dataclass(frozen=True, kw_only=True)
class Mix(Model):
    elements: int
    passes: int
    flops = property(lambda self: self.elements * self.passes)
    bytes = property(lambda self: 4 * self.elements)

def mix(call):
    x, passes, listed = call.inputs
    assert (call.name, call.kernels, x.dtype) == ("acme::mix", ("k1", "k2"), DType.BF16)
    assert listed == [InputTensor((2,), None), InputTensor((3,), None)]
    return Mix(elements=x.dims[0] * x.dims[1], passes=passes)

def register(plugin):
    plugin.add_category("Mixing")
    plugin.add_op("mix", mix, category="mixing")
"""


def write_plugin(folder, text, name="mine.py"):
    (folder / name).write_text(textwrap.dedent(text))
    return folder / name


def registering(folder, *calls):
    return write_plugin(folder, "def register(plugin):\n" + "".join(f"    plugin.{call}\n" for call in calls))


def test_the_example_models_an_op_in_a_category_of_its_own(tmp_path):
    result = run(
        "report", case_folder("serving"), "-o", tmp_path, "--plugin", EXAMPLE, "--format", "csv,html,md,json,perfetto"
    )
    assert result.exit_code == 0, result.output
    rows = pd.read_csv(tmp_path / "fp8_ops.csv")
    assert set(rows.op) == {"vllm::w8a8_triton_block_scaled_mm_func", "_C::per_token_group_fp8_quant"}
    (row,) = rows[(rows.m == 32) & (rows.n == 3072)].itertuples()
    moved = 32 * 2048 + 3072 * 2048 + 2 * 32 * 3072 + 4 * (32 * 16 + 24 * 16)
    assert (row.flops, row.bytes) == (4 * 2 * 32 * 3072 * 2048, 4 * moved)
    assert row.assumptions == "modelled by the plugin plugin.py"
    assert ".c-FP8{" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_example_s_family_gives_the_flops_of_the_capture():
    config = EXAMPLE.with_name("demo_config.json")
    report = quietly(case_folder("serving"), capture=False, model_config=config, plugins=EXAMPLE)
    derived, captured = (each.categories.set_index("category").flops for each in (report, case_report("serving")))
    assert derived[["GEMM", "MoE_unfused"]].tolist() == captured[["GEMM", "MoE_unfused"]].tolist()


def test_the_docs_show_the_example():
    assert EXAMPLE.read_text().partition("\n\n")[2] in (ROOT / "docs/plugins.md").read_text(encoding="utf-8")


def test_a_model_of_one_s_own_covers_all_the_op_s_kernels_and_only_this_analysis(tmp_path):
    (row,) = report_of(tmp_path, MIX, plugins=write_plugin(tmp_path, MIXER)).ops.itertuples()
    assert (row.category, row.launches, row.flops, row.bytes) == ("Mixing", 2, 1.5e6, 2e6)
    assert row.roofline_time_fraction == pytest.approx(2 / 4)
    later = report_of(tmp_path, MIX).ops
    assert set(later.category) == {"other"} and later.flops.isna().all()
    with pytest.raises(TraceError, match="'Mixing'"):
        report_of(tmp_path, MIX, rules={"Mixing": ["k1"]})


def test_none_leaves_a_call_to_the_built_in_model(tmp_path):
    plugin = registering(tmp_path, "add_op('aten::*', lambda call: None)")
    (row,) = report_of(tmp_path, mm(4, 5, 6, 1, 10, 1), plugins=[plugin]).ops.itertuples()
    assert (row.category, row.flops) == ("GEMM", 240) and "plugin" not in row.assumptions


def test_a_new_category_keeps_links_and_rooflines(tmp_path):
    report = quietly(case_folder("serving"), plugins=registering(tmp_path, "add_category('cuBLAS', kernels='nvjet')"))
    plain = case_report("serving").ops
    assert report.ops.category[report.ops.kernel.str.contains("nvjet")].unique().tolist() == ["cuBLAS"]
    pd.testing.assert_frame_equal(report.ops.drop(columns="category"), plain.drop(columns="category"))
    assert set(report.kernels.rule[report.kernels.kernel.str.contains("nvjet")]) == {"plugin mine.py:nvjet"}


def test_a_new_category_keeps_the_model_s_structure_and_the_findings(tmp_path):
    plugin = registering(tmp_path, "add_category('Mine', kernels='.')")
    report, plain = quietly(case_folder("serving"), plugins=plugin), case_report("serving")
    assert set(report.events.category) == {"Mine"}
    assert {"attention", "experts"} <= set(plain.events.part) and "fusion" in set(plain.priorities.kind)
    pd.testing.assert_frame_equal(report.events[["layer", "part"]], plain.events[["layer", "part"]])
    pd.testing.assert_frame_equal(report.layers.drop(columns="category"), plain.layers.drop(columns="category"))
    found, expected = (each.priorities[["kind", "op", "recoverable_us"]] for each in (report, plain))
    pd.testing.assert_frame_equal(found, expected)
    sides = (vars(Side(each._tables).identity) for each in (report, plain))
    assert next(sides) == next(sides)


def test_rules_come_first_and_communication_stays(tmp_path):
    plugin = registering(
        tmp_path, "add_category('A', kernels=['k1', 'nccl'])", "add_category('B')", "add_category('rope', kernels='k2')"
    )
    events = [*MIX, *eager("c10d::allreduce_", [[8]], ALL_REDUCE, 3, 30, 1)]
    assert report_of(tmp_path, events, plugins=plugin).events.category.tolist() == ["A", "RoPE", "Communication"]
    assert report_of(tmp_path, events, plugins=plugin, rules={"b": "k1"}).events.category[0] == "B"


def test_a_module_is_found_by_name_or_by_entry_point(tmp_path, monkeypatch, request):
    write_plugin(tmp_path, MIXER, "acme_tracing.py")
    request.addfinalizer(lambda: sys.modules.pop("acme_tracing"))
    monkeypatch.syspath_prepend(tmp_path)
    assert report_of(tmp_path, MIX, plugins="acme_tracing").ops.category.tolist() == ["Mixing"]
    installed = tmp_path / "site/acme-1.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[tracelens_graph.plugins]\nacme = acme_tracing\n")
    monkeypatch.syspath_prepend(installed.parent)
    assert report_of(tmp_path, MIX).ops.assumptions[0].startswith("modelled by the plugin acme")


@pytest.mark.filterwarnings("ignore:.*rest on assumptions")
def test_workers_and_compare_load_a_plugin_from_a_relative_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_plugin(tmp_path, MIXER)
    traces = [write_trace(tmp_path / f"{name}.json", MIX) for name in "ab"]
    assert analyze_many(traces, "batch", 1, plugins=["mine.py"]).top_category.tolist() == ["Mixing"] * 2
    assert run("compare", *traces, "-o", "change", "--plugin", "mine.py", "--jobs", 1).exit_code == 0
    assert pd.read_csv("change/categories.csv").category.tolist() == ["Mixing"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("def register(:", r"to load: SyntaxError: .*mine.py, line 1"),
        ("\nimport absent_module", r"to load: ModuleNotFoundError: .*absent_module.*mine.py, line 2"),
        ("raise SystemExit(3)", "to load: SystemExit"),
        ("x = 1", r"no function register\(plugin\)"),
        ("register = lambda p: p.add_category('../x')", "no name for a category"),
        ("register = lambda p: p.add_category('X', kernels='(')", "no regular expression"),
        ("register = lambda p: p.add_op('mix', None)", "and a function"),
        ("register = lambda p: p.add_op('mix', len, category='GEM')", "did you mean 'GEMM'"),
        (
            "register = lambda p: p.add_op('mix', lambda c: c.inputs[9])",
            r"on acme::mix .*1000, 500.*IndexError.*line 1",
        ),
        ("register = lambda p: p.add_op('mix', lambda c: 5)", "returned int"),
        (MIXER.replace("4 * self", "-4 * self"), "bytes must be a finite number"),
    ],
    ids=range(11),
)
def test_a_broken_plugin_is_named(tmp_path, text, cause):
    with pytest.raises(TraceError, match=f"^plugin mine.py failed .*{cause}"):
        report_of(tmp_path, MIX, plugins=write_plugin(tmp_path, text))


@pytest.mark.parametrize(
    ("read", "cause"),
    [("lambda config: {}", "returned dict"), ("lambda config: config.size('depth')", "'depth' is missing")],
)
def test_a_broken_family_is_named(tmp_path, read, cause):
    plugin = registering(tmp_path, f"add_family('demo_decoder', {read})")
    with pytest.raises(TraceError, match=f"^plugin mine.py failed to read the config: .*{cause}"):
        report_of(tmp_path, MIX, plugins=plugin, model_config=EXAMPLE.with_name("demo_config.json"))


@pytest.mark.parametrize(("name", "cause"), [("absent.py", "no such plugin file"), ("absent", "ends in .py")])
def test_a_missing_plugin_gets_one_line(tmp_path, name, cause):
    result = run("report", case_folder("serving"), "-o", tmp_path, "--plugin", name)
    assert (result.exit_code, len(result.output.splitlines())) == (2, 1)
    assert name in result.output and cause in result.output


def test_tree_nodes_and_ops_rows_join_both_ways():
    report = case_report("serving")
    events, launch = report.events, report.tree.find("cudaGraphLaunch")[0]
    first = events[events.correlation == events.correlation[events.in_graph].iloc[0]]
    assert launch.op_rows == sorted(set(first.op_row))
    assert set(launch.op_rows) <= set(launch.ancestors[-1].op_rows)
    for row in report.ops.index:
        nodes = report.tree.of_op_row(row)
        assert sum(node.duration_us for node in nodes) == pytest.approx(report.ops.time_us[row])
        assert nodes[0].op_rows == [row]


def test_a_hidden_kernel_has_no_row(tmp_path):
    tree = report_of(tmp_path, MIX, kernels="k2").tree
    assert [tree.find(name)[0].op_rows for name in ("k1", "k2", "acme::mix")] == [[], [0], [0]]
    assert tree.of_op_row(-1) == []
