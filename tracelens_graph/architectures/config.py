"""The fields of a Hugging Face config.json, each checked as it is asked for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.text import printable, shorten
from tracelens_graph.base.user_files import fold_keys, read_mapping

_Value = TypeVar("_Value")
_LARGEST = 1 << 31
_MOST_LAYERS = 4096
_RENAMED = {"mamba": "linear_attention", "attention": "full_attention"}  # older names of layer types
_NESTED = ("text_config", "llm_config", "language_config")


def whole_number(value: object, least: int = 1, most: int = _LARGEST) -> int | None:
    """The value as a number in this range, or None. 4096.0 and "4096" count, but not "4.096"."""
    try:
        kind = Annotated[int, msgspec.Meta(ge=least, le=most)]
        return int(msgspec.convert(str(value).strip().removesuffix(".0").replace(".", "?"), kind, strict=False))
    except msgspec.ValidationError:
        return None


def quoted(value: object) -> str:
    return shorten(printable(repr(value)), 60)


@dataclass(frozen=True)
class Config:
    path: Path
    values: Mapping[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Config":
        """The language model's fields. A multimodal config nests them, but may keep the dtype at the top."""
        top = cls(path, fold_keys(read_mapping(path), path))
        inner = top.nested(top.first(*_NESTED)).values
        kept = {key: value for key, value in inner.items() if value is not None or key not in top.values}
        return cls(path, {**top.values, **kept})

    def with_defaults(self, **defaults: Any) -> "Config":
        """The config with a family's defaults for absent fields. Nested configs are saved without them."""
        return Config(self.path, {**defaults, **self.values})

    def error(self, cause: str) -> TraceError:
        return TraceError(f"{self.path}: {cause}")

    def has(self, name: str) -> bool:
        return self.values.get(name) is not None

    def first(self, *names: str) -> str:
        """The first of a field's spellings that is set, else the first of all."""
        return next(filter(self.has, names), names[0])

    def size(self, name: str, default: int | None = None, *, least: int = 1, most: int = _LARGEST) -> int:
        if not self.has(name):
            if default is None:
                raise self.error(f"the field {name!r} is missing")
            return default
        number = whole_number(self.values[name], least, most)
        if number is None:
            raise self.error(f"{name!r} is {quoted(self.values[name])}, not a whole number from {least} to {most:,}")
        return number

    def count(self, name: str) -> int:
        """A size that may be 0 or missing."""
        return self.size(name, 0, least=0)

    def text(self, name: str) -> str:
        return str(self.values[name]).strip().lower() if self.has(name) else ""

    def flag(self, name: str, default: bool = False) -> bool:
        return self._converted(name, bool, default, "true or false")

    def share(self, name: str, default: float = 1) -> float:
        return self._converted(name, Annotated[float, msgspec.Meta(ge=0, le=1)], default, "a number from 0 to 1")

    def listed(self, name: str) -> list[Any]:
        return self._converted(name, list, [], "a list")

    def numbers(self, name: str) -> list[int]:
        return self._converted(name, list[Annotated[int, msgspec.Meta(ge=0)]], [], "a list of whole numbers")

    def nested(self, name: str) -> "Config":
        table: dict[str, Any] = self._converted(name, dict, {}, "a table of keys and values")
        return Config(self.path, fold_keys(table, self.path))

    def _converted(self, name: str, kind: Any, default: _Value, expected: str) -> _Value:
        try:
            value: _Value = msgspec.convert(self.values[name], kind, strict=False) if self.has(name) else default
        except msgspec.ValidationError:
            raise self.error(f"{name!r} is {quoted(self.values[name])}, not {expected}") from None
        return value

    @property
    def hidden(self) -> int:
        return self.size("hidden_size")

    @property
    def layers(self) -> range:
        return range(self.size("num_hidden_layers", most=_MOST_LAYERS))

    def per_layer(self, name: str, kinds: Mapping[str, _Value], default: Callable[[int], str]) -> list[_Value]:
        """Each layer's entry of `kinds`, by a list such as `layer_types`. Without the list, `default` names it."""
        listed = [str(kind).strip().lower() for kind in self.listed(name)]
        listed = [_RENAMED.get(kind, kind) for kind in listed] or list(map(default, self.layers))
        if unknown := [kind for kind in listed if kind not in kinds]:
            raise self.error(f"{name!r} has {quoted(unknown[0])}; this family has only {', '.join(kinds)}")
        # People cut a model short by lowering its layer count alone, so a longer list will do.
        if len(listed) < len(self.layers):
            raise self.error(f"{name!r} has {len(listed)} entries, but 'num_hidden_layers' is {len(self.layers)}")
        return [kinds[listed[layer]] for layer in self.layers]

    def windows(self, is_sliding: Callable[[int], bool] = lambda layer: False) -> list[int]:
        """Each layer's sliding window, or 0. `is_sliding` is the family's rule for a config without `layer_types`."""
        kinds = {"full_attention": False, "sliding_attention": True}
        window = self.count("sliding_window")
        sliding = self.per_layer("layer_types", kinds, lambda layer: list(kinds)[bool(window and is_sliding(layer))])
        return [self.size("sliding_window") if own else 0 for own in sliding]
