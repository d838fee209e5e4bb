"""What every model gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cache
from typing import ClassVar, cast

from perf_models.dtypes import DType

Parameter = int | float | str | bool | None

_SIZE_TYPES = (int, float, int | None, float | None, tuple[int, ...])
_PLAIN = {int, float, bool, str, type(None)}
_LARGEST = 2**100  # far beyond any GPU, and small enough that a product of sizes is still a float


def check_size(owner: str, name: str, value: float) -> None:
    if not 0 <= value < _LARGEST:
        raise ValueError(f"{owner}: {name} must be a finite number of at least 0, not {value}")


@dataclass(frozen=True, kw_only=True)
class Checked:
    """A dataclass whose dtypes may be given by name, and whose sizes are finite and not negative."""

    def __post_init__(self) -> None:
        dtypes, sizes = _checked_fields(cast(type, type(self)))
        for name in dtypes:
            value = getattr(self, name)
            if value is not None and not isinstance(value, DType):
                object.__setattr__(self, name, DType(value))
        for name in sizes:
            value = getattr(self, name)
            if type(value) is int and 0 <= value < _LARGEST:  # the usual case, which a trace has by the thousand
                continue
            for size in () if value is None else value if isinstance(value, Iterable) else (value,):
                check_size(type(self).__name__, name, size)

    def _require(self, holds: object, rule: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {rule}")

    def parameters(self) -> dict[str, Parameter]:
        """The fields as plain values, fit for the columns of a table."""
        values: dict[str, Parameter] = {}
        for name in _field_names(cast(type, type(self))):
            value = getattr(self, name)
            if type(value) in _PLAIN:
                values[name] = value
            elif type(value) is DType:
                values[name] = value._value_
            elif isinstance(value, Checked):
                values.update(value.parameters())
            else:
                values[name] = "x".join(map(str, value)) if isinstance(value, tuple) else value
        return values


@dataclass(frozen=True, kw_only=True)
class Model(Checked, ABC):
    """The least work that an operation takes: each operand crosses the memory bus once."""

    has_roofline: ClassVar[bool] = True  # False where a link between devices is the limit
    needs_peak: ClassVar[bool] = False  # True where bandwidth alone is no useful limit

    @property
    @abstractmethod
    def flops(self) -> float:
        """Arithmetic operations; a multiply-add is two."""

    @property
    @abstractmethod
    def bytes(self) -> float:
        """Bytes read and written; the expected number where it depends on the data."""

    @property
    def bytes_range(self) -> tuple[float, float] | None:
        """The fewest and the most bytes, where they depend on the data."""
        return None

    @property
    def precision(self) -> str:
        """The arithmetic that executes, as a key of `Device.peak_tflops`."""
        return "fp32"


@cache
def _field_names(cls: type[Checked]) -> list[str]:
    return [field.name for field in fields(cls)]


@cache
def _checked_fields(cls: type[Checked]) -> tuple[list[str], list[str]]:
    return (
        [field.name for field in fields(cls) if field.type in (DType | str, DType | str | None)],
        [field.name for field in fields(cls) if field.type in _SIZE_TYPES],
    )
