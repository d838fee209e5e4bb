"""vLLM 0.26 to 0.35, with either model runner. A step is one `Worker.execute_model` and the sampling after it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .. import log
from ..experts import ChosenExperts, Site, triton_kernels_choice
from ..frame_room import call_with_room
from ..loads import IDLE, Group, Load
from ..patches import Function
from ..steps import StepHooks

_NEEDS = ("compile_or_warm_up_model", "execute_model")
# The later passes of a draft model in the V2 runner: the name in 0.35, then that in 0.26.
_LATER_PASSES = ("_run_multi_step_decode", "_multi_step_decode")
_SAME_FIRST_PASS = ("eagle", "eagle3", "mtp")  # these methods' first pass has the target model's tokens


def install(steps: StepHooks) -> None:
    def wrap_warm_up(warm_up: Function) -> Function:
        def warm_up_then_serve(worker: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = call_with_room(warm_up, worker, *args, **kwargs)
            _attach(steps, worker)
            return result

        return warm_up_then_serve

    def attach(worker_class: Any) -> None:
        steps.hook(worker_class, "compile_or_warm_up_model", wrap_warm_up)

    steps.watch("vllm.v1.worker.gpu_worker", "Worker", _NEEDS, attach)


@log.guarded("attaching to vLLM's worker")
def _attach(steps: StepHooks, worker: Any) -> None:
    """Hooks the object only now, since the warm-up sends made-up requests through the same methods."""
    if not steps.is_first_sight(worker):
        return
    steps.hook(worker, "execute_model", steps.step(read_load))
    if hasattr(worker, "sample_tokens"):
        steps.hook(worker, "sample_tokens", steps.part())
    if hasattr(worker, "execute_dummy_batch"):
        steps.hook(worker, "execute_dummy_batch", steps.step(lambda *_, **__: IDLE))
    _attach_draft_model(steps, worker)
    steps.serving(lambda: _facts(worker.vllm_config), lambda: worker.vllm_config.model_config.hf_config.to_dict())


@log.guarded("attaching to vLLM's draft model")
def _attach_draft_model(steps: StepHooks, worker: Any) -> None:
    runner = worker.model_runner
    drafter = getattr(runner, "speculator", None) or getattr(runner, "drafter", None)  # V2, V1
    if not hasattr(drafter, "model"):  # there is none, or it looks up n-grams
        return
    config = worker.vllm_config.speculative_config
    later_passes = next((name for name in _LATER_PASSES if hasattr(drafter, name)), None)
    # A mark has lengths only if they hold for every pass under it.
    same_lengths = (
        config.method in _SAME_FIRST_PASS
        and not getattr(config, "parallel_drafting", False)
        and (later_passes is not None or config.num_speculative_tokens == 1)
    )
    steps.hook(drafter, "propose", steps.part(lambda load: load.as_draft(same_lengths=same_lengths)))
    if later_passes:
        steps.hook(drafter, later_passes, steps.part(lambda load: load.drafting(1)))


def read_load(scheduler_output: Any, *_: Any, **__: Any) -> Load | None:
    """The step that a `SchedulerOutput` describes; None if it only tells the worker of finished requests.

    Async scheduling counts the previous step's draft tokens as accepted, so a KV length can be that much too long.
    """
    scheduled, drafted = scheduler_output.num_scheduled_tokens, scheduler_output.scheduled_spec_decode_tokens
    if not scheduled:
        return None
    prefill: tuple[list[int], list[int]] = ([], [])
    decode: tuple[list[int], list[int]] = ([], [])
    cached = scheduler_output.scheduled_cached_reqs
    new = [(request.req_id, request.num_computed_tokens, 0) for request in scheduler_output.scheduled_new_reqs]
    running = zip(cached.req_ids, cached.num_computed_tokens, cached.num_output_tokens, strict=True)
    for request, computed, generated in (*new, *running):
        tokens = scheduled[request]
        # A preempted request has generated tokens too, but computes its prompt again.
        queries, keys = decode if generated and tokens <= 1 + len(drafted.get(request, ())) else prefill
        queries.append(tokens)
        keys.append(computed + tokens)
    return Load.of(Group.of(*prefill), Group.of(*decode), speculative=bool(drafted))


def _facts(config: Any) -> dict[str, Any]:
    parallel, model, cache_dtype = config.parallel_config, config.model_config, config.cache_config.cache_dtype
    tensor, data = parallel.tensor_parallel_size, parallel.data_parallel_size
    dtype = str(model.dtype).removeprefix("torch.")
    return {
        "tensor_parallel": tensor,
        "pipeline_parallel": parallel.pipeline_parallel_size,
        "data_parallel": data,
        "expert_parallel": tensor * data if parallel.enable_expert_parallel else 1,
        "dtype": dtype,
        "kv_dtype": dtype if cache_dtype == "auto" else cache_dtype,
        "quantization": model.quantization,
    }


def _chosen_for_layer(given: Mapping[str, Any]) -> ChosenExperts | None:
    """The router's ids, as the layer hands them to its experts."""
    layer = given["self"]
    parallel = layer.moe_config.moe_parallel_config
    if parallel.dp_size > 1 or parallel.pcp_size > 1 or parallel.use_all2all_kernels:
        return None  # other ranks' tokens are still to come
    # The `expert_map` property can be AITER's mask instead.
    held = range(layer.local_num_experts) if layer._expert_map is None else layer._expert_map
    return ChosenExperts(given["topk_ids"], held)


def _chosen_after_dispatch(given: Mapping[str, Any]) -> ChosenExperts | None:
    """The ids that this rank's experts get, once the ranks have exchanged their tokens."""
    if given["a1q"].dim() == 3:  # batched by expert, and the ids are still those of this rank's own tokens
        rows = given["expert_tokens_meta"].expert_num_tokens
        return ChosenExperts(rows, range(len(rows)), is_histogram=True)
    local, expert_map = given["local_num_experts"], given["expert_map"]
    if expert_map is None:
        return ChosenExperts(given["topk_ids"], range(local)) if local == given["global_num_experts"] else None
    is_mask = expert_map.numel() != given["global_num_experts"]  # AITER's has further entries
    return None if is_mask else ChosenExperts(given["topk_ids"], expert_map)


_MOE = "vllm.model_executor.layers.fused_moe"
EXPERT_SITES = (
    Site(f"{_MOE}.routed_experts:RoutedExperts.forward_modular", _chosen_for_layer),
    Site(f"{_MOE}.modular_kernel:FusedMoEKernelModularImpl._fused_experts", _chosen_after_dispatch),
    Site(
        f"{_MOE}.experts.gpt_oss_triton_kernels_moe:triton_kernel_fused_experts",
        lambda given: triton_kernels_choice(given["routing_data"]),
    ),
)
