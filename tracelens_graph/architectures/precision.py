"""The dtypes that a pass runs in. A kernel's name shows what ran, so it goes before the config."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from perf_models import DType
from tracelens_graph.architectures.quantization import Quantization, Scheme
from tracelens_graph.classify import name_facts

_FLOATS = {"bfloat16": DType.BF16, "float16": DType.FP16, "float32": DType.FP32}


class Typed(NamedTuple):
    dtype: DType
    assumptions: tuple[str, ...] = ()


class DTypes(NamedTuple):
    """The dtypes of a product's operands."""

    x: DType
    weights: DType | None  # None where neither the config nor the kernel's name gives the format
    scale_bytes: float = 0  # per weight
    assumptions: tuple[str, ...] = ()


def float_named(name: str) -> DType | None:
    return _FLOATS.get(name.removeprefix("torch."))


def activation_dtype(names: Iterable[str], declared: DType | None) -> Typed:
    """Return the dtype that most kernels name, else the config's. A server may run in another than the checkpoint's."""
    votes = Counter(filter(None, (name_facts(name).precision.floats for name in names)))
    if found := next((dtype for dtype, _ in votes.most_common(1)), declared):
        return Typed(found)
    return Typed(DType.BF16, ("bf16 assumed: neither the config nor the kernels' names give a dtype",))


def cache_dtype(names: Iterable[str], quantization: Quantization | None, activations: DType) -> Typed:
    """Return the KV cache's dtype: by the names of the kernels that use the cache, else by the config."""
    if said := {name_facts(name).precision.fp8_cache for name in names} - {None}:
        return Typed(DType.FP8 if True in said else activations)
    dtype = DType.FP8 if quantization and quantization.fp8_cache else activations
    return Typed(dtype, (f"a KV cache in {dtype} assumed (--kv-dtype sets it)",))


def query_dtype(names: Iterable[str], activations: DType) -> DType:
    return DType.FP8 if any(name_facts(name).precision.fp8_queries for name in names) else activations


def product_formats(name: str, quantization: Quantization | None, own: Scheme | None, activations: DType) -> DTypes:
    """The formats of the product that a kernel of this name computes. `own` is how the config quantises it."""
    said = name_facts(name).precision
    if said.floats == DType.FP32:
        return DTypes(DType.FP32, DType.FP32)
    if said.unquantised or not (said.narrow or said.packed or own):
        return DTypes(activations, activations)
    scheme, assumptions = own or (quantization and quantization.scheme) or Scheme(None), []
    named = DType.MXFP4 if said.narrow == DType.FP4 else said.narrow
    if named and not (scheme.weights and int(scheme.weights.bits) == int(named.bits)):
        scheme = Scheme(named, None if named in (DType.MXFP4, DType.INT4) else named)
        assumptions.append(f"{named} weights, by the kernel's name and not the config")
    if scheme.weights is None:
        return DTypes(activations, None)
    x = scheme.activations or activations
    if said.activation_bits and said.activation_bits != int(x.bits):
        x = {16: activations, 8: DType.FP8, 4: scheme.weights}[said.activation_bits]
    return DTypes(x, scheme.weights, scheme.scale_bytes, tuple(assumptions))
