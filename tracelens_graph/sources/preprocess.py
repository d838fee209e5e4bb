"""C++ reduced to what shows where kernels are defined. Every line keeps its number."""

import re

_COMMENT_OR_STRING = re.compile(
    r"""//[^\n\\]*(?:\\[\s\S][^\n\\]*)*|/\*[\s\S]*?(?:\*/|\Z)|R"(\w{0,16})\([\s\S]*?(?:\)\1"|\Z)"""
    r"""|"[^"\\\n]*(?:\\[\s\S][^"\\\n]*)*"?|'(?:\\.|[^'\\\n])'"""
)
_DIRECTIVE = re.compile(r"(\n[ \t]*#[^\n\\]*(?:\\[\s\S][^\n\\]*)*)")
_DIRECTIVE_PARTS = re.compile(r"\s*#[ \t]*(\w*)\s*(.*)", re.DOTALL)
_MACRO = re.compile(r"(\w+)(?:\(([^()]*)\))?(.*)", re.DOTALL)

STRING = '""'
# Stand-ins for #if, #else and #endif, whose branches need not balance their braces one by one.
IF, ELSE, ENDIF = "\x01", "\x02", "\x03"
_CONDITIONALS = {"if": IF, "ifdef": IF, "ifndef": IF, "elif": ELSE, "else": ELSE, "endif": ENDIF}


def preprocess(text: str) -> str:
    """The code without comments, strings' contents, directives and `#if 0` blocks, and with `__global__` spelled out.

    It gains a newline at the start, so that the newlines before a position count its line.
    """
    pieces = _DIRECTIVE.split("\n" + _COMMENT_OR_STRING.sub(_blank, text))
    macros = []
    disabled: list[bool] = []
    for at in range(1, len(pieces), 2):
        keyword, rest = _DIRECTIVE_PARTS.findall(pieces[at])[0]
        mark = _CONDITIONALS.get(keyword, "")
        if mark in (ELSE, ENDIF) and disabled:
            disabled.pop()
        if mark in (IF, ELSE):
            disabled.append(rest.strip() == "0" or any(disabled[-1:]))
        if keyword == "define" and "__global__" in rest:
            macros += _MACRO.findall(rest)[:1]
        pieces[at] = _newlines(pieces[at]) + mark
        if any(disabled[-1:]):
            pieces[at + 1] = _newlines(pieces[at + 1])
    code = "".join(pieces)
    for macro in dict.fromkeys(macros):
        code = _expand(code, *macro)
    return code


def _expand(code: str, macro: str, parameters: str, body: str) -> str:
    """Rewrite the uses of a macro that stands for `__global__`, or for the head of the kernel that it is given."""
    body = " ".join(body.replace("\\", " ").split())
    if "{" in body or ";" in body:
        return code
    first = re.escape(parameters.partition(",")[0].strip())
    if first and re.search(rf"void (?:\w+\([^()]*\) )?{first} ?\(", body):
        return re.sub(rf"\b{macro}\s*?\((\s*\w+)\s*?,?", r"__global__ void \1(...", code)
    return code if "##" in body else re.sub(rf"\b{macro}\b", "__global__", code)


def _blank(found: re.Match[str]) -> str:
    return (STRING if found[0][0] in 'R"' else " ") + _newlines(found[0])


def _newlines(text: str) -> str:
    return "\n" * text.count("\n")
