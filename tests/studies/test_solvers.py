"""The dropout and convergence studies measure what they say."""

import cvxpy as cp
import numpy as np
import pytest

from fedadmm.errors import Notes
from fedadmm.problem.objective import Objective
from fedadmm.studies.hindsight import Subgradient
from tests.studies.support import measured, shipped

SMALL = {"devices": 10, "predictors": 4, "lam": 0.004, "standardize": False}


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_the_minimiser_is_cvxpys_and_tuned_descent_approaches_it(penalty):
    fits = shipped("convergence", penalty=penalty, rounds=300, ridge=0.1, **SMALL).fits
    fit = fits.fit(fits.cells[0], 1, Notes())
    course = Subgradient(fit.task, Objective.of(fit.options), 100, 1)
    rows, theta = course.task.rows, cp.Variable((10, 4))
    losses = [cp.sum_squares(rows.x[rows.of(u)] @ theta[u] - rows.y[rows.of(u)]) for u in range(10)]
    gaps = [cp.norm(theta[u] - theta[v], int(penalty[1])) for u, v in course.task.graph.edges]
    total = sum(losses) / 2000 + 0.005 * cp.sum_squares(theta) + 0.004 * sum(gaps)
    cp.Problem(cp.Minimize(total)).solve(cp.CLARABEL)
    assert course.distance(theta.value) < 1e-7
    assert course.distance(theta.value + 0.5) == pytest.approx(1, rel=1e-3)
    assert list(course.tuned(300))[-1]["distance"] < 1e-5


@pytest.fixture(scope="module")
def dropout():
    return measured(shipped("dropout", availability=0.2, rounds=2000, **SMALL), range(2))


def test_weighting_removes_the_bias_and_saga_arrives(dropout):
    def last(arm):
        return dropout.where(arm=arm, round=2000).mean("distance").value

    assert last("sgd, unweighted") > 5 * max(last("sgd, known π"), last("sgd, estimated π"))
    assert last("sgd, all at π_min") > last("sgd, known π")
    assert max(last("saga"), last("saga, offline"), last("exact, offline")) < 1e-9
    assert -1.6 < dropout.where(arm="sgd, known π").slope("round", "distance", 200).value < -0.7


def test_an_offline_edge_sends_only_when_both_its_ends_are_present(dropout):
    idle, offline = (
        dropout.where(arm=arm, round=2000).mean("edge_bytes").value
        for arm in ("sgd, known π", "sgd, offline")
    )
    assert offline / idle == pytest.approx(np.linspace(0.2, 1, 10).mean() ** 2, abs=0.1)
