"""What a tuner is given for one call."""

from typing import NamedTuple


class Line(NamedTuple):
    file: str
    text: str
    header: str = ""  # the file's first line
    assumptions: tuple[str, ...] = ()
    batch_size: int | None = None  # lines of equal text become one, which ends with all their batch sizes
