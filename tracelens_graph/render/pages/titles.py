"""Names that tell one run's page from another's, in a tab that shows only their first few words."""

import os
import re
from pathlib import Path

_WORD = re.compile(r"[^\W\d_]+")
# The words that servers, profilers and the recorder put in the paths of any run.
_COMMON = re.compile(r"(?i)replay|snapshot|trace|profile|profiler|run|out|output|log|rank|pid|pt|json|gz|zip")
_MOST_FOLDERS = 4


def folder_of(trace: Path) -> str:
    """Return the end of the trace's folder, from the last name that says something: "llama/run/snapshots/1"."""
    parent = Path(os.path.abspath(trace)).parent
    folders = parent.relative_to(parent.anchor).parts[-_MOST_FOLDERS:]
    first = max((at for at, name in enumerate(folders) if _is_telling(name)), default=0)
    return "/".join(folders[first:])


def run_name(trace: Path) -> str:
    """Return the file's name if that says something, else its folder's."""
    return trace.name if _is_telling(trace.name) else folder_of(trace) or trace.name


def run_title(trace: Path, gpus: str, rank: int | None, model: str = "") -> str:
    """Return the run's model, name, rank and GPU, and then the rest of its path."""
    return joined(model, run_name(trace), "" if rank is None else f"rank {rank}", gpus, folder_of(trace), trace.name)


def joined(*parts: str) -> str:
    """Return the parts of a title, without those that are empty or repeated."""
    return " · ".join(dict.fromkeys(filter(None, parts)))


def _is_telling(name: str) -> bool:
    return any(not _COMMON.fullmatch(word.removesuffix("s")) for word in _WORD.findall(name))
