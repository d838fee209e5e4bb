"""A script's source. A value from a trace enters it only through `literal` and `expression`, and so stays a value."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import accumulate
from math import isfinite, prod
from operator import mul

from tracelens_graph.render.handover.calls import LeftOut, TracedCall, dtype_of, need, strides_of
from tracelens_graph.trace.ops import Arg

_HEAD = '''"""Times one op of a trace in a graph, with a cold cache. Written by tracelens-graph.

Run it with the server's Python, on an idle GPU. To try another kernel, edit `build` in a copy.
"""
'''
_LARGEST_TENSOR = 2**40  # elements


@dataclass
class Body:
    """The statements of a script's `build`, the last of which returns the call."""

    lines: list[str]
    assumptions: list[str]
    traced_us: float  # of the kernels that the call launches


def literal(value: object) -> str:
    """Return the Python literal of None, a number, a string, or a list of them."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    if type(value) is float and not isfinite(value):
        return f'float("{value}")'
    if isinstance(value, str):
        return ascii(str(value))  # a subclass may have a repr of its own
    assert value is None or type(value) in (bool, int, float)
    return ascii(value)


def expression(arg: Arg) -> str:
    """Return the expression that makes an argument. The profiler writes nothing for None, a string or an object."""
    need(not arg.items and arg.type != "TensorList", "the profiler does not record the dtypes of a list of tensors")
    if arg.is_tensor:
        need(min(arg.dims, default=0) >= 0 and prod(arg.dims) < _LARGEST_TENSOR, "a tensor's shape is impossible")
        return tensor(arg.dims, dtype_of(arg), strides_of(arg))
    if not arg.text:
        need(not arg.type.startswith("Scalar"), "the trace lacks the values of its scalars")
        return "None"
    value = float(arg.text) if arg.text in ("inf", "-inf", "nan") else arg.value
    if all(type(each) in (bool, int, float) for each in (value if isinstance(value, list) else [value])):
        return literal(value)
    raise LeftOut("a scalar in the trace is not a number")


def tensor(dims: tuple[int, ...], dtype: str, strides: tuple[int, ...] | None = None) -> str:
    """Return the expression that makes a tensor, which is contiguous unless strides are given."""
    contiguous = list(accumulate(reversed(dims), mul, initial=1))[-2::-1]
    return f"tensor({literal(dims)}, {literal(strides or contiguous)}, torch.{dtype})"


def script(call: TracedCall, body: Body) -> str:
    entry = call.entry
    facts = {
        "op": entry.label.op,
        "kernel": call.kernel,
        "gpu": entry.device.name if entry.device else "an unknown GPU",
        "us": round(body.traced_us, 3),
        "roofline_us": round(float(entry.roofline.time_us), 3) if entry.roofline else None,
        "assumptions": list(dict.fromkeys(body.assumptions)),
    }
    traced = "\n".join(["TRACED = {", *(f'    "{key}": {literal(value)},' for key, value in facts.items()), "}"])
    build = "\n    ".join(["def build():", '"""Return the traced call, ready to run."""', *body.lines])
    main = 'if __name__ == "__main__":\n    report(build(), TRACED)'
    used = _with_dependencies(_names_in(ast.parse(f"{build}\n{main}")))
    pieces = [text for name, (text, _) in _runtime().items() if name in used]
    imports = [text for text in pieces if text.startswith(("import ", "from ")) and text != "import torch"]
    top = "\n".join([_HEAD, *imports, "", "import torch", "", _runtime()["DEVICE"][0], traced])
    return "\n\n\n".join([top, build, *(text for text in pieces if text.startswith("def ")), main]) + "\n"


@cache
def _runtime() -> dict[str, tuple[str, set[str]]]:
    """Return each name that runtime.py defines or imports, with its source and the names that this uses."""
    text = files(__package__).joinpath("runtime.py").read_text("utf-8")
    return {
        name: (ast.get_source_segment(text, node) or "", _names_in(node))
        for node in ast.parse(text).body
        for name in _defined_by(node)
    }


def _defined_by(node: ast.stmt) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef):
        yield node.name
    elif isinstance(node, ast.Import | ast.ImportFrom):
        yield node.names[0].name
    elif isinstance(node, ast.Assign):
        yield from _names_in(node.targets[0])


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _with_dependencies(names: set[str]) -> set[str]:
    more = names.union(*(uses for name, (_, uses) in _runtime().items() if name in names))
    return names if more == names else _with_dependencies(more)
