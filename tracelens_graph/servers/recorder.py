"""The marks that `tracelens-graph record` writes into any server's profile."""

import gzip
import re
import zlib
from pathlib import Path

from msgspec.structs import replace

from tracelens_graph.servers.server import Server
from tracelens_graph.servers.step_load import PHASES, SUMS, Lengths, StepLoad, numbers_in

GRAPH_MARK = "tracelens_graph#"  # with a token that a graph's capture and its replays share
STEP_MARK = "tracelens_step["
_TOKEN_IN_MARK = re.compile(r"#\d+-([0-9a-f]{12})-\d+$")
_CAPTURE_FILE = re.compile(r"graph_\d+(?:_rank\d+)?_pid\d+(?:_([0-9a-f]{12}))?\.json(?:\.gz)?")
_FIRST_MARK = re.compile(rb'"(tracelens_graph#\d+-[0-9a-f]{12})"')
_START_BYTES = 1 << 15  # the top-level keys and the first events
_PHASE = re.compile(r"\bphase=(\w+)")


def is_graph_mark(annotation: str) -> bool:
    return annotation.startswith(GRAPH_MARK)


def is_capture_file(path: Path) -> bool:
    """Whether the recorder gave the file its name, which then has the true rank."""
    return bool(_CAPTURE_FILE.fullmatch(path.name))


def files_with(marks: set[str], files: list[Path]) -> list[Path]:
    """The capture files that may hold these marks. From version 2, a file's name has the token of its marks."""
    tokens = {found[1] for mark in marks if (found := _TOKEN_IN_MARK.search(mark))}

    def may_hold(path: Path) -> bool:
        if not (name := _CAPTURE_FILE.fullmatch(path.name)):
            return True
        return name[1] in tokens if name[1] else (mark := _only_mark(path)) is None or mark in marks

    return list(filter(may_hold, files))


def _only_mark(path: Path) -> str | None:
    """The mark of a version 1 capture, which is its first op. None if the file's start does not show it."""
    try:
        with gzip.open(path) as file:
            found = _FIRST_MARK.search(file.read(_START_BYTES))
    except (OSError, EOFError, zlib.error):
        return None
    return found[1].decode() if found else None


def _read_step(name: str) -> StepLoad | None:
    """Reads `tracelens_step[phase=decode d_n=24 d_sq=24 d_sk=40000 ...]`: p_ for prefill, d_ for decode, n requests."""
    if not name.startswith(STEP_MARK):
        return None
    fields, stated = numbers_in(name), _PHASE.search(name)
    prefill, decode = (
        Lengths(requests, *(fields.get(f"{group}_{name}") for name in SUMS))
        if (requests := fields.get(f"{group}_n"))
        else None
        for group in "pd"
    )
    load = StepLoad.of(prefill, decode) if prefill or decode else StepLoad()
    return replace(load, phase=stated[1]) if stated and stated[1] in PHASES else load


SERVER = Server(name="the recorder", read_step=_read_step, capture_folders=("capture",))
