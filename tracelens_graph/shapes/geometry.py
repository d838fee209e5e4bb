"""What a launch's grid and a kernel's name tell of its size. Neither is an operand shape."""

import re
from functools import lru_cache

from tracelens_graph.trace.columns import Geometry

_NAMED_SIZES = re.compile(r"(?<![A-Za-z])(?:BLOCK(?:_SIZE)?|TILE(?:_SIZE)?)_([A-Z]{1,2})_?(\d+)")
_TILES = [
    re.compile(pattern)
    for pattern in (
        r"_MT(\d+)x(\d+)x(\d+)",  # Tensile
        r"tilesize(\d+)x(\d+)x(\d+)",  # cuBLAS and cuDNN
        r"nvjet_\w*?_(\d+)x(\d+)_(\d+)x",
        r"(?:gemm|tensorop|simt|wmma)\w*?_(\d{2,3})x(\d{2,3})[_x](\d{1,3})(?:x|_|\b)",  # CUTLASS
        r"GemmShape<(\d+), ?(\d+), ?(\d+)>",
        r"(?i:gemm|matmul|bmm|moe|fmha)\w*?_t?(\d{1,3})x(\d{2,3})(?:x(\d{2,3}))?(?![0-9])",
    )
]
_SEARCHED_CHARACTERS = 1000


@lru_cache(maxsize=1 << 16)
def tile_in_name(kernel: str) -> str | None:
    text = kernel[:_SEARCHED_CHARACTERS]
    if sizes := _NAMED_SIZES.findall(text):
        return "tile " + " ".join(f"{axis}={size}" for axis, size in sizes)
    found = next(filter(None, (pattern.search(text) for pattern in _TILES)), None)
    return "tile " + "x".join(filter(None, found.groups())) if found else None


def describe_geometry(kernel: str, geometry: Geometry) -> str | None:
    launch = [f"{name} {list(sizes)}" for name, sizes in geometry._asdict().items() if sizes]
    return " ".join(filter(None, [*launch, tile_in_name(kernel)])) or None
