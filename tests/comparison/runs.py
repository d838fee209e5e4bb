"""Small runs to compare."""

from tests.builders import write_trace
from tests.reports import decode, mm, quietly, relu


def step(number, *, requests=8, gemm_us=100, relu_us=20, mark=decode):
    """One GEMM and one ReLU, with shapes that follow the batch."""
    start = 1000 * number
    work = [
        *mm(requests, 64, 64, 2 * number + 1, start + 10, gemm_us),
        *relu(64 * requests, 2 * number + 2, start + 500, relu_us),
    ]
    return [mark(requests, start, 900), *work] if mark else work


def steps(count, first=0, **options):
    return [event for number in range(first, first + count) for event in step(number, **options)]


def reports(folder, before, after, **options):
    return [quietly(path, **options) for path in traces(folder, before, after)]


def traces(folder, before, after):
    return write_trace(folder / "one.json", before), write_trace(folder / "two.json", after)
