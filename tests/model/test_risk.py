"""A user's Risk: against CVXPY, and against the built-in model that it imitates."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fedadmm import (
    FedAvg,
    FedKNN,
    GlobalModel,
    InputError,
    LocalModels,
    MixedModel,
    NetworkFusion,
    Risk,
)
from fedadmm.problem.scaling import Scaling
from tests.model.test_extending import page  # noqa: F401

rng = np.random.default_rng(1)
SITE, CHAIN = rng.permutation(np.repeat(np.arange(4), 30)), [(0, 1), (1, 2), (2, 3)]
X = rng.normal(size=(120, 2)) @ [[1, 0.9], [0, 0.3]]  # collinear, so that the solver rotates
Y = X[:, 0] * np.where(SITE < 2, 1, -1) + rng.normal(size=120)


class Squares(Risk):
    def size(self, predictors):
        return predictors

    def value(self, theta, X, y, weight=1):
        return np.mean(weight * (X @ theta - y) ** 2) / 2

    def gradient(self, theta, X, y, weight=1):
        return weight * (X @ theta - y) @ X / len(y)

    def predict(self, theta, X):
        return X @ theta


class Complete(Squares):
    minibatches = True

    def hessian(self, theta, X, y):
        return X.T @ X / len(y)


def fit(estimator, **more):
    return estimator.fit(X, Y, devices=SITE, graph=CHAIN, **more)


def test_the_manuals_risk_with_only_a_value_and_a_gradient_matches_cvxpy(page):  # noqa: F811
    theta = cp.Variable((8, 4))
    design = np.column_stack([-np.ones(800), -page["X"], page["y"]])
    residuals = cp.sum(cp.multiply(design, theta[page["site"]]), 1)
    risk = cp.sum_squares(residuals) / 1600 - cp.sum(cp.log(theta[:, -1])) / 8
    problem = cp.Problem(cp.Minimize(risk + 0.01 * cp.sum(cp.norm(cp.diff(theta), axis=1))))
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    assert page["normal"].status_ == "converged"
    assert page["normal"].objective_ == pytest.approx(problem.value, abs=1e-8)
    assert_allclose(page["normal"].coef_, theta.value, atol=2e-5)


@pytest.mark.filterwarnings("ignore:FedAvg's objective")
@pytest.mark.parametrize(
    ("kind", "risk", "options"),
    [
        (NetworkFusion, Squares(), {"lam": 0.02, "ridge": 0.1, "l1": 0.05}),
        (NetworkFusion, Complete(), {"lam": 0.02}),
        (NetworkFusion, Complete(), {"lam": 0.02, "solver": "sgd", "rounds": 30, "batch_size": 5}),
        (LocalModels, Squares(), {"ridge": "auto"}),
        (GlobalModel, Squares(), {}),
        (MixedModel, Squares(), {"shrink_slopes": 1.0}),
        (FedAvg, Complete(), {"rounds": 20, "batch_size": 5, "step": 0.1}),
        (FedKNN, Squares(), {"neighbors": 2}),
    ],
)
def test_a_risk_gives_what_the_built_in_model_does(kind, risk, options):
    own = fit(kind(model=risk, **options))
    built_in = fit(kind(intercept="none", standardize=False, **options))
    assert_allclose(own.coef_, built_in.coef_, atol=1e-6)
    assert_allclose(own.predict(X, devices=SITE), built_in.predict(X, devices=SITE), atol=1e-5)


def test_row_weights_reach_a_risk():
    weights = np.arange(120) % 3 + 1.0
    own = fit(NetworkFusion(model=Squares(), lam=0.02), sample_weight=weights)
    plain = NetworkFusion(lam=0.02, intercept="none", standardize=False)
    assert_allclose(own.coef_, fit(plain, sample_weight=weights).coef_, atol=1e-6)


def test_lambda_is_tuned_on_a_risks_held_out_values():
    found = fit(NetworkFusion(model=Squares(), penalty="l2", ridge=0, pull=0, folds=2))
    assert_allclose(found.coef_ @ [1, 0.9], [1, 1, -1, -1], atol=0.5)


class Unstarted(Squares):
    def value(self, theta, X, y):
        return -np.log(theta).sum()


class Misshapen(Squares):
    def gradient(self, theta, X, y):
        return X


@pytest.mark.parametrize(
    ("estimator", "more", "message"),
    [
        (NetworkFusion(model=Squares(), lam=1, availability=0.5), {}, "saga.* loss for each row"),
        (NetworkFusion(model=Squares(), lam=1, solver="sgd"), {}, "minibatches = True"),
        (NetworkFusion(model=Squares(), lam=1, refit=True), {}, "--refit needs"),
        (NetworkFusion(model=Squares(), lam=1, select_edges=0.05), {}, "--select-edges needs"),
        (FedKNN(model=Squares(), neighbors="lepski"), {}, "lepski needs"),
        (NetworkFusion(model=Squares(), lam=1), {"offset": Y}, r"take \(theta, X, y, offset\)"),
        (NetworkFusion(model=Unstarted(), lam=1), {}, "not finite at its start, on 0, 1"),
        (NetworkFusion(model=Misshapen(), lam=1), {}, r"gradient gave the shape \(30, 2\)"),
    ],
)
def test_what_a_risk_cannot_do_is_refused(estimator, more, message):
    with pytest.raises(InputError, match=message):
        fit(estimator, **more)


def test_each_block_of_coefficients_predicts_alike_in_both_units():
    scaling, theta = Scaling(np.array([1.0, -2]), np.array([3.0, 0.5]), True), X[:6].reshape(2, 6)
    plain = np.column_stack([np.ones(120), X])
    blocks = scaling.user_units(theta).reshape(4, 3)
    assert_allclose(plain @ blocks.T, scaling.design(X) @ theta.reshape(4, 3).T, atol=1e-12)
