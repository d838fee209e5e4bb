"""The tile sizes in a name, and the grid that they imply for cuBLAS's kernels."""

import re
from math import prod
from typing import NamedTuple

_NAMED_SIZES = re.compile(r"(?<![A-Za-z])(?:BLOCK(?:_SIZE)?|TILE(?:_SIZE)?)_([A-Z]{1,2})_?(\d+)")
_TILES = (
    r"_MT(\d+)x(\d+)x(\d+)",  # Tensile
    r"tilesize(\d+)x(\d+)x(\d+)",  # cuBLAS and cuDNN
    r"nvjet_\w*?_(\d+)x(\d+)_(\d+)x",
    r"(?:gemm|tensorop|simt|wmma)\w*?_(\d{2,3})x(\d{2,3})[_x](\d{1,3})(?:x|_|\b)",  # CUTLASS
    r"GemmShape<(\d+), ?(\d+), ?(\d+)>",
    r"(?i:gemm|matmul|bmm|moe|fmha)\w*?_t?(\d{1,3})x(\d{2,3})(?:x(\d{2,3}))?(?![0-9])",
)
_SEARCHED_CHARACTERS = 1000

_PAIR = r"([1-9]\d{0,3})x([1-9]\d{0,3})"
_NVJET = re.compile(rf"nvjet_(?:sm\d+_)?[a-z]+_{_PAIR}_\d+x\d+_{_PAIR}_(?!.*2cta)")  # the tile, then the cluster
_BEFORE_HOPPER = re.compile(rf"(?:ampere|turing)_\w+gemm_\w+?_{_PAIR}_")
_DEEP_GEMM = re.compile(r"sm90_fp8_gemm_1d2d_impl<(?:\([\w:]+\)\d, )?0u, ([1-9]\d*)u, ([1-9]\d*)u, 1u,")
_SPLIT_K_SUM = re.compile(r"splitKreduce_kernel<([1-9]\d?), ?([1-9]\d?)[,>]")
_INVERSE = re.compile(r"16x16_to_(32|64)x\1_inverse")
_PERSISTENT_SHARE = 0.7  # of the SMs: the blocks of a grid this large may each loop over several tiles
_FEWEST_SMS = 78  # of a GPU that runs nvjet kernels: the H20


class GridLaw(NamedTuple):
    """A cuBLAS product runs one block per tile of its output, in whole clusters, times the splits of K."""

    tile: tuple[int, ...]
    cluster: tuple[int, ...] | None = None  # None before Hopper, where the grid's z holds the batch and the splits
    splits_k: bool = False

    def fits(
        self, grid: tuple[int, ...], rows: int | None, columns: int, *, batch: int = 1, sms: int | None = None
    ) -> bool | None:
        """Whether an output of this size can have this grid; None where the grid is too large to tell."""
        blocks, batch = (prod(grid), batch) if self.cluster else (prod(grid[:2]), 1)
        may_loop = self.cluster is not None and blocks >= _PERSISTENT_SHARE * (sms or _FEWEST_SMS)
        is_multiple = self.splits_k or rows is None
        # cuBLAS sees the transpose of the output, unless that is a transpose itself.
        counts = [batch * self._tiles(columns, axis) * self._tiles(rows or 1, 1 - axis) for axis in (0, 1)]
        if any(tiles == blocks or (is_multiple and tiles and blocks % tiles == 0) for tiles in counts):
            return True
        return None if may_loop and (is_multiple or max(counts) > blocks) else False

    def _tiles(self, size: int, axis: int) -> int:
        group = self.cluster[axis] if self.cluster else 1
        return -(-size // (self.tile[axis] * group)) * group


def read_grid_law(name: str) -> GridLaw | None:
    found = _NVJET.match(name) or _BEFORE_HOPPER.match(name)
    if not found:
        return None
    sizes = tuple(map(int, found.groups()))
    return GridLaw(sizes[:2], sizes[2:] or None, "splitK" in name)


def read_weight_shape(name: str) -> tuple[int, int] | None:
    """K and N of a dense product's weight, where the kernel was compiled for them."""
    found = _DEEP_GEMM.search(name[:_SEARCHED_CHARACTERS])
    return (int(found[2]), int(found[1])) if found else None


def read_tile(name: str) -> str | None:
    text = name[:_SEARCHED_CHARACTERS]
    if sizes := _NAMED_SIZES.findall(text):
        return " ".join(f"{axis}={size}" for axis, size in sizes)
    found = next(filter(None, (re.search(pattern, text) for pattern in _TILES)), None)
    return "x".join(filter(None, found.groups())) if found else None


def read_sum_block(name: str) -> tuple[int, int] | None:
    """Return the outputs along each axis that a block of cuBLAS's split-K sum adds up."""
    found = _SPLIT_K_SUM.search(name)
    return (int(found[1]), int(found[2])) if found else None


def read_triangle(name: str) -> int | None:
    """Return the side of the lower triangular matrices that the kernel inverts, in blocks of 16 by 16."""
    found = _INVERSE.search(name)
    return int(found[1]) // 16 if found else None
