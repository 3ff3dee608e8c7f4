"""A round of 100,000 devices, each solved alone, against the speed at which memory is copied."""

import time

import numpy as np
from cases import Case, regions

from fedadmm.studies.simulation import graphs

SIDE, PULL = 316, 0.5


def bandwidth() -> None:
    size = SIDE * SIDE
    case = Case("grid", regions(SIDE), graphs.grid(SIDE**2), lam=PULL / size)
    run, times = case.start(tol=0.0, joint=False), []
    while run.round < 100:
        began = time.perf_counter()
        run.advance()
        times.append(time.perf_counter() - began)
    median, moved, copy = np.median(times), _bytes(case), _copy_rate()
    print("| Median round | Mean round | Bytes moved | Rate, against a copy |\n|--:|--:|--:|--:|")
    print(
        f"| {1e3 * median:.1f} ms | {1e3 * np.mean(times):.1f} ms | "
        f"{moved / 1e6:.0f} MB | {moved / median / copy:.0%} of {copy / 1e9:.0f} GB/s |"
    )


def _bytes(case: Case) -> int:
    """What a round must read plus what it must write, each array once for each pass over it."""
    size, edges, p = case.graph.size, len(case.graph.edges), case.rows.x.shape[1]
    inverses = p * (p + 1) // 2
    vectors = 7 * p  # the node step reads three and writes θ; the sweep reads θ, and sums rhs
    messages = 2 * 2 * p + 6  # read and written; and the ends, ρ, weight and kept prox
    return 8 * (size * (inverses + vectors) + edges * messages)


def _copy_rate() -> float:
    """Bytes read plus bytes written per second, on arrays too large for any cache."""
    source, target, times = np.ones(2**25), np.zeros(2**25), []
    for _ in range(5):
        began = time.perf_counter()
        np.copyto(target, source)
        times.append(time.perf_counter() - began)
    return 2 * source.nbytes / min(times)
