"""The model families, by `model_type`. A new one is an entry here, and a form in `forms` if its layers are new."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from tracelens_graph.architectures.fields import Fields

LayerRule = Callable[[Fields, int], bool]


def _never(fields: Fields, layer: int) -> bool:
    return False


def _always(fields: Fields, layer: int) -> bool:
    return True


def _even(fields: Fields, layer: int) -> bool:
    return layer % 2 == 0


def _switched_on(fields: Fields, layer: int) -> bool:
    return fields.flag("use_sliding_window")


def _upper_layers(fields: Fields, layer: int) -> bool:
    return fields.flag("use_sliding_window") and layer >= fields.size("max_window_layers", least=0)


def _every_sparse_step(fields: Fields, layer: int) -> bool:
    return layer not in fields.numbers("mlp_only_layers") and (layer + 1) % fields.size("decoder_sparse_step", 1) == 0


def _after_dense_layers(fields: Fields, layer: int) -> bool:
    return layer >= fields.size("first_k_dense_replace", least=0) and layer % fields.size("moe_layer_freq", 1) == 0


@dataclass(frozen=True)
class Family:
    attention: Literal["plain", "qk_norm", "latent"] = "plain"
    derives_head_dim: bool = True  # whether a config without `head_dim` means hidden size over heads
    is_windowed: LayerRule = _never  # where there is a `sliding_window` and no `layer_types`
    has_experts: LayerRule = _never
    expert_width: str = "moe_intermediate_size"
    biased: tuple[str, ...] = ()  # the roles with a bias, whatever `attention_bias` says


_QKV = ("qkv_proj", "q_proj", "k_proj", "v_proj")
_MISTRAL = Family(is_windowed=_always)
_QWEN2 = Family(is_windowed=_upper_layers, biased=_QKV)
_QWEN3 = Family("qk_norm", derives_head_dim=False, is_windowed=_upper_layers)
_QWEN3_MOE = Family("qk_norm", is_windowed=_switched_on, has_experts=_every_sparse_step)
_DEEPSEEK = Family("latent", has_experts=_after_dense_layers)

FAMILIES = {
    "llama": Family(),
    "mistral": _MISTRAL,
    "ministral": _MISTRAL,
    "mixtral": replace(_MISTRAL, has_experts=_always, expert_width="intermediate_size"),
    "qwen2": _QWEN2,
    "qwen2_vl": _QWEN2,
    "qwen2_5_vl": _QWEN2,
    "qwen3": _QWEN3,
    "qwen3_vl": _QWEN3,
    "qwen3_moe": _QWEN3_MOE,
    "qwen3_vl_moe": _QWEN3_MOE,
    "gpt_oss": Family(
        derives_head_dim=False,
        is_windowed=_even,
        has_experts=_always,
        expert_width="intermediate_size",
        biased=(*_QKV, "o_proj", "router"),
    ),
    "deepseek_v2": _DEEPSEEK,
    "deepseek_v3": _DEEPSEEK,
    "kimi_k2": _DEEPSEEK,
}
ATTENTION_PROJECTIONS = (*_QKV, "o_proj")
