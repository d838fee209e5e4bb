import csv
import io
from math import inf, nan

import pandas as pd

from tests.builders import kernel
from tests.reports import mm, relu, report_of
from tracelens_graph.render.csv_files import write_table


def files(folder):
    return {path.name for path in folder.glob("[!.]*")}


def test_a_category_s_file_has_its_model_s_parameters(tmp_path):
    report = report_of(tmp_path, [*mm(10, 30, 20, 1, 10, 5), *relu(8, 2, 20, 1)])
    written = report.write(tmp_path / "out")
    assert (
        {path.name for path in written} == files(tmp_path / "out") >= {"gemm_ops.csv", "elementwise_ops.csv", "ops.csv"}
    )
    assert "events.csv" not in files(tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/gemm_ops.csv")
    assert table[["m", "n", "k", "a", "flops"]].to_numpy().tolist() == [[10, 30, 20, "bf16", 12_000]]


def test_numbers_come_back_exactly(tmp_path):
    report = report_of(tmp_path, [kernel("k", 2**63 + 1, 0.001, 2.345)])
    report.write(tmp_path / "out", events=True)
    (row,) = csv.DictReader((tmp_path / "out/events.csv").open())
    assert (row["correlation"], row["start_us"], row["duration_us"]) == (str(2**63 + 1), "5000000000000.001", "2.345")
    assert row["step"] == row["input_dims"] == ""


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    names = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =A1", "\t=A1", 'a;=A1,"b"\r\n=A1']
    report_of(tmp_path, [kernel(name, at, 10 * at, 9 - at) for at, name in enumerate(names)]).write(tmp_path / "out")
    rows = csv.DictReader((tmp_path / "out/kernels.csv").open(newline=""))
    wanted = ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "' =A1", r"\t=A1", r'a;=A1,"b"\r\n=A1']
    assert [row["kernel"] for row in rows] == wanted


def test_a_second_run_removes_its_stale_files_and_no_others(tmp_path):
    out = tmp_path / "out"
    report_of(tmp_path, [*mm(8, 8, 8, 1, 10, 5), *relu(8, 2, 20, 1)]).write(out, events=True)
    (out / "my_ops.csv").write_bytes((out / "gemm_ops.csv").read_bytes())
    (out / "conv_ops.csv").write_text("my own notes\n")
    before = files(out)
    report_of(tmp_path, relu(8, 2, 20, 1)).write(out)
    assert before - files(out) == {"gemm_ops.csv", "events.csv"}


def test_another_report_s_files_in_other_formats_stay(tmp_path):
    report_of(tmp_path, mm(8, 8, 8, 1, 10, 5)).write(tmp_path / "out")
    before = files(tmp_path / "out")
    report_of(tmp_path, relu(8, 2, 20, 1)).write(tmp_path / "out", formats="md")
    assert files(tmp_path / "out") == before | {"report.md"}


def test_a_caller_s_edits_reach_no_file(tmp_path):
    report = report_of(tmp_path, mm(8, 8, 8, 1, 10, 5))
    report.ops["time_us"] = 0.0
    report.write(tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/ops.csv").time_us.tolist() == report.categories.time_us.tolist() == [5]


def test_cells_are_written_as_the_csv_module_writes_them(tmp_path):
    floats = [0.0, -0.0, 0.1 + 0.2, 1e-4, 9.5e-5, -2.5e-300, 123456789012345.6, 9.9e15, 1e16, 1e22, inf, -inf]
    mixed = [1, 1.0, True, "1", 'a "b", c', 2**70] * 2
    expected = io.StringIO()
    writer = csv.writer(expected, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([("float", "mixed"), *zip(floats, mixed, strict=True), ("", "")])
    table = pd.DataFrame({"float": [*floats, nan], "mixed": [*mixed, None]})
    assert write_table(table, tmp_path / "t.csv").read_text() == expected.getvalue()
