"""A model, with what the user says of how it was served."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from perf_models import DType
from tracelens_graph.architectures.blocks import Config, Model
from tracelens_graph.architectures.blocks.block import Share
from tracelens_graph.architectures.config import quoted, whole_number
from tracelens_graph.architectures.families import Family, read_family
from tracelens_graph.architectures.hub import config_file
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.snapshots import METADATA_KEY
from tracelens_graph.base.text import shorten
from tracelens_graph.options import Options

_IN_HUB_CACHE = re.compile(r"models--[^/]+?--([^/]+)/snapshots/")
_SAYS_NOTHING = ("", "model", "models", "checkpoint", "config.json")
_LONGEST_NAME = 60
_CACHE_DTYPES = (DType.BF16, DType.FP16, DType.FP32, DType.FP8, DType.INT8, DType.NVFP4, DType.MXFP4)


@dataclass(frozen=True)
class Served:
    """A model and how it was served. A field that is None is worked out from the trace."""

    model: Model
    name: str
    tensor_parallel: int | None
    expert_parallel: int | None
    tokens: int | None
    kv_dtype: DType | None
    is_chosen: bool  # False for the config that a recording keeps, which the user did not name


def read_served(path: Path, options: Options, families: Mapping[str, Family]) -> Served:
    """Return the model and how it was served. What the options leave open comes from the recorder's notes in it."""
    given = {name: whole_number(options.get(name)) for name in ("tensor_parallel", "expert_parallel", "tokens")}
    for name, number in given.items():
        if number is None and (value := options.get(name)) is not None:
            raise TraceError(f"{name}: {quoted(value)} is not a positive whole number")
    config = Config.read(config_file(path))
    recorded = config.nested(METADATA_KEY)
    # With data-parallel attention, the server's sizes are not those of one rank's layers.
    if recorded.values and recorded.size("data_parallel", 1) == 1:
        given |= {name: given[name] or recorded.size(name, 1) for name in ("tensor_parallel", "expert_parallel")}
    kv_dtype = options.get("kv_dtype") or ("fp8" if re.search("fp8|float8", recorded.text("kv_dtype")) else None)
    model = read_family(config, families)
    served = Served(model, _name(config), kv_dtype=_cache_dtype(kv_dtype), is_chosen=True, **given)
    tensor, expert = served.tensor_parallel or 1, served.expert_parallel or 1
    if cause := model.why_not_split(Share(tensor, expert)):
        raise TraceError(f"{model.path}: {cause}")
    if tensor % expert and expert % tensor:
        raise TraceError(f"tensor_parallel is {tensor} and expert_parallel is {expert}, but one must divide the other")
    return served


def _name(config: Config) -> str:
    """Return the model's name on the hub, else the name that it was loaded by, else its type."""
    loaded_as = str(config.values.get("_name_or_path") or "")
    if in_cache := _IN_HUB_CACHE.search(f"{config.path.as_posix()} {loaded_as}"):
        return in_cache[1]
    last = Path(loaded_as).name
    return shorten(config.text("model_type") if last.lower() in _SAYS_NOTHING else last, _LONGEST_NAME)


def _cache_dtype(name: str | None) -> DType | None:
    if name is None or str(name).lower() == "auto":
        return None
    try:
        return _CACHE_DTYPES[_CACHE_DTYPES.index(DType(name))]
    except ValueError:
        raise TraceError(f"kv_dtype: {quoted(name)} is not one of auto, {', '.join(_CACHE_DTYPES)}") from None
