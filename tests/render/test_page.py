"""report.html in headless Chromium."""

import pytest

from tests.browser import chromium
from tests.cases import case_folder
from tests.render.samples import MARKUP, replayed, two_ops, with_markup
from tests.reports import quietly, report_of

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. The test fails if the page raises an error or asks for anything but itself."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: faults.extend([message.text] * (message.type == "error")))
    page.on("request", lambda request: faults.extend([request.url] * (not request.url.endswith("/report.html"))))

    def show(report):
        page.goto(report.write(tmp_path / "out", formats=["html"])[0].as_uri())
        return page

    yield show
    page.close()
    assert faults == []


def op_names(page):
    return page.locator("#ops tr[tabindex] td:first-child").all_inner_texts()


@pytest.mark.parametrize("width", [1400, 700])
def test_the_demo_draws_everything_within_the_window(show, width):
    page = show(quietly(case_folder("serving")))
    page.set_viewport_size({"width": width, "height": 900})
    page.reload()
    page.wait_for_selector("#roofline .point")
    page.wait_for_selector("#timeline .bars .point")
    titles = page.locator("h2").all_inner_texts()
    assert {"Fix first", "Time by category", "Roofline", "Timeline", "One layer", "Ops"} <= set(titles)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_ops_sort_by_value_and_not_by_text(show, tmp_path):
    page = show(two_ops(tmp_path))
    assert op_names(page) == ["aten::mm", "aten::relu"]
    page.click("#ops th:has-text('GB/s')")  # 75 and 200
    assert op_names(page) == ["aten::relu", "aten::mm"]
    page.click("#ops th:has-text('GB/s')")
    assert op_names(page) == ["aten::mm", "aten::relu"]


def test_a_search_finds_assumptions_and_a_row_shows_them(show):
    page = show(quietly(case_folder("serving")))
    page.fill("#op-search", "Uniform ROUTING")
    assert op_names(page) == ["vllm::outplace_fused_experts"] * 2  # one for each batch size
    assert page.inner_text("#op-count") == "2 of 2 that match"
    page.click("#ops tr[tabindex]")
    assert "uniform routing assumed" in page.inner_text("#ops .details:visible")


def test_a_finding_opens_its_op_even_when_a_search_hides_it(show, tmp_path):
    page = show(two_ops(tmp_path))
    page.fill("#op-search", "relu")
    page.click("#findings a:text('aten::mm')")
    assert "nvjet" in page.inner_text("#ops .details:visible")


def test_a_chooser_draws_its_other_view(show, tmp_path):
    page = show(replayed(tmp_path))
    page.click("#roofline button:text('Bandwidth')")
    assert page.wait_for_selector("#roofline .choice:not([hidden]) .xtitle").text_content() == "Bytes per call"
    assert page.locator("#layers tbody tr").count() == 2


def test_names_stay_text_in_tables_and_plots(show, tmp_path):
    page = show(with_markup(tmp_path))
    assert sorted(op_names(page)) == sorted(MARKUP)
    page.wait_for_selector("#roofline .point")
    labels = []
    for point in range(len(MARKUP)):
        page.evaluate(
            """point => {
                const plot = document.querySelector("#roofline .plot");
                Plotly.Fx.hover(plot, [{curveNumber: plot.data.length - 1, pointNumber: point}]);
            }""",
            point,
        )
        page.wait_for_timeout(100)  # plotly throttles hovers
        labels.append(page.locator("#roofline .hovertext").text_content())
        assert page.locator("body img, body a:not([href^='#'])[href], .hovertext a").count() == 0
    assert all(any(name in label for label in labels) for name in MARKUP)
    assert page.title() == "trace.json - tracelens-graph"


def test_a_trace_without_gpu_events_says_so(show, tmp_path):
    assert "no_gpu_events" in show(report_of(tmp_path, [])).inner_text(".warnings")
