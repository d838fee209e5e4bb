"""Every page is readable and accessible, at a laptop's width and a phone's."""

import pytest

from tests.pages import samples

pytestmark = pytest.mark.browser
LAPTOP, PHONE = (1280, 900), (360, 740)


@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
@pytest.mark.parametrize(
    ("name", "fragment"), [("server", "#dot-0"), ("many_ops", "#op-2"), ("comparison", "#only-after-0"), ("ranks", "")]
)
def test_nothing_is_cut_and_axe_finds_no_fault(tab, name, fragment, size):
    tab.open(getattr(samples, name)(), size, fragment)
    assert tab.cut_off() == []
    assert tab.accessibility_faults() == []


def test_a_laptop_shows_tables_and_a_phone_labelled_figures(tab):
    label = "return getComputedStyle(document.querySelector('#ops .item td:last-child'), '::before').content"
    assert tab.open(samples.server(), LAPTOP).run(label) == "none"
    assert tab.open(samples.server(), PHONE).run(label) != "none"
