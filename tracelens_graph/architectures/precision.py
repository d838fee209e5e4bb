"""The dtypes that a pass runs in. A kernel's name shows what ran, so it goes before the config."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from perf_models import DType
from tracelens_graph.architectures.config import Architecture, Served
from tracelens_graph.architectures.quantization import Scheme
from tracelens_graph.classify import demangle

# In each table, the first pattern that a name holds decides.
_FLOATS = {
    r"bf16|bfloat16|df16b|nvjet_(sm\d+_)?t|cijk_\w{4}_\w{4}_b": DType.BF16,
    r"(?<![a-z])(fp?16|half|float16)|nvjet_(sm\d+_)?h|cijk_\w{4}_\w{4}_h": DType.FP16,
}
_FP32 = r"sgemm|tf32|f32f32_f32f32|nvjet_(sm\d+_)?s(?!m)|cijk_\w{4}_\w{4}_s|gem[mv]\w*(::kernel)?<(int, )*float"
_WIDE_LIBRARY = r"nvjet_(sm\d+_)?[th]|cijk_\w{4}_\w{4}_[bh][bhs_]"  # long names, in which any letters can meet
_WIDE = r"gemm_(bf|f)16|(bf|fp?)16_s\d+gemm|hgemm|a16_?w16|cublasgemv|wvsplitk_hf|(b?float16){2}|(bf16x){2}bf16"
_PACKED = r"marlin|machete|gptq|wna16"
_WEIGHTS = {
    r"nvfp4|ue4m3|_e2m1e2m1": DType.NVFP4,
    r"fp4|e2m1|a4w4|f4gemm": DType.MXFP4,
    r"w4a(8|16)|int4b|4bit|awq": DType.INT4,
    r"mxe4m3|mxfp8": DType.MXFP8,
    r"fp8|float8|e4m3|e5m2|_f8|:f8_|nvjet_(sm\d+_)?[qr]|wvsplitkq": DType.FP8,
    r"int8|s8s8|i8i8|gemm_s8": DType.INT8,
    r"w8a8|a8w8": DType.FP8,
}
_ACTIVATION_BITS = {
    rf"{_PACKED}|(?<![a-z])a16|w\da16|(bf|fp)16x(mx)?fp[48]|e2m1b?float16": 16,
    r"(?<!u)e4m3|fp8|a8w|w\da8": 8,
    r"a4w4|afp4|e2m1.*e2m1|f4gemm": 4,
}
_FP8_CACHE = r"kvcachedatatype\)[12]|kfp8e|e4m3|e5m2|fp8(?!kvcachedatatype)|float8"
_WIDE_CACHE = r"kvcachedatatype\)0|kauto|qkvb?float16|flash_?(attn_?)?fwd|cudnn|kerneltraits"
_FP8_QUERIES = r"qkve4m3|flash_?attn_?fwd.*e4m3|a8w8"

_ATTENTION_MODULES = {"qkv_proj": "q_proj", "qkv_a_proj": "q_a_proj", "kv_a_proj": "kv_a_proj_with_mqa"}
_UNQUANTISED = ("router", "lm_head", "k_absorb", "v_absorb")


class Typed(NamedTuple):
    dtype: DType
    assumptions: tuple[str, ...] = ()


class Operands(NamedTuple):
    x: DType
    weights: DType | None  # None where neither the config nor the kernel's name gives the format
    scale_bytes: float = 0  # per weight
    assumptions: tuple[str, ...] = ()


@lru_cache(maxsize=1 << 14)
def _says(name: str, pattern: str) -> bool:
    return bool(re.search(pattern, demangle(name).lower()))


def runs_in_fp32(name: str) -> bool:
    return _says(name, _FP32) and not any(_says(name, pattern) for pattern in _FLOATS)


def activation_dtype(model: Architecture, names: Iterable[str]) -> Typed:
    """Servers run fp32 checkpoints in 16 bits, and take a dtype option."""
    votes: Counter[DType] = Counter()
    for name, count in Counter(names).items():
        found = next((dtype for pattern, dtype in _FLOATS.items() if _says(name, pattern)), None)
        votes[found or DType.FP32] += count * bool(found or runs_in_fp32(name))
    for dtype, _ in (+votes).most_common(1):
        return Typed(dtype)
    if model.dtype:
        return Typed(model.dtype)
    return Typed(DType.BF16, ("bf16 assumed: neither the config nor the kernels' names give a dtype",))


def cache_dtype(served: Served, names: Sequence[str], activations: DType) -> Typed:
    """From the option, the names of the kernels that read or write the cache, or the config."""
    if served.kv_dtype:
        return Typed(served.kv_dtype)
    if any(_says(name, _FP8_CACHE) for name in names):
        return Typed(DType.FP8)
    if any(_says(name, _WIDE_CACHE) for name in names):
        return Typed(activations)
    dtype = DType.FP8 if served.model.quantization and served.model.quantization.fp8_cache else activations
    return Typed(dtype, (f"a KV cache in {dtype} assumed (--kv-dtype sets it)",))


def query_dtype(names: Sequence[str], activations: DType) -> DType:
    return DType.FP8 if any(_says(name, _FP8_QUERIES) for name in names) else activations


def is_quantised(model: Architecture, role: str, layer: int) -> bool:
    if not model.quantization or role in _UNQUANTISED:
        return False
    own = role.removeprefix("shared_").replace("gate_up", "gate")
    if role.startswith("experts"):
        module = "mlp.experts.0.down_proj"
    elif own in ("gate_proj", "up_proj", "down_proj"):
        module = f"mlp.shared_experts.{own}" if role.startswith("shared_") else f"mlp.{own}"
    else:
        module = f"self_attn.{_ATTENTION_MODULES.get(role, role)}"
    return model.quantization.covers(f"layers.{layer}.{module}")


def operands(model: Architecture, name: str, quantised: bool, activations: DType) -> Operands:
    """Of the product that a kernel of this name computes."""
    if runs_in_fp32(name):
        return Operands(DType.FP32, DType.FP32)
    named = next((dtype for pattern, dtype in _WEIGHTS.items() if _says(name, pattern)), None)
    is_packed = _says(name, _PACKED)
    if _says(name, _WIDE_LIBRARY) or (not named and not is_packed and (not quantised or _says(name, _WIDE))):
        return Operands(activations, activations)
    scheme = model.quantization.scheme if model.quantization else Scheme(None)
    assumptions: tuple[str, ...] = ()
    if named and not (scheme.weights and int(scheme.weights.bits) == int(named.bits)):
        scheme = Scheme(named, None if named in (DType.MXFP4, DType.INT4) else named)
        assumptions = (f"{named} weights, by the kernel's name and not the config",)
    if scheme.weights is None:
        return Operands(activations, None)
    x = scheme.activations or activations
    bits = next((bits for pattern, bits in _ACTIVATION_BITS.items() if _says(name, pattern)), None)
    if bits and bits != int(x.bits):
        x = {16: activations, 8: DType.FP8, 4: scheme.weights}[bits]
    return Operands(x, scheme.weights, scheme.scale_bytes, assumptions)
