"""The dropout and convergence studies measure what they say."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

from fedadmm.errors import Notes
from fedadmm.model.side_inputs import Reference
from fedadmm.studies.experiment import tuned
from fedadmm.studies.results import log_slope
from tests.studies.support import measured, shipped

SMALL = {"devices": 10, "predictors": 4, "lam": 0.004, "standardize": False}


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_tuned_descent_approaches_cvxpys_minimiser(penalty):
    study = shipped("convergence", penalty=penalty, rounds=300, ridge=0.1, **SMALL)
    fit = study.fit(study.fits[0], 1, Notes())
    rows, theta = fit.task.rows, cp.Variable((10, 4))
    losses = [cp.sum_squares(rows.x[rows.of(u)] @ theta[u] - rows.y[rows.of(u)]) for u in range(10)]
    gaps = [cp.norm(theta[u] - theta[v], int(penalty[1])) for u, v in fit.task.graph.edges]
    total = sum(losses) / 2000 + 0.005 * cp.sum_squares(theta) + 0.004 * sum(gaps)
    cp.Problem(cp.Minimize(total)).solve(cp.CLARABEL)
    side = replace(fit.side, reference=Reference(None, theta.value))
    assert list(tuned(fit._replace(side=side), "subgradient"))[-1]["distance"] < 1e-5


@pytest.fixture(scope="module")
def dropout():
    return measured(shipped("dropout", availability=0.2, rounds=2000, **SMALL), range(2))


def test_weighting_removes_the_bias_and_saga_arrives(dropout):
    def last(arm):
        return dropout.where(arm=arm, round=2000).mean("distance").value

    assert last("sgd, unweighted") > 5 * max(last("sgd, known π"), last("sgd, estimated π"))
    assert last("sgd, all at π_min") > last("sgd, known π")
    assert max(last("saga"), last("saga, offline"), last("exact, offline")) < 1e-9
    rounds, distances = dropout.where(arm="sgd, known π").curves("round", "distance")
    assert -1.6 < log_slope(rounds[rounds >= 200], distances[:, rounds >= 200]).value < -0.7


def test_an_offline_edge_sends_only_when_both_its_ends_are_present(dropout):
    idle, offline = (
        dropout.where(arm=arm, round=2000).mean("edge_bytes").value
        for arm in ("sgd, known π", "sgd, offline")
    )
    assert offline / idle == pytest.approx(np.linspace(0.2, 1, 10).mean() ** 2, abs=0.1)


def test_in_the_race_fedavg_has_a_curve_and_one_model_suits_only_the_large_lam():
    race = measured(shipped("race", devices=10, predictors=3, rounds=100, lam=[0.003, 0.2]), [0])
    for arm in ("FedAvg", "gradient tracking"):
        apart, alike = (race.where(arm=arm, lam=lam).rows for lam in (0.003, 0.2))
        assert alike[-1]["distance"] < apart[-1]["distance"] / 10
    rounds, sent = race.where(arm="FedAvg", lam=0.2).curves("round", "edge_bytes")
    assert len(rounds) == 18
    assert sent[0, -1] == pytest.approx(100 * 0.6 * 10 * 2 * 3 * 8, rel=0.1)


def test_joined_centres_beat_both_extremes_at_a_middling_weight():
    study = shipped("centres", signal=0.15, centre_weight=[0.2, 50])
    errors = measured(study, range(4)).split("arm", "centre_weight")
    joined, heavy, alone, one = (own.mean("error").value for own in errors.values())
    assert joined < 0.85 * min(alone, one)
    assert heavy == pytest.approx(one, rel=1e-5)
