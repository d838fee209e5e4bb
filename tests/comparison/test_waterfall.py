"""The steps of compare.html's waterfall, and its verdict."""

import re

import pytest

from tests.cli.running import run
from tests.comparison.runs import reports, steps, traces
from tests.reports import GEMM, RELU, rocm_replay
from tracelens_graph import compare
from tracelens_graph.comparison.waterfall import waterfall


def test_gaps_inside_replays_get_a_step_so_that_it_adds_up(tmp_path):
    before, after = rocm_replay(1, 0, [(GEMM, 100), (RELU, 20)]), rocm_replay(1, 0, [(GEMM, 70), (RELU, 25)], gap=4)
    comparison = compare(*reports(tmp_path, before, after))
    table = waterfall(comparison, comparison.categories, "category")
    assert list(table.name) == ["Before", "GEMM", "elementwise", "gaps and overlap", "After"]
    assert list(table.end_us) == pytest.approx([120, 90, 95, 99, 99])
    assert list(table.start_us[1:-1]) == pytest.approx([120, 90, 95])


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [(steps(2), [], "Inconclusive"), ([], [], "Inconclusive"), (steps(2), steps(2), "About the same")],
)
def test_the_page_claims_no_change_that_is_not_there(tmp_path, before, after, verdict):
    result = run("compare", *traces(tmp_path, before, after), "-o", tmp_path / "out", "--format", "html,xlsx")
    assert result.exit_code == 0 and (tmp_path / "out/compare.xlsx").is_file()
    assert f">{verdict}</h2>" in (tmp_path / "out/compare.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("after_us", "verdict"), [(150, "Slower"), (50, "Faster")])
def test_the_page_says_which_way_the_time_changed(tmp_path, after_us, verdict):
    before, after = (rocm_replay(1, 0, [(GEMM, time_us), (RELU, 20)]) for time_us in (100, after_us))
    run("compare", *traces(tmp_path, before, after), "-o", tmp_path / "out", "--format", "html")
    page = (tmp_path / "out/compare.html").read_text(encoding="utf-8")
    assert f">{verdict}</h2>" in page
    assert re.search(rf"needs 120(\.0+)? .s before and {after_us + 20}(\.0+)? .s after", page)
