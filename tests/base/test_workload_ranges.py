import json

import pytest

from tracelens_graph.base.workload_ranges import MAX_VALUES, MAX_WORKLOADS, Argument, WorkloadRanges


def document_of(*calls):
    ranges = WorkloadRanges()
    for call in calls:
        ranges.add(*call)
    return json.loads(ranges.to_json(), parse_constant=pytest.fail)


def test_ranges_span_each_axis_and_workloads_keep_what_went_together():
    document = document_of(
        ("gemm", [Argument("a", (8, 512), "bfloat16"), Argument("k", value=2)], 3),
        ("gemm", [Argument("a", (64, 128), "float16"), Argument("k", value=6)], 5),
        ("gemm", [Argument("a", (8, 512), "c10::BFloat16"), Argument("k", value=2)], 4),
    )
    assert document == {
        "version": 1,
        "kernels": {
            "gemm": {
                "calls": 12,
                "distinct_workloads": 2,
                "arguments": {
                    "a": {"dtypes": ["bfloat16", "float16"], "shapes": [{"min": [8, 128], "max": [64, 512]}]},
                    "k": {"min": 2, "max": 6, "values": [2, 6], "distinct_values": 2},
                },
                "workloads": [
                    {"calls": 7, "arguments": {"a": {"shape": [8, 512], "dtype": "bfloat16"}, "k": {"value": 2}}},
                    {"calls": 5, "arguments": {"a": {"shape": [64, 128], "dtype": "float16"}, "k": {"value": 6}}},
                ],
            }
        },
    }


def test_each_rank_has_its_own_range():
    document = document_of(*[("f", [Argument("x", shape, "float32")]) for shape in [(4, 5), (), (9,), (2, 7)]])
    assert document["kernels"]["f"]["arguments"]["x"]["shapes"] == [
        {"min": [], "max": []},
        {"min": [9], "max": [9]},
        {"min": [2, 5], "max": [4, 7]},
    ]


def test_an_axis_with_an_unknown_size_has_no_range():
    document = document_of(*[("qkv_proj", [Argument("x", shape, "bfloat16")]) for shape in [(8, 64), (None, 32)]])
    assert document["kernels"]["qkv_proj"]["arguments"]["x"]["shapes"] == [{"min": [None, 32], "max": [None, 64]}]


@pytest.mark.parametrize(
    ("given", "written"),
    [("float", "float32"), ("c10::Half", "float16"), ("long int", "int64"), ("torch.uint8", "uint8")],
)
def test_dtypes_are_written_as_torch_spells_them(given, written):
    assert document_of(("f", [Argument("x", (1,), given)]))["kernels"]["f"]["arguments"]["x"]["dtypes"] == [written]


def test_values_that_are_no_finite_numbers_have_no_range():
    values = [True, "causal", [1, 2], float("-inf"), None]
    argument = document_of(*[("f", [Argument("v", value=value)]) for value in values])["kernels"]["f"]["arguments"]["v"]
    assert argument == {"values": [True, "causal", [1, 2], "-inf", None], "distinct_values": 5}


def test_lists_are_bounded_and_ranges_are_not():
    kernel = document_of(*[("f", [Argument("n", value=n)]) for n in range(1000)])["kernels"]["f"]
    assert (len(kernel["workloads"]), kernel["distinct_workloads"]) == (MAX_WORKLOADS, 1000)
    assert (len(kernel["arguments"]["n"]["values"]), kernel["arguments"]["n"]["max"]) == (MAX_VALUES, 999)


def test_the_most_called_name_comes_first():
    assert list(document_of(("a", [], 1), ("b", [], 2))["kernels"]) == ["b", "a"]
