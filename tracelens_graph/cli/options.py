"""The flags that `report` and `compare` share. Those of the analysis are made from the fields of `Options`."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, cast

import click
from click.decorators import FC

from tracelens_graph.cli.numbers import Number
from tracelens_graph.options import FLAGS, SIDES, Options
from tracelens_graph.render.formats import FORMATS

CHANGEABLE = ("context_length", "device", "kv_dtype", "tensor_parallel")  # options that `project` can change


def report_options(command: FC) -> FC:
    options = (
        click.option(
            "-o", "--output", required=True, metavar="OUT", type=click.Path(path_type=Path), help="Folder to write."
        ),
        *map(_flag_for, FLAGS),
        click.option("--no-capture", is_flag=True, help="Use no capture, even one in or beside the trace."),
        click.option("--format", "formats", default="csv", metavar="NAMES", help=f"With commas: {', '.join(FORMATS)}."),
        click.option("--events", is_flag=True, help="Also write the events table."),
        click.option("--jobs", type=click.IntRange(min=1), metavar="N", help="Analyse N traces at a time."),
        click.option("--scheduler", metavar="ADDRESS", help="Analyse on this Dask cluster, which sees your files."),
    )
    for option in reversed(options):
        command = option(command)
    return command


def side_options(command: FC) -> FC:
    """Add the flags that set an option for one of `compare`'s two runs."""
    for field in reversed([field for field, flag in FLAGS.items() if flag.per_side]):
        for side in reversed(SIDES):
            command = _flag_for(field, side)(command)
    return command


def measured_options(command: FC) -> FC:
    """Add `project`'s flags that describe the trace. Those that it can also change begin with --measured."""
    for field in reversed(("capture", "model_config", "expert_parallel", "tokens", "steps", "rules", "plugins")):
        command = _flag_for(field)(command)
    for field in reversed(CHANGEABLE):
        command = _flag_for(field, "measured", f"Of the trace. {FLAGS[field].help}")(command)
    return command


def analysis_options(flags: Mapping[str, Any], side: str = "") -> Options:
    """Return the options that the flags set. With `side`, that side's own flags come first."""
    options = {field: flags[field] for field in FLAGS}
    if flags["no_capture"]:
        if flags["capture"]:
            raise click.UsageError("--capture and --no-capture exclude each other")
        options["capture"] = False
    return cast(Options, {field: flags.get(f"{side}_{field}") or value for field, value in options.items()})


def executor_for(flags: Mapping[str, Any]) -> AbstractContextManager[Any]:
    """Return a context that gives a Dask client, a number of workers, or None to work in this process."""
    if flags["scheduler"] is None:
        return nullcontext(flags["jobs"])
    if flags["jobs"]:
        raise click.UsageError("--jobs and --scheduler exclude each other")
    from tracelens_graph.batch.cluster import connected

    return connected(flags["scheduler"])


def _flag_for(field: str, side: str = "", own_help: str = "") -> Callable[[FC], FC]:
    flag = FLAGS[field]
    name = flag.name or field.replace("_", "-")
    text = f"As --{name}, for {side.upper()} alone." if side else flag.help + " Repeatable." * flag.repeatable
    names = (f"--{side}-{name}", f"{side}_{field}") if side else (f"--{name}", field)
    kind = str if flag.parse is str else Number(flag.parse)
    return click.option(*names, type=kind, metavar=flag.metavar, multiple=flag.repeatable, help=own_help or text)
