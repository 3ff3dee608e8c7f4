"""Fit random small problems, and hold each fit against CVXPY. Run it from the checkout.

It exits with status 1 after a false `converged`, a traceback, or if more than one run in a
thousand stops short of the tolerance. tests/sweep.py draws the problems and judges the fits.
Under mpirun, give --mpi, and the ranks share each problem's devices.
"""

import argparse
import importlib
import pickle
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.sweep import GENERATORS, Trial, verdict


def reference(problem: Trial, path: Path | None) -> Any:
    if path is None:
        return problem.reference()
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(problem.reference()))
    return pickle.loads(path.read_bytes())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first problem's seed")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--cache", type=Path, help="a folder that keeps CVXPY's answers")
    parser.add_argument("--generator", choices=GENERATORS, default="mixed")
    parser.add_argument("--mpi", action="store_true")
    given = parser.parse_args()
    comm = importlib.import_module("mpi4py.MPI").COMM_WORLD if given.mpi else None
    is_root = comm is None or comm.rank == 0
    tally: Counter[str] = Counter()
    rounds = []
    for seed in range(given.first, given.first + given.count):
        problem = GENERATORS[given.generator](seed)
        path = given.cache and given.cache / given.generator / f"{seed}.pickle"
        best = reference(problem, path) if is_root else None
        try:
            outcome, taken = verdict(problem, best, comm=comm)
        except Exception as error:
            outcome, taken = "traceback", 0
            print(seed, repr(error))
        tally[outcome] += 1
        rounds += [taken] * bool(taken)
        if is_root and outcome in ("false", "short", "traceback"):
            print(seed, outcome, taken, problem.options, flush=True)
    if not is_root:
        return 0
    print(", ".join(f"{count} {outcome}" for outcome, count in tally.most_common()))
    print("Rounds: median {:.0f}, 99% {:.0f}".format(*np.percentile(rounds, [50, 99])))
    return int(tally["false"] + tally["traceback"] > 0 or tally["short"] > given.count / 1000)


if __name__ == "__main__":
    sys.exit(main())
