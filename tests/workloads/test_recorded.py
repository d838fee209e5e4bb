"""The models against recordings of an H200."""

import csv
import random

import pytest

from tests.cases import CASES, case_folder, read_json, write_json
from tracelens_graph import analyze

pytestmark = pytest.mark.filterwarnings("ignore:This report rests on")

_INPUT_KEYS = ("Input Dims", "Input type", "Input Strides", "Concrete Inputs")


def disguised(document, seed):
    """Each custom op gets a meaningless name, and its arguments another order."""
    for event in document["traceEvents"]:
        name = event.get("name", "")
        if event.get("cat") == "cpu_op" and "::" in name and not name.startswith("aten::"):
            choose = random.Random(f"{name}{seed}")
            event["name"] = f"next::op{choose.randrange(10**6)}"
            count = len(event["args"]["Input Dims"])
            order = choose.sample(range(count), count)
            event["args"].update({key: [event["args"][key][i] for i in order] for key in _INPUT_KEYS})
    return document


@pytest.mark.parametrize(("case", "seed"), [("serving", 0), ("serving", 1), ("moe_mla_ops", 2), ("streams_cold", 3)])
def test_renamed_ops_with_reordered_arguments_keep_their_work(case, seed, tmp_path):
    folder = case_folder(case)
    for path in (folder / "capture").glob("*.json.gz"):
        write_json(tmp_path / path.stem, disguised(read_json(path), seed))
    before = analyze(folder / "replay.json.gz")
    after = analyze(folder / "replay.json.gz", capture=tmp_path)

    work = [report.categories.set_index("category").sort_index()[["flops", "bytes"]] for report in (before, after)]
    assert work[0].loc[["GEMM", "MoE_unfused", "RMSNorm", "GroupQuant", "MLA"]].gt(0).all(axis=None)
    assert work[1].equals(work[0])
    renamed = after.ops[after.ops.op.str.startswith("next::")]
    assert renamed.op.nunique() == 6
    assert renamed.assumptions.str.contains("inferred").all()


@pytest.fixture(scope="module")
def batch_64():
    """Per op and category of one step: the modelled bytes, and the bytes that Nsight Compute saw read and written."""
    report = analyze(case_folder("moe_mla_ops") / "replay.json.gz", steps=0)
    events = report.events[report.events.in_graph].sort_values("start_us")
    with (CASES / "moe_mla_ops/dram_bytes_batch64.csv").open() as file:
        counted = [int(row["dram_bytes_read"]) + int(row["dram_bytes_written"]) for row in csv.DictReader(file)]
    keys = ["op", "category"]
    measured = events.assign(measured=counted).groupby(keys, observed=True).measured.sum()
    return report.ops.groupby(keys, observed=True)[["bytes"]].sum().join(measured, how="inner")


@pytest.mark.parametrize(
    ("op", "category", "error"),
    [
        ("vllm::outplace_fused_experts", "MoE_unfused", 0.005),
        ("aten::mm", "GEMM", 0.02),
        ("demo::mla_decode_fwd", "MLA", 0.06),  # the partial results of its split are not in the model
        ("vllm::w8a8_triton_block_scaled_mm_func", "GEMM", 0.06),
    ],
)
def test_bytes_agree_with_the_hardware_counters(batch_64, op, category, error):
    modelled, measured = batch_64.loc[op, category]
    assert modelled == pytest.approx(measured, rel=error)


@pytest.mark.parametrize(
    ("op", "category", "share_read"),
    [
        ("_C::fused_add_rms_norm", "RMSNorm", 1 / 2),
        ("_C::per_token_group_fp8_quant", "GroupQuant", 2 / 3),
        ("_C::silu_and_mul", "elementwise", 2 / 3),
        ("aten::add", "elementwise", 2 / 3),
        ("aten::sum", "reduce", 6 / 7),
    ],
)
def test_the_reads_of_small_kernels_agree_since_their_writes_stay_in_the_cache(batch_64, op, category, share_read):
    modelled, measured = batch_64.loc[op, category]
    assert modelled * share_read == pytest.approx(measured, rel=0.05)


def test_a_whole_step_is_within_one_percent_of_the_counters(batch_64):
    assert batch_64.bytes.sum() == pytest.approx(batch_64.measured.sum(), rel=0.01)
