"""What a projection takes for granted, in sentences."""

from collections.abc import Iterator

from perf_models import Attention, Mla
from perf_models.moe import Routed
from tracelens_graph.base.text import counted
from tracelens_graph.classify import Trait, categories_with
from tracelens_graph.projection.formats import Product, inputs_of, weights_of
from tracelens_graph.projection.links import link_of
from tracelens_graph.projection.measured import MeasuredStep
from tracelens_graph.projection.memory import USABLE_SHARE, Memory
from tracelens_graph.projection.ops import ProjectedOp
from tracelens_graph.projection.scenario import Scenario
from tracelens_graph.trace.attention_lengths import NO_WINDOW

_CHECKED_DEVICES = {"H100 SXM", "H200"}
_DOUBTS = ("option_conflict", "config_mismatch", "capture_mismatch")
_NOTABLE_SHARE = 0.05  # of the step's time
_HOST_BOUND = 1.2  # wall time over GPU time


def assumptions_of(step: MeasuredStep, scenarios: list[Scenario], ops: list[ProjectedOp], memory: Memory) -> list[str]:
    """Return the assumptions that this projection depends on, communication first."""
    scenario = scenarios[0]
    found = (
        *_of_communication(step, scenario),
        *_of_report(step),
        *_of_device(step, scenario),
        *_of_formats(ops),
        *_of_batch(step, scenarios),
        *_of_experts(ops),
        *_of_gaps(step, scenario, ops),
        *_of_rate(step),
        *_of_memory(scenario, memory),
    )
    return list(dict.fromkeys(found))


def _of_communication(step: MeasuredStep, scenario: Scenario) -> Iterator[str]:
    ranks = scenario.tensor_parallel or 1
    if scenario.split != 1:
        yield (
            "A change of tensor parallel size was never checked against a server. Heads, MLPs, experts and the "
            "vocabulary are split evenly; routers, latent caches and norms are not."
        )
    if step.tensor_parallel == 1 and ranks > 1:
        yield (
            "Communication: an all-reduce after each block and an all-gather of the logits, with no overlap and no "
            f"waiting for other ranks. Each takes {link_of(scenario.device, ranks).describe()}."
        )
    elif any(op.collective for op in step.ops) and (ranks > 1 or scenario.split == 1):
        yield (
            "Communication keeps its measured time, waiting included, and changes as a collective with "
            f"{link_of(scenario.device, max(ranks, 2)).describe()} would. That was never checked against a server."
        )


def _of_report(step: MeasuredStep) -> Iterator[str]:
    for code, message in step.analysis.diagnostics:
        if code in _DOUBTS:
            yield f"The measured step is in doubt ({code}): {message}"


def _of_device(step: MeasuredStep, scenario: Scenario) -> Iterator[str]:
    names = {step.device.name, scenario.device.name}
    if scenario.device != step.device:
        yield f"{scenario.device.name} runs kernels as good as those of {step.device.name}, with their latency."
    if unchecked := sorted(names - _CHECKED_DEVICES):
        yield f"Projections were checked on H100 and H200 only, never on {' or '.join(unchecked)}."
    if scenario.device != step.device and (estimated := scenario.device.estimated):
        yield f"The device table only estimates these figures of {scenario.device.name}: {', '.join(estimated)}."


def _of_formats(ops: list[ProjectedOp]) -> Iterator[str]:
    for before, after in ((op.work.resized, op.work.after) for op in ops if op.work):
        if isinstance(after, Product) and before != after:
            inputs = inputs_of(after)
            how = f"inputs quantised to {inputs}" if inputs.bits < 16 else f"{inputs} inputs"
            yield (
                f"{weights_of(after)} weights with {how}, in the products that are quantised now, or else in the "
                "layers' projections and experts. The LM head, routers and a draft model stay as they are."
            )
        elif isinstance(after, Attention | Mla) and before != after:
            yield f"The attention backend reads a KV cache in {after.kv}, and is otherwise as efficient as now."


def _of_batch(step: MeasuredStep, scenarios: list[Scenario]) -> Iterator[str]:
    scenario = scenarios[0]
    if step.phase == "unknown":
        yield f"No annotation gives the batch: the graph of {step.tokens} tokens is taken to decode as many requests."
    if scenario.requests != step.requests and step.padded_tokens:
        yield "The server's graphs have the sizes that the trace shows, or else its default ones (--graph-sizes)."
    if scenarios[1:]:
        yield "The trace's graph sizes are not the default ones, so the range allows for padding to its next graph."


def _of_experts(ops: list[ProjectedOp]) -> Iterator[str]:
    for op in ops:
        if not (op.work and op.source and isinstance(op.work.before, Routed) and isinstance(op.work.after, Routed)):
            continue
        if op.work.before.tokens == op.work.after.tokens:
            continue
        if op.work.before.counted_experts is None:
            yield "Tokens are routed uniformly. A skew would read fewer experts; `record --count-experts` shows it."
        elif op.work.before == op.source.model:
            yield "The routing stays as skewed as the recorder counted it."
        else:
            yield "The experts ran too fast for uniform routing. The skew that their time implies is taken to stay."


def _of_gaps(step: MeasuredStep, scenario: Scenario, ops: list[ProjectedOp]) -> Iterator[str]:
    if any(op.work and op.source and op.source.reads_cache and not op.source.model for op in ops):
        yield "The trace gives no KV length, so attention's time stands in for it (--measured-context-length)."
    if scenario.context_length and any(NO_WINDOW in op.entry.estimate.assumptions for op in step.ops):
        yield "No layer has a sliding window (--model-config would supply it)."
    unmodelled = [op for op in ops if op.source and not op.work and not op.source.collective]
    share = sum(op.before_us for op in unmodelled) / step.gpu_us
    if share >= _NOTABLE_SHARE:
        yield f"{share:.0%} of the measured step has no model. It follows the sizes and the GPU in part, and no format."
    large = (op.source.entry for op in unmodelled if op.source and op.before_us > step.gpu_us / 100)
    if any(entry.category in categories_with(Trait.PRODUCT) for entry in large):
        yield "Some products have no shapes. Their weights are missing from the memory."


def _of_rate(step: MeasuredStep) -> Iterator[str]:
    if step.tokens > step.requests:
        draft = "includes" if any(op.is_draft for op in step.ops) else "leaves out"
        gain = f"{step.accepted:.2f} tokens a step, as measured" if step.accepted else "one token a step, the least"
        yield f"Speculative decoding: the time {draft} the draft model, and a request gains {gain}."
    facts = step.analysis.snapshot.facts
    timed = facts.step_time
    if timed and timed.requests == step.requests and timed.wall_us > _HOST_BOUND * step.gpu_us:
        yield (
            f"The measured step took {timed.wall_us:,.0f} us of wall time, {timed.wall_us / step.gpu_us:.1f} times "
            "its GPU time. A faster GPU step helps little until the host keeps up."
        )
    if (stages := facts.pipeline_parallel or 1) > 1:
        yield f"The time and the memory are those of one of {counted(stages, 'pipeline stage')}."
    yield "Tokens a second are those of a GPU that only decodes, and never waits for the host."


def _of_memory(scenario: Scenario, memory: Memory) -> Iterator[str]:
    if memory.device_gib is None:
        yield f"The memory of {scenario.device.name} is unknown: add memory_gib to its file of peaks."
    else:
        yield (
            f"Weights and cache may fill {USABLE_SHARE:.0%} of the nominal memory. The embedding is not tied to the "
            "LM head, requests share no prefix, and a sliding window's layer keeps only its window."
        )
