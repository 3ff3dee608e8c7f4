"""Time a stochastic round: ``python scripts/benchmarks/stochastic.py [CHECKOUT]``.

CHECKOUT is another built version of fedadmm, which is timed beside this one. A round's time is that
of a whole fit, set-up and checks included, over its rounds; the best of several fits counts. On two
ranks with a device each, the baseline is a bare mpi4py exchange of the same buffers.
"""

import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROUNDS, REPEATS, ROWS, COLUMNS = 10_000, 5, 100, 10
SOLVERS = ("sgd", "saga")


def microseconds(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return min(seconds) / ROUNDS * 1e6


def fits(devices: int, edges: int, **where: Any) -> dict[str, float]:
    from fedadmm import NetworkFusion

    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(devices), ROWS)
    X = rng.normal(size=(len(site), COLUMNS))
    y = (X * rng.normal(size=(5, COLUMNS))[site % 5]).sum(axis=1) + rng.normal(size=len(site))
    graph = rng.permutation(np.column_stack(np.triu_indices(devices, 1)))[:edges]
    how = {"lam": 0.0025, "intercept": "none", "availability": 0.7, "batch_size": 10, "tol": 0}
    warnings.simplefilter("ignore")

    def timed(solver: str) -> float:
        fusion = NetworkFusion(solver=solver, rounds=ROUNDS, **how)
        return microseconds(lambda: fusion.fit(X, y, devices=site, graph=graph, **where))

    return {solver: timed(solver) for solver in SOLVERS}


def on_two_ranks() -> dict[str, float] | None:
    from mpi4py import MPI

    comm, (sent, heard) = MPI.COMM_WORLD, np.zeros((2, COLUMNS))
    other = 1 - comm.rank

    def bare() -> None:
        for _ in range(ROUNDS):
            MPI.Request.Waitall([comm.Irecv(heard, other), comm.Isend(sent, other)])

    found = fits(2, 1, comm=comm) | {"bare": microseconds(bare)}
    return None if comm.rank else found


def measured(checkout: Path, ranks: int) -> dict[str, float]:
    from startup import ENV, mpirun  # which the other version, running this file, may not import

    env = ENV | {"PYTHONPATH": str(checkout)}
    command = [*(mpirun(ranks) if ranks > 1 else []), sys.executable, __file__, f"--ranks={ranks}"]
    printed = subprocess.check_output(command, env=env, stdin=subprocess.DEVNULL, timeout=600)
    return dict(json.loads(printed))


def main(other: Path | None = None) -> None:
    print("| µs a round | Solver | fedadmm | Other version | Bare exchange |")
    print("|---|---|--:|--:|--:|")
    for ranks, label in ((1, "20 devices in one process"), (2, "2 devices on 2 ranks")):
        ours = measured(Path(__file__).resolve().parents[2], ranks)
        theirs = measured(other.resolve(), ranks) if other else {}
        for solver in SOLVERS:
            times = ours[solver], theirs.get(solver), ours.get("bare")
            cells = (f"{one:.1f}" if one else "" for one in times)
            print(f"| {label} | `{solver}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["--ranks=1"]:
        print(json.dumps(fits(20, 45)))
    elif sys.argv[1:] == ["--ranks=2"]:
        if found := on_two_ranks():
            print(json.dumps(found))
    else:
        main(*map(Path, sys.argv[1:]))
