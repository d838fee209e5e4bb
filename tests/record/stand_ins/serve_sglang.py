"""serve_sglang.py [eagle]: a server whose load is a line on stdin. Like SGLang, it spins while it is idle.

A line holds a request's id and its new tokens. Each is two prompts of 100 and 200 tokens; 50 of the second are cached.
"""

import select
import sys
from types import SimpleNamespace

import torch
from sglang.srt.managers.scheduler import Scheduler

SPECULATIVE = "eagle" in sys.argv


def batch(mode, name, tokens, lengths, **fields):
    asked = SimpleNamespace(max_new_tokens=tokens)
    return SimpleNamespace(
        forward_mode=SimpleNamespace(name=mode),
        reqs=[SimpleNamespace(rid=f"{name}_{n}", sampling_params=asked, seqlen=size) for n, size in enumerate(lengths)],
        spec_algorithm=SimpleNamespace(is_none=lambda: not SPECULATIVE),
        seq_lens_cpu=None if SPECULATIVE else torch.tensor(lengths),
        decoding_reqs=None,
        **fields,
    )


def batches():
    while True:
        if not select.select([sys.stdin], [], [], 0.02)[0]:
            yield None
        elif line := sys.stdin.readline():
            name, tokens = line.split()
            yield batch("EXTEND", name, int(tokens), [100, 200], prefix_lens=[0, 50], extend_lens=[100, 150])
            for step in range(1, int(tokens)):
                yield batch("DECODE", name, int(tokens), [100 + step, 200 + step])
            print("done", flush=True)
        else:
            return


Scheduler(batches(), SPECULATIVE).run_event_loop()
