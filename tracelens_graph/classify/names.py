"""A kernel's name, taken apart."""

import re
from typing import NamedTuple

from tracelens_graph.base.text import printable, shorten
from tracelens_graph.classify.mangling import MAX_NAME_LENGTH, outline

_SHORT_WIDTH = 80
_SHORT_TAIL = 12  # generated kernels often differ only in a final counter

_ANONYMOUS = re.compile(r"(?:\(anonymous namespace\)|<unnamed>|\{anonymous\}|`anonymous namespace'|_GLOBAL__N_\w+)::")
_RETURN_TYPE = re.compile(r"^(?:void (?:__cdecl )?|[\w: ]*enable_if.*?>(?:::type)? (?=[A-Za-z_][\w:]*(?:[<(]|$)))")
_QUALIFIED = re.compile(r"[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*")

# Generic kernels, whose real work is a functor among their template arguments.
_LAUNCHER = re.compile(
    r"\w*elementwise_\w+|(?:reduce|multi_tensor_apply|device|for_each|transform|static|unary|trampoline)_kernel"
    r"|reduce_(?:row|col)_kernel|kernelPointwiseApply\d|[Kk]ernel\d?|kentry\w*|\w+_entry|_kernel_agent|run_global"
)
# Template arguments to skip in the search for that functor: types, adaptors and guards for a GPU architecture.
_NOT_A_FUNCTOR = re.compile(
    r"^(?:void|bool|char|short|int|long|float|double|unsigned|signed|const|true|false|lambda|operator|auto|instance)$"
    r"|^(?:c10|cute|thrust)::|^std::(?!plus|minus|multiplies|divides)|^T\d*$"
    r"|(?:_t|[Ff]loat\d+|_e\dm\d[a-z_]*|[Hh]alf2?|Metadata|Array|OpaqueType|Empty|ReduceOp|(?:Un|Bin)aryFunctor)$"
    r"|gpu_(?:index_)?kernel|TensorIterator|\benable_|(?:ary|wise)Op[A-Za-z]{0,20}Functor$"
)
# The start of the settings that a compiler appends to a name: Triton's constants, CuTe DSL's argument types.
_CONFIGURATION = re.compile(r"(?<=[a-z0-9])_(?:[A-Z]{2,}(?:_[A-Z][A-Z0-9]*)+_(?:\d|True|False|None)|BLOCK_|object_at_)")


class KernelName(NamedTuple):
    scope: tuple[str, ...]
    function: str
    functor: str  # with its own scope; only generic launchers have one
    arguments: str  # template and call arguments

    @property
    def stem(self) -> str:
        """The function's name without the configuration that some compilers append."""
        found = _CONFIGURATION.search(self.function)
        return self.function[: found.start()] if found else self.function

    @property
    def short(self) -> str:
        """The name for tables: the function and its functor, on one line of at most 80 characters."""
        function = "::".join((*self.scope[-1:], self.function)) if self.function == "kernel" else self.function
        if self.functor:
            function += f"<{self.functor.rpartition('::')[2]}>"
        elif self.arguments.startswith(" ("):
            function += self.arguments  # "Memcpy HtoD (Pinned -> Device)" has a note there, not arguments
        text = printable(function.strip())
        return shorten(text[:-_SHORT_TAIL], _SHORT_WIDTH - _SHORT_TAIL) + text[-_SHORT_TAIL:]


def parse_name(demangled: str) -> KernelName:
    """Return the parts of a name. It may still be a symbol, if that could not be demangled."""
    text = _ANONYMOUS.sub("", outline(demangled)[:MAX_NAME_LENGTH])
    text = _RETURN_TYPE.sub("", text, count=1)
    path = re.split(r"[<(]", text, maxsplit=1)[0].rstrip()
    *scope, function = path.split("::")
    if not function:
        return KernelName((), text, "", "")
    arguments = text[len(path) :]
    is_launcher = arguments.startswith("<") and _LAUNCHER.fullmatch(function)
    return KernelName(tuple(scope), function, _functor(arguments) if is_launcher else "", arguments)


def _functor(arguments: str) -> str:
    """Return the first template argument that names the work, such as `MulFunctor`."""
    for found in _QUALIFIED.finditer(arguments):
        is_literal_suffix = arguments[found.start() - 1].isdigit()
        if not is_literal_suffix and not _NOT_A_FUNCTOR.search(found[0]):
            return found[0]
    return ""
