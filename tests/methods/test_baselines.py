"""The local, global and mixed models, and FedAvg."""

import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.base import clone
from statsmodels.regression.mixed_linear_model import MixedLMParams

from fedadmm import (
    FedAvg,
    GlobalModel,
    InputError,
    LocalModels,
    MixedModel,
    NetworkFusion,
    RunError,
)
from tests.methods.direct import FAMILIES, coefficients, draw, pooled


@pytest.mark.parametrize("model", FAMILIES)
def test_local_and_global_match_statsmodels(model):
    x, y, ids = draw(model)
    local = LocalModels(model=model).fit(x, y, devices=ids)
    assert_allclose(coefficients(local), [pooled(model, x, y, ids, w) for w in np.eye(7)], 1e-7)
    whole = sm.GLM(y, sm.add_constant(x), FAMILIES[model]).fit(tol=1e-13).params
    assert_allclose(coefficients(GlobalModel(model=model).fit(x, y, devices=ids)), [whole] * 7)


def test_the_linear_mixed_model_gives_statsmodels_predictions():
    x, y, ids = draw(devices=12, rows=20, drift=0.2)
    x = (x[:, 2:] - x[:, 2].mean()) / x[:, 2].std()
    design = sm.add_constant(x)
    diagonal = MixedLMParams.from_components(np.ones(2), np.eye(2))
    theirs = sm.MixedLM(y, design, ids, exog_re=design).fit(free=diagonal)
    first, others = theirs.scale / np.diag(theirs.cov_re) * 12 / len(y)
    ours = MixedModel(shrink_intercepts=first, shrink_slopes=others).fit(x, y, devices=ids)
    expected = theirs.fe_params + np.array([theirs.random_effects[k] for k in range(12)])
    assert_allclose(coefficients(ours), expected, atol=1e-7)


def test_the_logistic_mixed_model_matches_cvxpy():
    x, y, ids = draw("logistic", devices=4, rows=20)
    x, y[ids == 0] = (x - x.mean(axis=0)) / x.std(axis=0), 1
    fit = MixedModel(model="logistic", shrink_intercepts=0.02, shrink_slopes=0.3, ridge=0.05)
    mu, delta = cp.Variable((1, 4)), cp.Variable((4, 4))
    theta = np.ones((4, 1)) @ mu + delta
    eta = cp.sum(cp.multiply(sm.add_constant(x), theta[ids]), axis=1)
    value = cp.mean(cp.logistic(eta) - cp.multiply(y, eta)) + 0.025 * cp.sum_squares(mu[0, 1:])
    value += (0.02 * cp.sum_squares(delta[:, 0]) + 0.3 * cp.sum_squares(delta[:, 1:])) / 8
    least = cp.Problem(cp.Minimize(value)).solve("CLARABEL")
    assert_allclose(coefficients(fit.fit(x, y, devices=ids)), theta.value, atol=1e-3)
    assert fit.objective_ == pytest.approx(least, rel=1e-7)


def test_tuning_shrinks_the_slopes_that_devices_share_and_not_the_intercepts():
    x, y, ids = draw(devices=20, rows=20, drift=0)
    y, folded = y + 3 * np.sin(ids), MixedModel(folds=5)
    chosen, fit = folded.fit(x, y, devices=ids).settings_, MixedModel().fit(x, y, devices=ids)
    assert chosen["shrink_intercepts"] < 0.1
    assert chosen["shrink_slopes"] > 3
    assert np.corrcoef(fit.intercept_, np.sin(np.arange(20)))[0, 1] > 0.98
    assert fit.coef_.std(axis=0).mean() < 0.05
    assert_allclose(fit.coef_, NetworkFusion(structure="independent").fit(x, y, devices=ids).coef_)


@pytest.mark.parametrize("kind", [LocalModels, GlobalModel, MixedModel])
def test_tuned_fits_cope_with_separation_and_can_be_repeated(kind):
    x, _, ids = draw(rows=8)
    y = (x[:, 0] > 0) | (ids == 0)
    tuned = kind(model="logistic", ridge="auto", folds=5).fit(x, y, devices=ids)
    again = clone(tuned).set_params(**{n: tuned.settings_.get(n) for n in tuned.get_params()})
    assert_allclose(again.fit(x, y, devices=ids).coef_, tuned.coef_)
    search = tuned.tables_["search"]
    assert search["loss"][np.argmax(search["chosen"])] == pytest.approx(min(search["loss"]), 1e-4)


@pytest.mark.parametrize("kind", [LocalModels, GlobalModel, FedAvg])
def test_separation_without_a_ridge_is_refused(kind):
    x, _, ids = draw()
    with pytest.raises(InputError, match=r"no finite minimiser.*--ridge"):
        kind(model="logistic").fit(x, x[:, 0] > 0, devices=ids)


def test_a_round_of_fedavg_is_the_published_one():
    x, y, ids = draw()
    x, theta = (x - x.mean(axis=0)) / x.std(axis=0), np.zeros(3)
    for _ in range(2):
        models = np.tile(theta, (7, 1))
        for k in np.repeat(range(7), 3):
            own = x[ids == k]
            models[k] -= 0.1 * own.T @ (own @ models[k] - y[ids == k]) / len(own)
        theta = np.average(models, axis=0, weights=np.bincount(ids))
    with pytest.warns(UserWarning, match="above the .* of the exact pooled fit"):
        fit = FedAvg(intercept="none", step=0.1, local_steps=3, rounds=2).fit(x, y, devices=ids)
    assert_allclose(fit.coef_[0], theta)
    assert fit.tables_["trace"]["round"].tolist() == [1, 2]
    assert fit.objective_ == pytest.approx(np.mean((x @ theta - y) ** 2) / 2)


@pytest.mark.filterwarnings("ignore:FedAvg's objective")
@pytest.mark.parametrize(
    ("model", "settings", "within"),
    [
        ("linear", {"local_steps": 1}, 1e-7),
        ("logistic", {}, 2e-3),
        ("poisson", {}, 1e-2),
        ("linear", {"batch_size": 10}, 2e-2),
        ("linear", {"availability": np.linspace(0.2, 0.9, 7), "rounds": 3000}, 2e-2),
    ],
)
def test_fedavg_approaches_the_pooled_fit(model, settings, within):
    x, y, ids = draw(model, drift=0.2)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    fit = FedAvg(model=model, **settings).fit(x, y, devices=ids)
    assert_allclose(coefficients(fit)[0], pooled(model, x, y, ids, np.bincount(ids)), atol=within)
    present = np.mean(settings.get("availability", 1)) * 7
    assert fit.tables_["trace"]["present"].mean() == pytest.approx(present, rel=0.03)


def test_fedavg_reports_divergence():
    x, y, ids = draw()
    with pytest.raises(RunError, match="smaller --step"):
        FedAvg(step=5).fit(x, y, devices=ids)
