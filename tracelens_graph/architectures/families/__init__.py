"""The model families. Each file here has `MODEL_TYPES`, and `read`, which turns a config's fields into blocks."""

import pkgutil
import re
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from itertools import product

from tracelens_graph.architectures import plain_decoder
from tracelens_graph.architectures.blocks import Config, Model
from tracelens_graph.architectures.config import quoted
from tracelens_graph.base.errors import TraceError

Family = Callable[[Config], Model]


@cache
def built_in_families() -> dict[str, Family]:
    modules = [import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
    return {name: module.read for module in modules for name in module.MODEL_TYPES}


def read_family(config: Config, extra: Mapping[str, Family]) -> Model:
    """The model, by `model_type` or else the class that `architectures` names. `extra` families come first."""
    names = list(filter(None, [config.text("model_type"), *map(str, config.listed("architectures")[:1])]))
    if not names:
        raise config.error("the field 'model_type' is missing; pass the config.json that lies beside the weights")
    for name, (known, read) in product(names, (*extra.items(), *built_in_families().items())):
        if _plain(known) == _plain(name):
            return read(config)
    name = names[0]
    try:
        return plain_decoder.read(config, name)
    except TraceError as error:
        cause, known = str(error).removeprefix(f"{config.path}: "), ", ".join(sorted({*extra, *built_in_families()}))
        message = f"unknown architecture {quoted(name)}, and no plain decoder: {cause}. The known types are {known}"
        raise config.error(message) from None


def _plain(name: str) -> str:
    return re.sub(r"_text$|for(?:causallm|conditionalgeneration)$|[-_]", "", name.lower())
