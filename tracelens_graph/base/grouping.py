"""Lists of items by key. `arrays.groups` does the same for the rows of a column."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> defaultdict[_Key, list[_Item]]:
    """Return the items of each key. Keys and items keep their order."""
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return found
