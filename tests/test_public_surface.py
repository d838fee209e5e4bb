"""What was released stays: public_surface.json lists it, and entries are only ever added."""

import csv
import inspect
from pathlib import Path

import pytest

import perf_models
import tracelens_graph
from tests.batch.jobs import events_of, run_job, write_ranks
from tests.cases import case_folder, read_json
from tests.reports import quietly
from tracelens_graph import plugins
from tracelens_graph.cli.main import main
from tracelens_graph.plugins import blocks

RELEASED = read_json(Path(__file__).with_name("public_surface.json"))


def arguments(function):
    """A position is part of the promise, and so is a default: `0:trace`, `capture?`."""
    return [
        f"{at}:" * (each.kind <= each.POSITIONAL_OR_KEYWORD) + each.name + "?" * (each.default is not each.empty)
        for at, each in enumerate(inspect.signature(function).parameters.values())
    ]


def members(value):
    return [name for name in dir(value) if not name.startswith("_")]


def of_packages():
    for package in (tracelens_graph, perf_models, plugins):
        yield package.__name__, package.__all__
        for name in package.__all__:
            value = getattr(package, name)
            if inspect.isfunction(value) or hasattr(value, "__dataclass_fields__"):
                yield f"{name}()", arguments(value)


def of_commands():
    for name in main.list_commands(None):
        options = main.get_command(None, name).params
        yield (
            f"tracelens-graph {name}",
            [flag for each in options for flag in each.opts + each.secondary_opts if "-" in flag],
        )


def of_files(kind, paths):
    for path in paths:
        with path.open(encoding="utf-8", newline="") as file:
            yield f"{kind}: {path.name}", next(csv.reader(file))


def current(folder):
    report = quietly(case_folder("serving"))
    change, projection = tracelens_graph.compare(report, report), tracelens_graph.project(report)
    tracelens_graph.analyze_many(write_ranks(folder, [*map(events_of, run_job([[10, 30]] * 4))]), folder / "batch")
    found = {
        **dict(of_packages()),
        **dict(of_commands()),
        **{f"Plugin.{name}()": arguments(getattr(plugins.Plugin, name)) for name in members(plugins.Plugin)},
        blocks.__name__: blocks.__all__,
        "Report": members(tracelens_graph.Report),
        "Report.write()": arguments(report.write),
        "Report.tree": members(report.tree),
        "Report.tree node": members(report.tree.roots[0]),
        "compare() result": members(change),
        "project() result": members(projection),
        "project() result: ops": list(projection.ops.columns),
        **dict(of_files("report", report.write(folder / "report", events=True))),
        **dict(of_files("compare", change.write(folder / "compare"))),
        **dict(of_files("batch", (folder / "batch").glob("*.csv"))),
    }
    return {name: sorted(found[name]) for name in sorted(found)}


def lacking(listed, other):
    return {name: gone for name, entries in listed.items() if (gone := sorted({*entries} - {*other.get(name, ())}))}


@pytest.fixture(scope="module")
def surface(tmp_path_factory):
    return current(tmp_path_factory.mktemp("surface"))


def test_nothing_released_is_missing(surface):
    assert lacking(RELEASED, surface) == {}


def test_all_that_is_public_is_listed(surface):
    assert lacking(surface, RELEASED) == {}
