"""serve_vllm.py RANKS DRAFTED: a server whose load is a line on stdin. Like vLLM, it blocks while it is idle.

A number N is two prompts of 100 and 200 tokens and N steps of decoding. Any other line is Python.
"""

import multiprocessing
import os
import sys

import torch
from vllm.v1.worker.gpu_worker import Worker, scheduler_output

RANKS, DRAFTED = map(int, sys.argv[1:])


def load(steps):
    yield scheduler_output(new=[(0, 100), (0, 200)])
    for step in range(steps):
        running = [(prompt + step, 1 + DRAFTED, step + 1) for prompt in (100, 200)]
        yield scheduler_output(running=running, drafted=DRAFTED)
    yield scheduler_output()


def work(rank, lines, all_reduce):
    os.environ["RANK"] = str(rank)
    worker, names = Worker(RANKS, DRAFTED), {"torch": torch, "os": os}
    worker.compile_or_warm_up_model()
    for line in lines:
        if not line.strip().isdecimal():
            exec(line, names)
        for output in load(int(line)) if line.strip().isdecimal() else ():
            worker.execute_model(output)
            all_reduce.wait()
            if output.num_scheduled_tokens:
                worker.sample_tokens(None)
        if rank == 0:
            print("done", flush=True)


def broadcast(queues):
    for line in sys.stdin:
        for queue in queues:
            queue.put(line)
        yield line
    for queue in queues:
        queue.put(None)


context = multiprocessing.get_context("fork")
barrier, queues = context.Barrier(RANKS), [context.SimpleQueue() for _ in range(1, RANKS)]
for number, queue in enumerate(queues, 1):
    context.Process(target=work, args=(number, iter(queue.get, None), barrier)).start()
work(0, broadcast(queues), barrier)
