"""A config's `quantization_config`: the weights' format, and the modules that keep their own."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fnmatch import translate
from math import prod
from typing import NamedTuple

from perf_models import DType
from tracelens_graph.architectures.config import Config, quoted, whole_number
from tracelens_graph.base.grouping import grouped

_EXCLUDING = (
    "modules_to_not_convert",
    "ignored_layers",
    "ignore",
    "exclude",
    "exclude_modules",
    "llm_int8_skip_modules",
)
_WRAPPERS = re.compile(r"^(?:(?:model|language_model|backbone)\.)+")
_TOPS = ("model", "model.language_model", "language_model.model", "backbone")  # what stands before `layers`
# As Mixtral and MiniMax name an expert's weight, and Qwen3.5 the first piece of a projection that servers fuse.
_OTHER_NAMES = (("experts.0.down_proj", "experts.0.w2"), ("_qkvz", "_qkv"), ("in_proj_ba", "in_proj_b"))
_EXPERTS, _ALL = ("experts",), ("Linear",)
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


_FP8_BLOCKS = Scheme(DType.FP8, DType.FP8, 4 / 128**2)


class _Modules(NamedTuple):
    """Modules that a config names. A name also stands for the modules below it, and may leave out their parents."""

    names: frozenset[str]
    patterns: tuple[re.Pattern[str], ...]

    def holds(self, module: str) -> bool:
        parts = module.split(".")
        spans = [".".join(parts[first:last]) for last in range(1, len(parts) + 1) for first in range(last)]
        texts = [*spans, *(f"{top}.{span}" for span in spans if module.startswith(span) for top in _TOPS)]
        return not self.names.isdisjoint(spans) or any(
            pattern.match(text) for pattern in self.patterns for text in texts
        )


_Rules = list[tuple[Iterable[str], Scheme | None]]  # modules, and their scheme; the first that holds a module decides


@dataclass(frozen=True)
class Quantization:
    scheme: Scheme | None  # of the modules that no rule holds
    rules: tuple[tuple[_Modules, Scheme | None], ...]
    fp8_cache: bool
    _known: dict[str, Scheme | None] = field(default_factory=dict)

    def scheme_of(self, module: str) -> Scheme | None:
        """How a module such as `layers.3.mlp.down_proj` is quantised; None if it is not."""
        if module not in self._known:
            names = {module, *(module.replace(*pair) for pair in _OTHER_NAMES if module.endswith(pair[0]))}
            found = (own for modules, own in self.rules if any(map(modules.holds, names)))
            self._known[module] = next(found, self.scheme)
        return self._known[module]


def read_quantization(config: Config) -> Quantization | None:
    """Return the config's quantisation, or that of the hf_quant_config.json that ModelOpt writes beside it."""
    fields, beside = config.nested(config.first("quantization_config", "compression_config")), _beside(config)
    if beside and (not fields.values or ("modelopt" in fields.text("quant_method") and not fields.has("quant_algo"))):
        fields = beside
    if not fields.values:
        return None
    if fields.has("quantization"):
        fields = fields.nested("quantization")
    method = fields.text("quant_method") or ("modelopt" if fields.has("quant_algo") else "")
    reader = _READERS.get(method.replace("-", "_").removesuffix("_marlin"))
    found = reader(fields) if reader else Scheme(None)
    rules: _Rules = [([str(name) for key in _EXCLUDING for name in fields.listed(key)], None)]
    if method.endswith("fp8") and fields.text("moe_quant_algo") == "nvfp4":
        # ModelOpt converted the experts of an FP8 checkpoint. The modules that it lists as ignored stay FP8.
        rules = [(_EXPERTS, Scheme(DType.NVFP4, DType.NVFP4))]
    elif "fp4" in fields.text("store_dtype") + config.text("expert_dtype") and "modelopt" not in method:
        rules.append((_EXPERTS, Scheme(DType.MXFP4)))
    rules += found if isinstance(found, list) else []
    cache = f"{fields.text('kv_cache_scheme')} {fields.text('kv_cache_quant_algo')}"
    usual = found if isinstance(found, Scheme) else next((own for names, own in found if names is _ALL), None)
    named = tuple((_modules(fields, names), own) for names, own in rules if names is not _ALL)
    return Quantization(usual, named, "fp8" in cache or "'num_bits': 8" in cache)


def _beside(config: Config) -> Config | None:
    path = config.path.with_name("hf_quant_config.json")
    return Config.read(path) if path.is_file() else None


def _modules(fields: Config, listed: Iterable[str]) -> _Modules:
    patterns = []
    for name in listed:
        try:
            if name.startswith("re:") or "*" in name:
                patterns.append(re.compile(name[3:] if name.startswith("re:") else translate(_WRAPPERS.sub("", name))))
        except (re.error, OverflowError, RecursionError) as error:
            raise fields.error(f"the module {quoted(name)} is not a valid pattern: {error}") from None
    return _Modules(frozenset(_WRAPPERS.sub("", name) for name in listed), tuple(patterns))


def _named(text: str) -> DType | None:
    return next((dtype for word, dtype in _NAMED.items() if word in text), None)


def _per_group(fields: Config, size: float) -> float:
    """Return the bytes of scales per weight. A group size of -1, one scale per channel, counts as none."""
    group = whole_number(fields.values.get("group_size"))
    return size / group if group else 0


def _fp8(fields: Config) -> Scheme:
    block = [side or 1 for side in fields.numbers("weight_block_size")[:2]]
    if block == [1, 32]:
        return Scheme(DType.MXFP8, DType.MXFP8)
    return Scheme(DType.FP8, DType.FP8, 4 / prod(block) if block else 0)


def _grouped_integers(fields: Config) -> Scheme:
    bits = fields.size("bits", fields.size("w_bit", 0), least=0)
    return Scheme(_INTEGERS.get(bits), None, _per_group(fields, 2 + bits / 8))  # a 16-bit scale and a zero point


def _w4afp8(fields: Config) -> _Rules:
    """The routed experts in 4-bit integers with a 16-bit scale for each group, and all else in FP8 blocks."""
    return [(_EXPERTS, Scheme(DType.INT4, DType.FP8, 2 / fields.size("group_size", 128))), (_ALL, _FP8_BLOCKS)]


def _compressed_tensors(fields: Config) -> _Rules:
    groups = [fields.nested("config_groups").nested(name) for name in fields.nested("config_groups").values]
    targets = [list(map(str, group.listed("targets"))) or list(_ALL) for group in groups]
    rules: _Rules = [(own, _compressed_group(group)) for own, group in zip(targets, groups, strict=True)]
    whole = {scheme for own, scheme in rules if _ALL[0] in own}
    if groups and not whole:
        return rules
    return [*rules, (_ALL, whole.pop() if len(whole) == 1 else Scheme(None))]


def _compressed_group(group: Config) -> Scheme:
    def dtype(tensor: Config) -> DType | None:
        bits = tensor.size("num_bits", 0, least=0)
        fp4 = DType.MXFP4 if tensor.text("group_size") == "32" else DType.NVFP4
        fp8 = DType.MXFP8 if tensor.text("group_size") == "32" else DType.FP8
        return ({4: fp4, 8: fp8} if tensor.text("type") == "float" else _INTEGERS).get(bits)

    weights = dtype(group.nested("weights"))
    scales = _per_group(group.nested("weights"), 2) if weights in _INTEGERS.values() else 0
    return Scheme(weights, dtype(group.nested("input_activations")), scales)


def _modelopt(fields: Config) -> Scheme | _Rules:
    if fields.text("quant_algo") != "mixed_precision":
        return _by_algorithm(fields) if fields.has("quant_algo") else _compressed_tensors(fields)
    layers = fields.nested("quantized_layers")
    modules = grouped(layers.values, lambda name: _by_algorithm(layers.nested(name)))
    return [(names, scheme) for scheme, names in modules.items()] or _w4afp8(fields)


def _by_algorithm(fields: Config) -> Scheme:
    algorithm = fields.text("quant_algo")
    if "awq" in algorithm:
        return Scheme(_named(algorithm) or DType.INT4, DType.FP8 if "a8" in algorithm else None, _per_group(fields, 2))
    if algorithm in ("fp8_pb_wo", "fp8_block_scales"):
        return _FP8_BLOCKS
    weights = DType.NVFP4 if algorithm == "fp4" else _named(algorithm)
    return Scheme(weights, None if "a16" in algorithm else DType.FP8 if "a8" in algorithm else weights)


def _quark(fields: Config) -> _Rules:
    def scheme(own: Config) -> Scheme:
        return Scheme(_named(own.text("weight")), _named(own.text("input_tensors")))

    layers = fields.nested("layer_quant_config")
    rules: _Rules = [([name], scheme(layers.nested(name))) for name in layers.values]
    return [*rules, (_ALL, scheme(fields.nested("global_quant_config")))]


def _bitsandbytes(fields: Config) -> Scheme:
    return Scheme(DType.INT4, None, 4 / 64) if fields.flag("load_in_4bit") else Scheme(DType.INT8, DType.INT8)


_READERS: dict[str, Callable[[Config], Scheme | _Rules]] = {
    "fp8": _fp8,
    "fbgemm_fp8": _fp8,
    "deepseek_v4_fp8": _fp8,
    "mxfp8": lambda fields: Scheme(DType.MXFP8, DType.MXFP8),
    "mxfp4": lambda fields: [(_EXPERTS, Scheme(DType.MXFP4))],
    "w4afp8": _w4afp8,
    "awq": _grouped_integers,
    "gptq": _grouped_integers,
    "auto_round": _grouped_integers,
    "compressed_tensors": _compressed_tensors,
    "modelopt": _modelopt,
    "modelopt_mixed": _modelopt,
    "modelopt_fp4": lambda fields: _modelopt(fields.with_defaults(quant_algo="nvfp4")),
    "modelopt_fp8": lambda fields: _modelopt(fields.with_defaults(quant_algo="fp8")),
    "modelopt_mxfp8": lambda fields: _modelopt(fields.with_defaults(quant_algo="mxfp8")),
    "quark": _quark,
    "bitsandbytes": _bitsandbytes,
}
