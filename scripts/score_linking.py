"""Scores linking on generated graphs, with more seeds than the tests can afford.

python scripts/score_linking.py FIRST_SEED COUNT
"""

import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.graphs.generated import PLATFORMS, served

COLUMNS = [("cuda", False), *((name, True) for name in PLATFORMS)]


def main(first, count):
    scores = defaultdict(lambda: defaultdict(list))
    for seed in range(first, first + count):
        for name, forks in COLUMNS:
            with tempfile.TemporaryDirectory() as scratch:
                profile = served(Path(scratch), PLATFORMS[name], seed, forks)
                for damage, each in {"intact": profile, **profile.damaged(seed)}.items():
                    score = each.score(each.analyze(Path(scratch)))
                    scores[damage][name, forks].append(score)
                    if score.mistakes:
                        print(f"seed {seed}, {name}, {forks=}, {damage}: {score.wrong:.2f}% wrong", flush=True)
    print("| Damage |", *(f"{name}{', forks' * forks} |" for name, forks in COLUMNS), "Runs with a wrong shape |")
    for damage, row in scores.items():
        right = (f"{statistics.mean(score.right for score in cell):.1f}% |" for cell in row.values())
        wrong = [bool(score.mistakes) for cell in row.values() for score in cell]
        print(f"| {damage} |", *right, f"{sum(wrong)} of {len(wrong)} |")


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])) if len(sys.argv) == 3 else __doc__)
