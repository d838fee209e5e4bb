"""What holds for any trace, on seeded random ones whose kernels are often too fast for their assumed work."""

import random

import numpy as np
import pandas as pd
import pytest

from tests.builders import annotation
from tests.reports import mm, relu, report_of
from tests.tables.test_bounds import attention, experts

SEEDS = range(8)
BYTES_PER_US, FLOPS_PER_US, SLACK = 1e6, 1e8, 1 + 1e-9


def random_trace(seed):
    """Decode steps on two streams. Only the assumed work can be too much for its time."""
    chance, events, at = random.Random(seed), [], 20
    makers = [
        (experts, 14, 400),
        (attention, 1, 300),
        (lambda *timing: mm(1000, 1000, 1000, *timing), 20, 60),
        (lambda *timing: relu(1000, *timing), 1, 6),
    ]
    layers = [*makers, *chance.choices(makers, k=chance.randint(2, 8))]
    for _ in range(chance.randint(3, 6)):
        events.append(annotation("execute_context_0(0)_generation_4(4)", at - 4, 1))
        for make, shortest, longest in layers:
            dur = round(shortest * (longest / shortest) ** chance.random(), 3)
            events += make(len(events), at, dur)
            if make is experts and seed % 2:
                events += experts(len(events), at + 4, dur + 60, stream=8)
                dur += 64
            at = round(at + dur + chance.choice([4, 5, 30]), 3)
        at += chance.randint(5, 900)
    return events, {"context_length": chance.choice([300, 5000, 200_000]), "step_time_us": chance.choice([None, 2500])}


@pytest.fixture(scope="module", params=SEEDS)
def case(request, tmp_path_factory):
    events, options = random_trace(request.param)
    return events, options, report_of(tmp_path_factory.mktemp("random"), events, **options)


def test_no_assumed_figure_is_beyond_the_hardware(case):
    report = case[2]
    assert report.ops.assumption_refuted.any() and not report.ops.above_roofline.any()
    for table in (report.ops, report.categories, report.parts):
        assert (table.bytes <= BYTES_PER_US * table.time_us * SLACK).all()
        assert (table.flops <= FLOPS_PER_US * table.time_us * SLACK).all()
        assert (table.roofline_time_fraction_max <= SLACK).all()
    assert (report.ops.bytes_max <= BYTES_PER_US * report.ops.time_us * SLACK).all()
    for table in (report.steps, report.phases):
        assert table[["mfu_percent", "bandwidth_percent"]].max(axis=None) <= 100 * SLACK
        rates = table[["tokens_per_s", *(f"roofline_tokens_per_s{end}" for end in ("_min", "", "_max"))]].dropna()
        assert len(rates) and (rates.to_numpy()[:, :-1] <= rates.to_numpy()[:, 1:] * SLACK).all()


def test_each_figure_lies_in_its_range(case):
    ops, findings = case[2].ops, case[2].priorities.dropna(subset="recoverable_us")
    ranges = [(ops, "bytes"), (ops, "roofline_time_fraction"), (ops, "recoverable_us"), (findings, "recoverable_us")]
    for table, name in ranges:
        assert (table[f"{name}_min"] <= table[name] * SLACK).all() and (
            table[name] <= table[f"{name}_max"] * SLACK
        ).all()
    assert (findings.recoverable_us_max <= findings.time_us * SLACK).all()
    assert findings.recoverable_percent.sum() <= 100 and not ops.recoverable_us_max[ops.assumption_refuted].any()


def test_the_tables_agree(case):
    events, _, report = case
    total_us = sum(event["dur"] for event in events if event["cat"] == "kernel")
    times = [table.time_us for table in (report.ops, report.categories, report.kernels, report.parts, report.coverage)]
    assert [time.sum() for time in (*times, report.events.duration_us, report.steps.gpu_us)] == pytest.approx(
        [total_us] * 7
    )
    for name in ("flops", "bytes", "roofline_time_us", "recoverable_us"):
        assert [report.categories[name].sum(), report.parts[name].sum()] == pytest.approx([report.ops[name].sum()] * 2)
    steps = report.steps
    moved = steps.bandwidth_percent / 100 * (steps.wall_us - steps.one_off_stall_us) * BYTES_PER_US
    assert moved.isna().any() or moved.sum() == pytest.approx(report.ops.bytes.sum())


def test_shifted_time_new_ids_and_another_order_change_nothing(case, tmp_path):
    events, options, report = case
    chance = np.random.default_rng(len(events))
    new_id, shift = np.cumsum(chance.integers(1, 1000, len(events))).tolist(), int(chance.integers(-(10**12), 10**9))

    def moved(event):
        ids = {"correlation": new_id[event["args"]["correlation"]]} if "correlation" in event["args"] else {}
        host = {} if event["cat"] == "kernel" else {"pid": 4321, "tid": 77}
        return {**event, **host, "ts": round(event["ts"] + shift, 3), "args": event["args"] | ids}

    other = report_of(tmp_path, [moved(events[at]) for at in chance.permutation(len(events))], **options)
    for name in ("ops", "categories", "kernels", "parts", "steps", "phases", "timeline", "priorities", "diagnostics"):
        pd.testing.assert_frame_equal(getattr(report, name), getattr(other, name))
