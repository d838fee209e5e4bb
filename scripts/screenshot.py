"""Refreshes docs/report.png from the demo. Needs the extras `html` and `browser`, and Chromium with its driver."""

import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from tests.browser import browser  # noqa: E402
from tests.reports import quietly  # noqa: E402

with tempfile.TemporaryDirectory() as scratch, browser("chromium") as tab:
    (path,) = quietly(ROOT / "tracelens_graph/demo").write(scratch, formats=["html"])
    (plot,) = tab.open(path, (1440, 900)).all("#roofline")
    tab.screenshot(ROOT / "docs/report.png", height=plot.rect["y"] + plot.rect["height"] + 10)
