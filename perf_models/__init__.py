"""FLOPs, bytes and rooflines of GPU operations, without a trace."""

from perf_models.attention import Attention, AttentionLengths, Indexer, Mla
from perf_models.conv import Conv
from perf_models.device_table import Device, device, devices
from perf_models.dtypes import DType
from perf_models.elementwise import Elementwise, OptimizerStep, Reduction
from perf_models.gemm import Gemm
from perf_models.model import Model
from perf_models.moe import GroupedGemm, Moe
from perf_models.movement import Copy, Gather, KvCacheWrite
from perf_models.norm import Norm
from perf_models.quantize import Quantize
from perf_models.recurrent import CausalConv, Recurrence
from perf_models.rooflines import Roofline, roofline
from perf_models.rope import Rope
from perf_models.transfers import Collective, Transfer

__all__ = [
    "Attention",
    "AttentionLengths",
    "CausalConv",
    "Collective",
    "Conv",
    "Copy",
    "DType",
    "Device",
    "Elementwise",
    "Gather",
    "Gemm",
    "GroupedGemm",
    "Indexer",
    "KvCacheWrite",
    "Mla",
    "Model",
    "Moe",
    "Norm",
    "OptimizerStep",
    "Quantize",
    "Recurrence",
    "Reduction",
    "Roofline",
    "Rope",
    "Transfer",
    "device",
    "devices",
    "roofline",
]
