"""A fifth of the devices send nonsense, under the default fit."""

import warnings

import numpy as np
import pytest

from fedadmm import Channel, NetworkFusion
from fedadmm.studies.simulation.simulate import simulate
from tests import launch

BAD = [1, 6, 12, 17]
LIES = {
    "a constant": lambda messages: 10.0,
    "a near constant": lambda messages: 1.0,
    "noise": lambda messages: messages.normal(messages.values.shape[1]),
    "flipped signs": lambda messages: -messages.values,
    "nan": lambda messages: np.nan,
    "a huge number": lambda messages: 1e300,
}
PROBLEMS = {
    "clusters": {"topology": "complete"},
    "ring": {"topology": "ring", "model": "logistic", "rows": 150},
    "smooth": {"topology": "grid", "pattern": "smooth", "devices": 36},
}


class Lying(Channel):
    def __init__(self, lie):
        self.lie = LIES.get(lie, lambda messages: messages.values)

    def transmit(self, messages):
        bad = np.isin(messages.sender, BAD)[:, None]
        messages.values = np.where(bad, self.lie(messages), messages.values)


def fit(problem, comm=None, **settings):
    """The honest devices' error, the warnings, and the estimator."""
    sizes = {"clusters": 2, "rows": 50, "predictors": 5, "seed": 5}
    drawn = simulate(**sizes | PROBLEMS[problem])
    rows, fitted = drawn.rows, NetworkFusion(model=drawn.scenario.model, **settings)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted.fit(rows.x, rows.y, devices=rows.device, graph=drawn.graph.edges, comm=comm)
    errors = np.square(fitted.coef_ - drawn.truth).sum(axis=1) + fitted.intercept_**2
    return np.delete(errors, BAD).mean(), " ".join(str(one.message) for one in caught), fitted


@pytest.mark.parametrize("problem", PROBLEMS)
def test_the_honest_do_better_than_alone_and_the_senders_are_named(problem):
    alone = fit(problem, lam=0)[0]
    for lie in LIES:
        error, said, _ = fit(problem, channel=Lying(lie), rounds=150)
        assert error < 0.6 * alone, lie
        assert "came from: 1, 6, 12, 17." in said, lie


@pytest.mark.parametrize("problem", PROBLEMS)
def test_an_honest_channel_is_believed(problem):
    error, said, fitted = fit(problem, channel=Lying(None))
    assert fitted.status_ == "converged" and not said
    assert error == pytest.approx(fit(problem)[0], rel=1e-4)


def test_at_a_given_lam_an_absurd_message_is_lost():
    error, said, _ = fit("clusters", lam=5e-4, channel=Lying("nan"), rounds=100)
    assert error < fit("clusters", lam=0)[0] and "came from: 1, 6, 12, 17." in said


def test_the_default_lam_is_little_more_than_it_takes_to_fuse():
    fitted = fit("clusters")[2]
    assert fitted.clusters_.max() == 1
    assert fit("clusters", structure="clusters", lam=fitted.lam_ / 5)[2].clusters_.max() > 1


def test_ranks_reject_the_same_messages():
    script = (
        "from mpi4py import MPI; from tests.admm.test_bad_senders import *\n"
        "a, b = (fit('smooth', comm, channel=Lying('flipped signs'), rounds=150)"
        " for comm in (None, MPI.COMM_WORLD))\n"
        "assert abs(a[0] - b[0]) < 1e-6 and (MPI.COMM_WORLD.rank or '1, 6, 12, 17.' in b[1])"
    )
    launch.python("-m", "mpi4py", "-c", script, ranks=2)
