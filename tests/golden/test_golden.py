import pytest

from tests.golden.cases import CASES, changed_cells, differences, write_case


@pytest.mark.parametrize("name", CASES)
def test_the_report_is_as_it_was(tmp_path, name):
    changed = differences(name, write_case(name, tmp_path))
    assert not changed, "\n".join([*changed[:40], "If this is meant, run scripts/update_golden.py and read the diff."])


def test_a_failure_names_the_cells_and_ignores_rounding(tmp_path):
    (tmp_path / "a.csv").write_text("op,time_us\nmm,0.3\nadd,2\n")
    (tmp_path / "b.csv").write_text("op,time_us\nmm,0.30000000000000004\nadd,2.5\n")
    assert list(changed_cells(tmp_path / "a.csv", tmp_path / "b.csv")) == ["row 2, time_us: '2' -> '2.5'"]
