"""The vendor's library that a kernel comes from. These ship as binaries, so no source tree defines them by name."""

import re
from typing import NamedTuple

from tracelens_graph.classify.names import KernelName

_BLAS = re.compile(r"nvjet|Cijk_|xmma|cublas|cutlass\w*_(?:simt|tensorop)|gemv|gemmk1|gemmSN|[hsd]\d*gemm")
_WITH_COUNTER = re.compile(r"nvjet_|sm\d+_xmma_gemm")

# Tried in order, on the name with its namespaces and arguments.
_LIBRARIES = {
    "cuDNN": r"cudnn|^sm\d+_xmma_(?:fprop|dgrad|wgrad)|^(?:implicit_convolve|convolve_common|[dw]grad_\w*engine)",
    "cuBLAS": r"cublas|^nvjet_|^sm\d+_xmma_|^(?:maxwell|volta|turing|ampere)_\w*gemm|\bcutlass(?:_\d\d|3x_sm\d+)_",
    "hipBLASLt or rocBLAS": r"^(?:Custom_)?Cijk_|^rocblas_",
    "MIOpen": r"^MIOpen|^miopen|^igemm_(?:fwd|bwd|wrw)_|^naive_conv_|^SubTensorOp|^batched_transpose_\d|^Im\dd2Col",
    "NCCL or RCCL": r"^(?:nccl|rccl|msccl)\w*Kernel",
    "TensorRT-LLM": r"^fmhaSm\d+|^bmm_\w+_t\d+x\d+x\d+",
    "AITER's assembly kernels": r"^aiter::\w+$",
    "the GPU's runtime": r"^(?:Memcpy|Memset)\b|^mem(?:cpy|set)\d+|^__amd_rocclr_|^Copy(?:Device|Host)To|^FillBuffer",
}


class Blas(NamedTuple):
    """What the name of a cuBLAS or hipBLASLt product says."""

    has_counter: bool  # a small memset may clear it just before the kernel
    adds_bias: bool | None  # only cuBLAS's nvjet kernels say


def read_blas(name: str) -> Blas | None:
    adds_bias = "_bias" in name if "nvjet" in name else None
    return Blas(bool(_WITH_COUNTER.match(name)), adds_bias) if _BLAS.search(name) else None


def library_of(name: KernelName) -> str | None:
    text = "::".join((*name.scope, name.function)) + name.arguments
    return next((library for library, pattern in _LIBRARIES.items() if re.search(pattern, text)), None)
