"""One run of `record`: carry out the plan, then sum up the folder."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tracelens_graph.base.atomic import replacing
from tracelens_graph.base.errors import TraceError, describe_os_error
from tracelens_graph.base.text import counted
from tracelens_graph.record import agent, catalog, folder, running, summary
from tracelens_graph.record.folder import Tell
from tracelens_graph.record.injected.tracelens_recorder import registry
from tracelens_graph.record.missed import Miss, find_missed
from tracelens_graph.record.plan import Plan
from tracelens_graph.record.probing import Interpreter
from tracelens_graph.record.recording import Recording, read_recording


def carry_out(plan: Plan, agent_command: Sequence[str], tell: Tell, *, keep_stdout_free: bool) -> dict[str, Any]:
    """Run the program and sum up its recording. The result has its exit status even if summing up fails."""
    detached = plan.container is not None and plan.container.is_detached
    with contextlib.ExitStack() as stack:
        stack.enter_context(folder.recording_into(plan.folder, tell))
        (plan.folder / folder.CAPTURES).mkdir(exist_ok=True)
        for name, content in plan.files.items():
            with replacing(plan.folder / name) as file:
                file.write(content)
        if plan.container:
            stack.enter_context(folder.writable_by_anyone(plan.folder, restore=not detached))
        for note in plan.notes:
            tell(note)
        status = running.run(plan.command, plan.variables, keep_stdout_free=keep_stdout_free)
    result = {"exit_status": status, "command": plan.command, "folder": str(plan.folder)}
    if detached:
        tell(f"the container is detached; when it has ended, run: tracelens-graph record -o {plan.folder} --summarize")
        return result
    try:
        recording = read_recording(plan.folder)
        result |= _sum_up(plan.folder, recording, plan.targets, tell)
        _consult(agent_command, result, None if plan.container else _interpreter_of(recording), tell)
    except (TraceError, OSError) as error:
        result["error"] = describe_os_error(error) if isinstance(error, OSError) else str(error)
        tell(str(result["error"]))
    return result


def sum_up_folder(output: Path, registries: Sequence[Path], agent_command: Sequence[str], tell: Tell) -> dict[str, Any]:
    """Sum up a recording made by hand or in a detached container, with the targets that its processes were given."""
    recording = read_recording(output)
    if not recording.of("start"):
        raise TraceError(f"{output}: no recording here, since {folder.JOURNALS}/ has no readable JSONL file")
    copies = [path for path in [output / folder.LAUNCH / "registry.json"] if path.is_file()]
    names = [name for start in recording.of("start") for name in start.settings.targets]
    targets, _ = registry.choose(catalog.load([*copies, *registries]), names)
    result = {"folder": str(output), **_sum_up(output, recording, targets, tell)}
    _consult(agent_command, result, None, tell)  # the folder may be from elsewhere, so the Python it names is not run
    return result


def _sum_up(output: Path, recording: Recording, targets: Sequence[registry.Target], tell: Tell) -> dict[str, Any]:
    missed = find_missed(targets, recording)
    summary.write_files(output, recording, missed)
    launchers = recording.named_launchers()
    found = {name: summary.describe_launcher(launcher) for name, launcher in launchers.items()}
    result = {
        "processes": len(recording.of("start")),
        "launchers": {name: entry for name, entry in found.items() if not launchers[name].discovered},
        "discovered": {name: entry for name, entry in found.items() if launchers[name].discovered},
        "missed": [miss._asdict() for miss in missed],
        "captures": [event.file for event in recording.of("capture") if event.file],
        "replay_profiles": summary.replay_profiles(recording),
        "snapshots": [str(path.relative_to(output)) for path in recording.snapshots],
        "notes": list(summary.notes(recording)),
    }
    _tell_outcome(output, recording, missed, tell)
    return result


def _tell_outcome(output: Path, recording: Recording, missed: Sequence[Miss], tell: Tell) -> None:
    tell(f"recorded {summary.headline(recording)}; see {output / folder.SUMMARY}")
    for note in summary.notes(recording):
        tell(note)
    if discovered := sum(launcher.discovered for launcher in recording.launchers.values()):
        tell(f"--trace-all found {counted(discovered, 'launcher')}, which the summary lists apart")
    for miss in missed:
        if miss.asked:
            tell(f"missed {miss.id}: {miss.reason} ({miss.detail})")
    if defaults := sum(not miss.asked for miss in missed):
        tell(f"{counted(defaults, 'target')} of the registry had no calls; the summary says why")
    if summary.replay_profiles(recording) or recording.snapshots:
        tell(f"next: tracelens-graph report {output} -o OUT")
    elif any(event.file for event in recording.of("capture")):
        tell(f"next: tracelens-graph report TRACE --capture {output / folder.CAPTURES} -o OUT")
        tell("TRACE is the program's own profile of this run; if it has none, use `snapshot` while it runs")


def _interpreter_of(recording: Recording) -> Interpreter:
    """Return the program's Python, with its module search path."""
    starts = [start for start in recording.of("start") if Path(start.python).is_file()]
    return Interpreter(starts[0].python, starts[0].path) if starts else Interpreter()


def _consult(command: Sequence[str], result: dict[str, Any], interpreter: Interpreter | None, tell: Tell) -> None:
    if not command or not result["missed"]:
        return
    result["agent"] = outcome = agent.consult(command, result, Path(result["folder"]), interpreter)
    for answer, problem in outcome["rejected"].items():
        tell(f"the agent's {answer} is rejected: {problem}")
    if outcome["accepted"]:
        unchecked = "" if outcome["resolved"] else ", which will show whether they resolve"
        tell(f"saved {', '.join(outcome['accepted'])} in {outcome['file']} for the next run{unchecked}")
    else:
        tell("the agent gave no usable target")
