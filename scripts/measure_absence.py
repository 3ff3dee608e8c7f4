"""Print the table of docs/absence.md: the distance to the minimiser, by solver and absence."""

import numpy as np

from fedadmm.errors import Notes
from fedadmm.methods.dispatch import fit
from fedadmm.network.world import World
from fedadmm.options.fit import FitOptions
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.studies.simulation.simulate import simulate

SEEDS, ROUNDS = range(5), (100, 1000, 2000, 10_000)
IDLE = {"availability": np.linspace(0.2, 0.9, 20)}
OFFLINE = IDLE | {"absence": "offline"}
RUNS = [
    ("sgd", "none", {}),
    ("sgd", "idle, π known", IDLE),
    ("sgd", "idle, π estimated", IDLE | {"ipw": "estimated"}),
    ("sgd", "idle, `--ipw off`", IDLE | {"ipw": "off"}),
    ("sgd", "idle, `--burst 20`", IDLE | {"burst": 20}),
    ("sgd", "offline", OFFLINE),
    ("saga", "none", {}),
    ("saga", "idle", IDLE),
    ("saga", "idle, `--burst 20`", IDLE | {"burst": 20}),
    ("saga", "offline", OFFLINE),
    ("saga", "offline, `--burst 20`", OFFLINE | {"burst": 20}),
    ("saga", "`--message-loss 0.3`", {"message_loss": 0.3}),
    ("exact", "offline", OFFLINE),
]


def distances(seed, solver, absence):
    federation = simulate(devices=20, rows=100, predictors=10, seed=seed).federation(World())
    model, found = {"lam": 0.0025, "intercept": "none", "seed": seed}, []
    minimiser = fit(federation, FitOptions(tol=1e-13, **model), Notes()).estimate.theta

    def watch(run):
        if run.round in ROUNDS:
            found.append(np.square(run.theta() - minimiser).sum(axis=1).mean())

    options = FitOptions(solver=solver, rounds=max(ROUNDS), tol=0.0, **model, **absence)
    fit(federation, options, Notes(), [watch], side=read_side_inputs(federation, options, Notes()))
    return found


if __name__ == "__main__":
    print("| Solver | Absence | Round " + " | ".join(f"{t:,}" for t in ROUNDS) + " |")
    print("|---" * (2 + len(ROUNDS)) + "|")
    for solver, label, absence in RUNS:
        worst = np.max([distances(seed, solver, absence) for seed in SEEDS], axis=0)
        cells = (f"{value:.1e}" if value > 1e-20 else "< 1e-20" for value in worst)
        print(f"| `{solver}` | {label} | {' | '.join(cells)} |", flush=True)
