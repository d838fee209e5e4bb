"""Collectives, and the copies and memsets that carry their own size."""

import re

from perf_models import Collective, Copy, DType, Transfer
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.classify import Category, name_facts
from tracelens_graph.workloads.call import Kernel
from tracelens_graph.workloads.operands import Operands, Unfit, dtype_named, require

# The names in a collective's `dtype` attribute that are not C++ types with `c10::` or in lower case.
_ATTRIBUTE_DTYPES = {"Byte": DType.UINT8, "Char": DType.INT8}
_MOST_TOP_K = 32
_OFF_DEVICE = re.compile(r"Memcpy.*(HtoD|DtoH|HtoH|PtoP|HtoA|AtoH|Host)|Copy(HostToDevice|DeviceToHost)")


def is_memset(kernel: Kernel) -> bool:
    return kernel.name.startswith(("Memset", "FillBuffer", "__amd_rocclr_fillBuffer"))


def is_driver_call(kernel: Kernel) -> bool:
    """A memcpy or memset, which may cover any part of a tensor."""
    return kernel.bytes is not None or is_memset(kernel) or kernel.name.startswith(("Memcpy", "Copy", "__amd_rocclr"))


def leaves_device(kernel: Kernel) -> bool:
    return kernel.category == Category.MEMORY and _OFF_DEVICE.match(kernel.name) is not None


def by_own_size(kernels: list[Kernel]) -> Estimate | None:
    """Copies or memsets of one name, where the trace gives their bytes."""
    size = sum(kernel.bytes or 0 for kernel in kernels)
    if size <= 0 or any(kernel.bytes is None for kernel in kernels):
        return None
    if leaves_device(kernels[0]):
        return Estimate(Transfer(message_bytes=size))
    read = 0 if is_memset(kernels[0]) else None
    return Estimate(Copy(elements=size, x=DType.UINT8, out=DType.UINT8, source_elements=read))


def read_collective(operands: Operands) -> Estimate:
    call, op = operands.call, operands.call.site.op
    names = [op.attribute("Collective name") or "", *(each.name for each in (op, *call.site.ancestors[:1]))]
    facts = [
        name_facts(name) for name in (*names, *(k.name for k in call.kernels if k.category == Category.COMMUNICATION))
    ]
    kind = next((each.collective for each in facts if each.collective), None)
    if kind is None:
        raise Unfit("the trace does not say which collective this is")
    ranks = _count(op.attribute("Group size")) or next((each.ranks for each in facts if each.ranks), None)
    stated = _stated_bytes(operands)
    if stated:
        return Estimate(Collective(kind=kind, message_bytes=stated, ranks=ranks))
    if kind == "all_to_all" and (routed := _routed_tokens(operands, ranks)):
        return routed
    data = [tensor for tensor in operands.tensors if tensor.dtype != DType.UINT8 or len(operands.tensors) == 1]
    sides = 2 if kind in ("all_gather", "reduce_scatter", "gather", "scatter") else 1
    require(len(data) >= sides, "the trace does not record the message's size")
    model = Collective(kind=kind, message_bytes=max(tensor.bytes for tensor in data[:sides]), ranks=ranks)
    return Estimate(model, ("the message's size is that of the op's leading tensor",))


def _routed_tokens(operands: Operands, ranks: int | None) -> Estimate | None:
    """The message of an experts' dispatch, which sends a token once for each of its experts, as DeepEP's does."""
    ids = next((t for t in operands.tensors if t.rank == 2 and t.is_index and t.width <= _MOST_TOP_K), None)
    x = next((t for t in operands.tensors if t.rank > 1 and not t.is_index and t.width > _MOST_TOP_K), None)
    if not ids or not x or (x.rows != ids.rows and x.rank != 3):  # a low-latency combine lists a buffer per expert
        return None
    model = Collective(kind="all_to_all", message_bytes=ids.numel * x.bytes / x.rows, ranks=ranks)
    note = "a token is taken to travel once for each of its experts, which is too much where they share a rank"
    return Estimate(model, (note,))


def _stated_bytes(operands: Operands) -> float:
    op = operands.call.site.op
    name = op.attribute("dtype") or ""
    dtype = _ATTRIBUTE_DTYPES.get(name) or dtype_named(f"c10::{name}") or dtype_named(name.lower())
    elements = max(_count(op.attribute(key)) for key in ("In msg nelems", "Out msg nelems"))
    return elements * dtype.bits / 8 if dtype else 0


def _count(text: str | None) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 20 else 0
