"""A Python that is too old for the recorder says so, and runs the program."""

import ast
import subprocess
import sys

from tests.record.programs import clean_environment
from tracelens_graph.record.probing import INJECTED

START = INJECTED / "sitecustomize.py"


def test_an_old_python_can_parse_the_start_file():
    assert ast.parse(START.read_text(), feature_version=(3, 7)).body


def test_it_says_what_is_needed_and_imports_no_recorder(tmp_path):
    program = f"""
import runpy, sys
sys.version_info = (3, 9, 18)
sys.path.insert(0, {str(INJECTED)!r})
runpy.run_path({str(START)!r}, run_name="sitecustomize")
print("tracelens_recorder" in sys.modules)
"""
    environment = clean_environment(TRACELENS_RECORD_DIR=tmp_path)
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout == "False\n"
    assert f"needs Python 3.10 or later, and {sys.executable} is 3.9." in done.stderr
