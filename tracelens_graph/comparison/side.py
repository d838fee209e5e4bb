"""One run, cut down to what a comparison needs: small enough to come back from a worker."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd

from tracelens_graph.base.arrays import NONE, Ints, distinct, pick, sums
from tracelens_graph.comparison.identity import Identity
from tracelens_graph.comparison.needed import needed_time
from tracelens_graph.render.summary import gpu_names
from tracelens_graph.shapes.waterfall import RECORDED
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import optional, texts
from tracelens_graph.tables.steps import padded_tokens
from tracelens_graph.tables.tables import Tables


@dataclass(frozen=True)
class Units:
    """A run's steps, or its replays. Those that look alike are one kind."""

    kinds: pd.DataFrame  # what tells them apart, `whole` (no event is lost), `units`, and `ns` over all kernels
    # The shown kernels' `launches`, `ns`, `exclusive_ns` and `needed_ns`, by `kind`, `cell` and `part`.
    # The kind is NONE outside units.
    usage: pd.DataFrame


class Side:
    def __init__(self, tables: Tables) -> None:
        analysis, gpu, replays = tables.analysis, tables.analysis.trace.gpu, tables.analysis.replays
        shown = np.flatnonzero(analysis.selection.shown)
        row = tables.op_rows.of_entry[analysis.ledger.of_event[shown]]
        cell, first = distinct(row, gpu.name[shown])
        ops, names = tables.ops.iloc[row[first]], gpu.name[shown[first]].tolist()
        cells = {name: ops[name].fillna("").to_numpy(object) for name in ("op", "category", "input_dims", "dtypes")}
        cells["kernel"] = texts(analysis.trace.names[name] for name in names)
        cells["short_name"] = texts(analysis.kernels[name].short_name for name in names)
        cells["recorded"] = ops.shape_provenance.isin(RECORDED).to_numpy()

        part = analysis.places.part[shown]
        busy, gaps = needed_time(analysis)
        times = {"ns": gpu.duration, "exclusive_ns": analysis.timing.exclusive, "needed_ns": busy + gaps}

        def units(of_event: Ints, features: pd.DataFrame) -> Units:
            kind, kinds = _kinds(analysis, of_event, features)
            kind = pick(kind, of_event[shown])
            use, example = distinct(kind, cell, part)
            totals = {name: sums(use, time[shown], len(example)) for name, time in times.items()}
            usage = {"kind": kind[example], "cell": cell[example], "part": part[example], "launches": np.bincount(use)}
            return Units(kinds, pd.DataFrame(usage | totals))

        losses, needed = tables.losses, times["needed_ns"][shown]
        lost = losses.lost[analysis.selection.steps].sum() if len(analysis.steps) else losses.lost_outside_steps
        # Inferred steps have no phase and no batch to be paired by, so their mean would mix prefill and decode.
        step_of_event = np.full(len(gpu), NONE) if analysis.steps.are_inferred else analysis.steps.of_event
        is_whole = (losses.lost == 0) & ~losses.is_cut

        self.name = str(analysis.trace.path)
        self.model = analysis.model_name
        self.gpus = gpu_names(tables)
        # A row for each kernel of each row of the ops table, which names only the main one.
        self.cells = pd.DataFrame(cells)
        self.steps = units(step_of_event, _step_features(analysis).assign(whole=is_whole))
        self.replays = units(replays.of_event, _replay_features(analysis).assign(whole=replays.lost == 0))
        self.total_ns = analysis.total_ns  # over all kernels
        self.lost_share = float(lost / max(lost + analysis.selection.in_steps.sum(), 1))  # of the launched events
        self.diagnostics = list(analysis.diagnostics)
        self.gap_share = float(gaps[shown].sum() / max(needed.sum(), 1))  # of the needed time: the gaps inside replays
        self.replayed_share = float(needed[replays.of_event[shown] != NONE].sum() / max(needed.sum(), 1))  # likewise
        self.by_kernel = analysis.selection.by_kernel  # only some kernels are shown
        self.identity = Identity(analysis, is_whole)


def _kinds(analysis: Analysis, of_event: Ints, features: pd.DataFrame) -> tuple[Ints, pd.DataFrame]:
    """Return each step's or replay's kind (NONE without a chosen GPU event), and the table of kinds."""
    slot = np.where(analysis.selection.in_steps, of_event, NONE)
    active = np.bincount(slot + 1, minlength=len(features) + 1)[1:] > 0
    times = features.assign(ns=sums(slot, analysis.trace.gpu.duration, len(features) + 1)[:-1])
    grouped = times[active].groupby(list(features.columns), sort=False)
    kind = np.full(len(features), NONE)
    kind[active] = grouped.ngroup()
    return kind, grouped.ns.agg(units="size", ns="sum").reset_index()


def _step_features(analysis: Analysis) -> pd.DataFrame:
    loads, load = analysis.steps.loads, analysis.steps.load
    contexts = (each.decode.sk // each.decode.requests if each.decode and each.decode.sk else None for each in loads)
    return pd.DataFrame(
        {
            "phase": analysis.steps.phase,
            "requests": optional(each.requests for each in loads)[load],
            "tokens": optional(each.tokens for each in loads)[load],
            "padded_tokens": padded_tokens(analysis),
            "context": optional(contexts)[load],
        }
    )


def _replay_features(analysis: Analysis) -> pd.DataFrame:
    """Return what tells replays apart. `shapes` and `kernels` are hashes that compare across traces."""
    trace, graphs, graph = analysis.trace, analysis.replays.graphs, analysis.replays.graph
    shapes, kernels = [], []
    for each in graphs:
        sites = [node.link.site for node in each.nodes if node.link and node.link.site]
        shapes.append(_fingerprint([(site.op.name, site.op.input_dims) for site in sites if site.op.has_tensors]))
        kernels.append(_fingerprint([(trace.names[node.name], trace.geometries[node.geometry]) for node in each.nodes]))
    return pd.DataFrame(
        {
            "graph": graph,
            "padded_tokens": optional(each.tokens for each in graphs)[graph],
            "shapes": texts(shapes)[graph],
            "kernels": texts(kernels)[graph],
        }
    )


def _fingerprint(items: list[Any]) -> str:
    return sha256(ascii(sorted(set(items))).encode()).hexdigest() if items else ""
