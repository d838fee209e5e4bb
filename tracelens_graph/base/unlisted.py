"""Recognises, by name and first bytes, the files of the first release's `write` methods, which kept no list."""

import gzip
import re
import zlib
from pathlib import Path

_HEAD_BYTES = 1 << 16
_OPS = '"op","category","kernel","input_dims","dtypes","shape_provenance",'
# A pattern for each file's start. The release's files no longer change, so neither does this table.
_STARTS = {
    "categories.csv": '"category",("launches","time_us","time_percent"|"before_us","after_us","delta_us"),',
    "coverage.csv": '"shape_provenance","launches","time_us",',
    "diagnostics.csv": '"code","message"(,"inconclusive")?\n',
    "events.csv": '"kernel","category","start_us","duration_us","exclusive_us",',
    "gaps.csv": '"rank","device","step","place",',
    "graphs.csv": '"graph","replays","nodes","capture",',
    "groups.csv": '"group","before_count","before_us",',
    "kernels.csv": '"kernel","short_name","category","rule",',
    "layers.csv": '"graph","layers","position","kernel",',
    "ops.csv": f'{_OPS}|"op","category","input_dims","before_us",',
    "phases.csv": '"phase","steps","mean_requests",',
    "priorities.csv": '"kind","op","category","kernel",',
    "steps.csv": '"step","rank","phase","requests","tokens","padded_tokens",',
    "timeline.csv": '"rank","device","gpu","span_us",',
    "perfetto.json.gz": r'\{"metadata":\{"format":"tracelens-graph view for Perfetto",',
    "report.html": r"<!DOCTYPE html>\n(.*\n){5}<title>.* - tracelens-graph</title>",
    "report.json": r'\{"format":"tracelens-graph report",',
    "report.md": r"# .*[:,] [\d,]+ GPU events?\b.*\n\n(- (GPU time|Narrowed to) |## Diagnostics\n)",
    "workload_ranges.json": r'\{\n "version": 1,\n "kernels": \{',
}


def is_unlisted_output(path: Path) -> bool:
    start = _STARTS.get(path.name)
    if path.name.endswith("_ops.csv"):  # its first row has the category of its name, unlike a renamed copy's
        start = f'{_OPS}.*\n".*?","(?i:{re.escape(path.name.removesuffix("_ops.csv"))})",'
    if start is None:
        return False
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            return bool(re.match(start, file.read(_HEAD_BYTES).decode(errors="replace")))
    except (OSError, EOFError, zlib.error):
        return False
