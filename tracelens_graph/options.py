"""The options of an analysis, each declared once.

A field of `Options` is a keyword of `analyze` and `analyze_many`, an entry in `help(analyze)`, and a flag of `report`
and `compare`. Its default is None, and `pipeline.Pipeline` hands it to the stage that uses it.
"""

import inspect
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Real
from os.path import exists, isfile
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, TypeVar, cast, get_args, get_origin, get_type_hints

from tracelens_graph.base.errors import TraceError

PathLike = str | os.PathLike[str]
SIDES = ("before", "after")  # the two runs of a comparison
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _is_py_file(value: PathLike) -> bool:
    return os.fspath(value).endswith(".py") and isfile(value)


class Flag(NamedTuple):
    metavar: str
    help: str
    parse: type = str
    in_python: str = ""  # what `help(analyze)` adds to `help`
    name: str = ""  # where the flag is not the field's name with `-`
    repeatable: bool = False
    per_side: bool = False  # `compare` also has --before-NAME and --after-NAME
    is_path: Callable[[PathLike], bool] | None = None  # true for a value that names a file or folder


class Options(TypedDict, total=False):
    capture: Annotated[
        PathLike | Literal[False] | None,
        Flag(
            "PATH",
            "The profile of the graphs' capture: a file or folder. By default, one in or beside the trace.",
            in_python="False uses none.",
            per_side=True,
            is_path=exists,
        ),
    ]
    model_config: Annotated[
        PathLike | None,
        Flag(
            "PATH",
            "The model's config.json, folder or hub name, for shapes without a capture.",
            per_side=True,
            is_path=exists,
        ),
    ]
    tensor_parallel: Annotated[int | None, Flag("N", "That model's tensor parallel size. By default the trace's.", int)]
    expert_parallel: Annotated[int | None, Flag("N", "That model's expert parallel size. By default the trace's.", int)]
    tokens: Annotated[int | None, Flag("N", "One graph's padded batch, where the trace gives none.", int)]
    kv_dtype: Annotated[str | None, Flag("DTYPE", "That model's KV cache dtype, such as fp8. By default the trace's.")]
    device: Annotated[
        PathLike | None,
        Flag("NAME|FILE", "A GPU of the device table, or a TOML or JSON file of peaks.", is_path=isfile),
    ]
    kernels: Annotated[
        str | Iterable[str] | None,
        Flag("GLOBS", "Show only these kernels: glob patterns with commas. Timeline, steps and percentages stay."),
    ]
    rules: Annotated[
        Mapping[str, Any] | PathLike | None,
        Flag("FILE", "A file of extra kernel rules, tried first.", in_python="Or a dict of them.", is_path=exists),
    ]
    plugins: Annotated[
        PathLike | Iterable[PathLike] | None,
        Flag("MODULE|FILE", "A plugin: a module or a .py file.", name="plugin", repeatable=True, is_path=_is_py_file),
    ]
    sources: Annotated[
        PathLike | Iterable[PathLike] | None,
        Flag("DIR", "Folders to search for the kernels' source.", repeatable=True, is_path=exists),
    ]
    context_length: Annotated[float | None, Flag("N", "The mean KV length, where the trace gives none.", float)]
    step_time_us: Annotated[
        float | None,
        Flag("US", "A step's wall time without the profiler, to bound idle time. A recording has its own.", float),
    ]
    steps: Annotated[
        str | int | Iterable[int] | None,
        Flag("RANGES", "Only these steps, counted from 0: 3, 2-5, 10- or 1,4-6.", in_python="Or a list of numbers."),
    ]
    phase: Annotated[
        str | Iterable[str] | None, Flag("NAMES", "Only steps of these phases: prefill, decode, mixed, draft, verify.")
    ]


_FIELDS = get_type_hints(Options, include_extras=True)
FLAGS: dict[str, Flag] = {name: hint.__metadata__[0] for name, hint in _FIELDS.items()}
_CHECKED_BY_THEIR_READERS = (
    "tensor_parallel",
    "expert_parallel",
    "tokens",
    "model_config",
    "rules",
    "plugins",
    "steps",
)


def spell_out_options(function: _Function) -> _Function:
    """Return `function` with each option in its signature and docstring, in place of `**options`."""
    signature = inspect.signature(function)
    first, *keywords, _ = signature.parameters.values()
    options = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint.__origin__)
        for name, hint in _FIELDS.items()
    ]
    vars(function)["__signature__"] = signature.replace(parameters=[first, *options, *keywords])
    entries = [f"{name}: {flag.help} {flag.in_python}".strip() for name, flag in FLAGS.items()]
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", *entries])
    return function


def check_types(options: Options) -> None:
    """Raise TypeError for an unknown option, and TraceError for a value that its field's type does not allow."""
    if unknown := options.keys() - FLAGS.keys():
        raise TypeError(f"analyze() got an unexpected keyword argument {min(unknown)!r}")
    for name, value in options.items():
        if name in _CHECKED_BY_THEIR_READERS:
            continue
        kinds = tuple(Real if arg is float else get_origin(arg) or arg for arg in get_args(_FIELDS[name].__origin__))
        if value is False and Literal in kinds:
            continue
        kinds = tuple(kind for kind in kinds if kind is not Literal)
        items = value if Iterable in kinds and isinstance(value, Collection) else [value]
        if isinstance(value, bool) or not all(isinstance(item, kinds) for item in items):
            wanted = "a number" if Real in kinds else "a path or text" if os.PathLike in kinds else "text"
            raise TraceError(f"{name}: expected {wanted}, not the {type(value).__name__} {value!r:.60}")


def portable(options: Options) -> Options:
    """Return the options with absolute paths and lists for iterators, so that any worker can use them many times."""
    known = {name: _portable(value, FLAGS[name]) for name, value in options.items() if name in FLAGS}
    return cast(Options, {**options, **known})


def _portable(value: Any, flag: Flag) -> Any:
    if isinstance(value, str | os.PathLike):
        return os.path.join(os.getcwd(), value) if flag.is_path and flag.is_path(value) else value
    if isinstance(value, Iterable) and not isinstance(value, Mapping):
        return [_portable(item, flag) for item in value]
    return value
