"""Quantile regression, against CVXPY and scikit-learn."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.linear_model import QuantileRegressor

from fedadmm import GlobalModel, LocalModels
from fedadmm.model.quantile import Quantile, QuantileRisks
from fedadmm.model.rows import Rows
from tests.model.support import draw, least


@pytest.mark.parametrize(
    "options",
    [
        {"lam": 0.0},
        {"lam": 0.01, "quantile": 0.9},
        {"lam": 10.0, "quantile": 0.25},
        {"lam": 0.005, "penalty": "l1", "l1": 0.03},
        {"lam": 0.05, "penalty": "squared", "ridge": 0.1, "quantile": 0.05},
    ],
)
@pytest.mark.parametrize("tied", [False, True])
def test_the_minimum_is_that_of_cvxpy(options, tied):
    study = draw("quantile", sizes=(70, 2, 90, 50, 1, 80))
    weight = np.random.default_rng(1).uniform(0.5, 2, len(study.y))
    if tied:  # many rows are equal, and many more than p lie on the fitted plane
        study.x, study.y, weight = np.rint(study.x / [1, 40]), np.rint(study.y), None
    fit = study.fit(weight=weight, **options)
    assert fit.status_ == "converged"
    assert fit.objective_ == pytest.approx(least(study, weight=weight, **options)[0], rel=1e-6)


def test_the_local_and_global_fits_are_those_of_scikit_learn():
    study, peer = draw("quantile"), QuantileRegressor(quantile=0.31, alpha=0)
    fit = study.fit(GlobalModel, quantile=0.31)
    np.testing.assert_allclose(fit.coef_[0], peer.fit(study.x, study.y).coef_, atol=1e-6)
    for u, found in enumerate(study.fit(LocalModels, quantile=0.31).coef_):
        own = study.site == u
        np.testing.assert_allclose(found, peer.fit(study.x[own], study.y[own]).coef_, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Device 2", "ignore:Some responses")
def test_the_units_of_the_response_and_an_outlier_do_not_matter():
    study = draw("quantile")
    study.y[0] = 50
    expected = study.fit(lam=0.01).coef_
    study.y[0] = 1e9
    np.testing.assert_allclose(study.fit(lam=0.01).coef_, expected, atol=1e-5)
    study.y = study.y * 1e-6
    np.testing.assert_allclose(study.fit(lam=0.01).coef_ * 1e6, expected, atol=1e-5)


@pytest.mark.parametrize("tau", [0.5, 0.9])
def test_the_stand_in_curvature_is_the_density_of_the_noise(tau):
    y = np.random.default_rng(0).normal(0, 3, 20_000)
    rows = Rows(np.arange(0, 20_001, 500), np.ones((20_000, 1)), y)
    hessians = QuantileRisks(rows, Quantile(tau, 2.0)).hessians(np.full((40, 1), 3 * norm.ppf(tau)))
    assert hessians.mean() == pytest.approx(norm.pdf(norm.ppf(tau)) / 3, rel=0.08)
