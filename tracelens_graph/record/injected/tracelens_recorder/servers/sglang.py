"""SGLang 0.5.16 to 1.0, with or without the overlap scheduler. A step is one `Scheduler.run_batch`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from .. import log
from ..experts import ChosenExperts, Site, triton_kernels_choice
from ..loads import IDLE, Group, Load
from ..patches import Function
from ..steps import Derive, StepHooks

_NEEDS = ("run_event_loop", "run_batch")
_HEALTH_CHECK = "HEALTH_CHECK"  # the start of such a request's id
_WARM_UP_TOKENS = 8  # the most that the server's start-up request asks for
_DRAFT_EXTENDS = ("_draft_extend_for_prefill", "_draft_extend_for_decode")


def install(steps: StepHooks) -> None:
    def attach(scheduler_class: Any) -> None:
        steps.hook(scheduler_class, "run_event_loop", steps.preceded_by(lambda scheduler: _attach(steps, scheduler)))

    steps.watch("sglang.srt.managers.scheduler", "Scheduler", _NEEDS, attach)


def _attach(steps: StepHooks, scheduler: Any) -> None:
    if not steps.is_first_sight(scheduler):
        return

    def wrap_idle(on_idle: Function) -> Function:
        def end_profile_then_idle(*args: Any, **kwargs: Any) -> Any:
            if steps.snapshots.active:
                steps.snapshots.end_if_idle()
            return on_idle(*args, **kwargs)

        return end_profile_then_idle

    batches = Batches(scheduler)
    first_mark = _attach_draft_model(steps, scheduler) or _target
    steps.hook(scheduler, "run_batch", steps.step(batches.read_load, first_mark))
    steps.hook(scheduler, "run_batch", batches.noting_warm_up)
    if hasattr(scheduler, "on_idle"):
        steps.hook(scheduler, "on_idle", wrap_idle)
    steps.serving(lambda: _facts(scheduler), lambda: scheduler.model_config.hf_config.to_dict())


def _target(load: Load) -> Load:
    return load


@log.guarded("attaching to SGLang's draft model")
def _attach_draft_model(steps: StepHooks, scheduler: Any) -> Derive | None:
    """Marks the parts of a speculative step: draft, verify, draft extend. Returns what gives a step's first mark."""
    worker = getattr(scheduler, "draft_worker", None)
    drafter = getattr(worker, "draft_worker", None)
    if drafter is None:  # there is none, or it looks up n-grams
        return None
    is_eagle = hasattr(drafter, "draft")
    steps.hook(scheduler.tp_worker, "forward_batch_generation", steps.part(_target))
    if is_eagle:
        steps.hook(drafter, "draft", steps.part(after=_target))
    for name in _DRAFT_EXTENDS:
        if hasattr(drafter, name):
            steps.hook(drafter, name, steps.part(lambda load: load.as_draft(same_lengths=True)))

    def first_mark(load: Load) -> Load:
        if load.phase != "verify":
            return load
        return load.drafting(drafter.topk) if is_eagle else load.as_draft(same_lengths=False)

    return first_mark


class Batches:
    """Reads each `ScheduleBatch` from what the host knows of it."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._warm_up: set[str] | None = None  # the start-up request's ids, once the first request has come

    def noting_warm_up(self, run_batch: Function) -> Function:
        def run_noted(batch: Any, *args: Any, **kwargs: Any) -> Any:
            if self._warm_up is None:
                self._note_warm_up(batch)
            return run_batch(batch, *args, **kwargs)

        return run_noted

    @log.guarded("looking for SGLang's warm-up request")
    def _note_warm_up(self, batch: Any) -> None:
        """That request has no sign of its own. It is the first that is no health check, and it is short."""
        self._warm_up = set()
        first = [request for request in batch.reqs if not request.rid.startswith(_HEALTH_CHECK)]
        if not first:
            self._warm_up = None
        elif not self._scheduler.server_args.skip_server_warmup:
            self._warm_up = {one.rid for one in first if one.sampling_params.max_new_tokens <= _WARM_UP_TOKENS}

    def read_load(self, batch: Any, *_: Any, **__: Any) -> Load | None:
        mode, requests = batch.forward_mode.name, batch.reqs
        if mode == "PREBUILT":  # a disaggregated decode server has received their KV cache
            return None
        if mode == "IDLE":
            return IDLE
        warm_up = self._warm_up or ()
        internal = all(request.rid in warm_up or request.rid.startswith(_HEALTH_CHECK) for request in requests)
        if mode not in ("DECODE", "TARGET_VERIFY"):
            queries = list(batch.extend_lens)
            keys = [prefix + new for prefix, new in zip(batch.prefix_lens, queries, strict=True)]
            split = len(queries) - len(batch.decoding_reqs or ())  # a mixed batch's decoding requests come last
            prefill, decode = Group.of(queries[:split], keys[:split]), Group.of(queries[split:], keys[split:])
            return Load.of(prefill, decode, internal=internal)
        if batch.spec_algorithm.is_none():
            keys = batch.seq_lens_cpu.tolist()
            return Load.of(Group(), Group.of([1] * len(keys), keys), internal=internal)
        # A step in flight adds at least one token. Only the GPU knows how many drafts it accepts; those are left out.
        width = self._scheduler.draft_worker.speculative_num_draft_tokens
        in_flight = self._requests_in_flight()
        keys = [request.seqlen - 1 + (request.rid in in_flight) + width for request in requests]
        return Load.of(Group(), Group.of([width] * len(keys), keys), speculative=True, internal=internal)

    def _requests_in_flight(self) -> set[str]:
        """The ids of the requests whose last step the overlap scheduler has launched, and not yet read."""
        batches = [step.batch for step in getattr(self._scheduler, "inflight_steps", ())]  # from 1.0
        batches += [batch for batch, _ in getattr(self._scheduler, "result_queue", ())]
        return {request.rid for batch in batches for request in batch.reqs}


def _facts(scheduler: Any) -> dict[str, Any]:
    parallel, model = sys.modules["sglang.srt.runtime_context"].get_parallel(), scheduler.model_config
    return {
        "tensor_parallel": parallel.tp_size,
        "pipeline_parallel": parallel.pp_size,
        "data_parallel": parallel.attn_dp_size,  # the tensor-parallel ranks are split into this many attention groups
        "expert_parallel": parallel.moe_ep_size,
        "dtype": str(model.dtype).removeprefix("torch."),
        "kv_dtype": str(scheduler.tp_worker.model_runner.kv_cache_dtype).removeprefix("torch."),
        "quantization": model.quantization,
    }


def _chosen_experts(given: Mapping[str, Any]) -> ChosenExperts | None:
    """The ids that this rank's experts get; None where their own kernel routes, as FlashInfer's trtllm ones do."""
    layer, dispatched = given["self"], given["dispatch_output"]
    held = range(layer.num_local_experts)
    if hasattr(dispatched, "masked_m"):  # DeepEP's low-latency mode
        return ChosenExperts(dispatched.masked_m, range(len(dispatched.masked_m)), is_histogram=True)
    if hasattr(dispatched, "num_recv_tokens_per_expert"):  # its normal mode; other dispatchers keep global ids
        return ChosenExperts(dispatched.topk_ids, held) if type(dispatched).__name__.startswith("DeepEP") else None
    chosen: Any = getattr(dispatched, "topk_output", None)
    if hasattr(chosen, "routing_data"):
        return triton_kernels_choice(chosen.routing_data)
    if not hasattr(chosen, "topk_ids"):
        return None
    if layer.moe_ep_size > 1:
        dispatcher = layer.dispatcher
        if getattr(dispatcher, "skip_local_expert_mapping", True) or dispatcher.use_aiter_moe_runner:
            if layer.num_fused_shared_experts or type(dispatcher).__name__ != "StandardDispatcher":
                return None
            held = range(layer.moe_ep_rank * len(held), (layer.moe_ep_rank + 1) * len(held))  # the ids are global
    return ChosenExperts(chosen.topk_ids, held)


EXPERT_SITES = (Site("sglang.srt.layers.moe.fused_moe_triton.layer:FusedMoE.run_moe_core", _chosen_experts),)
