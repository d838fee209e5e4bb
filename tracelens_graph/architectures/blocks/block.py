"""What every block gives: its ops as operands, and the orders in which servers run them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from perf_models import DType
from tracelens_graph.architectures import marks
from tracelens_graph.architectures.precision import DTypes, Typed
from tracelens_graph.architectures.quantization import Scheme
from tracelens_graph.classify import Category
from tracelens_graph.workloads import Tensor


class Share(NamedTuple):
    """How the model is split over the ranks."""

    tensor: int = 1
    expert: int = 1
    senders: int = 1  # how many ranks' batches reach the experts

    def of(self, size: int) -> int:
        """One rank's part of a size. With fewer KV heads than ranks, each rank keeps a copy of one."""
        return -(-size // self.tensor)


@dataclass(frozen=True, kw_only=True)
class Block(ABC):
    hidden: int

    part: ClassVar[str]  # of the model, as the tables name it
    core: ClassVar[str] = ""  # the letter of the kernels that mix a request's tokens, if it has any

    @abstractmethod
    def forms(self) -> tuple[str, ...]:
        """The known orders of its matrix products, in the notation of `forms.py`."""

    @abstractmethod
    def ops(self, share: Share) -> dict[str, "BlockOp"]:
        """One rank's ops, by role."""

    def why_not_split(self, share: Share) -> str:
        """Return why the block cannot be split over the ranks in this way; empty if it can."""
        return ""


@lru_cache(maxsize=1024)
def ops_of(block: Block, share: Share) -> dict[str, "BlockOp"]:
    return block.ops(share)


class OpSlot(NamedTuple):
    """An op of a block with its kernels: all that decides its work but the batch. Like layers have equal slots."""

    block: Block
    role: str  # several are joined by `+` where unnamed kernels compute them together
    names: tuple[str, ...]  # of its main kernels
    category: str
    in_graph: bool
    group: str = ""  # "prefill" or "decode" if it serves only those requests of a mixed step; "cached" for their past
    beside: frozenset[str] = frozenset()  # the roles that were found in its block
    scheme: Scheme | None = None  # how the config quantises it
    assumes: str = ""  # what was assumed to give it its role
    feeds: "OpSlot | None" = None  # the product whose input it quantises
    kernels: int = 1

    def has(self, role: str) -> bool:
        """Whether its block runs this role for the same requests."""
        return role in self.beside or f"{self.group}:{role}" in self.beside


class Use(NamedTuple):
    """One call of an op: what its operands depend on."""

    slot: OpSlot
    rows: int
    dtype: DType  # of the activations
    cache: Typed
    state: DType  # of a recurrent layer, by the server's default
    formats: DTypes  # of a product
    phase: str  # of the step; empty for an op whose work is the same in all

    def tensor(self, *widths: int, dtype: DType | None = None) -> Tensor:
        """A tensor with a row for each token."""
        return Tensor(dtype or self.dtype, (self.rows, *widths))


class Stated:
    """An op's name and operands, as `workloads.work_of` takes them."""

    def __init__(self, op: str, *assumptions: str, shown: tuple[Tensor, ...] = (), **operands: Any) -> None:
        self.op, self.assumptions, self.operands = op, assumptions, operands
        # The inputs that the tables list.
        self.shown = shown or [value for name, value in operands.items() if isinstance(value, Tensor) and name != "out"]


class Weight(NamedTuple):
    k: int
    n: int
    batch: int = 1

    @property
    def size(self) -> int:
        return self.k * self.n * self.batch


@dataclass(frozen=True)
class BlockOp:
    """A matrix product or an attention, which forms place, or a small op, which its letters and neighbours place."""

    operands: Callable[[Use], Stated]
    weight: Weight | None = None  # of a GEMM
    module: str = ""  # a product's name in a checkpoint's layer; empty if it is never quantised
    needs: tuple[str, ...] = ()  # the products that must run before it
    window: int | None = None  # of an attention; 0 for none
    letters: str = ""  # of a small op's own kernels
    # A small op runs between two of these: the first of some roles, `^` the block's first product, `@` its core, `$`
    # its end.
    between: tuple[str, str] = ("^", "@")
    category: str = ""  # of its row, if unnamed kernels may compute it
    takes_all: bool = False  # it may have several kernels; with a category, the unnamed ones in its place are its too
    pieces: tuple[str, ...] = ()  # the roles that it falls into where each has its own kernel


def projection(
    k: int, n: int, module: str = "", *, batch: int = 1, bias: bool = False, needs: str = "", assumes: str = ""
) -> BlockOp:
    def operands(use: Use) -> Stated:
        outer, formats = (batch,) * (batch > 1), use.formats
        x, weights = Tensor(formats.x, (*outer, use.rows, k)), formats.weights or formats.x
        return Stated(
            "gemm",
            *filter(None, [assumes]),
            shown=(x, Tensor(weights, (*outer, k, n))),
            x=x,
            w=Tensor(weights, (*outer, n, k)),
            out=Tensor(use.dtype, (*outer, use.rows, n)),
            bias=Tensor(use.dtype, (n,)) if bias else None,
            scale_bytes=formats.scale_bytes * batch * n * k,
        )

    return BlockOp(operands, Weight(k, n, batch), module, tuple(needs.split()))


def norm(width: int, per_token: int = 1, *, pieces: tuple[str, ...] = (), letters: str = marks.NORMS) -> BlockOp:
    def operands(use: Use) -> Stated:
        x, weight = Tensor(use.dtype, (use.rows * per_token, width)), Tensor(use.dtype, (width,))
        residual = Tensor(x.type, x.dims) if use.slot.has("residual") else None
        return Stated("norm", shown=(x, weight), x=x, weight=weight, residual=residual)

    return BlockOp(operands, letters=letters, category=Category.RMS_NORM if letters else "", pieces=pieces)


def streamed(*widths: int, out: int) -> Callable[[Use], Stated]:
    """The operands of an op that reads a row of each width for every token, and writes one."""

    def operands(use: Use) -> Stated:
        inputs: dict[str, Any] = {f"x{at}": use.tensor(width) for at, width in enumerate(widths)}
        return Stated("stream", **inputs, out=use.tensor(out))

    return operands
