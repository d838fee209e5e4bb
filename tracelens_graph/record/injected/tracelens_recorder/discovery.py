"""`--trace-all`: which functions may be launchers. It looks only at modules that the program imports itself."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType

from .lookup import suspends

# Installed packages that are searched, and in each the modules where launchers live.
_KERNEL_MODULES = re.compile(r"ops|kernel|attention|attn|moe|gemm|quant|norm|triton|rotary|communicat|fp8|mla|sampl")
_EVERY_MODULE = re.compile("")
_PACKAGES = {
    "vllm": _KERNEL_MODULES,
    "sglang": _KERNEL_MODULES,
    **dict.fromkeys(["aiter", "sgl_kernel", "flashinfer", "flash_attn", "flash_mla", "deep_gemm"], _EVERY_MODULE),
}
_NEVER = frozenset({*sys.stdlib_module_names, "torch", "triton", "tracelens_graph", "tracelens_recorder"})
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_HELPER = re.compile(r"^_*(is|has|can|should|get|set|check|validate|assert|register|init|load|test)_|_(fake|meta)$")


def _is_in(packages: Sequence[str], module: str) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def is_candidate(packages: Sequence[str], module: str) -> bool:
    """By name alone, before the module is loaded."""
    if packages:
        return _is_in(packages, module)
    top, _, inner = module.partition(".")
    if top in _PACKAGES:
        return bool(_PACKAGES[top].search(inner))
    return top not in _NEVER and not _is_installed(sys.modules.get(top))


def _is_installed(module: object) -> bool:
    return bool(_INSTALLED.search(getattr(module, "__dict__", {}).get("__file__") or ""))


def launchers_in(packages: Sequence[str], module: ModuleType) -> Iterator[tuple[str, FunctionType]]:
    """The module's own functions that may take a tensor. Only a call that does pass one counts as a hit."""
    name = module.__name__
    if not is_candidate(packages, name) or (_is_installed(module) and not _is_in([*packages, *_PACKAGES], name)):
        return
    for attribute, value in list(vars(module).items()):
        if type(value) is FunctionType and value.__module__ == name and _may_launch(attribute, value):
            yield attribute, value


def _may_launch(name: str, function: FunctionType) -> bool:
    if name.startswith("__") or _HELPER.search(name) or suspends(function):
        return False
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if not parameters:
        return hasattr(function, "__wrapped__")  # a decorator's (*args, **kwargs)
    return any("Tensor" in str(function.__annotations__.get(parameter, "Tensor")) for parameter in parameters)
