"""One module for each server. Its `install` finds the server's steps, and says what each one computes.

Its `EXPERT_SITES` are the functions that run a layer's experts, for `--count-experts`.
"""

from . import sglang, vllm

SERVERS = (vllm, sglang)
