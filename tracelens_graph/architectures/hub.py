"""Finds a model's config by its name on the Hugging Face Hub. This is the only code that may use the network."""

import os
import re
from pathlib import Path

from tracelens_graph.base.errors import TraceError, how_to_install
from tracelens_graph.base.text import printable, shorten

FILE_NAME = "config.json"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.json)", re.ASCII)


def config_file(given: Path) -> Path:
    """The config.json that a file, a folder or a hub name stands for. A mistyped local path is never sent anywhere."""
    if given.is_dir():
        return given / FILE_NAME
    name = given.as_posix()
    if given.exists() or not _HUB_NAME.fullmatch(name):
        return given
    return _cached(name) or (given if given.parent.exists() else _fetched(name))


def _cached(name: str) -> Path | None:
    """The file in the cache that Transformers, vLLM and SGLang share. Reading it needs no library."""
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    cache = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or Path(home, "hub")
    model = Path(cache, f"models--{name.replace('/', '--')}").expanduser()
    try:
        found = model / "snapshots" / (model / "refs" / "main").read_text("ascii").strip() / FILE_NAME
    except (OSError, ValueError):
        return None
    return found if found.is_file() else None


def _fetched(name: str) -> Path:
    problem = f"model_config: {name} is no file or folder, and not in the Hugging Face cache"
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise TraceError(f"{problem}. Fetching it needs an extra. {how_to_install('hub')}") from None
    try:
        return Path(hf_hub_download(name, FILE_NAME))
    except Exception as error:  # the library passes on the errors of whichever HTTP client it uses
        cause = shorten(printable(" ".join(str(error).split())), 200)
        raise TraceError(f"{problem}, and its {FILE_NAME} could not be fetched: {cause}") from None
