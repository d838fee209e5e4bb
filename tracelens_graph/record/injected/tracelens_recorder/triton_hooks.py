"""Triton launches. Autotuners and heuristics end in `JITFunction.run`, so one hook there gives one op a launch."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from . import log, torch_api
from .arguments import Parameters
from .launchers import Launcher
from .patches import Function, Wrap
from .state import State

_MAX_GRIDS = 4096


def kernel_function(value: Any) -> FunctionType | None:
    """The Python function behind a Triton kernel, through any autotuner and heuristics; None for other things."""
    if not any(kind.__module__.startswith("triton.") for kind in type(value).__mro__):
        return None
    inner = getattr(value, "fn", None)
    return inner if isinstance(inner, FunctionType) else kernel_function(inner)


def location_of(function: FunctionType) -> str:
    return f"{function.__module__}:{function.__name__}"


class _LaunchingThread(threading.local):
    tuning = False  # an autotuner is trying configurations: launches that the program did not ask for


class _Grid:
    """Stands in for a grid function and keeps its answer, so that the program's function runs only once."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self.answer: Any = None

    def __call__(self, arguments: Any) -> Any:
        self.answer = self._function(arguments)
        return self.answer


class TritonHooks:
    def __init__(self, state: State) -> None:
        self._state = state
        self._thread = _LaunchingThread()
        self._launchers: dict[object, Launcher | None] = {}
        self._inductor_grids: dict[object, Any] = {}

    def install(self) -> None:
        for module, owner, method, wrap in (
            ("triton.runtime.jit", "JITFunction", "run", self._wrap_run),
            ("triton.runtime.interpreter", "InterpretedFunction", "run", self._wrap_run),
            ("triton.runtime.autotuner", "Autotuner", "_bench", self._wrap_tuning),
            ("triton.compiler.compiler", "CompiledKernel", "__getitem__", self._wrap_precompiled),
            ("torch._inductor.runtime.triton_heuristics", "CachingAutotuner", "run", self._wrap_inductor),
        ):
            self._state.imports.watch(module, partial(self._attach, owner, method, wrap))

    def _attach(self, owner: str, method: str, wrap: Wrap, module: ModuleType) -> None:
        function = getattr(getattr(module, owner, None), method, None)
        if isinstance(function, FunctionType):
            self._state.patches.divert(function, wrap)
            log.debug(f"{module.__name__}:{owner}.{method}: hooked")
        else:
            log.debug(f"{module.__name__}:{owner}.{method}: not in this release")

    def _wrap_run(self, run: Function) -> Function:
        def run_as_op(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
            launcher, sampled = self._count(kernel, kwargs) or (None, False)
            if launcher is None:
                return run(kernel, *args, **kwargs)
            if callable(kwargs.get("grid")):
                kwargs["grid"] = _Grid(kwargs["grid"])
            return self._launch(partial(run, kernel, *args, **kwargs), launcher, sampled, args, kwargs)

        return run_as_op

    def _wrap_precompiled(self, with_grid: Function) -> Function:
        """`compiled[grid](...)`, for programs that keep the compiled kernel and skip `JITFunction.run`."""

        def with_grid_as_op(compiled: Any, grid: Any) -> Function:
            run = with_grid(compiled, grid)
            kernel = getattr(getattr(compiled, "src", None), "fn", None)

            def run_as_op(*args: Any, **kwargs: Any) -> Any:
                launcher, sampled = self._count(kernel, kwargs) or (None, False)
                if launcher is None:
                    return run(*args, **kwargs)
                return self._launch(partial(run, *args, **kwargs), launcher, sampled, args, {"grid": grid})

            return run_as_op

        return with_grid_as_op

    def _wrap_tuning(self, benchmark: Function) -> Function:
        def benchmark_unrecorded(*args: Any, **kwargs: Any) -> Any:
            before, self._thread.tuning = self._thread.tuning, True
            try:
                return benchmark(*args, **kwargs)
            finally:
                self._thread.tuning = before

        return benchmark_unrecorded

    @log.guarded("recording a Triton launch")
    def _count(self, kernel: Any, kwargs: Mapping[str, Any]) -> tuple[Launcher, bool] | None:
        """The launcher and whether this call is sampled; None when there is nothing to do."""
        if kwargs.get("warmup") or self._thread.tuning or kernel is None or torch_api.is_compiling():
            return None
        function = kernel.fn
        if function not in self._launchers:
            parameters = Parameters.of(function)
            name = function.__name__
            self._launchers[function] = self._state.launcher(name, location_of(function), "triton", parameters)
        launcher = self._launchers[function]
        if launcher is None:
            return None
        sampled = launcher.count()
        return (launcher, sampled) if sampled or torch_api.profiling else None

    def _launch(
        self, run: Callable[[], Any], launcher: Launcher, sampled: bool, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        op = _open_op(launcher, args, kwargs) if torch_api.profiling else None
        try:
            return run()
        finally:
            if op is not None:
                torch_api.close(op)
            if sampled:
                _record(launcher, args, kwargs)

    def _wrap_inductor(self, run: Function) -> Function:
        """Inductor emits an op of its own, so its launches only get records."""

        def run_recorded(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = run(tuner, *args, **kwargs)
            self._record_inductor(tuner, args)
            return result

        return run_recorded

    @log.guarded("recording an Inductor launch")
    def _record_inductor(self, tuner: Any, args: Sequence[Any]) -> None:
        if torch_api.is_compiling() or getattr(tuner, "triton_interpret", False):  # the interpreter has its own hook
            return
        if tuner not in self._launchers:
            self._launchers[tuner] = self._inductor_launcher(tuner)
        launcher = self._launchers[tuner]
        if launcher is not None and launcher.count():
            launcher.record(launcher.parameters.bind(args, {}), grid=self._inductor_grid(tuner, args))

    def _inductor_launcher(self, tuner: Any) -> Launcher | None:
        name = tuner.inductor_meta.get("kernel_name") or tuner.fn.__name__
        if "DESCRIPTIVE_NAME" in name:  # Inductor's placeholder: it is only timing a candidate while it compiles
            return None
        # The generated launcher takes exactly what is passed; the kernel's own signature also has constants.
        code = getattr(tuner.launchers[0], "__code__", None) if tuner.launchers else None
        names = [] if code is None else [n for n in code.co_varnames[: code.co_argcount] if n not in ("grid", "stream")]
        return self._state.launcher(name, f"inductor:{name}", "inductor", Parameters(names), emits_op=False)

    def _inductor_grid(self, tuner: Any, args: Sequence[Any]) -> list[int] | None:
        sizes = (tuner, *(value for value in args if type(value) is int))
        if sizes not in self._inductor_grids:
            if len(self._inductor_grids) >= _MAX_GRIDS:
                self._inductor_grids.clear()
            self._inductor_grids[sizes] = _evaluate_inductor_grid(tuner, args)
        grid: list[int] | None = self._inductor_grids[sizes]
        return grid


@log.guarded("working out an Inductor kernel's grid")
def _evaluate_inductor_grid(tuner: Any, args: Sequence[Any]) -> list[int] | None:
    evaluate = getattr(tuner, "_interpret_args_grid", None)
    return None if evaluate is None else list(map(int, evaluate(args, tuner.launchers[0].config)[1]))


@log.guarded("emitting a Triton launch's op")
def _open_op(launcher: Launcher, args: Sequence[Any], kwargs: Mapping[str, Any]) -> torch_api.Range:
    return launcher.open_op(launcher.parameters.bind(args, kwargs))


@log.guarded("writing a Triton launch's record")
def _record(launcher: Launcher, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    options = [item for item in launcher.parameters.undeclared(kwargs) if item[0] not in ("grid", "warmup")]
    grid = kwargs.get("grid")
    grid = grid.answer if isinstance(grid, _Grid) else grid
    # A size may be a tensor, whose value must not be read.
    sizes = grid and [None if isinstance(size, torch_api.tensor_types) else int(size) for size in grid]
    launcher.record(launcher.parameters.bind(args, kwargs) + options, grid=sizes)
