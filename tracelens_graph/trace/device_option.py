"""The option `device`: a name from the device table, or a file of peaks."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from perf_models import Device, DType, device
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.text import printable
from tracelens_graph.base.user_files import check_version, fold_keys, read_mapping, validated

# The upper limits catch a figure in the wrong unit, such as bytes per second or percent.
_Rate = Annotated[float, Meta(ge=1e-6, le=1e6)]
_Share = Annotated[float, Meta(ge=1e-6, le=1)]
_INHERITED = ("bandwidth_gb_per_s", "cache_mib", "memory_gib", "link_gb_per_s", "peer_gb_per_s")


class _DeviceFile(Struct, forbid_unknown_fields=True, kw_only=True):
    name: Any = None
    bandwidth_gb_per_s: _Rate
    peak_tflops: dict[str, Any]
    cache_mib: Annotated[float, Meta(ge=1e-6, le=1e5)] | None = None
    memory_gib: Annotated[float, Meta(ge=1e-6, le=1e4)] | None = None
    link_gb_per_s: _Rate | None = None
    peer_gb_per_s: _Rate | None = None
    attainable: dict[str, Any] = {}
    sources: Any = ()
    base: Any = None


def load_device(option: str | os.PathLike[str]) -> Device:
    """Return the device that a name from the table, or a TOML or JSON file of peaks, stands for."""
    if isinstance(option, str):
        try:
            return device(option)
        except ValueError as error:
            if not os.path.exists(option) and not option.lower().endswith((".toml", ".json")):
                raise TraceError(f"{error}; or give a TOML or JSON file of peaks") from None
    return _read_device(Path(option))


def _read_device(path: Path) -> Device:
    content = fold_keys(read_mapping(path), path)
    check_version(content.pop("version", None), 1, path)
    base = Device(name="", bandwidth_gb_per_s=0, peak_tflops={})
    inherited: dict[str, Any] = {}
    if "base" in content:
        try:
            base = device(str(content["base"]))
        except ValueError as error:
            raise TraceError(f"{path}: 'base': {error}") from None
        inherited = {name: getattr(base, name) for name in _INHERITED} | {"peak_tflops": {}}
    file: _DeviceFile = validated(inherited | content, _DeviceFile, path)
    peaks = _by_precision(file.peak_tflops, _Rate, f"{path}: peak_tflops")
    given = {*peaks, *(["bandwidth"] if "bandwidth_gb_per_s" in content else [])}
    sources = file.sources if isinstance(file.sources, list | tuple) else [file.sources]
    return replace(
        base,
        **{name: getattr(file, name) for name in _INHERITED},
        name=printable(str(file.name or path.stem)),
        peak_tflops={**base.peak_tflops, **peaks},
        attainable={**base.attainable, **_by_precision(file.attainable, _Share, f"{path}: attainable", "bandwidth")},
        estimated=tuple(figure for figure in base.estimated if figure not in given),
        sources=(*base.sources, *map(str, sources)),
    )


def _by_precision(table: dict[str, Any], figure: Any, source: str, *other_keys: str) -> dict[str, float]:
    figures = {}
    for name, value in fold_keys(table, source).items():
        try:
            precision = name if name in other_keys else DType(name).precision
        except ValueError as error:
            raise TraceError(f"{source}.{printable(name)}: {error}") from None
        figures[precision] = validated(value, figure, f"{source}.{name}")
    return figures
