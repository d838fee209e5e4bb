"""The examples in docs/models.md work as written."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from perf_models import DType, Model
from tests.workloads.calls import bf16, call, fp8, fp32, op
from tracelens_graph.classify import Category
from tracelens_graph.workloads import Hints, known_ops, plan
from tracelens_graph.workloads.operands import Operands
from tracelens_graph.workloads.schemas import Schema, Schemas

PAGE = (Path(__file__).parents[2] / "docs/models.md").read_text(encoding="utf-8")


def run(word, **names):
    [block] = [block for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if word in block]
    exec(block, names)
    return names


def estimate(category, row, made):
    [part] = plan(made, Hints(), Schemas([Schema(category, *row)]))
    return part.estimate


def test_the_row_for_a_known_family():
    [row] = run("my_lib", **vars(known_ops))["SERVING"][Category.GEMM]
    own = op("my_lib::scaled_mm", bf16(8, 512), fp8(8, 256), fp8(512, 256), fp32(512, 1), fp32(8, 1))
    found = estimate(Category.GEMM, row, call(own, "my_kernel"))
    assert (found.model.m, found.model.n, found.model.k, found.assumptions) == (8, 512, 256, ())


def test_the_new_family():
    names = run("Hadamard", dataclass=dataclass, math=math, Model=Model, DType=DType, Operands=Operands)
    row = eval(re.search(r"Its row is `(.*?)`", PAGE)[1], names)
    found = estimate(Category.ELEMENTWISE, row, call(op("lib::hadamard_transform", bf16(8, 256)), "my_kernel"))
    assert (found.model.flops, found.model.bytes) == (8 * 256 * 8, 4 * 8 * 256)


def test_the_figures_without_a_trace(capsys):
    run("Gemm(m=32")
    assert f"# {capsys.readouterr().out.splitlines()[0]}\n" in PAGE
