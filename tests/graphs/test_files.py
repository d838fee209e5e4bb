import shutil
import sys
from concurrent.futures import wait
from contextlib import contextmanager

import pandas as pd
import pytest

from tests.cases import case_folder
from tests.reports import quietly
from tracelens_graph.graphs.captures import files


@pytest.mark.parametrize(("python", "read_here"), [(sys.executable, 1), ("/no/such/python", 5)])
def test_workers_read_the_captures_that_one_process_does(tmp_path, monkeypatch, python, read_here):
    run = shutil.copytree(case_folder("moe_mla_ops"), tmp_path / "run")
    (run / "capture/graph_4.json.gz").write_text("no trace")
    alone = quietly(run)
    assert "A capture file was skipped" in " ".join(alone.diagnostics.message)

    own, read_file, copies_apart, futures = [], files.read_file, files.copies_apart, []

    @contextmanager
    def noting_futures(*arguments):
        with copies_apart(*arguments) as submit:
            yield lambda group: futures.append(submit(group)) or futures[-1]

    def read_after_the_workers(path, progress):
        wait([future for future in futures if not future.cancelled()])
        own.append(path)
        return read_file(path, progress)

    settings = {"FILES_PER_WORKER": 2, "_FILES_AT_ONCE": 1, "free_cores": lambda: 3}
    for name, value in {**settings, "read_file": read_after_the_workers, "copies_apart": noting_futures}.items():
        monkeypatch.setattr(files, name, value)
    monkeypatch.setattr(sys, "executable", python)
    shared = quietly(run)
    assert len(own) == read_here
    for table in ("ops", "graphs", "diagnostics"):
        pd.testing.assert_frame_equal(getattr(shared, table), getattr(alone, table))
