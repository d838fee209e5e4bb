"""The Triton functions of a Python file. It is scanned, not parsed, so that any Python's syntax will do."""

import re
from collections.abc import Iterator

from tracelens_graph.sources.definition import Definition

SUFFIXES = (".py",)

_COMMENT_OR_STRING = re.compile(
    r"""#.*|'''[^'\\]*(?:(?:\\[\s\S]|'(?!''))[^'\\]*)*(?:''')?|\"""[^"\\]*(?:(?:\\[\s\S]|"(?!""))[^"\\]*)*(?:\""")?"""
    r"""|'[^'\\\n]*(?:\\[\s\S][^'\\\n]*)*'?|"[^"\\\n]*(?:\\[\s\S][^"\\\n]*)*"?"""
)
_INDUCTOR_CALL = "async_compile.triton("  # takes a kernel's source as a string
_DECORATOR_OR_DEF = re.compile(r"\n[ \t]*(?:@[ \t]*([\w.]+)|def[ \t]+(\w+)|class[ \t])")
_MODULE_ALIAS = re.compile(r"(?:triton|gluon) as (\w+)")
_JIT_IMPORT = re.compile(r"from [\w.]*(?:triton|gluon)[\w.]* import (?:\([^()]*?|[^\n(]*?)\bjit\b(?: as (\w+))?")
_JIT_ALIAS = re.compile(r"\n[ \t]*(\w+) *= *(?:[\w.]*partial\()?triton\.jit\b(?!\(\w+[,)])")
_JIT_CALL = re.compile(r"triton\.jit\(\s*(\w+)\s*[,)]")
_JIT = re.compile(r"(?:\w+\.)*\w*(?:triton|gluon)\w*?(?:\.runtime)?[._]jit")
_REPR = re.compile(r"\brepr\s*=")

# What compilers append to a function's name: the arguments' alignment, or constants and their values.
_SPECIALISATION = re.compile(
    r"_0[cde]*(?:1[\dcde]*)?|_[A-Z][A-Z\d]*_(?:[A-Za-z][A-Za-z\d]*_)*?(?:\d|True|False|None).*"
)
_COUNTER = re.compile(r"_\d+")


def definitions(text: str, path: str) -> Iterator[Definition]:
    if "jit" not in text or not ("triton" in text or "gluon" in text):
        return
    code = "\n" + _COMMENT_OR_STRING.sub(_blank, text)
    aliases, wrapped = _jit_aliases(code), set(_JIT_CALL.findall(code))
    jit_at = None
    for found in _DECORATOR_OR_DEF.finditer(code):
        decorator, name = found.groups()
        if decorator:
            if decorator in aliases or _JIT.fullmatch(decorator):
                jit_at = found.end()
            continue
        if name and (jit_at or name in wrapped):
            names_itself = bool(jit_at and _REPR.search(code, jit_at, found.start()))
            line = code.count("\n", 0, found.end())
            yield Definition(name, path, line, hash(text), is_triton=True, names_itself=names_itself)
        jit_at = None


def may_append(definition: Definition, suffix: str) -> bool:
    """Return whether a kernel of this function can carry the suffix. Inductor numbers the kernels that it wraps."""
    return definition.is_triton and bool(
        definition.names_itself or _SPECIALISATION.fullmatch(suffix) or _COUNTER.fullmatch(suffix)
    )


def _blank(found: re.Match[str]) -> str:
    lines = found[0].count("\n")
    if lines and _INDUCTOR_CALL in found.string[max(found.start() - 300, 0) : found.start()].rpartition("\n")[2]:
        return found[0]
    return "\n" * lines


def _jit_aliases(code: str) -> set[str]:
    return {
        *(f"{module}.jit" for module in _MODULE_ALIAS.findall(code)),
        *(alias or "jit" for alias in _JIT_IMPORT.findall(code)),
        *_JIT_ALIAS.findall(code),
    }
