"""Which kernels an op can launch, judged by the two names alone."""

import re
from enum import IntEnum
from functools import cache

from tracelens_graph.classify import Category, Classifier, Trait, categories_with


class Kinship(IntEnum):
    """The value is the cost of the pairing: about the negative logarithm of its odds."""

    NAMED = 0  # the kernel is named after the op
    FAMILY = 1
    UNKNOWN = 2
    UNUSUAL = 5
    FOREIGN = 9


_PRODUCTS = categories_with(Trait.PRODUCT | Trait.EXPERTS)
_ATTENTION = categories_with(Trait.ATTENTION)
_FAMILIES = (_PRODUCTS, _ATTENTION, categories_with(Trait.NORM))
_HEAVY = categories_with(Trait.HEAVY)
# ATen ops that call a library: the categories of its kernels, and how odd any other is.
_LIBRARY_OPS = {
    re.compile(r"(?:add|b|badd)?b?mm|addmv|addmm_activation|int_mm|scaled_mm\w*|(?:scaled_)?grouped_mm\w*"): (
        _PRODUCTS,
        Kinship.FOREIGN,
    ),
    re.compile(r"\w*attention\w*"): (_ATTENTION, Kinship.UNUSUAL),
    re.compile(r"\w*conv(?:olution|\dd|_)\w*"): (frozenset({Category.CONV, Category.GEMM}), Kinship.UNKNOWN),
}
_BESIDE_LIBRARY = {Category.OTHER: Kinship.UNKNOWN, Category.MEMORY: Kinship.UNUSUAL}  # such as the copy of a bias
# ATen ops with kernels of their own, and the words in those kernels' names besides the op's.
_OWN_KERNELS = {
    "copy cat": "copy|catarray",
    "add sub rsub": "functor\\w*_add|addfunctor",
    "mul div": "mul\\w*functor|div",
    "fill zero": "fill",
    "gather index index_select index_copy index_put_impl scatter": "index|gather|scatter|sort",
    "sum mean argmax argmin amax amin max min any all": "reduce_kernel|maximum|minimum",
    "softmax log_softmax": "softmax",
    "topk sort": "topk|sort|scan|fill|count",
    "cumsum": "scan",
    "native_layer_norm fused_rms_norm": "layer_?norm|rms_?norm|moments",
    "eq ne lt le gt ge": "compare",
    "pow": "sqrt|reciprocal",
    "clamp_min clamp_max": "clamp",
    "silu gelu sigmoid tanh exp log sin cos neg abs sqrt rsqrt where masked_fill clamp arange": "",
}
_WORDS = {op: re.compile(f"{op}|{words}".strip("|")) for ops, words in _OWN_KERNELS.items() for op in ops.split()}
_ATEN_KERNEL = re.compile(r"at::native|2at6native|at_cuda_detail")
_VAGUE = frozenset({"fused", "kernel", "func", "forward", "triton", "cuda", "impl", "with", "native", "apply", "call"})


def aten_name(op: str) -> str | None:
    """`add` for `aten::add_`; None for an op that is not ATen's."""
    return op[6:].strip("_") if op.startswith("aten::") else None


def kinship(op: str, kernel: str, classifier: Classifier) -> Kinship:
    """For a launch that no op owns, `op` is the Python function that made it, or empty."""
    category = classifier.classify(kernel).category
    if name := aten_name(op):
        return _kinship_with_aten(name, kernel, category)
    if _ATEN_KERNEL.search(kernel[:200]):  # ATen launches inside ops of its own
        return Kinship.UNUSUAL
    stem = op.rpartition("::")[2]
    expected = classifier.classify(stem).category if stem else Category.OTHER
    related = category == expected or any({category, expected} <= family for family in _FAMILIES)
    shared = _words(stem) & _words(classifier.classify(kernel).short_name)
    if expected != Category.OTHER and related:
        return Kinship.NAMED if shared else Kinship.FAMILY
    if shared:
        return Kinship.FAMILY
    # A large op also has helpers, but a small one has no large kernel.
    is_small = expected not in (*_HEAVY, Category.OTHER)
    return Kinship.UNUSUAL if is_small and category in _HEAVY else Kinship.UNKNOWN


def _kinship_with_aten(op: str, kernel: str, category: str) -> Kinship:
    for ops, (categories, otherwise) in _LIBRARY_OPS.items():
        if ops.fullmatch(op):
            if category in categories:
                return Kinship.NAMED
            return min(otherwise, _BESIDE_LIBRARY.get(category, otherwise))
    lowered, is_atens = kernel.lower(), bool(_ATEN_KERNEL.search(kernel))
    if op not in _WORDS:
        return Kinship.NAMED if any(word in lowered for word in _words(op)) else Kinship.UNKNOWN
    if not is_atens and (category in _HEAVY or kernel.startswith("triton_")):
        return Kinship.FOREIGN
    if _WORDS[op].search(lowered):
        return Kinship.NAMED if is_atens else Kinship.FAMILY
    return Kinship.UNUSUAL if is_atens or category == Category.OTHER else Kinship.FOREIGN


@cache
def _words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z][a-z0-9]{2,}", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())) - _VAGUE
