"""A model is a list of layers, each a list of blocks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from perf_models import DType
from tracelens_graph.architectures.blocks.block import Block, Share
from tracelens_graph.architectures.blocks.stem import Stem
from tracelens_graph.architectures.config import Config
from tracelens_graph.architectures.precision import float_named
from tracelens_graph.architectures.quantization import Quantization, read_quantization


@dataclass(frozen=True, eq=False)
class Model:
    path: Path
    layers: tuple[tuple[Block, ...], ...]
    stem: Stem
    dtype: DType | None
    quantization: Quantization | None
    pre_norm: bool = True  # each block's input is normed
    post_norm: bool = False  # and its output
    guessed: str = ""  # the `model_type`, if no family knows it and the model is taken to be a plain decoder
    unusual: str = ""  # a field of a guessed model's config that a plain decoder does not have

    @classmethod
    def of(cls, config: Config, layers: Iterable[Sequence[Block]], streams: int = 1, **given: Any) -> "Model":
        listed = tuple(map(tuple, layers))
        if not any(block.core for layer in listed for block in layer):
            raise config.error("no layer has attention or a recurrence")
        rotary = next(filter(None, (getattr(block, "rotary", 0) for layer in listed for block in layer)), 0)
        stem = Stem(hidden=config.hidden, vocabulary=config.size("vocab_size"), rotary=rotary, streams=streams)
        dtype = float_named(config.text(config.first("dtype", "torch_dtype")))
        return cls(config.path, listed, stem, dtype, read_quantization(config), **given)

    @cached_property
    def blocks(self) -> list[tuple[int, Block]]:
        """Each block with its layer's number, in the order in which they run."""
        return [(number, block) for number, layer in enumerate(self.layers) for block in layer]

    def why_not_split(self, share: Share) -> str:
        """Return why the model cannot be split over the ranks in this way; empty if it can."""
        kinds = dict.fromkeys(block for _, block in self.blocks)
        if share.expert > 1 and all(block.part != "experts" for block in kinds):
            return f"the model has no experts to split over {share.expert} expert-parallel ranks"
        return next(filter(None, (block.why_not_split(share) for block in kinds)), "")
