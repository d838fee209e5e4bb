"""A change to try, and the findings that it fits."""

from typing import NamedTuple, TypedDict


class Facts(TypedDict, total=False):
    """What is known of a finding, as text. An unknown fact is empty."""

    kind: str  # as in the priorities table
    cause: str  # within a kind: where idle time lies, or why work is needless
    op: str
    category: str
    kernel: str  # the short name; of a sequence, the names joined by " > "
    phase: str
    part: str  # of the model
    speed: str  # "near" the roofline, or "far" from it
    dtype: str  # of the weights, the KV cache or the recurrent state that the op reads: "bf16", "fp8", ...
    shape: str  # of a GEMM: "plain", "batched" or "unaligned"; of experts, such as "E=128, N=768"
    graphs: str  # how the phase's steps run: "whole", in "pieces", or "none" for eagerly
    tokens: str  # a padding finding's batch sizes that lack a graph; else the phase's usual batch, if a graph suits it
    requests: str  # the same batch sizes, in requests
    # Of the whole run:
    gpu: str  # the vendor and the compute capability: "NVIDIA 9.0", "AMD 9.4"
    device: str  # "H200"
    release: str  # of the server
    names: str  # of all its ops and kernels, one a line
    quantised: str  # "weights", "cache", both or neither


class Action(NamedTuple):
    """It fits a finding if every pattern of `when` is found in that fact, and none of `unless`. Case is ignored."""

    text: str  # one line, in which $name stands for a fact
    when: Facts
    unless: Facts = Facts()
    release: str = ""  # "from X" where X is the first release with the change; "in X" where earlier ones were not read


# Patterns that several tables use.
SLOW_OP = "_bound|no_roofline"
BUSY_OP = "memory_bound|compute_bound"
DECODING = "decode|verify|draft"
EXPERTS, ATTENTION = "MoE_(un)?fused", "SDPA_fwd|MLA"
WIDE = "^(bf16|fp16)$"
HOPPER, BLACKWELL = r"NVIDIA 9\.", r"NVIDIA 10\."
MI300_AND_LATER = r"AMD 9\.[45]"
HAS_FP8 = rf"NVIDIA (8\.9|9\.|1\d\.)|{MI300_AND_LATER}"
COMPILED = "^triton_(poi|red|per)_"  # Inductor's kernels
BLOCK_SCALES = "per_token_group|per_block_quant|blockwise"

# Findings that each server answers with its own flag.
WIDE_CACHE = Facts(kind="memory_bound|no_roofline", category=ATTENTION, phase=DECODING, dtype=WIDE, gpu=HAS_FP8)
_WIDE_WEIGHTS = Facts(kind=BUSY_OP, category=f"GEMM|{EXPERTS}", dtype=WIDE, gpu=HAS_FP8)
# Quantising at load time needs an unquantised checkpoint, and leaves the LM head and a draft model as they are.
_NOT_QUANTISABLE = Facts(quantised="weights", part="lm_head", phase="draft", shape="batched")
# As `when` and `unless`. A slow GEMM of AMD's libraries is tuned first, since that changes no result.
QUANTISABLE = (
    (_WIDE_WEIGHTS, _NOT_QUANTISABLE | Facts(kernel="^Cijk_")),
    (_WIDE_WEIGHTS | Facts(speed="near"), _NOT_QUANTISABLE),
)
TRITON_EXPERTS = Facts(kind=SLOW_OP, category=EXPERTS, kernel="^fused_moe_kernel")
FAR_TRITON_EXPERTS = Facts(kind="_bound", category=EXPERTS, kernel="^fused_moe_kernel", speed="far", shape="E=")
