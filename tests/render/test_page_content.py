"""The page's titles, warnings, hints and steps, without a browser."""

from pathlib import Path

import pandas as pd
import pytest

from tests.builders import api, kernel
from tests.render.samples import replayed, two_ops
from tests.reports import GEMM, RELU, case_report, decode, mm, report_of, rocm_replay
from tracelens_graph.render import views
from tracelens_graph.render.pages.coverage import coverage_warning
from tracelens_graph.render.pages.differences import told_apart
from tracelens_graph.render.pages.step_order import step_views
from tracelens_graph.render.pages.titles import run_title
from tracelens_graph.render.plots.layers import layer_figures
from tracelens_graph.render.plots.roofline import roofline_figures
from tracelens_graph.render.tiles import tiles

NORM, ATTENTION, ACTIVATION = "rms_norm_kernel", "flash_fwd_kernel", "act_and_mul_kernel"


def decoder(folder, launched):
    """One step. A layer takes 60 us and its attention, which takes 20, 30 and 40 us."""
    kernels = []
    for layer in range(3):
        kernels += [(NORM, 10), (GEMM, 10), (ATTENTION, 20 + 10 * layer), (GEMM, 10)]
        kernels += [(NORM, 10), (GEMM, 10), (ACTIVATION, 5), (GEMM, 5)]
    kernels += [(NORM, 10), (GEMM, 100)]
    runs = {"full graph": [kernels], "eager": [[each] for each in kernels], "piecewise": [[]]}
    for each in kernels:
        runs["piecewise"] += [[each], []] if each[0] == ATTENTION else [[*runs["piecewise"].pop(), each]]
    events = [decode(8, 0, 9000)]
    for number, own in enumerate(runs[launched], 1):
        start = 200 * number
        alone = [api(number, start), kernel(own[0][0], number, start + 5, own[0][1], stream=0)]
        events += rocm_replay(number, start, own) if own[1:] else alone
    return report_of(folder, events)._tables


@pytest.mark.parametrize("launched", ["full graph", "piecewise", "eager"])
def test_a_step_shows_its_kernels_in_order_and_like_layers_once(tmp_path, launched):
    ((title, view),) = step_views(decoder(tmp_path, launched))
    assert title == f"Decode, {launched}: step 0, 8 tokens, 380.0 us"
    table = pd.DataFrame(row.facts for row in view.rows)
    assert list(table.kernel) == [NORM, GEMM, ATTENTION, GEMM, NORM, GEMM, ACTIVATION, GEMM, NORM, GEMM]
    assert list(table.heading.dropna()) == [
        "Each of layers 0-2: 8 kernels, 90.0 us",
        "After the layers: 2 kernels, 110.0 us",
    ]
    assert (table.mean_us[2], table.step_percent[2]) == pytest.approx((30, 100 * 90 / 380))
    assert table.launched[2] == ("in a graph" if launched == "full graph" else "eagerly")


def test_the_plot_of_layers_has_each_one_s_time_by_part(tmp_path):
    (figure,) = layer_figures(decoder(tmp_path, "piecewise"))
    assert {each["name"]: each["y"] for each in figure.data} == {"attention": [50, 60, 70], "mlp": [30, 30, 30]}


def test_a_step_without_known_layers_shows_its_repeat_once(tmp_path):
    ((title, view),) = step_views(replayed(tmp_path)._tables)
    assert title == "Decode, with graphs: step 1, 1,000 tokens, 180.0 us (median of 2)"
    assert [(row.facts["kernel"], row.facts["roofline_time_fraction"]) for row in view.rows] == [
        (GEMM, pytest.approx(20 / 40)),
        (RELU, pytest.approx(4 / 20)),
    ]
    assert view.rows[0].facts["heading"] == "Each of 3 repeats: 2 kernels, 60.0 us"


def test_the_shares_of_a_real_step_add_up():
    for _, view in step_views(case_report("vllm_llama_eagle_recorded")._tables):
        assert sum(row.facts["step_percent"] for row in view.rows) == pytest.approx(100)


@pytest.mark.parametrize(("report", "heading"), [("vllm_gpt_oss_stock", "One layer"), (None, "Kernels that repeat")])
def test_only_a_known_layer_is_called_one(tmp_path, report, heading):
    (path,) = (case_report(report) if report else replayed(tmp_path)).write(tmp_path / "out", formats="html")
    assert f"<h2>{heading}</h2>" in path.read_text(encoding="utf-8")


def test_a_run_with_few_shapes_says_so_in_its_warning_its_plot_and_its_tile(tmp_path):
    events = [*mm(1000, 1000, 1000, 1, 10, 50), api(2, 20), kernel("k", 2, 60, 9950)]
    tables = report_of(tmp_path, events)._tables
    assert coverage_warning(tables).startswith("Shapes are missing for 99.5% of the GPU time.")
    assert roofline_figures(tables, 10)[0].layout["title"]["text"] == "Only 0.5% of the GPU time is shown"
    (note,) = (tile.note for tile in tiles(tables) if tile.title == "Recoverable")
    assert "without a roofline (99.5% of the GPU time) could add more" in note and "at most" not in note
    assert coverage_warning(two_ops(tmp_path)._tables) == ""


@pytest.mark.parametrize(
    ("path", "rank", "title"),
    [
        ("/data/llama_fp8/replay.json.gz", None, "llama_fp8 · H200 · replay.json.gz"),
        ("/data/qwen/run/snapshots/2/snapshot_rank1_pid7.json", 1, "qwen/run/snapshots/2 · rank 1 · H200 · snapshot_"),
        ("/data/traces/qwen_eager.json", None, "qwen_eager.json · H200 · data/traces"),
        ("/trace.json", None, "trace.json · H200"),
    ],
)
def test_a_title_begins_with_what_tells_the_run_from_others(path, rank, title):
    assert run_title(Path(path), "H200", rank).startswith(title)


def test_rows_that_read_the_same_get_hints_that_do_not():
    kernels = [f"{'x' * 300} {tile} {'y' * 300} {stages}" for tile in ("m64", "m128") for stages in ("s2", "s3")]
    table = pd.DataFrame({"name": ["k"] * 4 + ["other"], "kernel": [*kernels, "z"]})
    view = told_apart(views.view("ops", table, [views.Column("Op", "name", views.CODE)], 5), ["kernel"])
    hints = [row.facts["differs"] for row in view.rows]
    assert len(set(hints[:4])) == 4 and hints[4] == ""
    assert "m128" in hints[3] and hints[3].endswith("s3") and len(hints[3]) < 140


def test_the_page_does_not_grow_with_the_events(tmp_path):
    sizes = []
    for steps in (400, 2000):
        events = [
            each for at in range(steps) for each in (decode(8, 99 * at, 20), *mm(8, 8, 8, at + 1, 99 * at + 9, 50))
        ]
        sizes.append(report_of(tmp_path, events).write(tmp_path / "out", formats="html")[0].stat().st_size)
    assert sizes[1] - sizes[0] < 1000
