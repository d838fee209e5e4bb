"""What a comparison assumed or left out, and why it may be unfit to pass a check."""

from typing import NamedTuple


class Note(NamedTuple):
    code: str
    message: str
    inconclusive: bool = False
