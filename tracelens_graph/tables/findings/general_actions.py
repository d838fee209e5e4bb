"""Changes that need no server: those of a GPU's vendor, and PyTorch's. A server's own are in its file."""

from tracelens_graph.servers.action import BUSY_OP, COMPILED, DECODING, SLOW_OP, Action, Facts

NOTHING_KNOWN = "No specific change is known"
_ATEN = r"elementwise_kernel|reduce_kernel|CatArray|softmax_warp|batch_norm_|layer_norm_kernel"
_ATEN_ATTENTION = Facts(kind=SLOW_OP, category="SDPA", op="^aten::", speed="far")

_AMD = (
    Action(
        "Tune this shape: `--format tuning` writes tunableop_untuned.csv and hipblaslt_bench.sh; then run with "
        "PYTORCH_TUNABLEOP_ENABLED=1 and the tuned file",
        Facts(kind="_bound", category="GEMM", kernel="^Cijk_", speed="far"),
    ),
    Action(
        "Tune this shape with AITER's GEMM tuner: `--format tuning` writes its input, aiter_*_untuned_gemm.csv",
        Facts(kind="_bound", gpu="AMD", category="GEMM", op="aiter", speed="far"),
    ),
    Action(
        "Tune $shape with AITER's MoE tuner: `--format tuning` writes its input, aiter_untuned_fmoe.csv",
        Facts(kind="_bound", gpu="AMD", category="MoE_(un)?fused", op="aiter", speed="far", shape="E="),
        Facts(kernel="matmul_ogs"),
    ),
)
_NVIDIA = (
    Action(
        'Let fp32 products use the tensor cores: torch.set_float32_matmul_precision("high"), which rounds to TF32',
        Facts(kind="compute_bound", gpu=r"NVIDIA ([89]|1\d)\.", category="GEMM", op="^aten::", dtype="^fp32$"),
    ),
    Action(
        "Compare with cuDNN's attention: torch.nn.attention.sdpa_kernel(SDPBackend.CUDNN_ATTENTION)",
        _ATEN_ATTENTION | Facts(gpu=r"NVIDIA (9|10)\."),
        Facts(op="cudnn", dtype="fp32"),
        release="in torch 2.11",
    ),
)
_NEEDLESS = (
    Action(
        "Keep the cast or copied tensor, made once when the model is loaded (ops.call_site shows the caller)",
        Facts(cause="constant"),
    ),
    Action("Remove both copies, and pass the first one's input on", Facts(cause="round trip")),
    Action(
        "Pass K and V with their own head count: scaled_dot_product_attention(..., enable_gqa=True)",
        Facts(cause="repeated heads"),
        release="in torch 2.11",
    ),
    Action(
        "Capture these kernels in the graph, or prepare their results on a second stream during the replay before",
        Facts(cause="between replays"),
    ),
)
_WAITING = (
    Action(
        "Look for waits between the graph's streams and for copy nodes, at `kernel_after` in the gaps table",
        Facts(cause="inside_replays"),
    ),
    Action(
        "Load the next batch ahead (DataLoader's num_workers and pin_memory), and do not read the loss in every step",
        Facts(cause="between_steps", phase="train"),
    ),
    Action(
        "Find what the host does meanwhile, at `host_call` in the gaps table; a larger batch or a faster CPU hides it",
        Facts(kind="idle", phase=f"{DECODING}|prefill|mixed"),
    ),
    Action(
        'Capture the launches in a graph: torch.compile(mode="reduce-overhead"), or torch.cuda.graph',
        Facts(cause="between_launches", graphs="none"),
    ),
    Action(
        "Launch the next work before waiting for this one's result: see `host_call` in the gaps table",
        Facts(kind="idle"),
    ),
    Action("Capture graphs for $tokens tokens", Facts(kind="padding")),
)
_KERNELS = (
    Action(
        "Pad N and K to multiples of 8, which the fastest GEMM kernels need",
        Facts(kind=BUSY_OP, shape="unaligned", speed="far"),
    ),
    Action(
        "Save the transposes with a channels-last model and inputs: .to(memory_format=torch.channels_last)",
        Facts(kind=SLOW_OP, category="Conv", names="nchwToNhwc|^batched_transpose"),
    ),
    Action(
        "Route with one fused top-k kernel in place of torch's top-k and sort",
        Facts(kind="fusion", kernel="gatherTopK"),
    ),
    Action(
        "This RMSNorm runs as separate ops: call a fused one, such as torch.nn.functional.rms_norm",
        Facts(kind="fusion", kernel="pow_tensor.*MeanOps.*rsqrt"),
    ),
    Action(
        "Put the code that launches them under torch.compile, which fuses torch's own kernels",
        Facts(kind="fusion", kernel=f"({_ATEN})[^ ]* > [^ ]*({_ATEN})"),
    ),
    Action(
        "Let the next kernel read the strided tensor, or the one before write this layout and dtype",
        Facts(kind="_bound|fusion", kernel="direct_copy|float(16|32)_copy"),
    ),
    Action(
        "Let the kernel before write straight into this copy's destination",
        Facts(kind="_bound", kernel="Memcpy DtoD"),
    ),
    Action(
        'Let Inductor search for a faster kernel: torch.compile(mode="max-autotune")',
        Facts(kind=BUSY_OP, category="GEMM", op="^aten::", phase="unknown|train", speed="far"),
    ),
    Action(
        "Put the code that launches it under torch.compile, which fuses it with its neighbours",
        Facts(kind="_bound", op="^aten::", kernel=_ATEN),
        Facts(kernel="ArgMax"),
    ),
    Action(
        "Let Inductor tune this kernel's block sizes: TORCHINDUCTOR_COORDINATE_DESCENT_TUNING=1",
        Facts(kind=BUSY_OP, kernel=COMPILED, speed="far"),
        release="in torch 2.11",
    ),
)
_WITHOUT_CHANGE = (
    Action(f"{NOTHING_KNOWN}: first see whether one rank is late", Facts(kind="communication")),
    Action(f"{NOTHING_KNOWN}: it needs a fused kernel", Facts(kind="fusion")),
    Action(f"{NOTHING_KNOWN}: it needs more work per call", Facts(kind="latency_bound")),
    Action(f"{NOTHING_KNOWN}: tuning wins little this near the roofline", Facts(speed="near")),
    Action(f"{NOTHING_KNOWN} without a roofline", Facts(kind="no_roofline")),
    Action(NOTHING_KNOWN, Facts()),
)
GENERAL_ACTIONS = (*_NEEDLESS, *_WAITING, *_AMD, *_NVIDIA, *_KERNELS, *_WITHOUT_CHANGE)
