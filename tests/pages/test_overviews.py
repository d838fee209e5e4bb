"""What users do in compare.html and summary.html, in each browser."""

import pytest

from tests.pages import samples
from tests.render.samples import MARKUP

pytestmark = pytest.mark.browser


def test_from_the_verdict_to_the_op_that_changed_and_on_to_a_report(tab):
    (verdict,) = tab.open(samples.comparison()).texts("#verdict")
    assert verdict.startswith("Slower The GPU needs 127.0 us before and 145.0 us after, in all (+14.2%). Regression")
    assert "GEMM +30.0 us, elementwise -10.0 us" in verdict
    before, gemm, *_, after = (bar.rect for bar in tab.all("#by-category .bar i"))
    assert gemm["x"] == pytest.approx(before["x"] + before["width"], abs=1)
    assert (after["width"] - before["width"]) / gemm["width"] == pytest.approx(18 / 30, abs=0.01)

    assert tab.texts("#changed [aria-expanded]") == ["aten::mm [[8,64],[64,64]]", "aten::relu [[512]]"]
    assert tab.texts("#only-before [aria-expanded]") == ["aten::sort [[9]]"]
    assert tab.texts("#only-after [aria-expanded]") == [f"{MARKUP[0]} [[7]]"] and tab.all("img") == []
    tab.click("#only-after [aria-expanded]")
    assert tab.texts("#only-after dd code") == samples.LONG_NAMES[:1]

    for side, name in (("before", "one.json"), ("after", "two.json")):
        tab.click(".tiles a", side)
        tab.wait(lambda name=name: tab.driver.title.startswith(name))
        tab.driver.back()


def test_from_the_summary_to_the_straggler_s_report(tab):
    tab.open(samples.ranks())
    assert "the straggler is rank 1" in tab.texts(".verdict")[0]
    # Span, compute, exposed communication, idle, waits, makes others wait, times last.
    assert tab.texts("#job-0 .item")[:2] == [
        "Rank 0 1.08 ms 500.0 us 580.0 us 0.0 us 500.0 us 0.0 us 0",
        "Rank 1, straggler 1.08 ms 1.00 ms 80.0 us 0.0 us 0.0 us 500.0 us 2",
    ]
    (failure,) = tab.texts("#failed li")
    assert "<b>broken.json" in failure and "it is empty" in failure
    assert tab.texts("#traces a") == ["trace0", "trace1"]
    tab.click("#job-0 a", "The report of rank 1")
    tab.wait(lambda: tab.driver.title.startswith("job #1 · rank 1 · H200"))
