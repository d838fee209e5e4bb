"""Calls of one op, built without a trace."""

from msgspec.structs import replace

from tracelens_graph.classify import Classifier
from tracelens_graph.servers.step_load import Lengths, StepLoad
from tracelens_graph.trace.ops import Arg, Op, OpSite
from tracelens_graph.workloads import Hints, plan
from tracelens_graph.workloads.call import Call, Kernel

CLASSIFIER = Classifier()


def _tensor_of(type_name):
    return lambda *dims, strides=None: Arg(type_name, dims, strides)


bf16, fp16, fp32, fp8, fp4, e8m0, u8, i8, i32, i64, boolean = map(
    _tensor_of,
    [
        *("c10::BFloat16", "c10::Half", "float", "c10::Float8_e4m3fn", "c10::Float4_e2m1fn_x2", "c10::Float8_e8m0fnu"),
        *("unsigned char", "signed char", "int", "long int", "bool"),
    ],
)


def tensor_list(*shapes):
    return Arg("TensorList", items=shapes)


def op(name, *args, **attributes):
    """An argument that is no Arg is a scalar, a list of them, or None."""
    made = [
        arg
        if isinstance(arg, Arg)
        else Arg()
        if arg is None
        else Arg("ScalarList" if isinstance(arg, list) else "Scalar", text=str(arg))
        for arg in args
    ]
    return Op(name, tuple(made), tuple((key.replace("_", " "), str(value)) for key, value in attributes.items()))


def kernel(name, size=None):
    known = CLASSIFIER.classify(name)
    return Kernel(name, known.category, known.helper, bytes=size)


def call(own, *kernels, nested=(), ancestors=()):
    made = tuple(each if isinstance(each, Kernel) else kernel(each) for each in kernels)
    return Call(OpSite(own, tuple(ancestors), tuple(nested)), made)


def launch(name, ancestors=(), **arguments):
    named = replace(op(name, *arguments.values()), attributes=(("argument_names", ",".join(arguments)),))
    return call(named, name, ancestors=ancestors)


def group(*requests):
    """Each request is its new tokens and its KV length."""
    sums = [sum(values) for values in zip(*((q, k, q * q, q * k) for q, k in requests), strict=True)]
    return Lengths(len(requests), *sums)


def decoding(requests, length):
    return StepLoad("decode", requests, requests, decode=group(*[(1, length)] * requests))


def estimates(made, load=None, **hints):
    """The category and the estimate of each part."""
    parts = plan(made, Hints(**hints))
    assert sorted(i for part in parts for i in part.positions) == list(range(len(made.kernels)))
    return [(p.category, p.estimate(load or StepLoad()) if callable(p.estimate) else p.estimate) for p in parts]


def only(made, load=None, **hints):
    [(_, estimate)] = estimates(made, load, **hints)
    return estimate
