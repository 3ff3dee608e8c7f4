"""Rounds to the same accuracy: the defaults, against plain ADMM at its best fixed ρ.

The error is looked at after every round, and later after every 3% more. ρ is searched in steps
of √10, from the geometric mean at which the defaults ended.
"""

from collections.abc import Iterable

import numpy as np
from cases import ACCURACY, Case

from fedadmm.admm.loop import Run
from fedadmm.admm.stopping import check

PATIENCE = 4
"""Plain ADMM is given up after this many times our rounds, or times 250."""


def rounds(cases: Iterable[Case]) -> None:
    print("| Problem | fedadmm | One device a rank | Plain ADMM | Its best ρ |")
    print("|---|--:|--:|--:|--:|")
    for case in cases:
        ours = _needed(case, case.start(tol=0.0), 100_000)[0]
        run, limit = case.start(tol=0.0, joint=False), PATIENCE * max(ours, 250)
        apart = _needed(case, run, limit)[0]
        plain, rho = _best_plain(case, check(run.nodes, 0).rho, limit)
        cells = [f"{n:,}" if n < limit else f"over {n:,}" for n in (ours, apart, plain)]
        print(f"| {case.label} | {' | '.join(cells)} | {rho:.1g} |", flush=True)


def _best_plain(case: Case, rho: float, limit: int) -> tuple[int, float]:
    """Walks either way for as long as that saves rounds or, at the limit, lowers the error."""
    best = _needed(case, case.start(tol=0.0, rho=rho), limit)
    for factor in (10**0.5, 10**-0.5):
        while (found := _needed(case, case.start(tol=0.0, rho=rho * factor), best[0])) < best:
            best, rho = found, rho * factor
    return best[0], rho


def _needed(case: Case, run: Run, limit: int) -> tuple[int, float]:
    """The rounds that were run, and the error then."""
    error = np.inf
    while error > ACCURACY and run.round < limit:
        for _ in range(min(1 + run.round // 33, limit - run.round)):
            run.advance()
        error = case.error(run.theta())
    return run.round, error
