"""Comparing two sequences that are nearly equal, in a few NumPy calls per difference."""

import numpy as np

from tracelens_graph.base.arrays import Ints

_BURST = 4  # this many neighbours are not lost one by one


def common_prefix(first: Ints, second: Ints) -> int:
    length = min(len(first), len(second))
    if not length:
        return 0
    differs = first[:length] != second[:length]
    at = int(differs.argmax())
    return at if differs[at] else length


def embed(part: Ints, whole: Ints) -> tuple[Ints, Ints] | None:
    """The first and the last place in `whole` that each item of `part` can have; None if it is no subsequence."""
    missing = len(whole) - len(part)
    if missing >= _BURST:
        head, tail = common_prefix(part, whole), common_prefix(part[::-1], whole[::-1])
        if head + tail >= len(part):
            places = np.arange(len(part), dtype=np.int32)
            return places + missing * (places >= head), places + missing * (places >= len(part) - tail)
    first = _leftmost(part, whole)
    last = None if first is None else _leftmost(part[::-1], whole[::-1])
    return None if first is None or last is None else (first, len(whole) - 1 - last[::-1])


def _leftmost(part: Ints, whole: Ints) -> Ints | None:
    places = np.arange(len(part), dtype=np.int32)
    done, skipped, missing = 0, 0, len(whole) - len(part)
    while missing >= 0:
        done += common_prefix(part[done:], whole[done + skipped :])
        if done == len(part):
            return places
        skip = int((whole[done + skipped : done + missing + 1] == part[done]).argmax())
        if not skip:
            break
        skipped += skip
        places[done:] += skip
    return None


def differences(first: Ints, second: Ints, limit: int) -> list[tuple[bool, int, int]] | None:
    """A shortest list of the items that only one has (Myers' method); None if there are more than `limit`.

    Each is (whether it is in `second`, its place in `first`, its place in `second`).
    """
    reached: dict[int, tuple[int, list[tuple[bool, int, int]]]] = {0: (common_prefix(first, second), [])}
    goal = len(first) - len(second)
    for _ in range(limit + 1):
        if goal in reached and reached[goal][0] == len(first):
            return reached[goal][1]
        steps: dict[int, tuple[int, list[tuple[bool, int, int]]]] = {}
        for diagonal, (at, found) in reached.items():
            for in_second, target, after in ((False, diagonal + 1, at + 1), (True, diagonal - 1, at)):
                possible = after <= len(first) and after - target <= len(second)
                if possible and (target not in steps or after > steps[target][0]):
                    steps[target] = after, [*found, (in_second, at, at - diagonal)]
        reached = {
            diagonal: (at + common_prefix(first[at:], second[at - diagonal :]), found)
            for diagonal, (at, found) in steps.items()
        }
    return None
