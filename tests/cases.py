"""The project's own recordings. tests/cases/README.md describes them."""

import gzip
import json
from pathlib import Path

import tracelens_graph

CASES = Path(__file__).with_name("cases")


def case_folder(name):
    """The folder with a case's replay.json.gz and capture/. Those of `serving` ship in the package, as the demo."""
    return Path(tracelens_graph.__file__).with_name("demo") if name == "serving" else CASES / name


def read_json(path):
    data = Path(path).read_bytes()
    return json.loads(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data)


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path
