"""Nsight Systems' names and codes, as Kineto spells them."""

import re

# ENUM_CUDA_MEMCPY_OPER from 1, whose last three are migrations of unified memory, and ENUM_CUDA_MEM_KIND.
_DIRECTIONS = ("HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP", "HtoD", "DtoH", "PtoP")
_MEMORIES = dict(enumerate(("Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static")))
_CALL_VERSION = re.compile(r"(?:_pt[sd][zs])?_v\d{4,}$")
_LONGEST_DEMANGLED = 1024  # Kineto leaves a longer symbol as it is
_SUFFIXES = {"int": "", "unsigned int": "u", "long": "l", "unsigned long": "ul", "long long": "ll"}
_INTEGER = re.compile(rf"\(({'|'.join(_SUFFIXES)})\)(-?\d+)")
# NVIDIA's demangler to GCC's, in this order.
_SPELLINGS = {
    r"\(bool\)0": "false",
    r"\(bool\)1": "true",
    r"<unnamed>": "(anonymous namespace)",
    r"\[lambda(\([^\[\]]*\)) \(instance (\d+)\)\]": r"{lambda\1#\2}",
    r"operator \(\)": "operator()",
    r"\bconst ([\w:]+)(?= [*&]|[,>)])": r"\1 const",
    r" (?=[*&])": "",
    r">(?=>)": "> ",
}


def kernel_name(demangled: str, symbol: str) -> str:
    """Return the name with its template arguments as in Kineto's traces: `<4, true>` for `<(int)4, (bool)1>`."""
    if len(symbol) > _LONGEST_DEMANGLED or not demangled:
        return symbol or "unknown"
    if "(" not in demangled or _is_gnu(demangled):
        return demangled
    name = _INTEGER.sub(lambda found: found[2] + _SUFFIXES[found[1]], demangled)
    for pattern, replacement in _SPELLINGS.items():
        name = re.sub(pattern, replacement, name)
    return name


def _is_gnu(name: str) -> bool:
    """Older releases use GCC's demangler themselves."""
    return not re.search(r"\((?:unsigned )?(?:int|bool|long)\)-?\d|<unnamed>|\[lambda|\w [*&][,)*]|\bT\d+\b", name)


def copy_name(direction: int, source: int, target: int) -> str:
    ends = " -> ".join(_MEMORIES.get(memory, "Unknown") for memory in (source, target))
    return f"Memcpy {_DIRECTIONS[direction - 1] if 0 < direction <= len(_DIRECTIONS) else '<unknown>'} ({ends})"


def memset_name(memory: int) -> str:
    """Older releases do not record the kind of memory."""
    return f"Memset ({'Device' if memory < 0 else _MEMORIES.get(memory, 'Unknown')})"


def whole_graph_name(graph: int) -> str:
    return f"whole_graph_{graph}" if graph > 0 else "whole_graph"


def call_name(name: str) -> str:
    """Return `cudaLaunchKernel` for `cudaLaunchKernel_v7000`."""
    return _CALL_VERSION.sub("", name)
