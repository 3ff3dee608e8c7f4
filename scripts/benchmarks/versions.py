"""Time fits beside another built version: ``python scripts/benchmarks/versions.py CHECKOUT [DIR]``.

The problems are those of the race, whose real data are in DIR, and three draws of a large grid.
Both versions fit at the default tolerance. They take turns, and the best time of each counts.
"""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

from cases import Case, cases, grids

TURNS = 3
FIT = """
import json, pickle, sys, time
from fedadmm import NetworkFusion
options, X, y, devices, graph = pickle.load(sys.stdin.buffer)
seconds = []
while len(seconds) < 2 or sum(seconds[1:]) < 0.5:
    began = time.perf_counter()
    fit = NetworkFusion(**options).fit(X, y, devices=devices, graph=graph)
    seconds.append(time.perf_counter() - began)
print(json.dumps([min(seconds), fit.n_iter_, fit.objective_]))
"""


def timed(checkout: Path, case: Case) -> Any:
    """Seconds, rounds and the objective."""
    rows, env = case.rows, os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    y = None if case.model == "mean" else rows.y
    given = pickle.dumps((case.options, rows.x, y, rows.device, case.graph.edges))
    command = [sys.executable, "-W", "ignore", "-c", FIT]
    return json.loads(subprocess.check_output(command, input=given, cwd=checkout, env=env))


def main(other: Path, data: Path | None = None) -> None:
    print("| Problem | fedadmm | Rounds | Other version | Rounds | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    both = Path(__file__).resolve().parents[2], other
    for case in (*grids(), *cases(data)):
        turns = [[timed(checkout, case) for checkout in both] for _ in range(TURNS)]
        ours, theirs = map(min, zip(*turns, strict=True))
        assert abs(ours[2] / theirs[2] - 1) < 1e-8, case.label
        cells = " | ".join(f"{1e3 * one[0]:,.1f} ms | {one[1]:,}" for one in (ours, theirs))
        print(f"| {case.label} | {cells} | {theirs[0] / ours[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
