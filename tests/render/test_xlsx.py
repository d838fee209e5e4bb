"""The workbook, read back with another library."""

import re
import sys

import pandas as pd
import pytest
from openpyxl import load_workbook

from tests.render.samples import two_ops
from tracelens_graph import TraceError
from tracelens_graph.render import xlsx


def written(tmp_path, **tables):
    return load_workbook(xlsx.write_workbook(tables, tmp_path / "book.xlsx"))


def test_each_csv_file_is_a_sheet_with_numbers_a_frozen_header_and_filters(tmp_path):
    paths = two_ops(tmp_path).write(tmp_path / "out", formats="csv,xlsx", events=True)
    book = load_workbook(paths[-1])
    assert book.sheetnames == [path.stem for path in paths[:-1]]
    header, gemm, _ = book["ops"].values
    found = dict(zip(header, gemm, strict=True))
    assert (found["op"], found["time_us"], found["flops"], found["role"]) == ("aten::mm", 80, 2e9, None)
    assert found["above_roofline"] is False
    assert {sheet.freeze_panes for sheet in book} == {"A2"}
    assert all(sheet.auto_filter.ref == sheet.dimensions for sheet in book)


def test_text_stays_text(tmp_path):
    names = ["=1+1", "{=1+1}", "https://example.invalid", "007", "<r><t>a</t></r>", "a\x1b"]
    cells = [cell for (cell,) in written(tmp_path, ops=pd.DataFrame({"op": names}))["ops"].iter_rows(min_row=2)]
    assert [cell.value for cell in cells] == [*names[:-1], "a\\x1b"]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


def test_an_id_keeps_its_digits(tmp_path):
    table = pd.DataFrame({"correlation": pd.array([2**60 + 1, None, 7], "Int64")})
    assert [value for (value,) in written(tmp_path, events=table)["events"].values][1:] == [str(2**60 + 1), None, 7]


def test_a_long_table_goes_on_in_further_sheets(tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx, "_MOST_ROWS", 2)
    book = written(tmp_path, events=pd.DataFrame({"n": [1, 2, 3]}))
    assert {sheet.title: list(sheet.values) for sheet in book} == {
        "events": [("n",), (1,), (2,)],
        "events 2": [("n",), (3,)],
    }


def test_a_plugin_s_category_gets_a_name_that_excel_allows(tmp_path):
    tables = {f"a/b{'c' * 30}{end}_ops": pd.DataFrame({"n": [1]}) for end in "xy"}
    assert written(tmp_path, **tables).sheetnames == [f"a_b{'c' * 24}", f"a_b{'c' * 24} 2"]


def test_a_missing_extra_gets_the_command_that_installs_it(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "tracelens_graph.render.xlsx")
    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    with pytest.raises(TraceError, match=re.escape('pip install ".[xlsx]"')):
        two_ops(tmp_path).write(tmp_path / "out", formats=["xlsx"])
