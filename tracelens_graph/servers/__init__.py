"""What each LLM server writes and does. Every module here with a `SERVER` is one; none imports NumPy or pandas."""

import pkgutil
import re
from collections.abc import Collection
from dataclasses import replace
from importlib import import_module

from tracelens_graph.servers import vllm
from tracelens_graph.servers.server import CaptureLabel, Server
from tracelens_graph.servers.step_load import StepLoad

_MODULES = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
SERVERS: tuple[Server, ...] = tuple(module.SERVER for module in _MODULES if hasattr(module, "SERVER"))
CAPTURE_FOLDERS = tuple(dict.fromkeys(folder for server in SERVERS for folder in server.capture_folders))
_UNKNOWN = replace(vllm.SERVER, capture_advice="", rank_advice="", actions=(), by_compute_major={})


def server_of(event_names: Collection[str], recorded_as: object = None) -> Server:
    """Return the server that the recorder named, else the one with these event names, else one with vLLM's habits."""
    named = [server for server in SERVERS if server.name.lower() == recorded_as]
    in_order = sorted(SERVERS, key=lambda server: not server.borrows_names)
    found = (server for server in in_order if any(_is_of(server, name) for name in event_names))
    return named[0] if named else next(found, _UNKNOWN)


def _is_of(server: Server, name: str) -> bool:
    """Whether the name is one of the server's ops or step marks. A user's annotation may only begin like one."""
    return name.startswith(server.name_prefixes) and ("::" in name or server.read_step(name) is not None)


def read_step_mark(annotation: str) -> StepLoad | None:
    """The batch that a server's step annotation describes; None for any other annotation."""
    for server in SERVERS:
        if load := server.read_step(annotation):
            return load
    return None


def read_capture_mark(annotation: str) -> CaptureLabel | None:
    """The padded batch that a server's annotation around a capture states; None for any other annotation."""
    # In the order of the modules' names: SGLang takes its own modes, and vLLM any other.
    return next(filter(None, (server.read_capture(annotation) for server in SERVERS)), None)


def rank_in_name(file_name: str) -> int | None:
    """The rank that a server wrote into a trace file's name."""
    patterns = "|".join(server.rank_pattern for server in SERVERS if server.rank_pattern)
    found = re.search(rf"(?<![a-z])(?:{patterns})(\d{{1,6}})(?!\d)", file_name, re.IGNORECASE)
    return int(found[1]) if found else None
