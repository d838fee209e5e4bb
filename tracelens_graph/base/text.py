"""Text from a trace, made fit for a message."""

import re
from collections.abc import Sequence
from itertools import groupby

# Control characters drive terminals, the marks of direction reorder what a reader sees, and surrogates do not encode.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return the text as one line, with each control character shown as its escape."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def first_few(names: Sequence[str], most: int, separator: str) -> str:
    more = [f"and {len(names) - most} more"] if len(names) > most else []
    return separator.join([*names[:most], *more])


def number_ranges(numbers: list[int], through: str = "-", separator: str = ", ") -> str:
    """Return rising numbers as text such as "0-2, 4"."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return separator.join(f"{run[0]}{through}{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
