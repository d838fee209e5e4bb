"""From a Hugging Face config.json to a model's dimensions, and the options that go with it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from perf_models import DType
from tracelens_graph.architectures.families import ATTENTION_PROJECTIONS, FAMILIES, Family
from tracelens_graph.architectures.fields import Fields, quoted, whole_number
from tracelens_graph.architectures.quantization import Quantization, read_quantization
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.user_files import fold_keys, read_mapping

_MOST_LAYERS = 4096
_NESTED = ("text_config", "llm_config", "language_config")
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")
_FLOATS = {"bfloat16": DType.BF16, "float16": DType.FP16, "float32": DType.FP32}
_CACHE_DTYPES = (DType.BF16, DType.FP16, DType.FP32, DType.FP8, DType.INT8, DType.NVFP4, DType.MXFP4)


class Latent(NamedTuple):
    """The widths of multi-head latent attention."""

    q_rank: int = 0  # 0 where the queries are not compressed
    kv_rank: int = 0
    nope: int = 0
    rope: int = 0
    value: int = 0


class Experts(NamedTuple):
    routed: int = 0
    top_k: int = 0
    width: int = 0
    shared: int = 0


@dataclass(frozen=True, eq=False)
class Architecture:
    """Sizes that the model has no use for are 0."""

    path: Path
    attention: str  # a key of `forms.ATTENTION`
    hidden: int
    vocabulary: int
    heads: int
    kv_heads: int
    head_dim: int
    latent: Latent
    intermediate: int
    experts: Experts
    has_experts: tuple[bool, ...]  # per layer
    windows: tuple[int, ...]  # per layer; 0 for full attention
    biased: frozenset[str]
    dtype: DType | None
    quantization: Quantization | None

    @property
    def layers(self) -> int:
        return len(self.windows)

    def why_not_split(self, tensor: int, expert: int) -> str:
        """Empty if the model can be split over so many ranks."""
        if self.heads % tensor or (self.kv_heads % tensor and tensor % self.kv_heads):
            return f"{self.heads} heads and {self.kv_heads} KV heads do not split over {tensor} tensor-parallel ranks"
        if expert > 1 and (not self.experts.routed or self.experts.routed % expert):
            return f"{self.experts.routed} experts do not split over {expert} expert-parallel ranks"
        return ""


@dataclass(frozen=True)
class Served:
    """A model, and what the user says of how it was run. None leaves that to the trace."""

    model: Architecture
    tensor_parallel: int | None
    expert_parallel: int | None
    tokens: int | None
    kv_dtype: DType | None


def read_served(path: Path, kv_dtype: str | None, **counts: int | None) -> Served:
    for name, value in counts.items():
        if value is not None and whole_number(value) is None:
            raise TraceError(f"{name}: {quoted(value)} is not a positive whole number")
    given = {name: whole_number(value) for name, value in counts.items()}
    served = Served(read_architecture(path), kv_dtype=_cache_dtype(kv_dtype), **given)
    tensor, expert = served.tensor_parallel or 1, served.expert_parallel or 1
    if cause := served.model.why_not_split(tensor, expert):
        raise TraceError(f"{served.model.path}: {cause}")
    if tensor % expert and expert % tensor:
        raise TraceError(f"tensor_parallel is {tensor} and expert_parallel is {expert}, but one must divide the other")
    return served


def _cache_dtype(name: str | None) -> DType | None:
    if name is None or str(name).lower() == "auto":
        return None
    try:
        return _CACHE_DTYPES[_CACHE_DTYPES.index(DType(name))]
    except ValueError:
        raise TraceError(f"kv_dtype: {quoted(name)} is not one of auto, {', '.join(_CACHE_DTYPES)}") from None


def read_architecture(path: Path) -> Architecture:
    fields = _language_model(path / "config.json" if path.is_dir() else path)
    family = _family(fields)
    layers = range(fields.size("num_hidden_layers", most=_MOST_LAYERS))
    hidden, heads = fields.size("hidden_size"), fields.size("num_attention_heads")
    has_experts = tuple(family.has_experts(fields, layer) for layer in layers)
    latent = _latent(fields) if family.attention == "latent" else Latent()
    derived_head_dim = hidden // heads if family.derives_head_dim and hidden % heads == 0 else None
    # Only configs from before grouped queries leave the KV heads out.
    implied_kv_heads = heads if family == FAMILIES["llama"] else None
    return Architecture(
        path=fields.path,
        attention="latent_q" if latent.q_rank else family.attention,
        hidden=hidden,
        vocabulary=fields.size("vocab_size"),
        heads=heads,
        kv_heads=heads if latent.kv_rank else fields.size("num_key_value_heads", implied_kv_heads, most=heads),
        head_dim=latent.nope + latent.rope or fields.size("head_dim", derived_head_dim),
        latent=latent,
        intermediate=0 if all(has_experts) else fields.size("intermediate_size"),
        experts=_experts(fields, family) if any(has_experts) else Experts(),
        has_experts=has_experts,
        windows=_windows(fields, family, layers),
        biased=frozenset(family.biased + (ATTENTION_PROJECTIONS if fields.flag("attention_bias") else ())),
        dtype=_FLOATS.get((fields.text("dtype") or fields.text("torch_dtype")).removeprefix("torch.")),
        quantization=read_quantization(fields.nested("quantization_config")),
    )


def _language_model(path: Path) -> Fields:
    """A multimodal config nests the language model's fields, but may keep the dtype and quantisation at the top."""
    top = Fields(path, fold_keys(read_mapping(path), path))
    inner = next((top.nested(name).values for name in _NESTED if top.has(name)), {})
    return Fields(path, {**top.values, **{key: value for key, value in inner.items() if value is not None}})


def _family(fields: Fields) -> Family:
    """By `model_type`, else by the class that `architectures` names."""
    classes = fields.listed("architectures")
    name = fields.text("model_type") or (str(classes[0]) if classes else "")
    if not name:
        raise fields.error("the field 'model_type' is missing; pass the config.json that lies beside the weights")
    wanted = re.sub(r"_text$|for(?:causallm|conditionalgeneration)$|[-_]", "", name.lower())
    for known, family in FAMILIES.items():
        if known.replace("_", "") == wanted:
            return family
    raise fields.error(f"unknown architecture {quoted(name)}; the known model types are {', '.join(FAMILIES)}")


def _latent(fields: Fields) -> Latent:
    widths = map(fields.size, ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"))
    return Latent(fields.size("q_lora_rank", 0, least=0), *widths)


def _experts(fields: Fields, family: Family) -> Experts:
    name = next(filter(fields.has, _EXPERT_COUNTS), None)
    if name is None:
        raise fields.error(f"the number of experts is missing: none of the fields {', '.join(_EXPERT_COUNTS)} is set")
    count = fields.size(name)
    top_k = fields.size("num_experts_per_tok", most=count)
    return Experts(count, top_k, fields.size(family.expert_width), fields.size("n_shared_experts", 0, least=0))


def _windows(fields: Fields, family: Family, layers: range) -> tuple[int, ...]:
    types = [str(kind).strip().lower() for kind in fields.listed("layer_types")]
    for kind in types:
        if kind not in ("full_attention", "sliding_attention"):
            raise fields.error(f"'layer_types' has {quoted(kind)}; only full and sliding attention are known")
    # People cut a model short by lowering its layer count alone, so a longer list will do.
    if len(types) >= len(layers):
        return tuple(fields.size("sliding_window") if types[layer] == "sliding_attention" else 0 for layer in layers)
    if types:
        raise fields.error(f"'layer_types' has {len(types)} entries, but 'num_hidden_layers' is {len(layers)}")
    window = fields.size("sliding_window", 0, least=0)
    return tuple(window if window and family.is_windowed(fields, layer) else 0 for layer in layers)
