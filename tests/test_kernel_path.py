"""docs/kernel-path.md shows the figures that the demo gives."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.filterwarnings("ignore:This report rests on")
def test_the_page_s_program_gives_the_page_s_row(monkeypatch):
    page, found = (ROOT / "docs/kernel-path.md").read_text(encoding="utf-8"), {}
    monkeypatch.chdir(ROOT)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], found)
    shown = dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", page.partition("## 7.")[2], re.MULTILINE))
    values = {name: f"{value:.2f}" if isinstance(value, float) else str(value) for name, value in found["row"].items()}
    assert len(shown) == 8 and shown.items() <= values.items()
    assert f'"name": "{found["kernel"].name}"' in page
