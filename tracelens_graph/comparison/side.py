"""One run, cut down to what a comparison needs: small enough to come back from a worker."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd

from tracelens_graph.base.arrays import NONE, Bools, Ints, distinct, pick, sums
from tracelens_graph.graphs.api_calls import BEGIN_CAPTURE, END_CAPTURE, GRAPH_LAUNCH, has_gpu_events, roles_of
from tracelens_graph.render.summary import gpu_names
from tracelens_graph.shapes.waterfall import RECORDED
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import optional, texts
from tracelens_graph.tables.steps import padded_tokens
from tracelens_graph.tables.tables import Tables
from tracelens_graph.trace.columns import KERNEL

_USUAL_REPLAY = 100  # events of a graph, where the profiler recorded no replay at all


@dataclass(frozen=True)
class Units:
    """A run's steps, or its replays. Those that look alike are one kind."""

    kinds: pd.DataFrame  # what tells them apart, `whole` (no event is lost), `units`, and `ns` over all kernels
    usage: pd.DataFrame  # `ns` and `launches` of the shown kernels by `kind` and `cell`; the kind is NONE outside units


@dataclass(frozen=True)
class Side:
    name: str
    gpus: str
    cells: pd.DataFrame  # a row for each kernel of each row of the ops table, which names only the main one
    steps: Units
    replays: Units
    total_ns: int  # over all kernels
    lost_share: float  # of the GPU events that were launched
    diagnostics: list[tuple[str, str]]


def side_of(tables: Tables) -> Side:
    analysis, gpu = tables.analysis, tables.analysis.trace.gpu
    shown = np.flatnonzero(analysis.selection.shown)
    row = tables.op_rows.of_entry[analysis.ledger.of_event[shown]]
    cell, first = distinct(row, gpu.name[shown])
    ops, names = tables.ops.iloc[row[first]], [analysis.trace.names[name] for name in gpu.name[shown[first]].tolist()]
    cells = {name: ops[name].fillna("").to_numpy(object) for name in ("op", "category", "input_dims", "dtypes")}
    cells["kernel"], cells["short_name"] = (
        texts(names),
        texts(analysis.classifier.classify(n).short_name for n in names),
    )
    cells["recorded"] = ops.shape_provenance.isin(RECORDED).to_numpy()

    def units(of_event: Ints, features: pd.DataFrame) -> Units:
        kind, kinds = _kinds(analysis, of_event, features)
        kind = pick(kind, of_event[shown])
        use, example = distinct(kind, cell)
        totals = {"ns": sums(use, gpu.duration[shown], len(example)), "launches": np.bincount(use)}
        return Units(kinds, pd.DataFrame({"kind": kind[example], "cell": cell[example], **totals}))

    lost_in_replay = _lost_in_replays(analysis)
    lost_in_step = _lost_in_steps(analysis, lost_in_replay)
    lost = lost_in_step[:-1][analysis.selection.steps].sum() if len(analysis.steps) else lost_in_step.sum()
    return Side(
        name=str(analysis.trace.path),
        gpus=gpu_names(tables),
        cells=pd.DataFrame(cells),
        steps=units(analysis.steps.of_event, _step_features(analysis).assign(whole=lost_in_step[:-1] == 0)),
        replays=units(analysis.replays.of_event, _replay_features(analysis).assign(whole=lost_in_replay == 0)),
        total_ns=analysis.total_ns,
        lost_share=float(lost / max(lost + analysis.selection.in_steps.sum(), 1)),
        diagnostics=list(analysis.diagnostics),
    )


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
            "phase": texts(each.phase for each in loads)[load],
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


def _lost_in_replays(analysis: Analysis) -> Ints:
    replays = analysis.replays
    nodes = np.array([len(graph.nodes) for graph in replays.graphs], np.int64)[replays.graph]
    return np.asarray(np.maximum(nodes - np.bincount(replays.of_event + 1, minlength=len(nodes) + 1)[1:], 0))


def _lost_in_steps(analysis: Analysis, lost_in_replay: Ints) -> Ints:
    """Return about how many GPU events each step lost. An extra last entry counts those outside the steps."""
    steps, replays, roles = analysis.steps, analysis.replays, roles_of(analysis.trace)
    replay_size = np.count_nonzero(replays.of_event != NONE) // max(len(replays.graph), 1) or _USUAL_REPLAY
    expected = (roles == KERNEL) + (roles == GRAPH_LAUNCH) * replay_size
    lost = sums(steps.of_api, expected * _left_nothing(analysis, roles), len(steps) + 1)
    return np.asarray(lost + sums(pick(steps.of_api, replays.launch), lost_in_replay, len(steps) + 1))


def _left_nothing(analysis: Analysis, roles: Ints) -> Bools:
    """Return which API calls have no GPU event, even through a nested call, and are not inside a capture."""
    api, ran = analysis.trace.api, has_gpu_events(analysis.trace)
    ran[api.parent[ran & (api.parent != NONE)]] = True
    begun, ended = (np.sort(api.start[roles == role]).searchsorted(api.start) for role in (BEGIN_CAPTURE, END_CAPTURE))
    return np.asarray(~ran & (begun <= ended))
