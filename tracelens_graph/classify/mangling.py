"""C++ symbols made readable."""

import re
import sys

if sys.version_info >= (3, 11):
    import pycxxfilt as demangler
else:
    import cpp_demangle as demangler  # pycxxfilt has no release for Python 3.10

# Longer names are cut: kernels differ early in their names, and the limit bounds the demangler's recursion.
MAX_NAME_LENGTH = 4096
# A back-reference can double the demangled text, so that a short symbol may stand for terabytes.
_MAX_BACK_REFERENCES = 32
_BACK_REFERENCE = re.compile(r"[ST][0-9A-Z]{0,3}_")
_CODE_OBJECT_SUFFIX = re.compile(r"(?: \[clone \.\w+\]|\.kd|\.intern\.\w+)+$")

_SYMBOL_START = re.compile(r"_Z(N?)L?(?=\d)")
_LENGTH = re.compile(r"L?(\d{1,4})")
# In a symbol, each identifier follows its length. Literals, back-references, sized types and lambdas also hold digits,
# so they are matched first and skipped.
_CODE_OR_LENGTH = re.compile(r"L[a-z]n?\d+E|[ST][0-9A-Z]{0,3}_|D[FBU]\d+[_b]|(?:Dv|A|E)\d+_|E(\d+)E|(\d{1,4})")


def without_suffix(name: str) -> str:
    """The name without the suffixes of ROCm's code objects, such as `.kd`."""
    return _CODE_OBJECT_SUFFIX.sub("", name.strip())


def demangle(name: str) -> str:
    """The C++ declaration that a symbol stands for. Any other name, or a symbol too large to expand, is unchanged."""
    if not name.startswith(("_Z", "?")) or len(name) > MAX_NAME_LENGTH:
        return name
    if len(_BACK_REFERENCE.findall(name)) > _MAX_BACK_REFERENCES:
        return name
    try:
        return demangler.demangle(without_suffix(name)) or name
    except ValueError:
        return name


def outline(symbol: str) -> str:
    """`scope::function<identifiers>` for a symbol that cannot be demangled, such as one that was cut short."""
    start = _SYMBOL_START.match(symbol)
    if not start:
        return symbol
    path: list[str] = []
    at = start.end()
    while (start[1] or not path) and (length := _LENGTH.match(symbol, at)):
        at = length.end() + int(length[1])
        path.append(symbol[length.end() : at])
    return "::".join(part for part in path if not part.startswith("_GLOBAL__N")) + f"<{_identifiers(symbol, at)}>"


def _identifiers(symbol: str, at: int) -> str:
    pieces = []
    while token := _CODE_OR_LENGTH.search(symbol, at):
        separator = "::" if token.start() == at and symbol[at - 1] != "_" else ", "
        at = token.end()
        if token[1]:
            pieces.append(f"){token[1]}")  # an enum's value, as the demangler writes it
        elif token[2]:
            at += int(token[2])
            pieces.append(separator + symbol[token.end() : at])
    return "".join(pieces).lstrip(",: ")
