"""A model, with what the user says of how it was served."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from perf_models import DType
from tracelens_graph.architectures.blocks import Config, Model
from tracelens_graph.architectures.blocks.block import Share
from tracelens_graph.architectures.config import quoted, whole_number
from tracelens_graph.architectures.families import Family, read_family
from tracelens_graph.base.errors import TraceError

_CACHE_DTYPES = (DType.BF16, DType.FP16, DType.FP32, DType.FP8, DType.INT8, DType.NVFP4, DType.MXFP4)


@dataclass(frozen=True)
class Served:
    """None leaves a field to the trace."""

    model: Model
    tensor_parallel: int | None
    expert_parallel: int | None
    tokens: int | None
    kv_dtype: DType | None


def read_served(path: Path, kv_dtype: str | None, families: Mapping[str, Family], **counts: int | None) -> Served:
    for name, value in counts.items():
        if value is not None and whole_number(value) is None:
            raise TraceError(f"{name}: {quoted(value)} is not a positive whole number")
    model = read_family(Config.read(path / "config.json" if path.is_dir() else path), families)
    given = {name: whole_number(value) for name, value in counts.items()}
    served = Served(model, kv_dtype=_cache_dtype(kv_dtype), **given)
    tensor, expert = served.tensor_parallel or 1, served.expert_parallel or 1
    if cause := model.why_not_split(Share(tensor, expert)):
        raise TraceError(f"{model.path}: {cause}")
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
