import re

import pytest

from tracelens_graph import TraceError, classify_kernel
from tracelens_graph.classify import Classifier


@pytest.mark.parametrize(
    "rules",
    [
        {"GEMM": ["other_thing", "my_soft.*"]},
        {"GEMM": "softmax_v\\d"},
        {"^my_softmax": "GEMM"},
        {"gemm": "MY_SOFTMAX"},
        {"GEMM": "*softmax*"},
        {"GEMM": "my_*_v?"},
        {"GEMM": re.compile("v2$")},
        {"softmax": "Gemm"},
        {"version": 1, "rules": {"GEMM": ["softmax"]}},
        {"Rules": [{"Category": "GEMM", "pattern": "softmax"}]},
    ],
)
def test_forms_of_a_rule_win_over_the_built_in_ones(rules):
    assert classify_kernel("my_softmax_v2", rules=rules) == "GEMM"
    assert classify_kernel("rms_norm", rules=rules) == "RMSNorm"


def test_the_first_rule_wins_and_is_named():
    rules = {"rules": [{"category": "moe aux", "patterns": ["tail"], "helper": True}], "GEMM": "tail"}
    facts = Classifier(rules).classify("tail_kernel")
    assert (facts.category, facts.rule, facts.helper, facts.short_name) == ("MoE_aux", "user:tail", True, "tail_kernel")


def test_a_pattern_that_spells_a_category():
    assert classify_kernel("rope_kernel", rules={"rope": "elementwise"}) == "elementwise"
    assert classify_kernel("reduce_kernel", rules={"GEMM": "reduce"}) == "GEMM"


@pytest.mark.parametrize("pattern", ["^step$", "demo::step<float>", "_ZN4demo", "void demo::step<float>(float*)"])
def test_patterns_see_each_spelling_of_a_name(pattern):
    assert classify_kernel("_ZN4demo4stepIfEEvPT_", rules={"Conv": pattern}) == "Conv"


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("rules.toml", b'\xef\xbb\xbfVersion = 1\r\n[rules]\r\nmla = ["step"]\r\n'),
        ("rules.toml", b'[[rules]]\ncategory = "MLA"\npattern = "step"\n'),
        ("rules.json", '{"version": 1, "step": "MLA"}'.encode("utf-16")),
    ],
)
def test_files(tmp_path, file_name, content):
    path = tmp_path / file_name
    path.write_bytes(content)
    assert classify_kernel("step", rules=path) == classify_kernel("step", rules=str(path)) == "MLA"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('GEM = ["a"]', "'GEM' is no category (did you mean 'GEMM'?)"),
        ('a = "RMSNrm"', "neither 'a' nor 'RMSNrm' is a category (did you mean 'RMSNorm'?)"),
        ('GEMM = ["a("]', "'GEMM' has 'a(', which is no regular expression"),
        ("GEMM = 3", "'GEMM' has 3, expected a pattern"),
        ('GEMM = [""]', "'GEMM' has '', expected a pattern"),
        ("version = 2", "'version' is 2"),
        ('[[rules]]\ncategory = "GEMM"\nregex = "a"', "rule 1: Object contains unknown field `regex`"),
        ('[[rules]]\npattern = "a"', "rule 1: Object missing required field `category`"),
        ('[[rules]]\ncategory = "GEMM"\npattern = "a"\nhelper = "no"', "Expected `bool`, got `str` - at `helper`"),
        ("GEMM = [", "not valid TOML"),
    ],
)
def test_a_wrong_file_is_named_with_its_key(tmp_path, content, message):
    path = tmp_path / "rules.toml"
    path.write_text(content)
    with pytest.raises(TraceError) as raised:
        Classifier(path)
    assert str(raised.value).startswith(f"{path}: ")
    assert message in str(raised.value)


def test_neither_a_dict_nor_a_file(tmp_path):
    with pytest.raises(TraceError, match="found a list"):
        Classifier(["GEMM"])
    with pytest.raises(TraceError, match="absent"):
        Classifier(tmp_path / "absent.toml")
