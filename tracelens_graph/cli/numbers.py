"""Numbers on the command line, where a comma may separate values or thousands."""

import re
from typing import Any

import click

_GROUPED = r"[1-9]\d{0,2}(?:,\d{3})+"
_GROUPED_IN_LIST = re.compile(rf"(?<![\d.]){_GROUPED}(?![\d.])")
_WITH_SEPARATORS = re.compile(rf"{_GROUPED}(\.\d+)?|[1-9]\d?\.\d{{3}}")
_LONGEST_CONTEXT = 10_000_000
_LARGEST_BATCH = 10_000


class Number(click.ParamType):  # type: ignore[type-arg]  # generic only in newer releases
    """An int or a float. One with a thousands separator is refused, since 8.192 would pass for about eight."""

    def __init__(self, kind: type) -> None:
        self._plain = click.INT if kind is int else click.FLOAT
        self.name = self._plain.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if _WITH_SEPARATORS.fullmatch(text := str(value)):
            plain = text.replace("," if "," in text else ".", "")
            self.fail(f"{text} seems to have a thousands separator; write {plain}", param, ctx)
        return self._plain(value, param, ctx)


def split_numbers(text: str, flag: str) -> list[str]:
    """Return the values of a list with commas. Refuse it, or warn, where a comma may be a thousands separator.

    Nobody sweeps KV lengths of 8 and 192, but a sweep over 8 and 128 requests is common, and only gets a note.
    """
    for grouped in _GROUPED_IN_LIST.findall(text):
        whole, apart = grouped.replace(",", ""), grouped.replace(",", ", ")
        choice = f'write {whole} for one number, without a thousands separator, or "{apart}" for several'
        if ",0" in grouped or (flag == "--context-length" and int(whole) <= _LONGEST_CONTEXT):
            raise click.BadParameter(f"{grouped} is ambiguous, since a comma separates values: {choice}")
        if grouped == text and int(whole) < _LARGEST_BATCH:
            click.echo(f"{flag} {text} is read as two values: {choice}.", err=True)
    return text.split(",")
