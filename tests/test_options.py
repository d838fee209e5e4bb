import inspect
import os

import pytest

from tracelens_graph import analyze, analyze_many
from tracelens_graph.cli.compare import compare
from tracelens_graph.cli.report import report
from tracelens_graph.options import Options, portable


@pytest.mark.parametrize("name", Options.__annotations__)
def test_a_field_is_a_keyword_with_help_and_a_flag(name):
    parameter = inspect.signature(analyze).parameters[name]
    assert (parameter.kind, parameter.default) == (parameter.KEYWORD_ONLY, None)
    assert f"\n{name}: " in analyze.__doc__
    for command in (report, compare):
        assert name in [flag.name for flag in command.params]


def test_a_mistyped_option_is_refused_before_any_work(tmp_path):
    with pytest.raises(TypeError, match="'devise'"):
        analyze("absent.json", devise="H200")
    with pytest.raises(TypeError, match="'devise'"):
        analyze_many("absent.json", tmp_path / "out", devise="H200")
    assert not (tmp_path / "out").exists()


def test_only_paths_are_made_absolute_for_workers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("h100", "decode", "src"):
        os.mkdir(folder)
    options = portable({"device": "h100", "phase": "decode", "sources": iter(["src"])})
    assert options == {"device": "h100", "phase": "decode", "sources": [str(tmp_path / "src")]}
