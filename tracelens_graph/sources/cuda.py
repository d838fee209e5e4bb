"""The `__global__` functions of a CUDA or HIP file, found without a compiler."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tracelens_graph.sources.definition import Definition
from tracelens_graph.sources.preprocess import ELSE, ENDIF, IF, STRING, preprocess

SUFFIXES = (".cu", ".cuh", ".hip", ".h", ".hh", ".hpp", ".hxx", ".cpp", ".cc", ".cxx", ".inl", ".inc", ".ipp", ".tpp")

_MAX_HEAD = 20_000  # characters from `__global__` to the body
_MAX_LOOK_BACK = 300

# Libraries also spell it through a macro from another header: CUTLASS_GLOBAL, ROCPRIM_KERNEL.
_MARKER = re.compile(
    r"_(?:_global__\b|_attribute__\(\(global\)\)"
    r"|(?:GLOBAL|KERNEL|KERNEL_ATTRIBUTES)(?=\s[^;{}=]{0,400}\bvoid\b))"
)
_PUNCTUATION = re.compile(r"[(){};]")
_CALLEE = re.compile(r"(?<![\w:])((?:\w+::)*)(\w+)\s*(?:<[^()<>]*(?:<[^()<>]*>[^()<>]*)*>\s*)?\Z")
_ATTRIBUTE = re.compile(r"__\w+__|__declspec|decltype|requires|noexcept|alignas|sizeof|void")
_EMPTY_BODY = re.compile(r"\{\s*(?:(?:assert\(false[^;]*|UNREACHABLE_CODE|__trap\(\));?\s*)?\}")
_STRUCTURE = re.compile(
    rf"[{{}}{IF}{ELSE}{ENDIF}]|namespace(?<!\wnamespace)\b(?P<name>[\w:\s]{{0,200}})\{{"
    rf"|extern\s*(?P<linkage>{STRING})\s*\{{"
    r"|(?P<begin>NAMESPACE_BEGIN|BEGIN_\w{0,40}NAMESPACE)|(?P<end>NAMESPACE_END|END_\w{0,40}NAMESPACE)"
)


class _Head(NamedTuple):
    position: int  # of the name
    name: str
    qualifier: str
    parameters: int | None
    is_empty: bool = False


def definitions(text: str, path: str) -> Iterator[Definition]:
    if not _MARKER.search(text):
        return
    code = preprocess(text)
    heads = {head.position: head for marker in _MARKER.finditer(code) if (head := _read_head(code, marker.end()))}
    for position, blocks in _blocks_around(code, sorted(heads)):
        head = heads[position]
        statement = re.split("[;{}]", code[max(position - _MAX_LOOK_BACK, 0) : position])[-1]
        names = re.findall(r"(?:inline\s+)?(\w+)", "::".join((*blocks, head.qualifier)))
        yield Definition(
            head.name,
            path,
            code.count("\n", 0, position),
            hash(text),
            scope=tuple("*" if _is_macro(name) else name for name in names),
            c_linkage=STRING in blocks or STRING in statement,
            parameters=head.parameters,
            is_empty=head.is_empty,
        )


def count_parameters(text: str) -> int | None:
    """Return the length of a parameter list, given without its parentheses. None where it varies."""
    if "..." in text or IF in text:
        return None
    depth, count = 0, 1
    for mark in re.findall(r"[,<>(){}\[\]]", text):
        depth += (mark in "<({[") - (mark in ">)}]")
        count += mark == "," and depth == 0
    return 0 if text.strip() in ("", "void") else count


def _read_head(code: str, start: int) -> _Head | None:
    """Return the function defined after `start`: the last name(...) before the body. None for a declaration."""
    head, depth, opened = None, 0, start
    for mark in _PUNCTUATION.finditer(code, start, start + _MAX_HEAD):
        if mark[0] == "(":
            opened, depth = (opened if depth else mark.start()), depth + 1
        elif mark[0] == ")":
            depth -= 1
            if depth == 0:
                head, start = _after_parentheses(head, code, start, opened, mark.start()), mark.end()
        elif depth <= 0 or mark[0] == ";":
            is_empty = bool(_EMPTY_BODY.match(code, mark.start()))
            return head._replace(is_empty=is_empty) if head and mark[0] == "{" else None
    return None


def _after_parentheses(head: _Head | None, code: str, start: int, opened: int, closed: int) -> _Head | None:
    callee = _CALLEE.search(code, max(start, opened - _MAX_LOOK_BACK), opened)
    if not callee:
        return head if code[start:opened].strip() else None  # MAKE_NAME(a, b)(parameters) has no name to find
    if _ATTRIBUTE.fullmatch(callee[2]) or (head and _is_macro(callee[2]) and not _is_macro(head.name)):
        return head
    return _Head(callee.start(2), callee[2], callee[1], count_parameters(code[opened + 1 : closed]))


def _blocks_around(code: str, positions: list[int]) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Yield each position with its open blocks: a namespace's name or macro, STRING for `extern "C"`, else ""."""
    blocks: list[str] = []
    at_branch: list[list[str]] = []
    for start, position in zip([0, *positions], positions, strict=False):
        for token in _STRUCTURE.finditer(code, start, position):
            if token[0] == IF:
                at_branch.append(blocks.copy())
            elif token[0] == ELSE:
                blocks = at_branch[-1].copy() if at_branch else blocks
            elif token[0] == ENDIF:
                del at_branch[-1:]
            elif token[0] == "}" or token["end"]:
                del blocks[-1:]
            else:
                blocks.append(token["name"] or token["linkage"] or token["begin"] or "")
        yield position, tuple(blocks)


def _is_macro(name: str) -> bool:
    return name.isupper() and "_" in name
