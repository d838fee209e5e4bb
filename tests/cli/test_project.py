import pandas as pd
import pytest

from tests.cases import case_folder
from tests.cli.running import run
from tests.reports import quietly
from tracelens_graph import project
from tracelens_graph.cli.numbers import split_numbers
from tracelens_graph.projection.plot import curves

CASE = case_folder("vllm_gpt_oss_stock")
SHAPED = (CASE, "--model-config", CASE, "--measured-context-length", 1665)


@pytest.fixture(scope="module")
def report():
    return quietly(CASE, model_config=CASE, context_length=1665)


def test_one_projection_shows_time_memory_ops_and_assumptions(report):
    result = run("project", *SHAPED, "--context-length", 8192)
    assert result.exit_code == 0
    for text in (f" {project(report, context_length=8192).gpu_us / 1000:.2f} ", "in 80 GiB", "attention", "Assumed"):
        assert text in result.output


def test_a_sweep_has_every_combination(report, tmp_path):
    table, plot = tmp_path / "new/sweep.csv", tmp_path / "sweep.html"
    values = ("--requests", "8, 64", "--requests", 20_000, "--device", "H100,h200")
    assert run("project", *SHAPED, *values, "-o", table, "--plot", plot).exit_code == 0
    rows = pd.read_csv(table)
    assert rows.device.tolist() == ["H100 SXM"] * 3 + ["H200"] * 3
    assert rows.requests.tolist() == [8, 64, 20_000] * 2
    assert rows.fits.tolist() == [True, True, False] * 2
    assert rows.gpu_us[4] == pytest.approx(project(report, requests=64, device="H200").gpu_us)
    page = plot.read_text(encoding="utf-8")
    assert "GPU H200" in page and "<title>What if: gpt_oss · vllm_gpt_oss_stock" in page
    assert """"Content-Security-Policy" content="default-src 'none';""" in page


@pytest.mark.parametrize(
    ("text", "flag", "note"),
    [
        ("128, 512", "--context-length", ""),
        ("128,256,512,1024", "--context-length", ""),
        ("512,1024", "--context-length", ""),
        ("8,32,128", "--requests", ""),
        ("1,536", "--requests", "is read as two values: write 1536 for one number"),
    ],
)
def test_a_likely_list_is_taken_as_one(capsys, text, flag, note):
    assert split_numbers(text, flag) == text.split(",")
    said = capsys.readouterr().err
    assert note in said and bool(said) == bool(note)


def test_the_plot_has_a_curve_along_the_requests_for_each_gpu(report):
    sweep = [project(report, device=gpu, requests=count) for gpu in ("H100", "H200") for count in (20_000, 8)]
    first, second = curves(sweep)
    assert (first["name"], second["name"]) == ("GPU H100 SXM", "GPU H200")
    assert first["text"] == ["8", "20,000"]
    assert first["y"][0] == pytest.approx(8 / first["x"][0] * 1000, rel=1e-2)
    assert first["marker"]["symbol"] == ["circle", "x"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "needs shapes"),
        (("--requests", "8,many"), "'many' is not a valid integer"),
        (("--context-length", "4,096"), "write 4096"),
        (("--context-length", "8,192"), "8,192 is ambiguous, since a comma separates values: write 8192 for one"),
        (("--context-length", "1024,16,384"), "write 16384"),
        (("--context-length", "8.192"), "thousands separator; write 8192"),
        (("--requests", "1,024"), "write 1024"),
        (("--measured-context-length", "1,665"), "thousands separator; write 1665"),
        (("--tokens", "1,024"), "thousands separator; write 1024"),
        (("--steps", "1,000"), "without a thousands separator"),
        (("--weights", "fp3"), "weights: 'fp3' is not one of"),
        (("-o", "config.json"), "not the name of a .csv file"),
    ],
)
def test_bad_input_ends_with_its_cause(arguments, message):
    result = run("project", CASE, *arguments)
    assert result.exit_code == 2
    assert message in result.output
