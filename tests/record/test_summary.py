"""From journals to the three summary files."""

import json

import pytest

from tests.record.programs import command


def tensor(name, *shape):
    return {"name": name, "shape": shape, "dtype": "bfloat16", "strides": [shape[1], 1]}


def call(rows, name="norm", target="k:norm", **more):
    arguments = [tensor("x", rows, 96), {"name": "eps", "value": 0.5}, {"name": "group", "type": "Group"}]
    fields = {"name": name, "target": target, "kind": "triton", "arguments": arguments, "grid": [rows]}
    return {"event": "call", **fields, **more}


def summarize(folder, *journals, tail=""):
    (folder / "workloads").mkdir()
    for number, events in enumerate(journals):
        lines = [json.dumps({"version": 1, **event}) + "\n" for event in ({"event": "start"}, *events)]
        (folder / f"workloads/pid{number}.jsonl").write_text("".join(lines) + tail)
    return command(folder, "record", "-o", ".", "--summarize")


def read(folder, name):
    return json.loads((folder / name).read_text())


def test_the_processes_add_up(tmp_path):
    totals = {"event": "totals", "calls": {"k:norm": 50}}
    summarize(tmp_path, [call(4), call(32), totals], [call(32), totals])

    ranges = read(tmp_path, "workload_ranges.json")["kernels"]["norm"]
    assert (ranges["calls"], ranges["distinct_workloads"]) == (3, 2)
    assert ranges["arguments"]["x"] == {"dtypes": ["bfloat16"], "shapes": [{"min": [4, 96], "max": [32, 96]}]}
    shapes = read(tmp_path, "target_kernel_tensor_shapes.json")["targets"]["norm"]
    assert (shapes["calls"], shapes["recorded_calls"]) == (100, 3)
    assert shapes["shapes"][0] == {
        "calls": 2,
        "tensors": [{"name": "x", "shape": [32, 96], "dtype": "bfloat16", "strides": [96, 1]}],
        "grids": [[32]],
    }
    assert {
        "| norm | k:norm | triton | 100 | 3 |",
        "| x | bfloat16 | (4 to 32, 96) |",
        "| eps | scalar | 0.5 |",
        "| grid.0 | scalar | 4 to 32 |",
        "| Launcher | Target | Kind | Calls | Recorded |",
        "| Argument | Type | Range |",
    } <= set((tmp_path / "summary.md").read_text().splitlines())


def test_a_killed_process_made_at_least_its_recorded_calls(tmp_path):
    summarize(tmp_path, [call(4), call(8)])
    assert "| norm | k:norm | triton | at least 2 | 2 |" in (tmp_path / "summary.md").read_text()
    assert read(tmp_path, "target_kernel_tensor_shapes.json")["targets"]["norm"]["calls"] is None


def test_kernels_of_one_name_stay_apart(tmp_path):
    summarize(tmp_path, [call(1, "_fwd", "decode:_fwd"), call(2, "_fwd", "extend:_fwd")])
    assert list(read(tmp_path, "workload_ranges.json")["kernels"]) == ["decode:_fwd", "extend:_fwd"]


@pytest.mark.parametrize("tail", ['{"version":1,"event":"call","na', "[]\n", '{"version":1,"event":"call","grid":"x"}'])
def test_a_bad_line_costs_only_itself(tmp_path, tail):
    done = summarize(tmp_path, [call(4)], tail=tail)
    assert "1 call of 1 launcher" in done.stderr and "1 line could not be read" in done.stderr


def test_a_later_version_is_refused(tmp_path):
    done = summarize(tmp_path, [call(4, version=2)])
    assert done.returncode == 2 and "pid0.jsonl: 'version' is 2" in done.stderr


def test_a_name_stays_text(tmp_path):
    summarize(tmp_path, [call(4, name="<b>|[x](y)\n\x1b")])
    assert r"| \<b\>\|\[x\](y)\\n\\x1b | k:norm |" in (tmp_path / "summary.md").read_text()
