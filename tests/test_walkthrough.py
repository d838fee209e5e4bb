"""docs/walkthrough.md shows what its commands print."""

import re
import shlex
from pathlib import Path

import pytest

from tests.cli.running import run

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/walkthrough.md").read_text(encoding="utf-8")
COMMANDS = re.findall(r"```sh\ntracelens-graph (.*)\n```\n\n```\n([\s\S]*?)```", PAGE)


@pytest.mark.parametrize("step", range(3))
def test_a_command_prints_the_lines_below_it(tmp_path, monkeypatch, step):
    command, shown = COMMANDS[step]
    monkeypatch.chdir(ROOT)
    arguments = [str(tmp_path) if word.startswith("out/") else word for word in shlex.split(command)]
    result = run(*arguments)
    assert result.exit_code == 0
    assert [line for line in shown.splitlines() if line != "..." and line not in result.output] == []
