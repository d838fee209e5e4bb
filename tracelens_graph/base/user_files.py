"""Rule, device and config files, read as people save them."""

import codecs
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tracelens_graph.base.errors import TraceError, describe_os_error

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 16 << 20


def encoding_of(head: bytes) -> str:
    """The codec for a file that starts with these bytes. It drops a byte order mark."""
    return json.detect_encoding(head[:4])


def read_mapping(path: Path) -> dict[str, Any]:
    """The table at the top of a JSON or TOML file. The content decides which it is, not the suffix."""
    text = _read_text(path)
    is_json = text.lstrip().startswith("{") or path.suffix.lower() == ".json"
    try:
        content = json.loads(text, object_pairs_hook=_without_repeats) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise TraceError(f"{path}: not valid {'JSON' if is_json else 'TOML'}: {error}") from None
    if not isinstance(content, dict):
        raise TraceError(f"{path}: expected keys and values at the top, found a {type(content).__name__}")
    return content


def fold_keys(mapping: Mapping[str, Any], source: object) -> dict[str, Any]:
    """The mapping with its keys in lower case, and `_` for `-` and spaces."""
    folded: dict[str, Any] = {}
    for key, value in mapping.items():
        name = str(key).strip().lower().replace("-", "_").replace(" ", "_")
        if name in folded:
            raise TraceError(f"{source}: the key {key!r} is given twice")
        folded[name] = value
    return folded


def check_version(version: object, newest: int, source: object) -> None:
    """A file without a version counts as version 1."""
    if version is not None and str(version).strip().removesuffix(".0") not in map(str, range(1, newest + 1)):
        raise TraceError(f"{source}: 'version' is {version!r}, and this release reads versions up to {newest}")


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise TraceError(describe_os_error(error)) from None
    if len(data) > MAX_BYTES:
        raise TraceError(f"{path}: over the limit of {MAX_BYTES >> 20} MiB for a settings file")
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError:
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")  # what Windows editors call ANSI
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) is not value and mapping[key] != value:  # NaN does not equal itself
            raise ValueError(f"the key {key!r} is given twice, with different values")
    return mapping
