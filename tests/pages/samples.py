"""Pages that the tests share. Each is written once."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.batch.jobs import events_of, run_job, write_ranks
from tests.builders import api, eager, kernel
from tests.cases import case_folder
from tests.cli.running import run
from tests.comparison.runs import traces
from tests.render.samples import MARKUP, with_markup
from tests.reports import GEMM, RELU, case_report, decode, mm, relu, report_of

# They differ only past their 2,000th character.
LONG_NAMES = [f"void long_kernel<{'Tile<1>, ' * 250}{stages} stages, {'Tail, ' * 50}0>(int)" for stages in (2, 3)]
_SCRATCH = TemporaryDirectory()


def page(write):
    """Make a function of a new folder into one that takes nothing, and runs once."""

    @cache
    def written():
        (folder := Path(_SCRATCH.name, write.__name__)).mkdir()
        return write(folder)

    return written


def html_of(report, folder):
    return report.write(folder / "out", formats=["html"])[0]


@page
def many_ops(folder):
    """The ops by time:

    0, 1:  GEMMs of 2e9 FLOPs in 400 and 399 us, whose dots coincide. The second has a split-K helper.
    2, 3:  kernels with no op and long, similar names.
    4-43:  ReLUs of 100 to 61 us. Only the last is far enough from its roofline to be a finding.
    """
    events = [*mm(1000, 1000, 1000, 1, 10, 400), *eager("aten::mm", [[1000, 1000]] * 2, f"{GEMM}2", 2, 410, 389)]
    events += [api(3, 409, 0.1), kernel("void cublasLt::splitKreduce_kernel<32, 16, int>(float*)", 3, 799, 10)]
    for at, name in enumerate(LONG_NAMES):
        events += [api(4 + at, 800 + 150 * at), kernel(name, 4 + at, 809 + 150 * at, 150 - at)]
    start = 1108
    for at, time_us in enumerate(range(100, 60, -1)):
        events += relu(249_000 * time_us if time_us > 61 else 1000, 10 + at, start, time_us)
        start += time_us
    return html_of(report_of(folder, events), folder)


@page
def server(folder):
    return html_of(case_report("vllm_llama_breakable_recorded"), folder)


@page
def markup(folder):
    return html_of(with_markup(folder), folder)


@page
def empty(folder):
    return html_of(report_of(folder, []), folder)


@page
def comparison(folder):
    """The GEMM goes from 100 to 130 us, the ReLU from 20 to 10, a sort of 7 us goes, and an op of 5 us comes."""

    def step(gemm_us, relu_us, *other):
        work = [*mm(8, 64, 64, 1, 10, gemm_us), *eager("aten::relu", [[512]], RELU, 2, 300, relu_us)]
        return [decode(8, 0, 900), *work, *other]

    before = step(100, 20, *eager("aten::sort", [[9]], "radixSortKVInPlace", 3, 500, 7))
    after = step(130, 10, *eager(MARKUP[0], [[7]], LONG_NAMES[0], 3, 500, 5))
    run("compare", *traces(folder, before, after), "-o", folder / "out", "--format", "html", "--fail-above", 5)
    return folder / "out/compare.html"


@page
def sweep(folder):
    case = case_folder("vllm_gpt_oss_stock")
    run(
        "project",
        case,
        "--model-config",
        case,
        "--requests",
        "8,64",
        "--device",
        "H100,H200",
        "--plot",
        folder / "a.html",
    )
    return folder / "a.html"


@page
def ranks(folder):
    """Rank 1 comes 200 and 300 us late to two collectives of 40 us. A third file is empty."""
    write_ranks(folder / "job #1", map(events_of, run_job([[100, 300], [400, 700]])))
    (broken := folder / "job #1/<b>broken.json").write_text("")
    run("report", broken.parent, broken, "-o", folder / "out", "--format", "html")
    return folder / "out/summary.html"
