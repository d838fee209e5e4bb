"""The vendor's library that a kernel comes from. These ship as binaries, so no source tree defines them by name."""

import re

from tracelens_graph.classify.names import KernelName

CUBLAS_WITH_COUNTER = re.compile(r"nvjet_|sm\d+_xmma_gemm")  # a small memset may clear its counter just before it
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


def library_of(name: KernelName) -> str | None:
    text = "::".join((*name.scope, name.function)) + name.arguments
    return next((library for library, pattern in _LIBRARIES.items() if re.search(pattern, text)), None)
