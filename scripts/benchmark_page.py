"""Measures how long report.html takes to open, for the demo and for a large trace: benchmark_page.py [MEGABYTES]

It needs what `make test-browser` does.
"""

import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from benchmark_trace import Load, write  # noqa: E402

from tests.browser import browser  # noqa: E402
from tests.reports import quietly  # noqa: E402


def seconds_to_open(tab, page):
    """Return the time from asking for the page until its plots are drawn."""
    start = perf_counter()
    tab.open(page)
    return perf_counter() - start


def main():
    load = Load(int(sys.argv[1]) if sys.argv[1:] else 1000, names=400, graphs=50)  # more ops than the page holds
    with tempfile.TemporaryDirectory() as scratch:
        traces = {"demo": ROOT / "tracelens_graph/demo", f"{load.megabytes} MB": write(load, Path(scratch, "trace"))}
        pages = {name: quietly(trace).write(Path(scratch, name), formats="html")[0] for name, trace in traces.items()}
        for program in ("chromium", "firefox"):
            with browser(program) as tab:
                rounds = [[seconds_to_open(tab, page) for page in pages.values()] for _ in range(3)]
            for (name, page), seconds in zip(pages.items(), zip(*rounds, strict=True), strict=True):
                print(f"{program}, {name}: {median(seconds):.2f} s for a page of {page.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
