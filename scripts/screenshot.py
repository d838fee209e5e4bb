"""Refreshes docs/report.png from the demo. Needs the extras `html` and `browser`, and Chromium."""

import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from tests.browser import chromium  # noqa: E402
from tests.reports import quietly  # noqa: E402

with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
    (path,) = quietly(ROOT / "tracelens_graph/demo").write(scratch, formats=["html"])
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.goto(path.as_uri())
    page.wait_for_selector("#timeline .point")
    plots = page.locator("#roofline").bounding_box()
    top = {"x": 0, "y": 0, "width": 1440, "height": plots["y"] + plots["height"] + 10}
    page.screenshot(path=ROOT / "docs/report.png", clip=top, full_page=True)
