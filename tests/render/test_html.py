"""What the page holds. tests/pages tests it in a browser."""

import re
import sys

import pytest

from tests.builders import api, kernel
from tests.render.samples import replayed, two_ops
from tests.reports import mm, report_of
from tracelens_graph import TraceError
from tracelens_graph.render.plots.roofline import roofline_figures
from tracelens_graph.render.plots.timeline import timeline_figures
from tracelens_graph.render.tiles import tiles


def series(figure):
    return {each.get("name"): each for each in figure.data}


def test_the_tiles_sum_the_run_up(tmp_path):
    found = {tile.title: tile.value for tile in tiles(replayed(tmp_path)._tables)}
    # 480 us of kernels in a span of 580, with 144 at the roofline, for 2,000 tokens.
    assert (found["GPU time"], found["Idle"], found["Of roofline"]) == ("480.0 us", "17%", "30%")
    assert found["Decode tokens/s"] == "3,448,276"


def test_no_fraction_speaks_for_a_run_that_is_mostly_unmodelled(tmp_path):
    report = report_of(tmp_path, [*mm(1000, 1000, 1000, 1, 10, 40), api(2, 20), kernel("k", 2, 50, 60)])
    (tile,) = (tile for tile in tiles(report._tables) if tile.title == "Of roofline")
    assert (tile.value, tile.note) == ("-", "only 40.0% of the time has one")


def test_the_roofline_plot_puts_ops_under_their_roof(tmp_path):
    compute, bandwidth = roofline_figures(two_ops(tmp_path)._tables, 10)
    assert (series(compute)["GEMM"]["x"], series(compute)["GEMM"]["y"]) == ([333.3], [25])
    ridges = {(each["x"][1], each["y"][1]) for each in compute.data if "lines" in each["mode"]}
    assert (100, 100) in ridges  # 100 TFLOP/s over 1 TB/s
    assert compute.layout["xaxis"]["type"] == compute.layout["yaxis"]["type"] == "log"
    assert (series(bandwidth)["elementwise"]["x"], series(bandwidth)["elementwise"]["y"]) == ([4e6], [200])


def test_the_timeline_has_each_step_s_time_by_category(tmp_path):
    by_step, over_time = timeline_figures(replayed(tmp_path)._tables)
    heights = {name: each["y"] for name, each in series(by_step).items()}
    assert heights == {"GEMM": [0.24, 0.12], "elementwise": [0.06, 0.06], "wall time": [0.4, 0.18]}
    bar_us = 580 / 200
    assert sum(filter(None, series(over_time)["GEMM"]["y"])) / 100 * bar_us == pytest.approx(360, abs=0.1)


def test_the_page_refers_to_no_other_file(tmp_path):
    (path,) = replayed(tmp_path).write(tmp_path / "out", formats=["html"])
    markup = re.sub(r"<script>.*?</script>", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    assert {target[0] for target in re.findall(r'(?:src|href)="(?!data:)([^"]+)', markup)} == {"#"}


@pytest.mark.parametrize("package", ["jinja2", "plotly.offline"])
def test_a_missing_extra_gets_the_command_that_installs_it(tmp_path, monkeypatch, package):
    for module in ("html", "pages.page"):
        monkeypatch.delitem(sys.modules, f"tracelens_graph.render.{module}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(TraceError, match=re.escape('pip install ".[html]"')):
        two_ops(tmp_path).write(tmp_path / "out", formats=["csv", "html"])
    assert not (tmp_path / "out").exists()
