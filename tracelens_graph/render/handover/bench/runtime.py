"""What benchmark scripts are made of. This file is never imported: a script gets a copy of the functions it uses."""

import importlib
import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def tensor(shape: list[int], strides: list[int], dtype: Any) -> Any:
    """Return a tensor with this layout. Integers are zero, and anything else is random."""
    size = 0 if 0 in shape else 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    if dtype in (torch.int16, torch.int32, torch.int64):
        values = torch.zeros(size, dtype=dtype, device=DEVICE)
    elif dtype.itemsize == 1:  # these bytes are finite in every 8-bit and 4-bit format
        values = torch.randint(2 if dtype == torch.bool else 120, [size], dtype=torch.uint8, device=DEVICE).view(dtype)
    else:
        values = torch.randn(size, dtype=dtype, device=DEVICE)
    return values.as_strided(shape, strides)


def put(target: Any, values: Any, rest: int = 0) -> None:
    """Fill a tensor with these values, and with `rest` after them."""
    flat = torch.full([target.numel()], rest, dtype=target.dtype)
    flat[: len(values)] = torch.as_tensor(values)
    target.copy_(flat.view(target.shape))


def put_indices(target: Any, limit: int) -> None:
    """Fill a tensor with random indices below `limit`, which repeat only if they must."""
    put(target, torch.randperm(limit)[torch.arange(target.numel()) % limit])


def put_offsets(target: Any, lengths: list[int]) -> None:
    """Fill a tensor with where each request starts. The requests that pad the batch are empty."""
    put(target, [0, *itertools.accumulate(lengths)], rest=sum(lengths))


def put_pages(table: Any, lengths: list[int], page_size: int, pages: int) -> None:
    """Give each request pages of its own, as far as the cache has them."""
    first = 0
    for row, length in enumerate(lengths):
        count = math.ceil(length / page_size)
        put(table[row], torch.arange(first, first + count) % pages)
        first += count


def put_routing(rows: Any, experts: Any, padded_rows: Any, pairs: int, used: int, block: int) -> None:
    """Deal the pairs of a token and an expert evenly to `used` experts, and pad each expert's to whole blocks."""
    if rows is None:  # each pair has a block of its own
        put(experts, torch.arange(pairs) % used)
        put(padded_rows, [pairs * block])
        return
    order: list[int] = []
    owners: list[int] = []
    for expert in range(used):
        own = range(expert, pairs, used)
        order += [*own, *[pairs] * (-len(own) % block)]
        owners += [expert] * math.ceil(len(own) / block)
    put(rows, order, rest=pairs)
    put(experts, owners)
    put(padded_rows, [len(order)])


def put_splits(target: Any, length: int, blocks: int, most: int) -> None:
    """Fill in the number of KV splits that SGLang chooses for requests of one length."""
    cores = torch.cuda.get_device_properties(0).multi_processor_count if DEVICE == "cuda" else 1
    target.fill_(min(math.ceil(cores * max(math.log2(length / 64), 1) / blocks), most))


def load(*names: str) -> Any:
    """Import and return the first of these modules that the installed release has."""
    for name in names[:-1]:
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError:
            continue
    return importlib.import_module(names[-1])


def operator(name: str, args: list[Any]) -> Callable[[], Any]:
    """Return the call of a registered op. A trace names no overload, and lists keyword arguments by position."""
    namespace, _, short_name = name.partition("::")
    overloads = getattr(getattr(torch.ops, namespace), short_name)
    for overload in (getattr(overloads, each) for each in overloads.overloads()):
        declared = overload._schema.arguments
        passed = [(each, value) for each, value in zip(declared, args, strict=False) if value is not None]
        if len(declared) == len(args) and all(takes(str(each.type), value) for each, value in passed):
            pairs = zip(declared, args, strict=True)
            values = [(each, each.default_value if value is None else value) for each, value in pairs]
            positional = [value for each, value in values if not each.kwarg_only]
            return partial(overload, *positional, **{each.name: value for each, value in values if each.kwarg_only})
    raise SystemExit(f"The installed {name!r} takes other arguments than the traced one: use the server's release.")


def takes(declared: str, value: Any) -> bool:
    """Return whether an argument of this type in a schema takes the value."""
    kinds = (torch.is_tensor(value), isinstance(value, list), isinstance(value, str))
    return kinds == ("Tensor" in declared, "List" in declared, "str" in declared)


def kernel_times(work: Callable[[], Any], repeats: int = 10, replays: int = 3) -> dict[str, float]:
    """Return each kernel's microseconds per call of `work` in a graph, from the profiler as in the trace."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()  # compiles kernels and allocates workspaces
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(repeats):
            work()
    for _ in range(replays):
        graph.replay()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(replays):
            graph.replay()
        torch.cuda.synchronize()
    kernels = [event for event in profile.key_averages() if event.device_type == torch.autograd.DeviceType.CUDA]
    return {event.key: event.device_time * round(event.count / repeats / replays) for event in kernels}


def report(call: Callable[[], Any], traced: dict[str, Any]) -> None:
    """Time the call, and print that beside the traced time and the roofline."""
    print(ascii(traced["op"]), "traced on", ascii(traced["gpu"]))
    for assumption in traced["assumptions"]:
        print("  assumed:", ascii(assumption))
    if DEVICE == "cuda":
        # Reading 1 GiB empties the cache, and unlike a write leaves nothing in it to be written back.
        filler = torch.zeros(1 << 17, 1 << 12, dtype=torch.int16, device=DEVICE)
        warm = kernel_times(call)
        cold = {name: us for name, us in kernel_times(lambda: (filler.amax(1), call())).items() if name in warm}
        if not cold:
            raise SystemExit("The profiler saw no kernel.")
        for name, us in cold.items():
            print(f"  {us:9.2f} us  {'(the traced kernel) ' * (name == traced['kernel'])}{name[:100]}")
        print(f"cold     {sum(cold.values()):9.2f} us on {torch.cuda.get_device_name()}")
        print(f"warm     {sum(warm.values()):9.2f} us")
    else:
        call()
        print("There is no GPU: the op ran on the CPU, and was not timed.")
    print(f"traced   {traced['us']:9.2f} us")
    print(f"roofline {traced['roofline_us']:9.2f} us" if traced["roofline_us"] else "roofline   unknown")
