import inspect
import os

import pytest

from tracelens_graph import TraceError, analyze, analyze_many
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


@pytest.mark.parametrize("value", [True, 2j, [object()]], ids=["bool", "complex", "list"])
@pytest.mark.parametrize("name", Options.__annotations__)
def test_a_value_of_the_wrong_type_is_refused_by_its_options_name(name, value):
    with pytest.raises(TraceError, match=name):
        analyze("absent.json", **{name: value})


@pytest.mark.parametrize("name", ["context_length", "step_time_us"])
def test_text_is_no_number(name):
    with pytest.raises(TraceError, match=f"{name}: expected a number, not the str '4096'"):
        analyze("absent.json", **{name: "4096"})


@pytest.mark.parametrize("executor", [0, "2", 2.5])
def test_an_executor_that_is_none_is_refused(tmp_path, executor):
    with pytest.raises(TraceError, match="executor: expected"):
        analyze_many("absent.json", tmp_path, executor)
