"""The refit against statsmodels, and what it refuses to tell."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from fedadmm import NetworkFusion
from fedadmm.errors import Notes
from fedadmm.inference.refit import refit
from fedadmm.network.world import World
from fedadmm.options.fit import FitOptions
from fedadmm.problem.prepare import prepare
from fedadmm.studies.simulation.simulate import simulate


def draw(model="linear", **scenario):
    scenario = {"devices": 6, "clusters": 2, "rows": 40, "predictors": 3} | scenario
    drawn = simulate(model=model, intercept=model != "mean", size_spread=0.3, **scenario)
    return changed(drawn, x=drawn.rows.x * [10, 1, 0.01] + [100, 0, 1])


def changed(drawn, **columns):
    return replace(drawn, rows=replace(drawn.rows, **columns))


def refitted(drawn, own_intercepts=False, confidence=0.95):
    task = prepare(drawn.federation(World()), FitOptions(model=drawn.scenario.model), Notes())
    ties = [(task.slopes | (not own_intercepts), drawn.clusters)]
    return SimpleNamespace(**refit(task, ties, confidence))


def first_cluster(drawn):
    return drawn.rows.keeping_devices(drawn.clusters == 0)


@pytest.mark.parametrize("own_intercepts", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_linear_errors_are_hc3s_or_else_the_models(own_intercepts, weighted):
    drawn = draw()
    if weighted:
        drawn = changed(drawn, weight=np.random.default_rng(0).uniform(1, 9, len(drawn.rows.y)))
    rows = first_cluster(drawn)
    ones = np.eye(3)[rows.device] if own_intercepts else np.ones(len(rows.y))
    model = sm.WLS(rows.y, np.c_[ones, rows.x], rows.weight if weighted else 1)
    theirs = model.fit(cov_type="HC3", use_t=True)
    errors = np.maximum(theirs.bse, model.fit().bse)
    t = stats.t(theirs.df_resid, theirs.params, errors)
    expected = np.column_stack(
        [theirs.params, errors, *t.interval(0.9), 2 * np.minimum(t.cdf(0), t.sf(0))]
    )
    found = refitted(drawn, own_intercepts, confidence=0.9)
    leverage = (np.linalg.qr(model.wexog)[0] ** 2).sum(axis=1)
    for u in range(3):
        if own_intercepts:  # which have only their own device's degrees of freedom
            t = stats.t(round((1 - leverage)[rows.device == u].sum()), *expected[u, :2])
            expected[u, 2:] = *t.interval(0.9), 2 * min(t.cdf(0), t.sf(0))
        ours = np.column_stack([column[u] for column in vars(found).values()])
        np.testing.assert_allclose(ours, expected[[u * own_intercepts, -3, -2, -1]], rtol=1e-6)


@pytest.mark.parametrize("select_edges", [False, True])
def test_a_shared_column_is_refitted_on_all_devices_that_stay_connected(select_edges):
    rng, device = np.random.default_rng(0), np.repeat(np.arange(6), 40)
    x, cluster = rng.normal(size=(240, 3)) + device[:, None] / 4, device // 3
    x -= x.mean(axis=0)  # a fused intercept is the value at the mean of the predictors
    y = x[:, 0] * (8 * cluster - 4) + x[:, 1] * device + x[:, 2] + rng.normal(size=240)
    model = NetworkFusion(
        lam=0.5, free_columns=["x1"], shared_columns=["x2"], select_edges=select_edges, refit=True
    ).fit(x, y, devices=device, graph=[(u, u + 1) for u in range(5)])
    assert model.clusters_.tolist() == [0, 0, 0, 1, 1, 1]
    component = cluster * select_edges
    owners = [cluster, cluster, device, component]
    columns = np.c_[np.ones(240), x]
    blocks = [np.eye(of.max() + 1)[of] * columns[:, [j]] for j, of in enumerate(owners)]
    theirs = sm.OLS(y, np.hstack(blocks)).fit(cov_type="HC3")
    at = np.add(np.column_stack(owners)[::40], [0, 2, 4, 10]).ravel()
    np.testing.assert_allclose(model.refit_["estimate"], theirs.params[at], rtol=1e-6)
    part, left = np.eye(component.max() + 1)[component], 1 - theirs.get_influence().hat_matrix_diag
    noise = part @ (theirs.resid**2 @ part / (left @ part))  # of each part of the graph
    errors = np.maximum(theirs.bse, np.sqrt(theirs.model.pinv_wexog**2 @ noise))
    np.testing.assert_allclose(model.refit_["std_error"], errors[at], rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "family"), [("logistic", sm.families.Binomial), ("poisson", sm.families.Poisson)]
)
def test_glm_errors_are_hc3s_or_else_the_models(model, family):
    drawn = draw(model, offsets=model == "poisson")
    rows, found = first_cluster(drawn), refitted(drawn)
    x = sm.add_constant(rows.x)
    theirs = sm.GLM(rows.y, x, family(), offset=rows.offset).fit(tol=1e-13)
    scaled = theirs.resid_response / (1 - theirs.get_hat_matrix_diag())
    errors = np.linalg.norm(x * scaled[:, None] @ theirs.cov_params(), axis=0)
    errors = np.maximum(errors, theirs.bse)
    np.testing.assert_allclose(found.estimate[0], theirs.params, rtol=1e-6)
    np.testing.assert_allclose(found.upper[0], theirs.params + 1.959964 * errors, rtol=1e-5)


def test_two_events_close_to_their_fit_are_no_certainty():
    fit = NetworkFusion(model="poisson", lam=1, refit=True).fit(
        np.empty((2, 0)), [1, 1], devices=["a", "b"], graph="complete", offset=[7.0, 7.05]
    )
    np.testing.assert_allclose(fit.refit_["std_error"], 0.5**0.5, rtol=1e-6)


def test_a_mean_gets_the_jackknifes_error():
    drawn = draw("mean")
    z, found = first_cluster(drawn).x, refitted(drawn)
    np.testing.assert_allclose(found.estimate[0], z.mean(axis=0))
    np.testing.assert_allclose(found.std_error[0], stats.sem(z) * np.sqrt(len(z) / (len(z) - 1)))


@pytest.mark.parametrize("model", ["linear", "logistic", "poisson", "huber", "mean"])
def test_intervals_cover(model):
    drawn = simulate(model=model, devices=400, clusters=200, rows=60, predictors=3, corruption=0)
    found = refitted(drawn)
    covered = (found.lower[:, -3:] <= drawn.truth) & (drawn.truth <= found.upper[:, -3:])
    assert 0.92 < covered.mean() < 0.98


def test_collinear_columns_are_blank_and_the_others_unharmed():
    drawn = draw()
    x, plain = drawn.rows.x, refitted(drawn)
    found = refitted(replace(changed(drawn, x=np.c_[x, 2 * x[:, 1]]), features=tuple("abcd")))
    assert np.isnan(found.estimate[:, [2, 4]]).all() and np.isnan(found.lower[:, [2, 4]]).all()
    np.testing.assert_allclose(found.lower[:, [0, 1, 3]], plain.lower[:, [0, 1, 3]], rtol=1e-4)


def test_a_separable_cluster_is_blank():
    drawn = draw("logistic")
    rows = drawn.rows
    found = refitted(changed(drawn, y=np.where(rows.device < 3, rows.x[:, 1] > 0, rows.y)))
    assert np.isnan(found.estimate[:3]).all() and np.isfinite(found.std_error[3:]).all()


def test_own_intercepts_with_one_class_one_row_or_none():
    drawn = draw("logistic")
    drawn.rows.y[drawn.rows.of(0)] = 1
    blank = np.isnan(refitted(drawn, own_intercepts=True).estimate)
    assert np.argwhere(blank).tolist() == [[0, 0]]

    drawn = draw()
    rows = drawn.rows.keeping_rows(np.arange(len(drawn.rows.y)) >= drawn.rows.starts[2] - 1)
    found = refitted(replace(drawn, rows=rows), own_intercepts=True)
    assert np.argwhere(np.isnan(found.estimate)).tolist() == [[0, 0]]
    assert np.argwhere(np.isnan(found.std_error)).tolist() == [[0, 0], [1, 0]]


def test_too_few_rows_are_reported():
    rng = np.random.default_rng(0)
    devices = [0] * 3 + [1] * 4 + [2] * 30
    model = NetworkFusion(lam=0, ridge=1, refit=True, graph="complete")
    with pytest.warns(UserWarning, match="no interval for 8 of 12 coefficients, on 0, 1"):
        model.fit(rng.normal(size=(37, 3)), rng.normal(size=37), devices=devices)
    assert any("take the 3 clusters as given" in note for note in model.notes_)


@pytest.mark.parametrize("model", ["logistic", "poisson", "huber"])
def test_tiny_clusters_in_huge_units_get_blanks_and_no_error(model):
    for seed in range(10):
        drawn = simulate(model=model, devices=3, clusters=2, rows=3, predictors=6, seed=seed)
        y = drawn.rows.y * (1 if model == "logistic" else 1e6)
        drawn = changed(drawn, x=drawn.rows.x * 1e5 + 1e7, y=y)
        options = FitOptions(model=model, standardize=False, huber_delta={"huber": 1}.get(model))
        task = prepare(drawn.federation(World()), options, Notes())
        assert np.isnan(
            refit(task, [(np.ones(task.p, bool), drawn.clusters)], 0.95)["std_error"]
        ).all()
