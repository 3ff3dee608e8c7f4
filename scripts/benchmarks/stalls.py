"""Time to the tolerance when each of 8 ranks stalls for 30 ms in a random tenth of its rounds."""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from fedadmm.errors import Notes
from fedadmm.methods.dispatch import fit
from fedadmm.model.estimate import Status
from fedadmm.network.launch import run_on_every_rank
from fedadmm.network.world import World
from fedadmm.options.fit import FitOptions
from fedadmm.studies.simulation.simulate import simulate

RANKS, STALL_SECONDS, CHANCE, REPEATS = 8, 0.03, 0.1, 3
CLIQUES = {"devices": 40, "rows": 100, "predictors": 10}
GRID = {"devices": 400, "topology": "grid", "clusters": 4, "rows": 20, "predictors": 5}
CASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "40 devices in cliques, `saga`": (CLIQUES, {"lam": 0.001, "solver": "saga"}),
    "the same, `exact --rho 0.1`": (CLIQUES, {"lam": 0.001, "rho": 0.1}),
    "the same, `exact`": (CLIQUES, {"lam": 0.001}),
    "a grid of 400, `exact`": (GRID, {"lam": 0.00075}),
}


def stalls() -> None:
    mpirun = Path(sys.executable).with_name("mpirun")
    version = subprocess.run([mpirun, "--version"], capture_output=True, text=True).stdout
    flags = ["--oversubscribe", "--allow-run-as-root"] * ("Open" in version)
    subprocess.run([mpirun, *flags, "-n", str(RANKS), sys.executable, __file__], check=True)


def _table(world: World) -> int:
    lines = ["| Problem | Lock-step | Asynchronous | Times sooner |", "|---|--:|--:|--:|"]
    for label, case in CASES.items():
        medians = [
            np.median([_timed(world, *case, asynchronous, seed) for seed in range(REPEATS)], axis=0)
            for asynchronous in (False, True)
        ]
        cells = " | ".join(f"{seconds:.1f} s, {rounds:,.0f} rounds" for seconds, rounds in medians)
        lines.append(f"| {label} | {cells} | {medians[0][0] / medians[1][0]:.1f} |")
    if world.is_root:
        print(*lines, sep="\n")
    return 0


def _timed(
    world: World, scenario: dict[str, Any], options: dict[str, Any], asynchronous: bool, seed: int
) -> tuple[float, int]:
    rng = np.random.default_rng([seed, world.rank])

    def stall(state: object) -> None:
        if rng.random() < CHANCE:
            time.sleep(STALL_SECONDS)

    data = simulate(**scenario, seed=seed).federation(world)
    world.max(0)
    result = fit(data, FitOptions(**options, asynchronous=asynchronous, callback=stall), Notes())
    assert result.estimate.status == Status.CONVERGED
    return result.seconds, result.estimate.rounds


if __name__ == "__main__":
    sys.exit(run_on_every_rank(_table))
