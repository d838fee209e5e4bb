"""Every model refuses sizes that cannot be, and a trace with such sizes gets no roofline."""

import math
from dataclasses import fields, replace

import pytest

import perf_models as pm
from tests.builders import eager
from tests.reports import GEMM, report_of
from tests.workloads.calls import bf16, call, decoding, op
from tracelens_graph.workloads import Hints, plan
from tracelens_graph.workloads.reading import at_step

LENGTHS = pm.AttentionLengths(queries=4, keys=4, pairs=4)
SPECIAL = {"lengths": LENGTHS, "kind": "all_reduce", "stage": "both", "gradients": 1}
MODELS = [cls for name in pm.__all__ if isinstance(cls := getattr(pm, name), type) and pm.Model in cls.__mro__[1:]]


def valid(cls):
    """The model with 4 for every size, the optional ones too."""
    values = {}
    for field in fields(cls):
        kind = str(field.type)
        if field.name in SPECIAL:
            values[field.name] = SPECIAL[field.name]
        elif "bool" not in kind:
            values[field.name] = "bf16" if "DType" in kind else (4,) if "tuple" in kind else 4
    return cls(**values)


@pytest.mark.parametrize("cls", MODELS)
@pytest.mark.parametrize("bad", [-512, math.nan, math.inf, 10**400])
def test_no_size_is_negative_or_endless(cls, bad):
    model = valid(cls)
    sizes = {name: value for name, value in vars(model).items() if value in (4, (4,))}
    assert sizes
    for name, value in sizes.items():
        with pytest.raises(ValueError, match=name):
            replace(model, **{name: bad if value == 4 else (bad,)})


@pytest.mark.parametrize(
    ("cls", "name", "value"),
    [
        (pm.Attention, "kv_heads", 8),
        (pm.Attention, "kv_heads", 0),
        (pm.Conv, "out_channels", 6),
        (pm.Conv, "kernel_size", (3, 3)),
        (pm.Conv, "gradients", 3),
        (pm.Collective, "ranks", 0),
        (pm.Moe, "local_experts", 5),
    ],
)
def test_sizes_agree_with_each_other(cls, name, value):
    with pytest.raises(ValueError, match=name):
        replace(valid(cls), **{name: value})


@pytest.mark.parametrize("name", ["batch", "query_length", "kv_length", "window"])
def test_no_request_has_a_negative_length(name):
    with pytest.raises(ValueError, match=name):
        pm.AttentionLengths.uniform(**{"batch": 2, "query_length": 0, "kv_length": 8, "causal": True, name: -1})


@pytest.mark.parametrize("dims", [[[-8, 64], [64, 64]], [[2**70, 64], [64, 64]]])
def test_a_trace_with_impossible_shapes(tmp_path, dims):
    [row] = report_of(tmp_path, eager("aten::mm", dims, GEMM, 1, 10, 40)).ops.itertuples()
    assert math.isnan(row.roofline_time_us) and row.why_no_roofline


def test_a_step_with_impossible_lengths():
    made = call(op("vllm::unified_attention_with_output", *[bf16(4, 8, 64)] * 4), "attention_kernel")
    [part] = plan(made, Hints())
    assert "keys must be" in at_step(part.estimate, decoding(4, 10**40)).missing
