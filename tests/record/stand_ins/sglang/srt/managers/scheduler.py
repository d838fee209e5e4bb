"""The parts of SGLang's scheduler and EAGLE worker that the recorder touches, named and ordered as in 0.5.16."""

import time
from types import SimpleNamespace

import sglang.srt.runtime_context  # noqa: F401
import torch
from cpu_graphs import capture


class TpModelWorker:
    def __init__(self):
        self.model_runner = SimpleNamespace(kv_cache_dtype=torch.float8_e4m3fn)
        self.graph = capture(lambda: torch.ones(2).exp())
        self.graph.replay()

    def forward_batch_generation(self, batch):
        self.graph.replay()
        time.sleep(0.002)


class EagleDraftWorker:
    topk = 1

    def draft(self, batch):
        torch.ones(1).sin()

    def _draft_extend_for_prefill(self, batch):
        torch.ones(1).cos()

    def _draft_extend_for_decode(self, batch):
        torch.ones(1).cos()


class EAGLEWorkerV2:
    speculative_num_draft_tokens = 4

    def __init__(self, target_worker):
        self.target_worker, self.draft_worker = target_worker, EagleDraftWorker()

    def forward_batch_generation(self, batch):
        if batch.forward_mode.name == "EXTEND":
            self.target_worker.forward_batch_generation(batch)
            self.draft_worker._draft_extend_for_prefill(batch)
        else:
            self.draft_worker.draft(batch)
            self.target_worker.forward_batch_generation(batch)
            self.draft_worker._draft_extend_for_decode(batch)


class Scheduler:
    def __init__(self, batches, speculative):
        self.batches = batches
        self.server_args = SimpleNamespace(skip_server_warmup=False)
        config = SimpleNamespace(to_dict=lambda: {"hidden_size": 64})
        self.model_config = SimpleNamespace(dtype=torch.float16, quantization="fp8", hf_config=config)
        self.tp_worker = TpModelWorker()
        self.draft_worker = EAGLEWorkerV2(self.tp_worker) if speculative else None

    def run_event_loop(self):
        for batch in self.batches:
            if batch:
                self.run_batch(batch)
            else:
                self.on_idle()

    def run_batch(self, batch, pp_proxy_tensors=None):
        (self.draft_worker or self.tp_worker).forward_batch_generation(batch)

    def on_idle(self):
        torch.ones(1).abs()  # as a broadcast between ranks would
