"""Says which MODULE:ATTR resolve in this Python. It imports them, so it runs in a process of its own.

`python -m tracelens_recorder.probe` reads a JSON request on stdin and answers with one JSON line for each location.
"""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import json
import os
import sys
from typing import Any

from . import lookup


def describe_package(name: str) -> dict[str, Any] | None:
    """Without importing it."""
    spec = importlib.util.find_spec(name)
    if spec is None:
        return None
    # An editable install is not in the table of packages, and mostly has its package's name.
    for distribution in (name, f"amd-{name}", f"{name}-python", name.replace("sgl_", "sglang_")):
        try:
            version = importlib.metadata.version(distribution)
            break
        except importlib.metadata.PackageNotFoundError:
            version = None
    return {"version": version, "folders": list(spec.submodule_search_locations or ())}


def check(location: str) -> str:
    """Why the location does not resolve; nothing if it does."""
    name, _, attribute = location.partition(":")
    try:
        module = importlib.import_module(name)
        getattr(module, attribute.partition(".")[0], None)  # loads a lazy attribute
        lookup.find(module, attribute)
    except lookup.NotFoundError as error:
        return str(error)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            return f"there is no module {error.name}"
        return f"importing {name} failed: {error!r}"
    finally:
        _reset_default_device()
    return ""


def _reset_default_device() -> None:
    """Some kernel modules set it when they are imported, and the next import would allocate there."""
    torch = sys.modules.get("torch")
    if hasattr(torch, "set_default_device"):
        torch.set_default_device(None)  # type: ignore[union-attr]


def main() -> None:
    request = json.load(sys.stdin)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the modules print is no answer
    sys.path[:0] = request["path"]
    for name in request["packages"]:
        print(json.dumps([name, describe_package(name)]), file=answers, flush=True)
    for location in request["locations"]:
        print(json.dumps([location, check(location)]), file=answers, flush=True)
    os._exit(0)  # the modules may have started threads


if __name__ == "__main__":
    main()
