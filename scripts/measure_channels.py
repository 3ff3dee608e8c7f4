"""Print the table of docs/experiments.md: rounds and bytes to a squared distance of 1e-10."""

import numpy as np

from fedadmm.errors import Notes
from fedadmm.methods.dispatch import fit
from fedadmm.network.world import World
from fedadmm.options.fit import FitOptions
from fedadmm.studies.simulation.simulate import simulate

SEEDS, DISTANCE = range(5), 1e-10
RUNS = [
    ("exact", {}),
    ("exact", {"one_way_loss": 0.3}),
    ("exact", {"delay": 10}),
    ("exact", {"compress_bits": 4}),
    ("exact", {"compress_bits": 2}),
    ("exact", {"delay": 10, "one_way_loss": 0.3, "compress_bits": 4}),
    ("primal-dual", {}),
    ("saga", {}),
    ("saga", {"delay": 10}),
    ("saga", {"compress_bits": 4}),
    ("saga", {"local_steps": 5}),
]


def cost(seed, solver, how):
    federation = simulate(devices=20, rows=100, predictors=10, seed=seed).federation(World())
    model, found = {"lam": 0.0025, "intercept": "none", "seed": seed}, []
    minimiser = fit(federation, FitOptions(tol=1e-13, **model), Notes()).estimate.theta

    def watch(run):
        if np.square(run.theta() - minimiser).sum(axis=1).mean() <= DISTANCE:
            found.append((run.round, run.edge_bytes() / 1000))

    fit(federation, FitOptions(solver=solver, start="null", **model, **how), Notes(), [watch])
    return found[0]


if __name__ == "__main__":
    print("| Solver | With | Rounds | kB along edges |\n|---|---|--:|--:|")
    for solver, how in RUNS:
        rounds, size = np.max([cost(seed, solver, how) for seed in SEEDS], axis=0)
        flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in how.items())
        print(f"| `{solver}` | {flags and f'`{flags}`'} | {rounds:.0f} | {size:,.0f} |", flush=True)
