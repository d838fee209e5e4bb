import errno
import math

import pytest

from tracelens_graph import TraceError
from tracelens_graph.base.atomic import replacing
from tracelens_graph.base.globs import Globs
from tracelens_graph.base.text import printable
from tracelens_graph.base.user_files import check_version, read_mapping


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ['name = "é"\r\nsize = 2\r\n', '{"name": "é",\r\n"size": 2}'])
def test_settings_are_read_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "settings.txt").write_bytes(text.encode(encoding))
    assert read_mapping(tmp_path / "settings.txt") == {"name": "é", "size": 2}


def test_a_comment_in_another_encoding_does_no_harm(tmp_path):
    (tmp_path / "settings.toml").write_bytes("# 測定\r\nsize = 2\r\n".encode("shift_jis"))
    assert read_mapping(tmp_path / "settings.toml") == {"size": 2}


@pytest.mark.parametrize(
    ("text", "cause"), [('{"a": 1, "a": 2}', "'a' is given twice"), ("[1]", "list"), ("{", "JSON")]
)
def test_a_wrong_settings_file_is_named(tmp_path, text, cause):
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(TraceError, match=rf"s\.json.*{cause}"):
        read_mapping(tmp_path / "s.json")


def test_nan_is_no_repeated_key(tmp_path):
    (tmp_path / "s.json").write_text('{"a": NaN}')
    assert math.isnan(read_mapping(tmp_path / "s.json")["a"])


def test_a_file_of_a_later_release_is_refused():
    with pytest.raises(TraceError, match=r"rules\.toml.*'version' is 2"):
        check_version(2, 1, "rules.toml")


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, error):
    (tmp_path / "ops.csv").write_text("old")
    with pytest.raises(type(error)), replacing(tmp_path / "ops.csv") as file:
        file.write(b"half")
        raise error
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"ops.csv": "old"}


def test_globs_match_whole_names_with_their_case():
    names = ["add_kernel", "add_kernel_2", "x_fused_y", "X_FUSED"]
    assert [name for name in names if Globs("add_kernel, *fused*").match(name)] == ["add_kernel", "x_fused_y"]


def test_control_characters_become_visible():
    assert printable("a\x1b[2J\nb\u202eé") == r"a\x1b[2J\nb\u202eé"
