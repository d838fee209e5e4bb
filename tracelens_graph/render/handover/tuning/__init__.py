"""`tuning/`: the report's GEMMs and experts as input for tuners, the most time first."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from tracelens_graph.base.atomic import write_text
from tracelens_graph.classify import Category
from tracelens_graph.render.csv_files import write_table
from tracelens_graph.render.handover.calls import LeftOut, TracedCall, traced_calls
from tracelens_graph.render.handover.tuning import aiter, benchmark_moe, hipblaslt, tunableop
from tracelens_graph.render.handover.tuning.line import Line
from tracelens_graph.tables.tables import Tables

_MEASURES = ["calls", "time_us", "time_percent"]
_OF_EXPERTS = {"AITER": aiter.experts_line, "benchmark_moe.py": benchmark_moe.line}
_TUNERS = {
    Category.GEMM: {"TunableOp": tunableop.line, "hipblaslt-bench": hipblaslt.line, "AITER": aiter.gemm_line},
    Category.MOE_FUSED: _OF_EXPERTS,
    Category.MOE_UNFUSED: _OF_EXPERTS,
}


def write(tables: Tables, folder: Path, *, events: bool) -> list[Path]:
    """Write each tuner's files, `index.csv` with the time behind each line, and `left_out.csv` with the reasons."""
    files: defaultdict[str, defaultdict[str, list[tuple[Line, TracedCall]]]] = defaultdict(lambda: defaultdict(list))
    left_out: defaultdict[tuple[str | None, ...], list[TracedCall]] = defaultdict(list)
    for call in traced_calls(tables):
        for tuner, line_of in _TUNERS.get(call.entry.category, {}).items():
            try:
                line = line_of(call)
            except LeftOut as reason:
                left_out[tuner, call.entry.label.op, call.entry.label.input_dims, str(reason)].append(call)
            else:
                files[line.file][line.text].append((line, call))

    folder, total_us = folder / "tuning", tables.analysis.total_ns / 1000
    folder.mkdir(exist_ok=True)
    index = []
    for name, by_text in files.items():
        ranked = sorted(by_text.values(), key=lambda same: -sum(call.time_us for _, call in same))
        texts = ranked[0][0][0].header.splitlines()
        for same in ranked:
            lines, calls = zip(*same, strict=True)
            sizes = sorted({line.batch_size for line in lines if line.batch_size})
            texts.append(" ".join([lines[0].text, *map(str, sizes)]))
            ops = ", ".join(dict.fromkeys(call.entry.label.op for call in calls))
            assumptions = "; ".join(dict.fromkeys(text for line in lines for text in line.assumptions))
            index.append([name, len(texts), ops, *_measures(calls, total_us), assumptions])
        write_text(folder / name, "\n".join(texts) + "\n")
    missing = pd.DataFrame(
        [[*key, *_measures(calls, total_us)] for key, calls in left_out.items()],
        columns=["tuner", "op", "input_dims", "reason", *_MEASURES],
    )
    return [
        write_table(
            pd.DataFrame(index, columns=["file", "line", "op", *_MEASURES, "assumptions"]), folder / "index.csv"
        ),
        write_table(missing.sort_values("time_us", ascending=False, kind="stable"), folder / "left_out.csv"),
        *(folder / name for name in files),
    ]


def _measures(calls: Sequence[TracedCall], total_us: float) -> list[float]:
    time_us = sum(call.time_us for call in calls)
    return [sum(call.count for call in calls), round(time_us, 3), round(100 * time_us / (total_us or 1), 3)]
