"""The multinomial model, against CVXPY and scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from fedadmm import InputError, LocalModels
from tests.model.support import draw, least


@pytest.mark.parametrize(
    "options",
    [
        {"lam": 0.01},
        {"lam": 0.003, "penalty": "l1", "ridge": 0.05},
        {"lam": 0.05, "penalty": "squared", "l1": 0.02},
    ],
)
def test_the_minimum_is_that_of_cvxpy(options):
    study = draw("multinomial", sizes=(30, 25, 40, 20, 35, 30))
    weight = np.random.default_rng(1).uniform(0.5, 2, len(study.y))
    fit = study.fit(weight=weight, **options)
    assert fit.status_ == "converged"
    assert fit.objective_ == pytest.approx(least(study, weight=weight, **options)[0], rel=1e-7)
    assert (fit.coef_.shape, fit.intercept_.shape) == ((6, 3, 2), (6, 3))
    assert np.abs(fit.coef_.sum(axis=1)).max() + np.abs(fit.intercept_.sum(axis=1)).max() < 1e-12


@pytest.mark.parametrize("lam", [0.0, 100.0])
def test_both_ends_are_those_of_scikit_learn(lam):
    study = draw("multinomial")
    fit = study.fit(lam=lam, weighting="sample")
    assert list(fit.classes_) == ["ant", "bee", "cat"]
    for u in range(6):
        own = (study.site == u) | (lam > 0)
        x, y, at = study.x[own], study.y[own], {"devices": np.full(own.sum(), u)}
        peer = LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-10).fit(x, y)
        np.testing.assert_allclose(fit.coef_[u], peer.coef_, atol=1e-5)
        np.testing.assert_allclose(fit.predict_proba(x, **at), peer.predict_proba(x), atol=1e-6)
        assert np.array_equal(fit.predict(x, **at), peer.predict(x))
        assert fit.score(x, y, **at) == peer.score(x, y)


def test_a_device_may_lack_classes_if_something_holds_it():
    study = draw("multinomial", sizes=(30, 25, 40, 20, 35, 30))
    study.y[study.site == 1] = "bee"
    study.y[(study.site == 4) & (study.y == "cat")] = "ant"
    assert study.fit(lam=0.01).objective_ == pytest.approx(least(study, 0.01)[0], rel=1e-7)
    for fit in (study.fit(), study.fit(LocalModels, ridge="auto")):
        assert set(fit.predict(study.x[study.site == 1], devices=[1] * 25)) == {"bee"}
    with pytest.raises(InputError, match=r"devices 1.+4.+never of some class.+--pull"):
        study.fit(lam=0.0)


def test_a_column_is_freed_or_shared_in_every_class():
    fit = draw("multinomial").fit(lam=100.0, free_columns="x1")
    spread = np.ptp(fit.coef_, axis=0)
    assert spread[:, 0].max() < 1e-9 < 1e-3 < spread[:, 1].min()
