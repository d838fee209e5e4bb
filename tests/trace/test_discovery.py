import pytest

from tests.builders import write_trace
from tracelens_graph import TraceError
from tracelens_graph.record import folder
from tracelens_graph.trace.discovery import single_trace, traces_in


def test_a_folder_means_its_own_traces_in_natural_order(tmp_path):
    for name in ("rank10.json", "rank2.json", "capture/graph_0.json", ".hidden.json"):
        write_trace(tmp_path / name, [])
    (tmp_path / "config.json").write_text('{"hidden_size": 8}')
    (tmp_path / "rank3.pt.trace.json.gz").write_text("<html>")
    assert [path.name for path in traces_in(tmp_path)] == ["rank2.json", "rank3.pt.trace.json.gz", "rank10.json"]


@pytest.mark.parametrize(("count", "cause"), [(0, "holds no trace"), (2, "holds 2 traces")])
def test_analyze_wants_one_trace(tmp_path, count, cause):
    for number in range(count):
        write_trace(tmp_path / f"{number}.json", [])
    with pytest.raises(TraceError, match=cause):
        single_trace(tmp_path)


def test_a_recording_without_a_profile_asks_for_a_snapshot(tmp_path):
    (tmp_path / folder.JOURNALS).mkdir()
    with pytest.raises(TraceError, match=r"holds no trace yet.*tracelens-graph snapshot"):
        single_trace(tmp_path)
