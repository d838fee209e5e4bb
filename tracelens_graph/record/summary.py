"""From a recording to `workload_ranges.json`, `target_kernel_tensor_shapes.json` and `summary.md`."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tracelens_graph.base import workload_ranges
from tracelens_graph.base.atomic import write_text
from tracelens_graph.base.text import counted, printable
from tracelens_graph.record import folder
from tracelens_graph.record.missed import Miss
from tracelens_graph.record.recording import LoggedArgument, LoggedLauncher, LoggedTensor, Recording

SHAPES_VERSION = 1
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$!]|(?<![^\W_])_|_(?![^\W_])")


def write_files(output: Path, recording: Recording, missed: Sequence[Miss]) -> None:
    launchers = recording.named_launchers()
    ranges = workload_ranges.WorkloadRanges()
    for name, launcher in launchers.items():
        for (arguments, grid), calls in launcher.workloads.items():
            ranges.add(name, _range_arguments(arguments, grid), calls)
    write_text(output / folder.RANGES, ranges.to_json())
    write_text(output / folder.SHAPES, json.dumps(_shapes_document(launchers), indent=1) + "\n")
    write_text(output / folder.SUMMARY, "\n".join(_markdown(recording, ranges.document()["kernels"], missed)))


def headline(recording: Recording) -> str:
    calls = sum(launcher.workloads.total() for launcher in recording.launchers.values())
    parts = [
        f"{counted(calls, 'call')} of {counted(len(recording.launchers), 'launcher')}",
        counted(sum(bool(event.file) for event in recording.of("capture")), "graph capture"),
    ]
    if recording.snapshots:
        parts.append(counted(len(recording.snapshots), "snapshot"))
    if replay_profiles(recording) or not recording.snapshots:
        parts.append(counted(sum(replay_profiles(recording).values()), "profiled replay"))
    return f"{', '.join(parts)} from {counted(len(recording.of('start')), 'process', 'processes')}"


def replay_profiles(recording: Recording) -> dict[str, int]:
    """The number of replays in each file. A later profile of a process has replaced an earlier one."""
    return {str(event.file): event.replays for event in recording.of("replay_profile")}


def notes(recording: Recording) -> Iterator[str]:
    """Yield a sentence for each thing that the recording lacks."""
    starts, captures = recording.of("start"), recording.of("capture")
    if not starts:
        yield (
            "nothing was recorded: no process of Python 3.10 or later imported torch or a target, or PYTHONPATH did "
            "not reach it (python -I, -E or -S, sudo, ssh, a container, a script that sets it anew)"
        )
        return
    settings = starts[0].settings
    if 0 < settings.sample_rate < 1:
        yield f"the calls are a sample at rate {settings.sample_rate:g}, so the ranges may lack rare sizes"
    if capped := len(recording.of("capped")):
        processes = counted(capped, "process", "processes")
        yield f"{processes} reached --max-records {settings.max_records}, so the ranges lack later calls"
    if recording.of("serving"):
        yield (
            "the server's calls have records only up to its first graph capture, and are not counted while it serves; "
            "--disable-cuda-graph records the sizes of real requests"
        )
    if by_program := sum(event.by_program for event in captures):
        yield f"the program's own profiler took {counted(by_program, 'capture')}; give its trace to `report --capture`"
    if lost := sum(not (event.file or event.by_program) for event in captures):
        yield f"{counted(lost, 'capture')} could not be profiled"
    profiled = replay_profiles(recording)
    if settings.profile_replays and not profiled:
        yield (
            "no replays were profiled: too few graphs were replayed, a server had too few requests, or the process "
            "was killed before the last"
        )
    elif settings.profile_replays > min(profiled.values(), default=settings.profile_replays):
        yield f"a profile has only {min(profiled.values())} of the {settings.profile_replays} replays asked for"
    if recording.unreadable_lines:
        yield f"{counted(recording.unreadable_lines, 'line')} could not be read; a killed process can cut its last"


def _range_arguments(arguments: Iterable[LoggedArgument], grid: Sequence[int | None] | None) -> Iterator[Any]:
    for argument in arguments:
        yield from (workload_ranges.Argument(item.name, item.shape, item.dtype) for item in argument.each_tensor())
        if argument.value is not None:
            yield workload_ranges.Argument(argument.name, value=argument.value)
    for axis, size in enumerate(grid or ()):
        yield workload_ranges.Argument(f"grid.{axis}", value=size)


def _shapes_document(launchers: Mapping[str, LoggedLauncher]) -> dict[str, Any]:
    document: dict[str, Any] = {"version": SHAPES_VERSION, "targets": {}, "discovered": {}}
    for name, launcher in launchers.items():
        calls: Counter[tuple[LoggedTensor, ...]] = Counter()
        grids: defaultdict[tuple[LoggedTensor, ...], dict[object, None]] = defaultdict(dict)
        for (arguments, grid), count in launcher.workloads.items():
            tensors = tuple(tensor for argument in arguments for tensor in argument.each_tensor())
            calls[tensors] += count
            grids[tensors].update({grid: None} if grid else {})
        document["discovered" if launcher.discovered else "targets"][name] = {
            **describe_launcher(launcher),
            "shapes": [
                {"calls": count, "tensors": msgspec.to_builtins(tensors), "grids": list(grids[tensors])}
                for tensors, count in calls.most_common()
            ],
        }
    return document


def describe_launcher(launcher: LoggedLauncher) -> dict[str, Any]:
    recorded = launcher.workloads.total()
    return {"target": launcher.target, "kind": launcher.kind, "calls": launcher.calls, "recorded_calls": recorded}


def _markdown(recording: Recording, ranges: Mapping[str, Any], missed: Sequence[Miss]) -> Iterator[str]:
    yield f"# Recording\n\n{headline(recording)}.\n"
    if limits := [f"- {note[0].upper()}{note[1:]}." for note in notes(recording)]:
        yield "\n".join([*limits, ""])
    launchers = recording.named_launchers()
    for title, discovered in (("Launchers", False), ("Discovered launchers", True)):
        rows = [
            (name, it.target, it.kind, _calls_cell(it), it.workloads.total())
            for name, it in launchers.items()
            if it.discovered == discovered
        ]
        yield from _table(f"## {title}", ("Launcher", "Target", "Kind", "Calls", "Recorded"), rows)
    misses = [(miss.id, miss.reason, miss.detail) for miss in missed]
    yield from _table("## Missed targets", ("Target", "Reason", "Detail"), misses)
    yield from _table("## Profiles of replays", ("File", "Replays"), list(replay_profiles(recording).items()))
    if ranges:
        yield "## Arguments\n"
    for name, kernel in ranges.items():
        arguments = [(argument, *_range_cells(seen)) for argument, seen in kernel["arguments"].items()]
        title = f"### {_escape(name)}: {counted(kernel['distinct_workloads'], 'distinct call')}"
        yield from _table(title, ("Argument", "Type", "Range"), arguments)


def _calls_cell(launcher: LoggedLauncher) -> str:
    """Return the number of calls. For a killed process, which wrote no total, it is a lower bound."""
    return f"at least {max(launcher.workloads.total(), 1)}" if launcher.calls is None else str(launcher.calls)


def _range_cells(seen: Mapping[str, Any]) -> tuple[str, str]:
    spans = [f"({', '.join(map(_span, shape['min'], shape['max']))})" for shape in seen.get("shapes", ())]
    spans += [_span(seen["min"], seen["max"])] if "min" in seen else [str(value) for value in seen.get("values", ())]
    return ", ".join(seen.get("dtypes", ["scalar"])), ", ".join(spans)


def _span(least: float, most: float) -> str:
    return str(least) if least == most else f"{least} to {most}"


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    if rows:
        lines = [header, ["---"] * len(header), *([_escape(str(cell)) for cell in row] for row in rows)]
        yield "\n".join([title, "", *(f"| {' | '.join(line)} |" for line in lines), ""])


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
