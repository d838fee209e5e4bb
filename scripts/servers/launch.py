"""Starts real vLLM and SGLang servers side by side on one GPU, and sends them requests.

TOKENIZER names a tokenizer.json of at least 30,000 tokens, such as GPT-2's. Where the servers are not installed,
VLLM_SITE and SGLANG_SITE name the folders that pack.py made.
"""

import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

# Public models' dimensions, a few layers deep.
MODELS = json.loads(Path(__file__).with_name("models.json").read_text())
START_LIMIT_S = float(os.environ.get("START_LIMIT_S", 300))
# Keep the servers off the network and away from long kernel builds, and let them share the machine.
VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_USE_DEEP_GEMM": "0",
    "SGLANG_ENABLE_JIT_DEEPGEMM": "0",
    "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK": "0",
    "OMP_NUM_THREADS": "2",
    "TORCHINDUCTOR_COMPILE_THREADS": "2",
    "PYTHONUNBUFFERED": "1",
}
# What each variant of a case changes. `plain` (no recorder), `sizes` (the server's default graph sizes) and
# `flashinfer` (SGLang's attention) are read where the command is built.
RECORD_OPTIONS = {"experts": ["--count-experts"], "auto": ["--profile-replays", "200"]}
SERVER_FLAGS = {"fp8": ["--quantization", "fp8"], "fp8kv": ["--kv-cache-dtype", "fp8_e4m3"]}
VARIANT_VARIABLES = {
    "breakable": {"VLLM_USE_BREAKABLE_CUDAGRAPH": "1"},
    "v1": {"VLLM_USE_V2_MODEL_RUNNER": "0"},
    "v2": {"VLLM_USE_V2_MODEL_RUNNER": "1"},
    "deepgemm": {"VLLM_USE_DEEP_GEMM": "1", "VLLM_DEEP_GEMM_WARMUP": "skip"},
}


def write_model(folder, name, **changes):
    """Writes a model's config and tokenizer. The servers make up its weights."""
    import transformers

    model = MODELS[name]
    fields = {"dtype": "bfloat16", "architectures": [model["architecture"]], **model["fields"], **changes}
    folder.mkdir(parents=True)
    if kind := model["config_class"]:
        getattr(transformers, kind)(**fields).save_pretrained(folder)
    else:
        (folder / "config.json").write_text(json.dumps(fields, indent=2))
    shutil.copy(os.environ["TOKENIZER"], folder / "tokenizer.json")
    tokenizer = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """One server, given as `SERVER:MODEL[:VARIANT...]`. Its model, log and recording are in `folder`."""

    def __init__(self, root, case):
        self.kind, self.model, *self.variants = case.split(":")
        self.name = case.replace(":", "_")
        self.folder, self.port = Path(root, self.name).resolve(), free_port()
        write_model(self.folder / "model", self.model)
        (self.folder / "log").touch()
        self.config = json.loads((self.folder / "model/config.json").read_text())
        self.drafts = "eagle" in self.model
        self.environment = os.environ | VARIABLES
        for variant in self.variants:
            self.environment |= VARIANT_VARIABLES.get(variant, {})
        if site := os.environ.get(f"{self.kind.upper()}_SITE"):
            for name, first in {"PYTHONPATH": site, "PATH": f"{site}/bin"}.items():
                self.environment[name] = os.pathsep.join(filter(None, [first, os.environ.get(name)]))
        self.command = self._vllm_command() if self.kind == "vllm" else self._sglang_command()
        self.command += ["--load-format", "dummy", "--host", "127.0.0.1", "--port", str(self.port)]
        self.command += [flag for variant in self.variants for flag in SERVER_FLAGS.get(variant, [])]
        if "plain" not in self.variants:
            options = [option for variant in self.variants for option in RECORD_OPTIONS.get(variant, [])]
            self.command = ["tracelens-graph", "record", "-o", "run", *options, "--", *self.command]

    def _vllm_command(self):
        if self.drafts:
            write_model(self.folder / "draft", self.model, num_hidden_layers=1)
        flags = [*MODELS[self.model].get("vllm_flags", [])]
        flags += ["--served-model-name", "m", "--max-model-len", "4096", "--no-enable-prefix-caching"]
        cache_bytes = MODELS[self.model].get("cache_gib", 2) * 2**30
        flags += ["--kv-cache-memory-bytes", str(cache_bytes), "--gpu-memory-utilization", "0.05"]
        if "sizes" not in self.variants:
            sizes = ["32", "96", "128"] if self.drafts else ["8", "32", "64"]
            flags += ["--max-num-seqs", "32", "--cudagraph-capture-sizes", *sizes]
        return ["vllm", "serve", "./model", *flags]

    def _sglang_command(self):
        flags = "--context-length 4096 --max-total-tokens 32768 --mem-fraction-static 0.9 --disable-radix-cache"
        flags += " --sampling-backend pytorch --disable-flashinfer-autotune"
        flags += f" --attention-backend {'flashinfer' if 'flashinfer' in self.variants else 'triton'}"
        if "sizes" not in self.variants:
            flags += " --max-running-requests 32 --cuda-graph-bs-decode 8 32 --cuda-graph-bs-prefill 64 2048"
        if self.drafts:
            write_model(self.folder / "draft", self.model, num_hidden_layers=1, architectures=["LlamaForCausalLMEagle"])
            flags += " --speculative-algorithm EAGLE --speculative-draft-model-path ./draft --speculative-num-steps 3"
            flags += (
                " --speculative-eagle-topk 1 --speculative-num-draft-tokens 4 --speculative-draft-load-format dummy"
            )
        own_flags = MODELS[self.model].get("sglang_flags", [])
        return ["sglang", "serve", "--model-path", "./model", *flags.split(), *own_flags]

    def start(self):
        """Returns when the server answers. Raises RuntimeError with the end of its log if it does not."""
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=self.environment, cwd=self.folder)
        deadline = time.monotonic() + START_LIMIT_S
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self._request("health", timeout=5)
                return
            except OSError:
                time.sleep(1)
        self.process.terminate()
        raise RuntimeError(f"{self.name} did not start:\n{self.log()[-1500:]}")

    def stop(self):
        """Returns the exit status."""
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(60)

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def capture_seconds(self):
        """The time that the server says it took to capture its graphs."""
        said = r"Graph capturing finished in (\d+) secs|Capture .* end\. (?:Time elapsed: |elapsed=)([\d.]+) ?s"
        return sum(float(vllm or sglang) for vllm, sglang in re.findall(said, self.log()))

    def generate(self, tokens, lengths):
        """Returns the seconds that one batch of requests takes, each for this many new tokens."""
        prompts = [random.choices(range(100, 30000), k=length) for length in lengths]
        greedy = {"temperature": 0, "ignore_eos": True}
        start = time.perf_counter()
        if self.kind == "vllm":
            self._request("v1/completions", {"model": "m", "prompt": prompts, "max_tokens": tokens, **greedy})
        else:
            self._request("generate", {"input_ids": prompts, "sampling_params": {"max_new_tokens": tokens, **greedy}})
        return time.perf_counter() - start

    def tool(self, *arguments):
        """Starts `tracelens-graph` as from another shell. Both of its streams are on stdout."""
        return subprocess.Popen(
            ["tracelens-graph", *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=self.environment,
            cwd=self.folder,
        )

    def _request(self, route, body=None, timeout=120):
        data = None if body is None else json.dumps(body).encode()
        url = f"http://127.0.0.1:{self.port}/{route}"
        with urllib.request.urlopen(
            urllib.request.Request(url, data, {"Content-Type": "application/json"}), timeout=timeout
        ):
            pass
