"""Under mpirun with three ranks, of which one has no device: fit by every method."""

import pickle
import sys
from pathlib import Path

import numpy as np

from fedadmm import Risk
from fedadmm.errors import Notes
from fedadmm.methods.dispatch import fit
from fedadmm.network.federation import Federation
from fedadmm.network.launch import run_on_every_rank
from fedadmm.options.fit import FitOptions
from fedadmm.problem.prepare import prepare
from fedadmm.problem.task import once_per_task
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.studies.simulation.simulate import simulate

EVERY_MODEL = [
    {"method": "local", "ridge": "auto", "folds": 2},
    {"method": "fedavg", "availability": 0.6, "batch_size": 5, "rounds": 20},
    {"method": "weighted", "weights": np.random.default_rng(0).dirichlet(np.ones(4), 4)},
    {"method": "knn", "ranking": "estimated", "neighbors": 2, "diagnostics": True},
    *({"method": "knn", "neighbors": m, "folds": 2} for m in (3, "auto", "lepski", "formula")),
]
CASES = {
    "linear": [*EVERY_MODEL, {"method": "mixed", "ridge": "auto", "folds": 2}],
    "logistic": [
        *EVERY_MODEL,
        {"method": "global", "ridge": "auto", "folds": 2},
        {"method": "mixed"},
    ],
}


class Squares(Risk):
    def size(self, predictors):
        return predictors

    def value(self, theta, X, y):
        return np.mean((X @ theta - y) ** 2) / 2

    def gradient(self, theta, X, y):
        return (X @ theta - y) @ X / len(y)


def divided(world, model):
    chain = {"devices": 4, "topology": "chain", "pattern": "smooth", "size_spread": 0.3}
    made = simulate(model=model, rows=80, predictors=2, **chain)
    made.rows.x[:, 1] += made.rows.x[:, 0]  # collinear, so that the solver rotates
    owner = np.array([2, 0, 2, 2]) % world.size
    rows = made.rows.keeping_devices(owner == world.rank)
    return Federation(world, made.graph, owner, rows, made.features)


def every_method(world):
    for model, cases in CASES.items():
        data = divided(world, model)
        for case in cases:
            options, notes = FitOptions(model=model, **case), Notes()
            result = fit(data, options, notes, side=read_side_inputs(data, options, notes))
            yield result.coefficients, result.notes.warnings


def job(world):
    data = divided(world, "linear")
    plain = FitOptions(lam=0.02, intercept="none", standardize=False)
    calls, task = [], prepare(data, plain, Notes())

    @once_per_task
    def ranks(task, key):
        calls.append(key)
        return int(task.world.sum(1))

    found = {
        "methods": list(every_method(world)),
        "own risk": fit(data, FitOptions(lam=0.02, model=Squares()), Notes()).coefficients,
        "built-in": fit(data, plain, Notes()).coefficients,
        "sums": world.gather(([ranks(task, key) for key in (0, 0, world.rank == 0)], len(calls))),
    }
    if world.is_root:
        Path(sys.argv[1]).write_bytes(pickle.dumps(found))
    return 0


if __name__ == "__main__":
    sys.exit(run_on_every_rank(job))
