"""Fits on ranks that really stall: ``python stragglers.py NAME...`` under mpirun."""

import sys
import time

import numpy as np

from fedadmm.errors import Notes, RunError
from fedadmm.methods.dispatch import fit
from fedadmm.network.launch import run_on_every_rank
from fedadmm.network.mailbox import WINDOW
from fedadmm.options.fit import FitOptions
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.studies.simulation.simulate import simulate

SCENARIO = {"devices": 9, "clusters": 3, "rows": 40, "predictors": 3, "corruption": 0.3}
CASES = [
    {"solver": "exact"},
    {"solver": "saga"},
    {"solver": "exact", "model": "logistic", "penalty": "l1", "l1": 0.02, "ridge": 0.01},
    {"solver": "saga", "availability": 0.7, "absence": "offline"},
]


def fitted(world, scenario, **options):
    data = simulate(**scenario, model=options.get("model")).federation(world)
    options, notes = FitOptions(**options), Notes()
    return fit(data, options, notes, side=read_side_inputs(data, options, notes))


def minimiser(world):
    rng = np.random.default_rng(world.rank)

    def stall(state):
        if rng.random() < 0.03:
            time.sleep(0.01)

    # The second graph has fewer devices than there are ranks, and the third has no edges.
    graphs = SCENARIO | {"devices": 3, "clusters": 1}, SCENARIO | {"clusters": 9, "corruption": 0}
    for scenario, case in [(SCENARIO, case) for case in CASES] + [(one, {}) for one in graphs]:
        options = case | {"lam": 0.01}
        found = fitted(world, scenario, **options, asynchronous=True, callback=stall)
        expected = fitted(world, scenario, **options)
        assert found.estimate.status == "converged", case
        np.testing.assert_allclose(found.coefficients, expected.coefficients, atol=1e-6)


def uneven_sgd(world):
    """All devices fuse, so the answer is the pooled fit, which weights by speed would move."""
    scenario, rounds = {"devices": 4, "clusters": 4, "rows": 40, "predictors": 2}, []
    scenario |= {"topology": "complete"}

    def lag(state):
        rounds.append(state.round)
        if world.rank == 1:
            time.sleep(0.008)

    options = {"lam": 10.0, "intercept": "none", "solver": "sgd", "rounds": 500}
    found = fitted(world, scenario, **options, asynchronous=True, callback=lag)
    speeds = np.array(world.allgather(len(rounds)))
    if world.is_root:
        rows = simulate(**scenario).rows
        root = np.sqrt(speeds[rows.device])
        pooled = np.linalg.lstsq(rows.x, rows.y, rcond=None)[0]
        biased = np.linalg.lstsq(rows.x * root[:, None], rows.y * root, rcond=None)[0]
        assert np.delete(speeds, 1).min() > 1.3 * speeds[1]
        error = np.linalg.norm(found.coefficients - pooled, axis=1).max()
        assert error < np.linalg.norm(biased - pooled) / 2
        assert found.estimate.device_columns["late"].argmax() == 1


def unread_mail(world):
    other = 1 - world.rank
    mailbox = world.mailbox({other: 3})
    if world.is_root:
        posted = [mailbox.post(other, np.full(3, float(k))) for k in range(1000)]
        assert WINDOW <= sum(posted) <= WINDOW + 1  # the other rank is ready for one
    world.max(0)
    if not world.is_root:
        heard = []
        world.wait_until(lambda: heard.extend(mailbox.collect()) or len(heard) >= WINDOW)
        assert [message[0] for _, message in heard[:WINDOW]] == list(range(WINDOW))
    mailbox.close()


def stopped(world):
    options = {"lam": 0.01, "solver": "sgd", "asynchronous": True}
    found = fitted(world, SCENARIO, **options, callback=lambda state: world.rank == 1)
    assert found.estimate.status == "stopped"


def failing(world):
    def fail(state):
        if world.rank == 1 and state.round == 30:
            raise RunError("gave up in round 30")

    fitted(world, SCENARIO, lam=0.01, solver="sgd", asynchronous=True, callback=fail)


def diverging(world):
    fitted(world, SCENARIO, lam=0.01, solver="saga", rho=1e-6, step=1e6, asynchronous=True)


if __name__ == "__main__":

    def named_jobs(world):
        for name in sys.argv[1:]:
            globals()[name](world)
        return 0

    sys.exit(run_on_every_rank(named_jobs))
