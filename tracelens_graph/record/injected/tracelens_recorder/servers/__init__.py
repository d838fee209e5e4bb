"""One module for each server. Its `install` finds the server's steps, and says what each one computes."""

from . import sglang, vllm

SERVERS = (vllm, sglang)
