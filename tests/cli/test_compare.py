import pytest

from tests.batch.commands import column, contents
from tests.builders import kernel
from tests.cases import case_folder
from tests.cli.running import run
from tests.comparison.runs import steps, traces


def compare(folder, before, after, *options):
    return run("compare", *traces(folder, before, after), "-o", folder / "out", *options)


@pytest.mark.parametrize(
    ("options", "status"),
    [([], 0), (["--fail-above", "10"], 0), (["--fail-above", "9.9%"], 1), (["--fail-above", "-5"], 1)],
)
def test_the_gate_judges_the_time_per_step(tmp_path, options, status):
    result = compare(tmp_path, steps(4), steps(2, gemm_us=112), *options)
    assert result.exit_code == status and "Kernel time per step: 120.0 us -> 132.0 us (+10.0%)" in result.output
    assert column(tmp_path / "out/categories.csv", "delta_us") == ["12.0", "0.0"]
    assert column(tmp_path / "out/after/categories.csv", "time_us") == ["224.0", "40.0"]


@pytest.mark.parametrize(
    ("before", "after", "options"),
    [(steps(2), [], []), ([], steps(2), []), ([], [], []), (steps(2), steps(2), ["--kernels", "no_such_kernel"])],
)
def test_the_gate_never_passes_on_nothing(tmp_path, before, after, options):
    result = compare(tmp_path, before, after, "--fail-above", 5, *options)
    assert result.exit_code == 2 and "cannot judge" in result.output and "Passed" not in result.output
    ungated = compare(tmp_path, before, after, *options)
    assert ungated.exit_code == 0 and "inconclusive" in ungated.output


@pytest.mark.parametrize("limit", ["nan", "inf", "five", ""])
def test_a_limit_must_be_a_number(tmp_path, limit):
    result = compare(tmp_path, steps(1), steps(1), "--fail-above", limit)
    assert result.exit_code == 2 and "is not a percentage" in result.output


@pytest.mark.parametrize("options", [[], ["--jobs", 1]])
def test_a_broken_run_gets_one_line_and_the_earlier_comparison_stays(tmp_path, options):
    compare(tmp_path, steps(1), steps(1))
    earlier, (before, after) = contents(tmp_path / "out"), traces(tmp_path, steps(2), [])
    after.write_text("<html>")
    result = run("compare", before, after, "-o", tmp_path / "out", *options)
    assert (result.exit_code, len(result.output.splitlines()), result.output.count("two.json")) == (2, 1, 1)
    assert contents(tmp_path / "out") == earlier


def test_a_folder_of_several_traces_is_refused(tmp_path):
    before, _ = traces(tmp_path, steps(1), steps(1))
    result = run("compare", before, tmp_path, "-o", tmp_path / "out")
    assert result.exit_code == 2 and "holds 2 traces" in result.output and not (tmp_path / "out").exists()


def test_each_run_can_have_its_own_capture(tmp_path):
    demo = case_folder("serving")
    result = run("compare", demo, demo, "-o", tmp_path, "--no-capture", "--after-capture", demo / "capture")
    assert result.exit_code == 0 and "(+0.0%)" in result.output
    linked = [
        "capture_link" in column(tmp_path / side / "coverage.csv", "shape_provenance") for side in ("before", "after")
    ]
    assert linked == [False, True]


def test_names_stay_text(tmp_path):
    name = "=[red]\x1b]0;title\x07"
    result = compare(tmp_path, [kernel(name, 1, 0, 5)], [kernel(name, 1, 0, 9)])
    assert "[red]" in result.output and "\x1b" not in result.output
    assert column(tmp_path / "out/ops.csv", "after_kernel") == ["'=[red]\\x1b]0;title\\x07"]
