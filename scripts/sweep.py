"""Fit random small problems, and hold each fit against CVXPY. Run it from the checkout.

It exits with status 1 after a false `converged`, a traceback, or if more than one run in a
thousand stops short of the tolerance. tests/sweep.py draws the problems and judges the fits.
"""

import argparse
import pickle
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.sweep import trial, verdict


def reference(seed: int, cache: Path | None) -> Any:
    if cache is None:
        return trial(seed).reference()
    if not (path := cache / f"{seed}.pickle").exists():
        cache.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(trial(seed).reference()))
    return pickle.loads(path.read_bytes())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first problem's seed")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--cache", type=Path, help="a folder that keeps CVXPY's answers")
    given = parser.parse_args()
    tally: Counter[str] = Counter()
    rounds = []
    for seed in range(given.first, given.first + given.count):
        problem, best = trial(seed), reference(seed, given.cache)
        try:
            outcome, taken = verdict(problem, best)
        except Exception as error:
            outcome, taken = "traceback", 0
            print(seed, repr(error))
        tally[outcome] += 1
        rounds += [taken] * bool(taken)
        if outcome in ("false", "short", "traceback"):
            print(seed, outcome, taken, problem.options, flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in tally.most_common()))
    print("Rounds: median {:.0f}, 99% {:.0f}".format(*np.percentile(rounds, [50, 99])))
    return int(tally["false"] + tally["traceback"] > 0 or tally["short"] > given.count / 1000)


if __name__ == "__main__":
    sys.exit(main())
