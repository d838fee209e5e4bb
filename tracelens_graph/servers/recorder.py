"""The marks that `tracelens-graph record` writes into any server's profile."""

import re
from dataclasses import replace
from pathlib import Path

from tracelens_graph.servers.server import Server
from tracelens_graph.servers.step_load import PHASES, SUMS, Lengths, StepLoad, numbers_in

GRAPH_MARK = "tracelens_graph#"  # with a token that a graph's capture and its replays share
STEP_MARK = "tracelens_step["
_TOKEN_IN_MARK = re.compile(r"#\d+-([0-9a-f]{12})-\d+$")
_TOKEN_IN_FILE = re.compile(r"_pid\d+_([0-9a-f]{12})\.json")
_PHASE = re.compile(r"\bphase=(\w+)")


def is_graph_mark(annotation: str) -> bool:
    return annotation.startswith(GRAPH_MARK)


def files_with(marks: set[str], files: list[Path]) -> list[Path]:
    """The capture files that may hold these marks. From version 2, a file's name has the token of its marks."""
    tokens = {found[1] for mark in marks if (found := _TOKEN_IN_MARK.search(mark))}
    return [path for path in files if not (found := _TOKEN_IN_FILE.search(path.name)) or found[1] in tokens]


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
