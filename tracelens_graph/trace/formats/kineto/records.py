"""The fields of an event that the analysis reads, and a decoder that tolerates malformed ones."""

import json
from decimal import Decimal
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct, field

from tracelens_graph.trace.formats.kineto.repair import mend

_NULL = Raw(b"null")
MALFORMED = (msgspec.DecodeError, UnicodeDecodeError)  # a ValidationError is a DecodeError


class Event(Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: int | float = 0
    dur: float = 0.0
    args: Raw = Raw(b"{}")


class ExactTime(Struct, gc=False):
    ph: str = ""
    ts: Decimal = Decimal(0)


class GpuArgs(Struct, gc=False):
    correlation: int = -1
    device: int = -1
    stream: int = -1
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    bytes: int = -1
    graph_node: int = field(default=-1, name="graph node id")
    graph: int = field(default=-1, name="graph id")


class ApiArgs(Struct, gc=False):
    correlation: int = -1
    serial: int = field(default=0, name="External id")  # that of the op which made the call
    kernel: str = ""
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    bytes: int = -1


class OpArgs(Struct, gc=False, omit_defaults=True):
    """An op's arguments. Equal calls differ only in the first two, so without those their JSON is stored once."""

    serial: int = field(default=0, name="External id")
    sequence: int = field(default=-1, name="Sequence number")
    dims: Raw = field(default=_NULL, name="Input Dims")
    old_dims: Raw = field(default=_NULL, name="Input dims")  # in early 2021
    types: Raw = field(default=_NULL, name="Input type")
    strides: Raw = field(default=_NULL, name="Input Strides")
    values: Raw = field(default=_NULL, name="Concrete Inputs")
    call_stack: Any = field(default=None, name="Call stack")
    argument_names: Any = None  # written by the recorder
    kernel_name: Any = None
    kernel_file: Any = None
    kernel_backend: Any = None
    kernel_kwargs: Any = None
    collective: Any = field(default=None, name="Collective name")
    dtype: Any = None
    elements_in: Any = field(default=None, name="In msg nelems")
    elements_out: Any = field(default=None, name="Out msg nelems")
    group_size: Any = field(default=None, name="Group size")
    group_name: Any = field(default=None, name="Process Group Name")
    group_ranks: Any = field(default=None, name="Process Group Ranks")


_Record = TypeVar("_Record", bound=Struct)


class RecordDecoder(Generic[_Record]):
    """Decodes records. A field of the wrong type gets its default, and `repaired` counts invalid texts."""

    def __init__(self, record: type[_Record]) -> None:
        self._record = record
        self._decode = msgspec.json.Decoder(record, strict=False).decode
        self.repaired = 0

    def all(self, texts: list[Raw]) -> list[_Record]:
        try:
            return list(map(self._decode, texts))
        except MALFORMED:
            return [self.one(bytes(text)) for text in texts]

    def one(self, text: bytes) -> _Record:
        """Return the record, after repair if needed. Raises ValueError if that fails."""
        try:
            return self._decode(text)
        except MALFORMED:
            pass
        try:
            value = json.loads(text.decode(), parse_constant=_refuse)
        except ValueError:
            value = mend(text)
            self.repaired += 1
        fields = value.items() if isinstance(value, dict) else ()
        usable = [member for member in map(_encode_field, fields) if self._fits(member)]
        return self._decode(b"{%b}" % b",".join(usable))

    def _fits(self, member: bytes) -> bool:
        try:
            self._decode(b"{%b}" % member)
        except MALFORMED:
            return False
        return True


def _encode_field(item: tuple[str, Any]) -> bytes:
    return json.dumps(dict([item]), ensure_ascii=False)[1:-1].encode("utf-8", "replace")  # half a surrogate pair


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")
