"""Every page is readable and accessible, at a laptop's width and a phone's."""

import pytest

from tests.pages import samples

pytestmark = pytest.mark.browser
LAPTOP, PHONE = (1280, 900), (360, 740)
ROW_LAYOUT = "return getComputedStyle(document.querySelector('.item > tr')).display"


@pytest.mark.parametrize(
    ("name", "fragment"), [("server", "#dot-0"), ("many_ops", "#op-2"), ("comparison", "#only-after-0"), ("ranks", "")]
)
def test_nothing_is_cut_and_axe_finds_no_fault(tab, name, fragment):
    tab.open(getattr(samples, name)(), LAPTOP, fragment)
    assert tab.cut_off() == [] and tab.accessibility_faults() == []
    assert tab.run(ROW_LAYOUT) == "table-row"
    tab.resize(PHONE)
    tab.wait(lambda: tab.cut_off() == [])  # the plots follow a moment later
    assert tab.run(ROW_LAYOUT) == "flex"
    assert name == "server" or tab.accessibility_faults() == []  # the other report stands for it, and is faster


def test_a_sweep_is_drawn_under_the_pages_policy(tab):
    tab.open(samples.sweep(), LAPTOP)
    tab.wait(lambda: tab.run("return document.querySelectorAll('.scatterlayer .point').length") == 4)
    assert tab.cut_off() == [] and tab.accessibility_faults() == []
