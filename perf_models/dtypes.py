"""Element types: their size in memory, and the arithmetic that they run on."""

from enum import Enum
from functools import cache


class DType(str, Enum):
    """`DType("bf16")` and `DType("bfloat16")` are `DType.BF16`. Block formats include their scales in `bits`."""

    bits: float
    precision: str  # the key of a device's peaks

    def __new__(cls, name: str, bits: float = 0, precision: str = "") -> "DType":
        member = str.__new__(cls, name)
        member._value_ = name
        member.bits = bits
        member.precision = precision or name
        return member

    COMPLEX128 = "complex128", 128
    COMPLEX64 = "complex64", 64
    FP64 = "fp64", 64
    FP32 = "fp32", 32
    TF32 = "tf32", 32
    BF16 = "bf16", 16
    FP16 = "fp16", 16
    FP8 = "fp8", 8
    MXFP8 = "mxfp8", 8 + 8 / 32, "fp8"
    FP4 = "fp4", 4
    MXFP4 = "mxfp4", 4 + 8 / 32, "fp4"
    NVFP4 = "nvfp4", 4 + 8 / 16, "fp4"
    INT64 = "int64", 64
    INT32 = "int32", 32
    INT16 = "int16", 16
    INT8 = "int8", 8
    UINT8 = "uint8", 8, "int8"
    INT4 = "int4", 4
    BOOL = "bool", 8

    __str__ = str.__str__
    __hash__ = str.__hash__  # an Enum's own is written in Python

    @classmethod
    def _missing_(cls, value: object) -> "DType":
        name = str(value).strip().lower().removeprefix("torch.")
        name = "fp8" if name.startswith(("float8", "fp8_")) else _ALIASES.get(name, name)
        for member in cls:
            if member == name:
                return member
        raise ValueError(f"unknown dtype {value!r}; the dtypes are {', '.join(cls)}")


_ALIASES = {
    "float64": "fp64",
    "double": "fp64",
    "float32": "fp32",
    "float": "fp32",
    "bfloat16": "bf16",
    "float16": "fp16",
    "half": "fp16",
}


def size_of(elements: float, dtype: DType | str) -> float:
    """The bytes that so many elements take."""
    return elements * (dtype if isinstance(dtype, DType) else DType(dtype)).bits / 8


@cache
def executing_precision(activations: DType | str, weights: DType | str, compute: DType | str | None = None) -> str:
    """The narrower operand is widened before a product, unless `compute` says what the hardware runs."""
    first, second = DType(activations), DType(weights)
    return DType(compute or (second if int(second.bits) > int(first.bits) else first)).precision
