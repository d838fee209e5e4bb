import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.record.programs import clean_environment

SCRIPT = Path(__file__).parents[2] / "examples/record_targets.sh"


@pytest.mark.torch
def test_the_example_records_three_targets_and_misses_one(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = clean_environment(PATH=path, PYTHON=sys.executable)
    done = subprocess.run([SCRIPT, tmp_path], env=environment, capture_output=True, text=True, check=True)
    kernels = json.loads((tmp_path / "workload_ranges.json").read_text())["kernels"]
    assert {name: it["calls"] for name, it in kernels.items()} == {"rms_norm": 3, "silu_and_mul": 3, "Experts.run": 3}
    assert "| topk_ids | int64 | (1 to 32, 2) |" in done.stdout
    assert "missed launchers:prefill_attention: never called" in done.stderr
