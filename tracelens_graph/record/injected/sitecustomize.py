"""Starts the recorder in every Python process, then runs the `sitecustomize` that this file hides.

Older Pythons run this file too, so it keeps to the syntax of Python 3.6.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

_OLDEST_PYTHON = (3, 10)


def _start_recorder() -> None:
    if sys.version_info < _OLDEST_PYTHON:
        if os.environ.get("TRACELENS_RECORD_DIR"):
            needed, found = (".".join(map(str, version[:2])) for version in (_OLDEST_PYTHON, sys.version_info))
            sys.stderr.write(
                f"tracelens-graph: the recorder needs Python {needed} or later, and {sys.executable} is {found}. "
                "This process runs without being recorded.\n"
            )
        return
    try:
        importlib.import_module("tracelens_recorder").install()
    except Exception as error:
        sys.stderr.write("tracelens-graph: not recording in this process: " + repr(error) + "\n")


def _run_hidden_sitecustomize() -> None:
    # Any copy of the recorder is left out, not only this one: two copies would run each other for ever.
    others = [entry for entry in sys.path if not os.path.isdir(os.path.join(entry, "tracelens_recorder"))]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    _start_recorder()
    _run_hidden_sitecustomize()
