"""What the scanners find."""

from typing import NamedTuple


class Definition(NamedTuple):
    name: str
    path: str
    line: int
    file_hash: int  # equal for copies of one file
    is_triton: bool = False
    names_itself: bool = False  # Triton's `repr=`: the kernel's name may go on in any way
    scope: tuple[str, ...] = ()  # "*" stands for namespaces that a macro hides
    c_linkage: bool = False
    parameters: int | None = None
    is_empty: bool = False  # a stub for GPUs that lack a feature

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"
