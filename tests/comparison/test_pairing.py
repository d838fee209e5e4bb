import pytest

from tests.builders import eager, kernel
from tests.cases import case_folder, read_json, write_json
from tests.comparison.runs import reports
from tests.reports import GEMM, RELU, mm, quietly, relu
from tracelens_graph import compare

AMD_GEMM = "Cijk_Alik_Bljk_BBS_BH_MT128x64x64"
ATTENTION = "_fwd_grouped_kernel_stage1"


def rows(folder, before, after, *columns):
    ops = compare(*reports(folder, before, after)).ops
    return ops[["matched_by", "before_us", "after_us", *columns]].to_numpy().tolist()


def test_one_kernel_under_two_shapes_has_two_rows_with_the_largest_change_first(tmp_path):
    before = mm(8, 64, 64, 1, 10, 100) + mm(8, 32, 64, 2, 200, 50) + relu(512, 3, 300, 20)
    after = mm(8, 64, 64, 1, 10, 110) + mm(8, 32, 64, 2, 200, 25) + relu(512, 3, 300, 20)
    result = compare(*reports(tmp_path, before, after))
    assert result.ops[["input_dims", "delta_us", "delta_percent"]].to_numpy().tolist() == [
        ["[[8, 64], [64, 32]]", -25, -50],
        ["[[8, 64], [64, 64]]", 10, 10],
        ["[[512]]", 0, 0],
    ]
    assert result.categories[["category", "before_us", "after_us", "delta_us"]].to_numpy().tolist() == [
        ["GEMM", 150, 135, -15],
        ["elementwise", 20, 20, 0],
    ]
    assert result.delta_percent == pytest.approx(-100 * 15 / 170)


def test_an_op_keeps_its_row_under_another_gpus_kernel(tmp_path):
    after = eager("aten::mm", [[8, 64], [64, 64]], AMD_GEMM, 1, 10, 130)
    found = rows(tmp_path, mm(8, 64, 64, 1, 10, 100), after, "before_kernel", "after_kernel")
    assert found == [["op_and_shape", 100, 130, GEMM, AMD_GEMM]]


def test_another_vendors_op_is_matched_by_its_shapes(tmp_path):
    after = eager("aiter::gemm", [[8, 64], [64, 64], []], AMD_GEMM, 1, 10, 130)
    assert rows(tmp_path, mm(8, 64, 64, 1, 10, 100), after, "op") == [["shape", 100, 130, "aten::mm; aiter::gemm"]]


def test_the_size_of_the_kv_cache_plays_no_part(tmp_path):
    before, after = (
        eager("my::attention", [[8, 4, 64], [slots, 4, 64]], ATTENTION, 1, 10, duration)
        for slots, duration in ((50_000, 40), (90_000, 30))
    )
    assert rows(tmp_path, before, after) == [["op_and_shape_except_cache", 40, 30]]


def test_other_shapes_are_other_work_even_in_the_same_kernel(tmp_path):
    found = rows(tmp_path, mm(8, 64, 64, 1, 10, 100), mm(16, 64, 64, 1, 10, 130))
    assert found == [["only_after", 0, 130], ["only_before", 100, 0]]


@pytest.mark.parametrize(("name", "matched_by"), [(GEMM, "kernel"), (AMD_GEMM, "category_and_launches")])
def test_shapes_on_one_side_are_summed_by_kernel(tmp_path, name, matched_by):
    before = mm(8, 64, 64, 1, 10, 100) + mm(8, 32, 64, 2, 200, 50)
    after = [kernel(name, 1, 10, 90), kernel(name, 2, 200, 80)]
    assert rows(tmp_path, before, after, "op") == [[matched_by, 150, 170, "aten::mm"]]


def test_an_op_that_is_only_partly_linked_does_not_look_faster(tmp_path):
    before = mm(8, 64, 64, 1, 10, 100) + mm(8, 64, 64, 2, 200, 100)
    after = [*mm(8, 64, 64, 1, 10, 100), kernel(GEMM, 2, 200, 100)]
    assert rows(tmp_path, before, after) == [["kernel", 200, 200]]


def test_a_new_op_has_no_percentage(tmp_path):
    gemm = mm(8, 64, 64, 1, 10, 100)
    new = compare(*reports(tmp_path, gemm, gemm + relu(512, 2, 200, 20))).ops.iloc[0]
    assert (new.matched_by, new.after_kernel, new.delta_us) == ("only_after", RELU, 20)
    assert new.isna()[["delta_percent", "before_kernel"]].all()


@pytest.mark.parametrize("case", ["moe_mla_ops", "qwen3"])
def test_a_capture_alone_changes_nothing(case):
    linked, bare = quietly(case_folder(case)), quietly(case_folder(case), capture=False)
    result = compare(linked, bare)
    assert result.conclusive and not result.ops.delta_us.any() and not result.categories.delta_us.any()
    assert result.ops.before_us.sum() == pytest.approx(linked.events.duration_us.sum())
    assert "matched_without_shapes" in result.diagnostics.code.tolist()


def test_a_renamed_and_slower_kernel_of_a_recording(tmp_path):
    folder, added = case_folder("serving"), 0
    document = read_json(folder / "replay.json.gz")
    for event in document["traceEvents"]:
        if event.get("cat") == "kernel" and event["name"] == "fused_moe_kernel":
            event.update(name="fused_moe_kernel_v2", dur=event["dur"] + 1)
            added += 1
    after = quietly(write_json(tmp_path / "t.json", document), capture=folder / "capture")
    ops = compare(quietly(folder), after).ops
    changed = ops[ops.delta_us != 0]
    assert changed.delta_us.sum() == pytest.approx(added) and added > 0
    assert set(changed.matched_by) == {"op_and_shape"} and set(changed.after_kernel) == {"fused_moe_kernel_v2"}


def test_paths_are_refused_with_advice():
    with pytest.raises(TypeError, match="two Reports"):
        compare("one.json", "two.json")
