"""Options that disagree with the trace, or that changed nothing in its report."""

from collections.abc import Iterator

from perf_models import Device, DType, devices
from tracelens_graph.base.text import counted
from tracelens_graph.classify import Category, NameFacts, Role
from tracelens_graph.options import Options
from tracelens_graph.shapes.ledger import BY_CONFIG, Entry
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.trace.device import detect_device
from tracelens_graph.trace.metadata import distributed

_READ_CACHE = (Category.SDPA_FWD, Category.MLA, Category.KV_CACHE)
_SPLITS = ("tensor_parallel", "expert_parallel")


def report_option_conflicts(analysis: Analysis, options: Options) -> None:
    if not (kernels := list(analysis.kernels.values())):
        return
    for message in (
        *_device(analysis, options),
        *_splits(analysis, options, kernels),
        *_kv_dtype(analysis, options, kernels),
        *_without_effect(analysis, options, kernels),
    ):
        analysis.diagnostics.add("option_conflict", message)


def _flag(options: Options, name: str) -> str:
    return f"--{name.replace('_', '-')} {dict(options)[name]}"


def _device(analysis: Analysis, options: Options) -> Iterator[str]:
    """A file of peaks is the user's own word on this GPU, so only a name from the table can disagree."""
    chosen: Device | None = analysis.devices[0]
    if options.get("device") is None or not chosen or chosen != devices().get(chosen.name):
        return
    for _, number in analysis.timing.gpus:
        found = detect_device(analysis.trace.metadata, number)
        if found.device and chosen.name not in (found.device.name, *found.look_alikes):
            yield (
                f"--device is {chosen.name}, but the trace ran on {found.device.name}. The times are still those of "
                f"that GPU, so the roofline fractions and recoverable times say nothing about either. Leave it out."
            )


def _splits(analysis: Analysis, options: Options, kernels: list[NameFacts]) -> Iterator[str]:
    ranks = distributed(analysis.trace.metadata, "world_size")
    is_alone = not ranks and not any(each.category == Category.COMMUNICATION for each in kernels)
    reducing = {each.ranks for each in kernels if each.collective == "all_reduce" and each.ranks}
    for name in _SPLITS:
        size, served = dict(options).get(name), getattr(analysis.snapshot.facts, name)
        if not isinstance(size, int):
            continue
        if served and size != served:
            fact = f"the recorded server's was {served}"
        elif ranks and ranks % size:
            fact = f"the trace's job has {counted(ranks, 'rank')}"
        elif size > 1 and is_alone:
            fact = "the trace has no collectives, and names no other rank"
        elif name == "tensor_parallel" and reducing and size not in reducing:
            fact = f"the trace's all-reduce kernels span {max(reducing)} ranks"
        else:
            continue
        yield f"{_flag(options, name)} was given, but {fact}. Any shapes from the config follow the option."


def _kv_dtype(analysis: Analysis, options: Options, kernels: list[NameFacts]) -> Iterator[str]:
    if str(given := options.get("kv_dtype") or "auto").lower() == "auto":
        return
    said = {each.precision.fp8_cache for each in kernels if each.role in (Role.ATTENTION, Role.CACHE)} - {None}
    if not any(_is_from_config(entry) and entry.category in _READ_CACHE for entry in analysis.ledger.entries):
        yield f"{_flag(options, 'kv_dtype')} has no effect: no attention or cache op takes its sizes from the config."
    elif said and (True in said) != (DType(given) == DType.FP8):
        shown = "an fp8 cache" if True in said else "a cache that is not fp8"
        yield f"{_flag(options, 'kv_dtype')} is used, but the kernels' names show {shown}."


def _is_from_config(entry: Entry) -> bool:
    return entry.label.shape_provenance == "model_config" or BY_CONFIG in entry.estimate.assumptions


def _without_effect(analysis: Analysis, options: Options, kernels: list[NameFacts]) -> Iterator[str]:
    entries, said = analysis.ledger.entries, analysis.diagnostics
    if options.get("context_length") and not any("context_length" in str(e.estimate.assumptions) for e in entries):
        yield (
            "--context-length has no effect: the trace gives the KV lengths itself, or no attention op has the shapes "
            "and the requests that it would complete."
        )
    if not said.has("config_mismatch") and not any(map(_is_from_config, entries)):
        for name in filter(dict(options).get, _SPLITS):
            yield f"{_flag(options, name)} has no effect: no op takes its sizes from the config."
    if said.has("unused_option"):
        yield f"{_flag(options, 'tokens')} has no effect."
    if options.get("capture") and not len(analysis.replays.graph):
        yield "--capture has no effect: the trace has no graph replays."
    if options.get("rules") and not any(each.rule.startswith("user") for each in kernels):
        yield "--rules has no effect: none of its patterns matches a kernel of this trace."
