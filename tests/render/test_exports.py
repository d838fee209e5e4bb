import gzip
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from markdown_it import MarkdownIt

from tests.builders import BF16, api, eager, kernel, op
from tests.cases import read_json
from tests.render.samples import MARKUP, replayed, two_ops, with_markup
from tests.reports import GEMM, mm, report_of
from tracelens_graph import TraceError
from tracelens_graph.render.chrome_trace import lanes
from tracelens_graph.render.formats import FORMATS
from tracelens_graph.trace.discovery import traces_in


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def written(report, folder, name, **options):
    (path,) = report.write(folder / "out", formats=[name], **options)
    return path


def slices(path, category):
    return [event for event in read_json(path)["traceEvents"] if event.get("cat") == category]


@pytest.mark.parametrize(
    "events", [[], [op("aten::mm", 0, 5)], [kernel("k", 1, 5, 0)]], ids=["none", "host", "instant"]
)
def test_every_format_takes_a_trace_with_no_gpu_time(tmp_path, events):
    paths = report_of(tmp_path, events).write(tmp_path / "out", formats=list(FORMATS), events=True)
    names = {"ops.csv", "report.md", "report.json", "report.html", "perfetto.json.gz", "workload_ranges.json"}
    assert names <= {path.name for path in paths if path.stat().st_size}


def test_the_same_report_gives_the_same_bytes(tmp_path):
    first, second = (replayed(tmp_path).write(tmp_path / name, formats=list(FORMATS)) for name in "ab")
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]


def test_no_export_is_taken_for_a_trace(tmp_path):
    two_ops(tmp_path).write(tmp_path, formats=list(FORMATS))
    assert traces_in(tmp_path) == [tmp_path / "trace.json"]


def test_an_unknown_format_writes_nothing(tmp_path):
    with pytest.raises(TraceError, match="'pdf' is not one of csv, md"):
        two_ops(tmp_path).write(tmp_path / "out", formats="csv,pdf")
    assert not (tmp_path / "out").exists()


def test_json_is_strict_and_exact(tmp_path):
    report = report_of(tmp_path, [*mm(1000, 1000, 1000, 1, 10, 80), kernel("k", 2**63 + 1, 100, 2)])
    document = json.loads(written(report, tmp_path, "json", events=True).read_text(), parse_constant=pytest.fail)
    tables = document["tables"]
    assert (document["version"], document["trace"]) == (1, "trace.json")
    assert [(row["flops"], row["roofline_time_fraction"]) for row in tables["ops"]] == [(2e9, 0.25), (None, None)]
    assert [row["correlation"] for row in tables["events"]] == [1, 2**63 + 1]
    assert tables["gemm_ops"][0]["k"] == 1000


def test_markdown_has_the_figures(tmp_path):
    text = written(two_ops(tmp_path), tmp_path, "md").read_text()
    assert "| GEMM | 80.0 us | 80.0 us | 80.0% | 25% | 100% | 60.0 us |" in text


def test_names_stay_text_in_markdown(tmp_path):
    text = written(with_markup(tmp_path), tmp_path, "md").read_text()
    page = Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))
    assert page.tags <= {"h1", "h2", "p", "ul", "li", "table", "thead", "tbody", "tr", "th", "td", "code"}
    assert all(name in page.text for name in MARKUP)


def test_a_notebook_shows_the_summary_with_names_as_text(tmp_path):
    assert "80.0 us" in Page(two_ops(tmp_path)._repr_html_()).text
    page = Page(with_markup(tmp_path)._repr_html_())
    assert not page.tags & {"img", "script", "a"}
    assert MARKUP[0] in page.text


def test_a_replayed_kernel_carries_its_op_shapes_and_own_fraction_to_perfetto(tmp_path):
    path = written(replayed(tmp_path), tmp_path, "perfetto")
    gemms = [event for event in slices(path, "gpu") if event["args"]["kernel"] == GEMM]
    assert {(event["args"]["op"], event["args"]["input_dims"]) for event in gemms} == {
        ("aten::mm", "[[1000, 1000], [1000, 1000]]")
    }
    assert [(event["ts"], event["dur"], event["args"]["roofline_time_fraction"]) for event in gemms] == [
        *((ts, 80, 0.25) for ts in (7, 107, 207)),
        *((ts, 40, 0.5) for ts in (407, 467, 527)),
    ]
    assert [(event["ts"], event["dur"]) for event in slices(path, "replay")] == [(7, 300), (407, 180)]
    assert [(event["ph"], event["ts"]) for event in slices(path, "launch")] == [
        *(("s", ts) for ts in (2, 402)),
        *(("f", ts) for ts in (7, 407)),
    ]
    assert json.loads(gzip.decompress(path.read_bytes()))["metadata"]["origin_ns"] == 5_000_000_000_000_000


def test_perfetto_counts_the_work_of_a_split_gemm_once(tmp_path):
    events = [op("aten::mm", 0, 5, [[1000, 1000], [1000, 1000]]), api(1, 1), api(2, 3)]
    events += [kernel(GEMM, 1, 10, 70), kernel("cublasLt::splitKreduce_kernel", 2, 80, 10)]
    found = [event["args"] for event in slices(written(report_of(tmp_path, events), tmp_path, "perfetto"), "gpu")]
    assert [(args.get("flops"), args["roofline_time_fraction"]) for args in found] == [(2e9, 0.25), (None, 0.25)]


def test_slices_that_overlap_get_lanes_of_their_own():
    assert lanes(np.array([0, 5, 8, 10, 30]), np.array([10, 20, 9, 15, 40])).tolist() == [0, 1, 2, 0, 0]


def test_workload_ranges_count_calls_and_span_their_shapes(tmp_path):
    events = [*mm(8, 64, 32, 1, 10, 5), *mm(24, 64, 16, 2, 20, 5), *mm(8, 64, 32, 3, 30, 5)]
    events += [api(4, 40), kernel("bare_kernel", 4, 41, 1, grid=[3, 1, 1])]
    events += eager("aten::add", [[4], [4], []], "add", 5, 50, 1, [BF16, "float", "Scalar"])
    kernels = read_json(written(report_of(tmp_path, events), tmp_path, "workloads"))["kernels"]
    assert (kernels["aten::mm"]["calls"], kernels["aten::mm"]["distinct_workloads"]) == (3, 2)
    first = kernels["aten::mm"]["arguments"]["arg0"]
    assert first == {"dtypes": ["bfloat16"], "shapes": [{"min": [8, 16], "max": [24, 32]}]}
    assert kernels["aten::add"]["arguments"]["arg1"]["dtypes"] == ["float32"]
    assert kernels["bare_kernel"]["arguments"]["grid"]["values"] == [[3, 1, 1]]
    assert kernels["bare_kernel"]["shape_provenance"] == ["launch_grid"]


def test_workload_ranges_follow_replays_and_narrowing(tmp_path):
    kernels = read_json(written(replayed(tmp_path, steps=1, kernels="nvjet*"), tmp_path, "workloads"))["kernels"]
    assert {name: own["calls"] for name, own in kernels.items()} == {"aten::mm": 3}
