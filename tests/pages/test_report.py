"""What users do in report.html, in each browser."""

import pytest

from tests.pages import samples
from tests.render.samples import MARKUP

pytestmark = pytest.mark.browser
ENTER, TAB, CONTROL = "\ue007", "\ue004", "\ue009"  # WebDriver's codes


def op_rows(tab):
    return [int(row.get_attribute("id").removeprefix("op-")) for row in tab.all("#ops .item")]


def search(tab, words):
    tab.centred("#ops input").send_keys(CONTROL, "a")
    tab.press(words)


def test_from_a_finding_to_its_op_s_figures_and_back(tab):
    tab.open(samples.many_ops())
    assert tab.texts("#finding-0 .action")[0].startswith("Action: ")
    tab.click("#finding-0 .title a")
    assert tab.is_in_view("#op-0")
    facts = dict(zip(tab.texts("#op-0 dt"), tab.texts("#op-0 dd"), strict=True))
    assert (facts["FLOPs"], facts["Bytes"]) == ("2 GFLOP a call, 2 GFLOP in all", "6 MB a call, 6 MB in all")
    assert "m=1000, n=1000, k=1000" in facts["Model"] and facts["Assumptions"] == "none"
    tab.driver.back()
    tab.wait(lambda: tab.is_in_view("#finding-0"))
    assert tab.focused.text == "aten::mm"
    tab.driver.forward()
    tab.wait(lambda: tab.is_in_view("#op-0"))


def test_from_a_finding_to_its_dot_and_through_an_overlapping_dot_to_another_finding(tab):
    tab.open(samples.many_ops()).click("#finding-0 a", "On the roofline")
    mark = tab.run("return document.querySelector('#roofline .plot').data.at(-1)")
    assert (mark["name"], mark["x"], mark["y"]) == ("picked", [333.3], [5])
    assert [entry.get_attribute("id") for entry in tab.all("#dots li")] == ["dot-0", "dot-1"]
    assert tab.is_in_view("#dot-0")
    tab.click("#dot-1 a", "Finding 2")
    assert tab.is_in_view("#finding-1")


def test_a_click_on_dots_that_coincide_offers_each(tab):
    tab.open(samples.many_ops()).select("#roofline .category-filter", "GEMM")
    tab.click_at("#roofline .scatterlayer .point")
    tab.wait(lambda: len(tab.all("#dots li")) == 2)
    tab.click("#dot-1 a", "aten::mm")
    assert tab.is_in_view("#op-1") and tab.all("#op-1 .details")


def test_a_search_finds_a_helper_kernel_and_a_short_name(tab):
    search(tab.open(samples.many_ops()), "splitkreduce")
    assert op_rows(tab) == [1] and tab.texts("#ops .count") == ["1 of 1 that match"]
    search(tab, "vectorized_elementwise_kernel<launch_clamp_scalar> [[1000]]")
    assert op_rows(tab) == [43]
    search(tab, "copy")
    assert tab.texts("#ops .count") == ["Nothing matches."]


def test_long_names_can_be_told_apart_and_copied_whole(tab):
    tab.open(samples.many_ops())
    assert "2 stages" in tab.texts("#op-2 td")[0] and "3 stages" in tab.texts("#op-3 td")[0]
    tab.click("#op-3 td.category")
    tab.click("#op-3 .copy")
    tab.wait(lambda: tab.texts("#op-3 .copy") == ["Copied"])
    tab.centred("#ops input").send_keys(CONTROL, "v")
    assert tab.focused.get_property("value") == samples.LONG_NAMES[1]


def test_one_category_narrows_the_findings_the_plot_and_the_ops(tab):
    tab.open(samples.many_ops()).select("#findings .category-filter", "GEMM")
    assert tab.texts("#findings .title a") == ["aten::mm"] * 2
    assert op_rows(tab) == [0, 1] and tab.texts("#roofline .legendtext") == ["GEMM"]


def test_a_link_shows_a_row_that_is_far_down_or_filtered_out_and_back_restores_the_search(tab):
    tab.open(samples.many_ops(), fragment="#op-40")
    assert tab.is_in_view("#op-40") and tab.all("#op-40 .details")
    search(tab, "splitk")
    tab.click("#findings a", "aten::relu")
    assert tab.is_in_view("#op-43")
    tab.driver.back()
    tab.wait(lambda: op_rows(tab) == [1])


def test_back_returns_from_a_section_to_where_the_page_was(tab):
    tab.open(samples.server()).run("scrollTo(0, 700)")
    tab.all("nav a", "Ops")[0].click()
    assert tab.is_in_view("#ops h2")
    tab.driver.back()
    tab.wait(lambda: tab.run("return Math.round(scrollY)") == 700)


def test_the_keyboard_sorts_by_value_and_opens_a_row(tab):
    tab.open(samples.many_ops()).centred("#ops th button", "Time").send_keys(ENTER)
    assert op_rows(tab)[:2] == [43, 42] and tab.focused.text == "Time"
    tab.press(" ")
    assert op_rows(tab)[:5] == [0, 1, 2, 3, 4]  # 400 us before 99 us
    tab.press(*[TAB] * 7, " ")  # past the six headers to its right
    assert len(tab.all("#op-0 .details")) == 1
    tab.press(" ")
    assert tab.all("#op-0 .details") == []


def test_show_more_keeps_the_focus_in_the_list(tab):
    tab.open(samples.many_ops()).centred("#ops .more").send_keys(ENTER)
    assert len(op_rows(tab)) == 44 and tab.focused.get_attribute("id") == "op-25"


def test_from_an_eager_step_s_kernel_to_its_op(tab):
    tab.open(samples.server())
    assert {"Time by part of the model", "Time by layer"} <= set(tab.texts("h2"))
    assert tab.texts("#step .heading")[0].startswith("Before the layers")
    link = tab.centred("#step a", "nvjet")
    name, row = link.text, link.get_dom_attribute("href")
    link.click()
    assert tab.is_in_view(row) and name in tab.texts(f"{row} dd b")


def test_a_chooser_draws_its_other_view(tab):
    tab.open(samples.many_ops()).click("#roofline button", "Bandwidth")
    assert tab.texts("#roofline .xtitle") == ["Bytes per call"]


def test_names_stay_text_in_tables_and_plots(tab):
    tab.open(samples.markup())
    assert sorted(tab.texts("#ops [aria-expanded]")) == sorted(MARKUP)
    hover = """const plot = document.querySelector("#roofline .plot");
        Plotly.Fx.hover(plot, [{curveNumber: plot.data.length - 1, pointNumber: arguments[0]}])"""
    for point, name in enumerate(MARKUP):
        tab.run(hover, point)
        tab.wait(lambda name=name: tab.all("#roofline .hovertext", name))
        assert tab.all("img, a[href]:not([href^='#']), .hovertext a") == []
    assert tab.driver.title == "markup · Round · trace.json - tracelens-graph"


def test_a_trace_without_gpu_events_says_so(tab):
    assert "no_gpu_events" in tab.open(samples.empty()).texts(".warnings")[0]
