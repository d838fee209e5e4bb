"""The parts of vLLM's worker that the recorder touches, with the names and call order of 0.26's V2 runner."""

import time
from types import SimpleNamespace

import torch
from cpu_graphs import capture

STEP_S = 0.004


def scheduler_output(new=(), running=(), drafted=0):
    """`new` holds (computed, scheduled) tokens, and `running` (computed, scheduled, generated)."""
    new = {f"new{number}": request for number, request in enumerate(new)}
    running = {f"running{number}": request for number, request in enumerate(running)}
    return SimpleNamespace(
        scheduled_new_reqs=[SimpleNamespace(req_id=name, num_computed_tokens=new[name][0]) for name in new],
        scheduled_cached_reqs=SimpleNamespace(
            req_ids=list(running),
            num_computed_tokens=[request[0] for request in running.values()],
            num_output_tokens=[request[2] for request in running.values()],
        ),
        num_scheduled_tokens={name: request[1] for name, request in (running | new).items()},
        scheduled_spec_decode_tokens={name: [-1] * drafted for name in running if drafted},
    )


class Speculator:
    model = "a draft model"

    def propose(self):
        torch.ones(1).sin()
        self._multi_step_decode()

    def _multi_step_decode(self):
        torch.ones(1).cos()


class Worker:
    def __init__(self, ranks=1, drafted=0):
        self.model_runner = SimpleNamespace(speculator=Speculator() if drafted else None)
        self.vllm_config = SimpleNamespace(
            parallel_config=SimpleNamespace(
                tensor_parallel_size=ranks, pipeline_parallel_size=1, data_parallel_size=1, enable_expert_parallel=True
            ),
            model_config=SimpleNamespace(
                dtype=torch.bfloat16, quantization=None, hf_config=SimpleNamespace(to_dict=lambda: {"hidden_size": 64})
            ),
            cache_config=SimpleNamespace(cache_dtype="fp8"),
            speculative_config=SimpleNamespace(method="eagle", num_speculative_tokens=drafted),
        )

    def compile_or_warm_up_model(self):
        self.graph = capture(lambda: torch.ones(2).exp())
        for _ in range(15):
            self.execute_model(scheduler_output(running=[(5, 1, 1)]))
            self.sample_tokens(None)

    def execute_model(self, scheduler_output):
        if scheduler_output.num_scheduled_tokens:
            self.graph.replay()
            time.sleep(STEP_S)

    def sample_tokens(self, grammar_output):
        torch.ones(2).argmax()
        if self.model_runner.speculator:
            self.model_runner.speculator.propose()
