"""`tracelens-graph snapshot`."""

import shlex
import signal
import sys
from pathlib import Path

import click

from tracelens_graph.base.snapshots import SnapshotFacts
from tracelens_graph.base.text import counted, printable
from tracelens_graph.cli.record import tell
from tracelens_graph.record.injected.tracelens_recorder.control import Request
from tracelens_graph.record.snapshot import take_snapshot

_CUT_SHORT = {
    "idle": "the load stopped",
    "capture": "the program began to capture a graph",
    "profiler": "the program's own profiler started",
    "exit": "the program ended",
}


@click.command(short_help="Profile a recorded server now.")
@click.argument("recording", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--steps", type=click.IntRange(1), default=20, metavar="N", show_default=True, help="Profile N steps.")
@click.option(
    "--timed-steps",
    type=click.IntRange(0, 200),
    default=Request._field_defaults["timed_steps"],
    metavar="N",
    show_default=True,
    help="First time N like steps without the profiler. With 0 the profile begins at once, prefill included.",
)
@click.option(
    "--timeout",
    type=click.IntRange(1),
    default=120,
    metavar="SECONDS",
    show_default=True,
    help="Give up when nothing has happened for this long.",
)
def snapshot(recording: Path, steps: int, timed_steps: int, timeout: int) -> None:
    """Profile the next steps of the server that `record -o DIR` is running, on every rank, and print the files.

    In a program that is neither vLLM nor SGLang, each graph replay counts as a step. The exit status is 1 if a
    process failed to save its profile while others did.
    """
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the request is withdrawn
    taken = take_snapshot(recording, steps=steps, timed_steps=timed_steps, timeout=timeout, tell=tell)
    for path in taken.profiles:
        click.echo(printable(str(path)))
    outcomes = dict.fromkeys(_outcome(facts, steps) for facts in taken.profiles.values())
    processes = counted(len(taken.profiles), "process", "processes")
    tell(f"snapshot {taken.folder.name}, from {processes}: {'; '.join(outcomes)}")
    if step_time := next(iter(taken.profiles.values())).step_time:
        tell(step_time.describe())
    for reason in taken.left_out:
        tell(reason)
    tell(f"next: tracelens-graph report {shlex.quote(str(recording))} -o OUT")
    sys.exit(0 if taken.is_whole else 1)


def _outcome(facts: SnapshotFacts, asked: int) -> str:
    if facts.steps is None:
        done = f"{counted(facts.replays, 'graph replay')} of a program that is no known server"
    else:
        done = f"{counted(facts.steps, 'step')} of {facts.server} {facts.release}"
    return f"{done}, not {asked}, since {_CUT_SHORT[facts.ended]}" if facts.ended in _CUT_SHORT else done
