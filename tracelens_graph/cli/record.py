"""`tracelens-graph record`."""

import json
import math
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.decorators import FC

from tracelens_graph.base.text import printable
from tracelens_graph.record import agent as agents
from tracelens_graph.record import session
from tracelens_graph.record.injected.tracelens_recorder.settings import VARIABLES, Settings, split_list
from tracelens_graph.record.plan import Plan, make_plan

_DEFAULTS = Settings("")
_RESULT_VERSION = 1
_UNDER_NSYS = (
    "nsys and the recorder both need CUPTI, which serves one profiler at a time. Record in a run of its own, and pass "
    "that folder to `report` with --capture."
)


def _listed(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    return split_list(",".join(values))


def _not_nan(_: click.Context, __: click.Parameter, value: float) -> float:
    if math.isnan(value):
        raise click.BadParameter("expected a number from 0 to 1")
    return value


class _ListText(click.types.StringParamType):
    envvar_list_splitter = ","


def _setting(flag: str, field: str, **traits: Any) -> Callable[[FC], FC]:
    """An option for one of the recorder's settings, whose variable is its default."""
    return click.option(flag, field, envvar=VARIABLES[field], default=getattr(_DEFAULTS, field), **traits)


def _list_setting(flag: str, field: str, metavar: str, text: str) -> Callable[[FC], FC]:
    return _setting(flag, field, type=_ListText(), multiple=True, callback=_listed, metavar=metavar, help=text)


def _count_setting(flag: str, field: str, text: str) -> Callable[[FC], FC]:
    return _setting(flag, field, type=click.IntRange(0), metavar="N", show_default=True, help=text)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-o", "--output", required=True, type=click.Path(file_okay=False, path_type=Path), help="Record here.")
@_count_setting("--profile-replays", "profile_replays", "Profile N graph replays, for `report DIR`.")
@_count_setting("--skip-replays", "skip_replays", "Let N replays pass first.")
@_setting("--count-experts", "count_experts", is_flag=True, help="Count the experts that each MoE layer uses.")
@_list_setting("--target", "targets", "ID|MODULE:ATTR", "A launcher to record; repeated, or with commas.")
@_setting("--registry", "registries", type=click.Path(dir_okay=False), multiple=True, help="A further file of targets.")
@_setting("--trace-all", "trace_all", is_flag=True, help="Also find launchers in the modules that are imported.")
@_list_setting("--trace-package", "trace_packages", "NAME", "Like --trace-all, but look only in this package.")
@_list_setting("--kernels", "kernels", "GLOBS", "Record only the launchers with these names.")
@_setting(
    "--sample-rate",
    "sample_rate",
    type=click.FloatRange(0, 1),
    callback=_not_nan,
    metavar="R",
    show_default=True,
    help="The share of calls that get a workload record.",
)
@_count_setting("--max-records", "max_records", "The most workload records of one process.")
@_setting("--stacks/--no-stacks", "stacks", help="Python stacks in all captures, or none; by default where cheap.")
@click.option("--agent", metavar="COMMAND", help="Ask this command for targets in place of the missed ones.")
@click.option("--disable-cuda-graph", "eager", is_flag=True, help="Add vLLM's or SGLang's flags for that.")
@click.option("--server-version", metavar="X.Y", help="The SGLang release, for those flags, where it is not found.")
@click.option("--summarize", is_flag=True, help="Run nothing; sum up the recording that is in the folder.")
@click.option("--dry-run", is_flag=True, help="Print the plan; run and write nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON; the program's output goes to stderr.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def record(
    output: Path,
    agent: str | None,
    eager: bool,
    server_version: str | None,
    summarize: bool,
    dry_run: bool,
    as_json: bool,
    command: tuple[str, ...],
    **options: Any,
) -> None:
    """Run COMMAND, and record its graph captures and its launchers' shapes.

    \b
    tracelens-graph record -o run -- vllm serve MODEL
    tracelens-graph snapshot run --steps 20
    tracelens-graph report run -o out
    """
    if summarize and (command or dry_run):
        raise click.UsageError("--summarize takes no command and no --dry-run.")
    if not (summarize or command):
        raise click.UsageError("Give the command to record after `--`.")
    if options["skip_replays"] and not options["profile_replays"]:
        raise click.UsageError("--skip-replays needs --profile-replays.")
    settings = Settings(str(output), **options)
    settings = settings._replace(trace_all=settings.trace_all or bool(settings.trace_packages))
    agent_command = [] if agent is None else agents.parse_command(agent)
    if summarize:
        result = session.sum_up_folder(output, [Path(path) for path in settings.registries], agent_command, tell)
    else:
        if "NSYS_PROFILING_SESSION_ID" in os.environ or Path(command[0]).name == "nsys":
            tell(_UNDER_NSYS)
        plan = make_plan(list(command), settings, eager=eager, server_version=server_version, dry_run=dry_run)
        if not dry_run:
            result = session.carry_out(plan, agent_command, tell, keep_stdout_free=as_json)
        elif as_json:
            result = plan.document()
        else:
            _print_plan(plan)
            return
    if as_json:
        click.echo(json.dumps({"version": _RESULT_VERSION, **result}))
    sys.exit(result.get("exit_status", 0))


def tell(message: str) -> None:
    click.echo(f"tracelens-graph: {printable(message)}", err=True)


def _print_plan(plan: Plan) -> None:
    asked = [target.id for target in plan.targets if target.asked]
    others = len(plan.targets) - len(asked)
    lines = [
        f"folder: {plan.folder}",
        f"targets: {', '.join([*asked, *([f'{others} of the registry'] if others else []), 'Triton launches'])}",
        *(f"variable: {name}={shlex.quote(value)}" for name, value in plan.variables.items()),
        *(f"file: {plan.folder / name}" for name in plan.files),
        *(f"note: {note}" for note in plan.notes),
        f"command: {shlex.join(plan.command)}",
    ]
    click.echo("\n".join(map(printable, lines)))
