"""`--agent`: hands the missed targets to a command, and checks and saves the targets that it answers with."""

import json
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tracelens_graph.base.errors import TraceError
from tracelens_graph.record import catalog, folder
from tracelens_graph.record.injected.tracelens_recorder.registry import Target, is_location
from tracelens_graph.record.probing import Interpreter, package_of

INSTRUCTIONS = (
    "The recorder saw no calls of the targets under 'missed'. Find the Python functions that launch those kernels in "
    "this program, and print each on a line of its own as MODULE:ATTR."
)
_TIMEOUT_S = 1800
_MAX_ANSWERS = 200
_DECORATION = re.compile(r"""^(?:[-*]|\d+\.)\s+|[\s`'"\[\]]""")  # of a Markdown or JSON list


def parse_command(command: str) -> list[str]:
    """Return the command's words, split as a shell would. No shell runs it."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise TraceError(f"--agent {command!r}: {error}") from None
    if not words:
        raise TraceError("--agent: the command is empty")
    return words


def consult(
    command: Sequence[str], report: dict[str, Any], output: Path, interpreter: Interpreter | None
) -> dict[str, Any]:
    """Ask the agent, save its usable targets and return the outcome. Without an interpreter, none is imported."""
    answers = _ask(command, {"instructions": INSTRUCTIONS, **report})
    rejected = {answer: problem for answer in answers if (problem := _refusal(answer))}
    if interpreter is not None:
        problems = interpreter.problems(answer for answer in answers if answer not in rejected)
        rejected |= {answer: problem for answer, problem in problems.items() if problem}
    accepted = [answer for answer in answers if answer not in rejected]
    path = output / folder.SAVED_TARGETS
    if accepted:
        earlier = catalog.read_targets(path) if path.is_file() else {}
        catalog.write_targets(path, (earlier | {answer: Target(answer, (answer,)) for answer in accepted}).values())
    return {"accepted": accepted, "rejected": rejected, "resolved": interpreter is not None, "file": str(path)}


def _ask(command: Sequence[str], report: dict[str, Any]) -> list[str]:
    try:
        question = json.dumps(report, indent=1).encode()
        answer = subprocess.run(command, input=question, stdout=subprocess.PIPE, timeout=_TIMEOUT_S)
    except OSError as error:
        raise TraceError(f"the agent {command[0]} cannot be run: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise TraceError(f"the agent {command[0]} gave no answer in {_TIMEOUT_S} s") from None
    if answer.returncode:
        raise TraceError(f"the agent {command[0]} failed with exit status {answer.returncode}")
    items = (_DECORATION.sub("", item.strip()) for item in re.split(r"[\n,]", _listed(answer.stdout)) if _is_one(item))
    return list(dict.fromkeys(item for item in items if re.search(r"\w:\S", item)))[:_MAX_ANSWERS]


def _listed(answer: bytes) -> str:
    """The answer as lines, also where it is a JSON object with `targets`."""
    text = answer.decode(errors="replace")
    try:
        return "\n".join(json.loads(text)["targets"])
    except (ValueError, TypeError, KeyError, RecursionError):
        return text


def _is_one(item: str) -> bool:
    """Return whether an item is a single word, and not a sentence around the answers."""
    return len(item.strip().lstrip("-*0123456789.[ ").rstrip("] ").split()) == 1


def _refusal(answer: str) -> str:
    """Return why an answer cannot be a launcher, or nothing. It is checked before its module is imported."""
    if not is_location(answer):
        return "not of the form MODULE:ATTR"
    if package_of(answer) in sys.stdlib_module_names:
        return "the standard library has no launchers"
    return "importing it would run a program" if "__main__" in answer.partition(":")[0].split(".") else ""
