"""Counts the experts that each MoE layer uses in a profile, for `record --count-experts`.

Nothing is added to a graph. At its capture, the recorder keeps each layer's tensor of expert ids alive, so that no
later kernel of the graph overwrites it. After a profiled replay or eager call, it copies those tensors on the GPU.
The copies are read once, as the profile stops, and the counts go into the profile's metadata.
"""

from __future__ import annotations

import itertools
import json
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from . import log, lookup, torch_api
from .arguments import Parameters
from .patches import Function, replace
from .state import State

# The report reads these: see `tracelens_graph.trace.expert_counts`.
METADATA_KEY = "tracelens_experts"
VERSION = 1
BEGIN_MARK = "tracelens_experts_begin#"
END_MARK = "tracelens_experts_end#"  # all that the counting launches is inside these

_CHOICES = "_tracelens_choices"
_MOST_IDS_COPIED = 16_384  # of one layer; more are summed up on the GPU first
_MOST_BYTES = 128 << 20  # of all the copies of one profile


class ChosenExperts(NamedTuple):
    """Where one MoE layer sent its tokens, still on the GPU."""

    tensor: Any  # an expert's id for each token and slot or, if `is_histogram`, each expert's number of rows
    held: range | Any  # this rank's ids: a range, or a tensor that is negative at all other ids
    is_histogram: bool = False


class Site(NamedTuple):
    """A function that runs one layer's experts. Of nested ones, the outermost that gives a Choice counts."""

    location: str  # MODULE:ATTR
    read: Callable[[Mapping[str, Any]], ChosenExperts | None]  # from its arguments by name, `self` included


class _Layer(NamedTuple):
    """How to read a layer's part of a copy."""

    length: int
    held: range | Any
    is_histogram: bool
    slots: int | None  # tokens times top-k, where known


def triton_kernels_choice(routing_data: Any) -> ChosenExperts | None:
    """Return the Choice in a `RoutingData` of the triton_kernels package, whose fields differ by release."""
    ragged = getattr(routing_data, "expt_data", None) or getattr(routing_data, "ragged", None)
    rows = getattr(ragged, "slice_sizes", getattr(ragged, "hist", None))
    return None if rows is None else ChosenExperts(rows, range(len(rows)), is_histogram=True)


class ExpertCounter:
    def __init__(self, state: State) -> None:
        self._state = state
        self._of_thread = threading.local()
        self._begin_process()

    def _begin_process(self) -> None:
        self._lock = threading.RLock()  # a profile may be stopped from another thread
        self._numbers = itertools.count()
        self._capturing: dict[int, list[tuple[int, ChosenExperts]]] = {}  # by graph; each choice with its thread
        self._copies: dict[int, tuple[Any, list[_Layer]]] = {}
        self._bytes = 0

    def install(self, sites: Iterable[Site]) -> None:
        """Call it after the recorder's other parts watch for torch, so that these wrappers are the outermost."""
        self._state.imports.watch("torch", self._on_torch)
        for site in sites:
            self._state.imports.watch(site.location.partition(":")[0], partial(self._attach, site))
        os.register_at_fork(after_in_child=self._begin_process)

    def _on_torch(self, torch: ModuleType) -> None:
        undo = self._state.undo
        replace(undo, torch.cuda.CUDAGraph, "capture_begin", self._wrap_capture_begin)
        replace(undo, torch.cuda.CUDAGraph, "capture_end", self._wrap_capture_end)
        replace(undo, torch.cuda.CUDAGraph, "replay", self._wrap_replay)
        replace(undo, torch.autograd.profiler, "_disable_profiler", self._wrap_disable)

    def _attach(self, site: Site, module: ModuleType) -> None:
        try:
            found = lookup.find(module, site.location.partition(":")[2])
        except lookup.NotFoundError as error:
            log.warn(f"experts are not counted at {site.location}: {error}")
            return
        replace(self._state.undo, found.owner, found.name, partial(self._wrap_site, site))
        log.debug(f"counting experts at {site.location}")

    def _wrap_site(self, site: Site, run: Function) -> Function:
        parameters = Parameters.of(run)

        @log.guarded(f"reading the chosen experts at {site.location}")
        def read(args: Sequence[Any], kwargs: Mapping[str, Any]) -> ChosenExperts | None:
            choice = site.read({"self": args[0] if args else None, **dict(parameters.bind(args, kwargs))})
            return choice if choice is not None and type(choice.tensor) is torch_api.torch.Tensor else None

        def run_counted(*args: Any, **kwargs: Any) -> Any:
            wanted = (self._capturing or torch_api.profiling) and not getattr(self._of_thread, "in_site", False)
            choice = read(args, kwargs) if wanted else None
            if choice is None:
                return run(*args, **kwargs)
            self._of_thread.in_site = True
            try:
                if self._capturing:
                    self._keep(choice)
                    return run(*args, **kwargs)
                return self._counted(partial(run, *args, **kwargs), [choice])
            finally:
                self._of_thread.in_site = False

        def run_unless_traced(*args: Any, **kwargs: Any) -> Any:
            """Dynamo may inline this. It cannot always wrap other objects in a closure, so here are only functions."""
            return run(*args, **kwargs) if torch_api.is_compiling() else run_counted(*args, **kwargs)

        return run_unless_traced

    def _keep(self, choice: ChosenExperts) -> None:
        for choices in self._capturing.values():
            choices.append((threading.get_ident(), choice))

    def _wrap_capture_begin(self, begin: Function) -> Function:
        def begin_keeping(graph: Any, *args: Any, **kwargs: Any) -> Any:
            result = begin(graph, *args, **kwargs)
            self._capturing[id(graph)] = []
            return result

        return begin_keeping

    def _wrap_capture_end(self, end: Function) -> Function:
        def end_keeping(graph: Any, *args: Any, **kwargs: Any) -> Any:
            kept = self._capturing.pop(id(graph), [])
            result = end(graph, *args, **kwargs)
            _give_to_graph(graph, kept)
            return result

        return end_keeping

    def _wrap_replay(self, replay: Function) -> Function:
        def replay_counted(graph: Any, *args: Any, **kwargs: Any) -> Any:
            choices = getattr(graph, _CHOICES, None) if torch_api.profiling and not self._capturing else None
            if not choices:
                return replay(graph, *args, **kwargs)
            return self._counted(partial(replay, graph, *args, **kwargs), choices)

        return replay_counted

    def _counted(self, run: Callable[[], Any], choices: list[ChosenExperts]) -> Any:
        """Run between two short marks. One long mark could still be open as the profile stops, which torch forbids."""
        number = self._begin()
        result = run()
        if number is not None:
            self._copy(number, choices)
        return result

    @log.guarded("counting experts")
    def _begin(self) -> int | None:
        with self._lock:
            if not torch_api.profiling or _stream_is_capturing():
                return None
            if self._bytes > _MOST_BYTES:
                log.warn(f"experts are counted only in the first part of this profile: {_MOST_BYTES >> 20} MB of ids")
                return None
            number = next(self._numbers)
            with torch_api.annotation(f"{BEGIN_MARK}{number}"):
                return number

    @log.guarded("counting experts")
    def _copy(self, number: int, choices: list[ChosenExperts]) -> None:
        with self._lock:
            if not torch_api.profiling:
                return
            with torch_api.annotation(f"{END_MARK}{number}"):
                tensors, layers = zip(*map(_to_copy, choices), strict=True)
                copy = torch_api.torch.cat(tensors)
            self._copies[number] = copy, list(layers)
            self._bytes += copy.nbytes

    def _wrap_disable(self, disable: Function) -> Function:
        def disable_with_counts(*args: Any, **kwargs: Any) -> Any:
            with self._lock:
                self._write_counts()
                return disable(*args, **kwargs)

        return disable_with_counts

    @log.guarded("saving the counts of experts")
    def _write_counts(self) -> None:
        copies, self._copies, self._bytes = self._copies, {}, 0
        counts = {}
        if copies and not (self._capturing or _stream_is_capturing()):  # reading the GPU would break a capture
            with torch_api.annotation(END_MARK):
                counts = _read(copies)
            log.debug(f"counted experts in {len(counts)} replays and calls; the last: {[*counts.values()][-1][:4]}")
        torch_api.torch.autograd._add_metadata_json(METADATA_KEY, json.dumps({"version": VERSION, "counts": counts}))


def _stream_is_capturing() -> bool:
    cuda = torch_api.torch.cuda
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


@log.guarded("keeping a graph's expert ids")
def _give_to_graph(graph: Any, kept: list[tuple[int, ChosenExperts]]) -> None:
    """Store the choices on the graph, so that they are freed with it."""
    choices = [choice for _, choice in kept]
    if len({choice.tensor.data_ptr() for choice in choices}) < len(choices):
        log.warn("experts are not counted in graphs whose layers share one buffer of expert ids")
        choices = []
    elif len({thread for thread, _ in kept}) > 1:
        log.warn("experts are not counted in graphs that several threads capture, since their order is unknown")
        choices = []
    elif choices:
        log.debug(f"a graph has {len(choices)} MoE layers to count")
    setattr(graph, _CHOICES, choices)


def _to_copy(choice: ChosenExperts) -> tuple[Any, _Layer]:
    """Return a flat tensor to copy for one layer, and how to read it."""
    torch, values, held = torch_api.torch, choice.tensor.reshape(-1), choice.held
    if values.dtype is getattr(torch, "uint32", None):  # few kernels take it
        values = values.view(torch.int32)
    slots = None if choice.is_histogram else values.numel()
    if slots is None or slots <= _MOST_IDS_COPIED:
        return values, _Layer(values.numel(), held, choice.is_histogram, slots)
    # With its range given, `histc` does not wait for the GPU, as `bincount` would.
    bins = held.stop if isinstance(held, range) else held.numel()
    return torch.histc(values.float(), bins, -0.5, bins - 0.5).int(), _Layer(bins, held, True, slots)


def _read(copies: Mapping[int, tuple[Any, list[_Layer]]]) -> dict[int, list[list[int | None]]]:
    """Return, for each copy and layer: the experts held, those used, their rows, and the layer's slots."""
    for device in {copy.device for copy, _ in copies.values() if copy.is_cuda}:
        torch_api.torch.cuda.synchronize(device)  # the copies may be on any stream
    ids_in_map: dict[int, list[int]] = {}

    def held_ids(held: range | Any) -> Sequence[int]:
        if isinstance(held, range):
            return held
        if id(held) not in ids_in_map:
            ids_in_map[id(held)] = [expert for expert, local in enumerate(held.tolist()) if local >= 0]
        return ids_in_map[id(held)]

    counts: dict[int, list[list[int | None]]] = {}
    for number, (copy, layers) in copies.items():
        values, counts[number] = iter(copy.tolist()), []
        for layer in layers:
            own = itertools.islice(values, layer.length)
            rows_of = list(own) if layer.is_histogram else Counter(own)
            rows = [rows_of[expert] for expert in held_ids(layer.held)]
            counts[number].append([len(rows), len(rows) - rows.count(0), sum(rows), layer.slots])
    return counts
