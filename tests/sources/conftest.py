import pytest

from tracelens_graph.sources import SourceIndex


@pytest.fixture
def index_of(tmp_path, monkeypatch):
    """Writes files under `src` in the working folder, and indexes them."""
    monkeypatch.chdir(tmp_path)

    def build(files):
        folder = tmp_path / "src"
        folder.mkdir(exist_ok=True)
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return SourceIndex([folder.relative_to(tmp_path)])

    return build
