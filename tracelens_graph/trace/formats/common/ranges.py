"""The text of an NVTX or ROCTx range: an op that `emit_nvtx` wrote, or an annotation."""

import re
from collections.abc import Iterable

import numpy as np

from tracelens_graph.base.arrays import Ints, Pool

# torch appends these fields to an op's name, as in "aten::mm, seq = 3, op_id = 17, sizes = [[8, 64], [64, 32]]".
_FIELDS = re.compile(
    r"(?=, (?:stashed seq|seq|op_id|sizes) = )(?:, (?:stashed )?seq = (-?\d{1,9}))?(?:, op_id = (\d{1,18}))?"
    r"(?:, sizes = (\[[\d\[\], ]*\]))?"
)
_OP_NAME = re.compile(r"(?!cub::|thrust::)\w+::\w+|autograd::engine::.*|triton_\w*|record_param_comms")


class RangeTexts:
    """Numbers the kinds of ranges. torch gives each call its own text, which is not kept."""

    def __init__(self) -> None:
        self._kinds: Pool[tuple[str, str, bool]] = Pool()

    def parse(self, texts: Iterable[str]) -> Ints:
        """Return a row per text: its kind, the op's id (0 without one) and autograd's sequence number (-1)."""
        return np.array([self._parse(text) for text in texts], np.int64).reshape(-1, 3)

    def _parse(self, text: str) -> tuple[int, int, int]:
        if not (found := _FIELDS.search(text)):
            return self._kinds[text, "", False], 0, -1
        sequence = int(found[1] or -1)
        return self._kinds[text[: found.start()], found[3] or "", sequence >= 0], int(found[2] or 0), sequence

    def describe(self, kind: int) -> tuple[str, bytes | None]:
        """Return a kind's name, and its arguments in Kineto's JSON; None for an annotation.

        torch writes a `record_function` like an op, but without a namespace, tensors or a sequence number.
        """
        name, sizes, has_sequence = self._kinds.listed[kind]
        if not (has_sequence or sizes.strip("[], ") or _OP_NAME.fullmatch(name)):
            return name, None
        return name, b'{"Input Dims":%b}' % sizes.encode() if sizes else b"{}"
