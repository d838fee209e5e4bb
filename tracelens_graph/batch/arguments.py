"""`analyze`'s options, made ready for many traces and for other machines."""

import inspect
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tracelens_graph.base.errors import TraceError
from tracelens_graph.pipeline import analyze
from tracelens_graph.report import Report
from tracelens_graph.sources.files import folders_of

_PATH_OPTIONS = {
    name for name, parameter in inspect.signature(analyze).parameters.items() if "PathLike" in str(parameter.annotation)
}


def prepare(options: Mapping[str, Any]) -> dict[str, Any]:
    """Raises TraceError for an option that is wrong whatever the trace."""
    arguments = {name: _portable(name, value) for name, value in options.items()}
    if (capture := arguments.get("capture")) and not os.path.exists(capture):
        raise TraceError(f"{capture}: no such capture file or folder")
    folders_of(arguments.get("sources"))  # checked apart, or the empty trace would index them all
    with TemporaryDirectory() as folder:
        empty = Path(folder, "empty.json")
        empty.write_text('{"traceEvents": []}')
        try:
            analyze_quietly(empty, {**arguments, "capture": False, "sources": None})
        except TraceError as error:
            if str(empty) not in str(error):  # else the empty trace is at fault, as when steps are asked for
                raise
    return arguments


def analyze_quietly(trace: Path, arguments: Mapping[str, Any]) -> Report:
    # A filter for this module alone, since `catch_warnings` is not safe among threads.
    warnings.filterwarnings("ignore", category=UserWarning, module=__name__)
    return analyze(trace, **arguments, progress=False)


def _portable(name: str, value: Any) -> Any:
    """A worker has another working directory, and an iterator would serve only the first trace."""
    if isinstance(value, str | os.PathLike):
        exists = os.path.isfile if name == "device" else os.path.exists  # a folder of traces may be named h100
        return Path(value).absolute() if name in _PATH_OPTIONS and exists(value) else value
    if isinstance(value, Iterable) and not isinstance(value, Mapping):
        return [_portable(name, item) for item in value]
    return value
