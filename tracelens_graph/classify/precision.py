"""The number formats that a name shows."""

import re
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from perf_models import DType

_Value = TypeVar("_Value")

# The patterns are searched in the lower-case name. In each table, the first that is found decides.
_NVJET, _TENSILE = r"nvjet_(sm\d+_)?", r"cijk_\w{4}_\w{4}_"  # the letter after these is the operands' type
_FLOATS = {
    rf"bf16|bfloat16|df16b|{_NVJET}t|{_TENSILE}b": DType.BF16,
    rf"(?<![a-z])(fp?16|half|float16)|{_NVJET}h|{_TENSILE}h": DType.FP16,
    rf"sgemm|tf32|tensorop_s1688gemm_\d|f32f32_f32f32|"
    rf"{_NVJET}s(?!m)|{_TENSILE}s|gem[mv]\w*(::kernel)?<(int, )*float": DType.FP32,
}
_FP32_ARITHMETIC = {
    r"tf32|xf32|tensorop|s1688|s16816|nvjet|_s_mx_": DType.TF32,
    r"sgemm|scudnn|ffma|simt|gemv|cijk|dot_kernel": DType.FP32,
}
# Marlin's template arguments are vLLM's ids of scalar types: the activations', the weights', the output's, the scales'.
_MARLIN, _E2M1, _E4M3, _E8M0 = r"marlin<[^,]+, ", "562949953487106", "2814749767172868", "2814749767106568"
_NARROW = {
    rf"nvfp4|ue4m3|_e2m1e2m1|{_MARLIN}{_E2M1}.*{_E4M3}": DType.NVFP4,
    rf"mxfp4|{_MARLIN}{_E2M1}.*{_E8M0}": DType.MXFP4,
    r"fp4|e2m1|a4w4|f4gemm": DType.FP4,
    rf"w4a(8|16)|int4b|4bit|awq|{_MARLIN}(1125899906843648|1125899907892224)": DType.INT4,
    r"mxe4m3|mxfp8": DType.MXFP8,
    rf"fp8|float8|e4m3|e5m2|_f8|:f8_|{_NVJET}[qr]|wvsplitkq|{_MARLIN}{_E4M3}": DType.FP8,
    r"int8|s8s8|i8i8|gemm_s8": DType.INT8,
    r"w8a8|a8w8": DType.FP8,
}
_PACKED = r"marlin|machete|gptq|wna16"
_ACTIVATION_BITS = {
    rf"marlin<({_E4M3}|1125899906909952)": 8,
    rf"{_PACKED}|(?<![a-z])a16|w\da16|(bf|fp)16x(mx)?fp[48]|e2m1b?float16": 16,
    r"(?<!u)e4m3|fp8|a8w|w\da8": 8,
    r"a4w4|afp4|e2m1.*e2m1|f4gemm": 4,
}
_WIDE_LIBRARY = rf"{_NVJET}[th]|{_TENSILE}[bh][bhs_]"  # long names, whose letters can spell a narrow format by chance
_WIDE = r"gemm_(bf|f)16|(bf|fp?)16_s\d+gemm|hgemm|a16_?w16|cublasgemv|wvsplitk_hf|(b?float16){2}|(bf16x){2}bf16"
_FP8_CACHE = {
    r"kvcachedatatype\)[12]|kfp8e|e4m3|e5m2|fp8(?!kvcachedatatype)|float8": True,
    r"kvcachedatatype\)0|kauto|qkvb?float16|flash_?(attn_?)?fwd|cudnn|kerneltraits": False,
}
_FP8_QUERIES = r"qkve4m3|flash_?attn_?fwd.*e4m3|a8w8"


class Precision(NamedTuple):
    """None, or False, where the name does not say."""

    floats: DType | None  # BF16, FP16 or FP32: the type of what is not quantised
    fp32_arithmetic: DType | None  # TF32 or FP32: what fp32 operands would run on
    narrow: DType | None  # a product's weights, or a quantiser's output; FP4 where the scales' format is not named
    activation_bits: int | None  # of a product with narrow weights
    packed: bool  # the weights are in a library's own layout, such as Marlin's
    unquantised: bool  # a product whose operands both have 16 bits
    fp8_cache: bool | None  # of a kernel that reads or writes the KV cache
    fp8_queries: bool


def read_precision(demangled: str) -> Precision:
    text = demangled.lower()

    def first(table: Mapping[str, _Value]) -> _Value | None:
        return next((value for pattern, value in table.items() if re.search(pattern, text)), None)

    is_wide_library, packed = bool(re.search(_WIDE_LIBRARY, text)), bool(re.search(_PACKED, text))
    narrow = None if is_wide_library else first(_NARROW)
    return Precision(
        floats=first(_FLOATS),
        fp32_arithmetic=first(_FP32_ARITHMETIC),
        narrow=narrow,
        activation_bits=None if is_wide_library else first(_ACTIVATION_BITS),
        packed=packed,
        unquantised=is_wide_library or bool(not narrow and not packed and re.search(_WIDE, text)),
        fp8_cache=first(_FP8_CACHE),
        fp8_queries=bool(re.search(_FP8_QUERIES, text)),
    )
