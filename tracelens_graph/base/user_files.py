"""Rule, device and config files, read as people save them."""

import codecs
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from tracelens_graph.base.errors import TraceError, describe_os_error

MAX_BYTES = 16 << 20


def decode_text(data: bytes, errors: str = "replace") -> str:
    """Return UTF-8, UTF-16 or UTF-32 as text, with plain line ends. By default, other bytes become U+FFFD."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()


def read_mapping(path: Path) -> dict[str, Any]:
    """Return the table at the top of a JSON or TOML file."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise TraceError(describe_os_error(error)) from None
    if len(data) > MAX_BYTES:
        raise TraceError(f"{path}: over the limit of {MAX_BYTES >> 20} MiB for a settings file")
    try:
        text = decode_text(data, "strict")
    except UnicodeDecodeError:  # version 1 files may be in the Windows code page
        text = decode_text(data.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace").encode())
    is_json = text.lstrip().startswith("{") or path.suffix.lower() == ".json"
    try:
        content = json.loads(text, object_pairs_hook=_without_repeats) if is_json else msgspec.toml.decode(text)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise TraceError(f"{path}: not valid {'JSON' if is_json else 'TOML'}: {error}") from None
    if not isinstance(content, dict):
        raise TraceError(f"{path}: expected keys and values at the top, found a {type(content).__name__}")
    return content


def validated(value: object, expected: Any, source: object) -> Any:
    """Return the value as the expected type. Raises TraceError, which names the source, if it does not fit."""
    try:
        return msgspec.convert(value, expected)
    except msgspec.ValidationError as error:
        keys = f"; the keys are {', '.join(expected.__struct_fields__)}" if "unknown field" in str(error) else ""
        raise TraceError(f"{source}: {str(error).replace('`$.', '`')}{keys}") from None


def fold_keys(mapping: Mapping[str, Any], source: object) -> dict[str, Any]:
    """Return the mapping with its keys in lower case, and `_` for `-` and spaces."""
    folded: dict[str, Any] = {}
    for key, value in mapping.items():
        name = str(key).strip().lower().replace("-", "_").replace(" ", "_")
        if name in folded:
            raise TraceError(f"{source}: the key {key!r} is given twice")
        folded[name] = value
    return folded


def check_version(version: object, newest: int, source: object) -> None:
    """Raise TraceError for a file of a later release. One without a version counts as version 1."""
    if version is not None and str(version).strip().removesuffix(".0") not in map(str, range(1, newest + 1)):
        raise TraceError(f"{source}: 'version' is {version!r}, and this release reads versions up to {newest}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) is not value and mapping[key] != value:  # NaN does not equal itself
            raise ValueError(f"the key {key!r} is given twice, with different values")
    return mapping
