"""The options that `report` and `compare` share. Those of the analysis are named after `analyze`'s arguments."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from tracelens_graph.render.formats import FORMATS

_Command = TypeVar("_Command", bound=Callable[..., Any])
_ANALYSIS_OPTIONS = (
    click.option(
        "--capture", metavar="PATH", help="Profile of the graphs' capture: a file or folder. [default: search]"
    ),
    click.option("--no-capture", is_flag=True, help="Use no capture, even one in or beside the trace."),
    click.option("--model-config", metavar="PATH", help="The model's config.json, for shapes without a capture."),
    click.option(
        "--tensor-parallel", type=int, metavar="N", help="That model's tensor parallel size. [default: trace]"
    ),
    click.option(
        "--expert-parallel", type=int, metavar="N", help="That model's expert parallel size. [default: trace]"
    ),
    click.option("--tokens", type=int, metavar="N", help="One graph's padded batch, where the trace gives none."),
    click.option("--kv-dtype", metavar="DTYPE", help="That model's KV cache dtype, such as fp8. [default: trace]"),
    click.option("--device", metavar="NAME|FILE", help="A GPU of the device table, or a TOML or JSON file of peaks."),
    click.option("--kernels", metavar="GLOBS", help="Show only these kernels: glob patterns with commas."),
    click.option("--rules", metavar="FILE", help="Extra kernel rules, tried first."),
    click.option("--sources", metavar="DIR", multiple=True, help="Search here for the kernels' source. Repeatable."),
    click.option("--context-length", type=float, metavar="N", help="Mean KV length, where the trace gives none."),
    click.option("--steps", metavar="RANGES", help="Only these steps, counted from 0: 3, 2-5, 10- or 1,4-6."),
    click.option("--phase", metavar="NAMES", help="Only steps of these phases: prefill, decode, mixed, draft, verify."),
)
_OPTIONS = (
    click.option(
        "-o", "--output", required=True, metavar="OUT", type=click.Path(path_type=Path), help="Folder to write."
    ),
    *_ANALYSIS_OPTIONS,
    click.option("--format", "formats", default="csv", metavar="NAMES", help=f"With commas: {', '.join(FORMATS)}."),
    click.option("--events", is_flag=True, help="Also write the events table."),
    click.option("--jobs", type=click.IntRange(min=1), metavar="N", help="Analyse N traces at a time."),
    click.option("--scheduler", metavar="ADDRESS", help="Analyse on this Dask cluster, whose workers see your files."),
)


def report_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def analysis_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments for `analyze`."""
    arguments = dict(options)
    if arguments.pop("no_capture"):
        if arguments["capture"]:
            raise click.UsageError("--capture and --no-capture exclude each other")
        arguments["capture"] = False
    return arguments
