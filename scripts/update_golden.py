"""Refreshes tests/golden. With --check it changes nothing, lists the changed cells and exits 1 if there are any."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.golden.cases import CASES, GOLDEN, differences, write_case


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check, changed = parser.parse_args().check, 0
    for name in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            fresh = write_case(name, Path(scratch))
            found = differences(name, fresh)
            changed += len(found)
            for line in found:
                print(line)
            if found and not check:
                shutil.rmtree(GOLDEN / name, ignore_errors=True)
                (GOLDEN / name).mkdir()
                for path in fresh:
                    shutil.copy(path, GOLDEN / name)
    print(f"{changed} changes in {len(CASES)} cases")
    return 1 if check and changed else 0


if __name__ == "__main__":
    sys.exit(main())
