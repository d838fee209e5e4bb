"""A config's `quantization_config`: the weights' format, and the modules that keep their own."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import translate
from functools import cached_property
from math import prod
from typing import NamedTuple

from perf_models import DType
from tracelens_graph.architectures.config import Config, quoted, whole_number

_EXCLUDING = (
    "modules_to_not_convert",
    "ignored_layers",
    "ignore",
    "exclude",
    "exclude_modules",
    "llm_int8_skip_modules",
)
_WRAPPERS = re.compile(r"^(?:(?:model|language_model)\.)+")
_INTEGERS = {4: DType.INT4, 8: DType.INT8}
_NAMED = {
    "nvfp4": DType.NVFP4,
    "fp4": DType.MXFP4,
    "mxfp8": DType.MXFP8,
    "fp8": DType.FP8,
    "int4": DType.INT4,
    "int8": DType.INT8,
}


class Scheme(NamedTuple):
    weights: DType | None  # None for a format that is not known here
    activations: DType | None = None  # None where they keep the model's dtype
    scale_bytes: float = 0  # per weight, beyond what the dtype includes


@dataclass(frozen=True)
class Quantization:
    scheme: Scheme
    fp8_cache: bool
    names: frozenset[str]  # of the excluded modules
    patterns: tuple[re.Pattern[str], ...]

    def covers(self, module: str) -> bool:
        """A name excludes the modules below it, and may leave out their parents."""
        if module not in self._covered:
            parts = module.split(".")
            spans = [".".join(parts[first:last]) for last in range(1, len(parts) + 1) for first in range(last)]
            texts = [*spans, *(f"model.{span}" for span in spans if module.startswith(span))]
            matched = any(pattern.match(text) for pattern in self.patterns for text in texts)
            self._covered[module] = not matched and self.names.isdisjoint(spans)
        return self._covered[module]

    @cached_property
    def _covered(self) -> dict[str, bool]:
        return {}


def read_quantization(config: Config) -> Quantization | None:
    fields = config.nested("quantization_config")
    if not fields.values:
        return None
    method = fields.text("quant_method") or ("modelopt" if fields.has("quant_algo") else "")
    reader = _READERS.get(method.replace("-", "_").removesuffix("_marlin"))
    excluded = [str(name) for key in _EXCLUDING for name in fields.listed(key)]
    names = frozenset(_WRAPPERS.sub("", name) for name in excluded)
    patterns = tuple(_pattern(fields, name) for name in excluded if name.startswith("re:") or "*" in name)
    cache = f"{fields.text('kv_cache_scheme')} {fields.text('kv_cache_quant_algo')}"
    scheme = reader(fields) if reader else Scheme(None)
    return Quantization(scheme, "fp8" in cache or "'num_bits': 8" in cache, names, patterns)


def _pattern(fields: Config, name: str) -> re.Pattern[str]:
    try:
        return re.compile(name[3:] if name.startswith("re:") else translate(_WRAPPERS.sub("", name)))
    except (re.error, OverflowError, RecursionError) as error:
        raise fields.error(f"the excluded module {quoted(name)} is not a valid pattern: {error}") from None


def _named(text: str) -> DType | None:
    return next((dtype for word, dtype in _NAMED.items() if word in text), None)


def _per_group(fields: Config, size: float) -> float:
    """A group size of -1 means one scale per channel, which is too little to count."""
    group = whole_number(fields.values.get("group_size"))
    return size / group if group else 0


def _fp8(fields: Config) -> Scheme:
    block = [side or 1 for side in fields.numbers("weight_block_size")[:2]]
    return Scheme(DType.FP8, DType.FP8, 4 / prod(block) if block else 0)


def _grouped_integers(fields: Config) -> Scheme:
    bits = fields.size("bits", fields.size("w_bit", 0), least=0)
    return Scheme(_INTEGERS.get(bits), None, _per_group(fields, 2 + bits / 8))  # a 16-bit scale and a zero point


def _compressed_tensors(fields: Config) -> Scheme:
    groups = fields.nested("config_groups")
    schemes = {_compressed_group(groups.nested(name)) for name in groups.values}
    return schemes.pop() if len(schemes) == 1 else Scheme(None)


def _compressed_group(group: Config) -> Scheme:
    def dtype(tensor: Config) -> DType | None:
        bits = tensor.size("num_bits", 0, least=0)
        fp4 = DType.MXFP4 if tensor.text("group_size") == "32" else DType.NVFP4
        return ({4: fp4, 8: DType.FP8} if tensor.text("type") == "float" else _INTEGERS).get(bits)

    weights = dtype(group.nested("weights"))
    scales = _per_group(group.nested("weights"), 2) if weights in _INTEGERS.values() else 0
    return Scheme(weights, dtype(group.nested("input_activations")), scales)


def _modelopt(fields: Config) -> Scheme:
    algorithm = fields.text("quant_algo")
    if not algorithm:
        return _compressed_tensors(fields)
    if "awq" in algorithm:
        return Scheme(_named(algorithm) or DType.INT4, DType.FP8 if "a8" in algorithm else None, _per_group(fields, 2))
    weights = _named(algorithm)
    return Scheme(weights, None if "a16" in algorithm else DType.FP8 if "a8" in algorithm else weights)


def _quark(fields: Config) -> Scheme:
    whole = fields.nested("global_quant_config")
    weights, activations = (_named(whole.text(part)) for part in ("weight", "input_tensors"))
    return Scheme(None if fields.values.get("layer_quant_config") else weights, activations)


def _bitsandbytes(fields: Config) -> Scheme:
    return Scheme(DType.INT4, None, 4 / 64) if fields.flag("load_in_4bit") else Scheme(DType.INT8, DType.INT8)


_READERS: dict[str, Callable[[Config], Scheme]] = {
    "fp8": _fp8,
    "fbgemm_fp8": _fp8,
    "mxfp4": lambda fields: Scheme(DType.MXFP4),
    "awq": _grouped_integers,
    "gptq": _grouped_integers,
    "auto_round": _grouped_integers,
    "compressed_tensors": _compressed_tensors,
    "modelopt": _modelopt,
    "quark": _quark,
    "bitsandbytes": _bitsandbytes,
}
