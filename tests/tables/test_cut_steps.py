"""A step that the profile shows only in part. A whole one has 8 tokens in 1,000 us, and ten GEMMs of 100 us."""

import numpy as np
import pytest

from tests.builders import api, kernel
from tests.reports import GEMM, decode, mm, report_of

NAN = np.nan


def eager_step(number, kept=range(10), launched=range(10)):
    events = [decode(8, 1000 * number, 990)]
    for layer in launched:
        events += mm(8, 64, 64, 10 * number + layer + 1, 1000 * number + 100 * layer + 5, 100)[: 2 + (layer in kept)]
    return events


def replayed_step(number, kept=range(10)):
    kernels = [kernel(f"{GEMM}{layer}", number + 1, 1000 * number + 100 * layer + 5, 100) for layer in kept]
    return [decode(8, 1000 * number, 990), api(number + 1, 1000 * number + 1, name="cudaGraphLaunch"), *kernels]


@pytest.mark.parametrize("step", [eager_step, replayed_step])
@pytest.mark.parametrize(
    ("cut", "kept", "rates"),
    [
        (3, range(2), [8000, 8000, 8000, NAN]),  # the profile ends
        (0, range(7, 10), [NAN, 8000, 8000, 8000]),  # it begins
        (2, range(7, 10), [8000, NAN, NAN, 8000]),  # the step before would look slow
        (2, (), [8000, NAN, NAN, 8000]),
        (1, (0, 1, 2, 3, 4, 5, 8, 9), [8000] * 4),  # its start and end are seen
    ],
)
def test_a_rate_needs_the_steps_start_and_end(tmp_path, step, cut, kept, rates):
    report = report_of(tmp_path, [e for n in range(4) for e in (step(n, kept) if n == cut else step(n))])
    np.testing.assert_array_equal(report.steps.tokens_per_s, rates)
    assert report.steps.step[report.steps.cut_off].tolist() == [cut] and "cut_step" in set(report.diagnostics.code)
    assert np.isnan(report.steps.roofline_tokens_per_s[cut]) and report.phases.tokens_per_s.tolist() == [8000]
    assert report.phases.gpu_p50_us.tolist() == [1000]


def test_a_last_step_whose_launches_are_missing_too_is_cut(tmp_path):
    steps = report_of(tmp_path, eager_step(0) + eager_step(1, launched=range(2))).steps
    np.testing.assert_array_equal(steps.tokens_per_s, [8000, NAN])


def test_a_last_step_that_is_only_faster_keeps_its_rate(tmp_path):
    fast = [event for layer in range(10) for event in mm(8, 64, 64, 20 + layer, 1005 + 10 * layer, 10)]
    assert report_of(tmp_path, [*eager_step(0), decode(8, 1000, 990), *fast]).steps.tokens_per_s[1] == 80_000
