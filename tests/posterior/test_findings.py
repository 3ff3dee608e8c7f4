"""What is read off the posterior agrees with itself, and ignores what should not matter."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from fedadmm import MixedModel, NetworkFusion
from scripts.benchmarks.calibration import draw


def rows(sites, each, predictors=2, seed=0):
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(sites), each)
    return rng, site, rng.normal(size=(len(site), predictors))


def grid(side, other=None):
    return np.array(nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, other or side)).edges)


def test_growth_curves_get_the_correlated_fit_of_statsmodels():
    rng, site, _ = rows(60, 5)
    age, size = np.tile(np.arange(5.0), 60), rng.normal(size=60)
    y = size[site] * (1 + 0.2 * age) + (1 + 0.05 * rng.normal(size=60))[site] * age
    y += rng.normal(0, 0.7, 300)
    design = sm.add_constant(age - 2)
    expected = sm.MixedLM(y, design, site, design).fit(method="powell")
    slopes = expected.fe_params[1] + np.array(
        [one.iloc[1] for one in expected.random_effects.values()]
    )
    assert_allclose(MixedModel().fit(age[:, None], y, devices=site).coef_[:, 0], slopes, atol=0.04)


def test_a_column_that_is_constant_within_devices_has_one_slope_and_no_test():
    rng, site, x = rows(20, 30)
    x[:, 1] = rng.normal(size=20)[site]
    y = x @ [1, 0.5] + (np.abs(x[:, 1]) * rng.normal(size=20)[site]) + rng.normal(size=600)
    fit = NetworkFusion().fit(x, y, devices=site, graph="complete")
    assert np.ptp(fit.coef_[:, 1]) < 1e-6
    assert np.isnan(fit.terms_["p_varies"][2])


def test_a_shared_column_has_one_interval():
    fit = draw("linear", "plain", 8, 0.5, 0).fit(shared_columns=["x1"])
    assert np.isnan([fit.terms_[name][2] for name in ("p_varies", "spread")]).all()
    assert_allclose(fit.intervals_["lower"][2::3], fit.terms_["lower"][2], atol=0.005)


def test_given_strengths_give_the_intervals_of_their_own_model():
    one = draw("linear", "plain", 12, 0.5, 0)
    fit = MixedModel(shrink_slopes=1e3).fit(one.x, one.y, **one.columns)
    assert fit.terms_["spread"][1] < 0.01
    assert np.ptp(fit.intervals_["lower"][1::3]) < 0.02


def test_one_odd_device_leaves_a_smooth_field_smooth():
    rng, site, x = rows(64, 12, 3)
    truth = np.sin(np.add.outer(np.arange(64) // 8 / 3 + np.arange(64) % 8 / 4, [0, 2, 4]))
    noise, fits = rng.normal(size=len(site)), []
    for shift in (0, 5):
        truth[27] += shift
        y = (x * truth[site]).sum(axis=1) + noise
        fits.append(NetworkFusion().fit(x, y, devices=site, graph=grid(8)))
    assert fits[1].settings_["structure"] == "smooth"
    assert np.square(np.delete(fits[1].coef_ - fits[0].coef_, 27, axis=0)).mean() < 0.001
    assert_allclose(fits[1].coef_[27], truth[27], atol=1)


def test_stray_rows_in_small_devices_do_not_pass_for_slopes_that_vary():
    errors = []
    for seed in range(5):
        rng, site, x = rows(150, 5, seed=seed)
        y = rng.normal(size=150)[site] + rng.standard_t(2, 750)
        errors.append(np.square(NetworkFusion().fit(x, y, devices=site).coef_).mean())
    assert np.mean(errors) < 0.03


def test_a_site_that_is_apart_in_one_slope_still_borrows_the_others():
    rng, site, x = rows(30, 25, 12)
    y = rng.normal(2 * x[:, 0] * (site == 0))
    fit, alone = (NetworkFusion(lam=lam).fit(x, y, devices=site) for lam in ("auto", 0))
    assert fit.coef_[0, 0] > 1
    assert np.square(fit.coef_[0, 1:]).sum() < 0.8 * np.square(alone.coef_[0, 1:]).sum()


def test_few_rows_of_classes_give_the_slope_and_the_modes_of_the_true_model():
    rng, site, x = rows(1500, 4, 1)
    y = rng.logistic(size=6000) < rng.normal(-1, 1.5, 1500)[site] + x[:, 0]
    fit = MixedModel(model="logistic").fit(x, y, devices=site)
    assert fit.terms_["mean"][1] == pytest.approx(1, abs=0.08)
    levels = np.linspace(-8, 6, 1401)
    eta = levels[:, None] + x[:, 0]
    logs = (y * eta - np.logaddexp(0, eta)).reshape(-1, 1500, 4).sum(axis=2)
    modes = levels[(logs - (levels[:, None] + 1) ** 2 / 4.5).argmax(axis=0)]
    assert np.polyfit(modes, fit.intercept_, 1)[0] == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("case", ["collinear", "separation", "absorbed"])
def test_what_cannot_be_estimated_is_named_and_blank(case):
    rng, site, x = rows(8, 100, 3)
    table, y, more = pd.DataFrame(x, columns=list("abc")), x[:, 2] + rng.logistic(size=800), {}
    if case == "collinear":
        model, blank, table["d"] = "linear", "abd", table.a + table.b
    elif case == "separation":
        model, blank, table["d"], y = "logistic", "d", 1.0 * (y > 3), y > 0
    else:
        model, blank, table["d"], y, more = "cox", "d", site % 2, np.exp(y), {"event": site >= 0}
    with pytest.warns(UserWarning, match=f"left blank: {', '.join(map(repr, blank))}"):
        fit = NetworkFusion(model=model).fit(table, y, devices=site, graph="complete", **more)
    for columns in (fit.terms_, fit.intervals_):
        assert (np.isnan(columns["lower"]) == np.isin(columns["term"], list(blank))).all()


def test_a_column_that_separates_one_class_is_the_only_blank():
    rng, site, x = rows(10, 30, 3)
    y = np.digitize(x[:, 0] + x[:, 1] / 2 + rng.normal(size=300), [0, 1])
    x[:, 2] = (y == 2) & (rng.random(300) < 0.3)
    with pytest.warns(UserWarning, match="left blank: 'x2'"):
        terms = NetworkFusion(model="multinomial").fit(x, y, devices=site).terms_
    assert np.isnan(terms["mean"]).tolist() == [False, False, False, True] * 3


@pytest.mark.parametrize("seed", range(3))
def test_the_names_of_the_devices_play_no_part(seed):
    rng, site, x = rows(36, 10, 3, seed)
    truth = rng.normal(0, 0.5, (4, 3))[np.arange(36) // 18 * 2 + np.arange(36) % 6 // 3]
    y, names = (x * truth[site]).sum(axis=1) + rng.normal(size=360), rng.permutation(36)
    plain = NetworkFusion().fit(x, y, devices=site, graph=grid(6))
    renamed = NetworkFusion().fit(x, y, devices=names[site], graph=names[grid(6)])
    assert_allclose(renamed.coef_[names], plain.coef_, atol=1e-5)
    assert_allclose(*(fit.tables_["search"]["probability"] for fit in (plain, renamed)), atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_unrelated_columns_leave_an_interval_where_it_is(seed):
    rng, site, x = rows(4, 300, 5, seed)
    y = rng.logistic(size=1200) < rng.normal(-0.5, 0.2, 4)[site] * x[:, 0] + 0.3 * site
    fits = (NetworkFusion(model="logistic").fit(some, y, devices=site) for some in (x[:, :1], x))
    alone, beside = (np.array([fit.terms_[end][1] for end in ("lower", "upper")]) for fit in fits)
    assert_allclose(beside, alone, atol=np.ptp(alone) / 6)


@pytest.mark.parametrize("model", ["huber", "quantile"])
def test_losses_that_are_no_likelihood_have_sound_intervals_in_any_units(model):
    one = draw("linear", "heavy", 12, 0, 0, rows=5)._replace(model=model)
    plain, tiny = (one._replace(y=one.y * unit).fit().intervals_ for unit in (1, 1e-12))
    assert plain["std_error"].max() < 1
    assert_allclose(tiny["upper"] * 1e12, plain["upper"], atol=1e-4)


@pytest.mark.parametrize(("model", "error"), [("huber", 1.026), ("quantile", 1.253)])
def test_devices_of_one_row_give_the_asymptotic_error(model, error):
    rng, site, x = rows(2000, 1)
    terms = NetworkFusion(model=model).fit(x, rng.normal(size=2000), devices=site).terms_
    assert_allclose(terms["std_error"], error / np.sqrt(2000), rtol=0.15)


def test_a_constant_target_is_its_own_fit():
    _, site, x = rows(5, 20)
    assert_allclose(NetworkFusion().fit(x, np.full(100, 3.0), devices=site).intercept_, 3)


def test_the_median_of_whole_numbers_is_exact():
    rng, site, x = rows(8, 60)
    fit = NetworkFusion(model="quantile").fit(
        x, rng.binomial(6, 0.5, 480), devices=site, graph="complete"
    )
    assert_allclose(fit.terms_["mean"], [3, 0, 0], atol=1e-4)
    assert_allclose(fit.coef_, 0, atol=1e-4)


def test_a_site_without_events_is_found_to_differ():
    one = draw("negbin", "plain", 8, 0, 0)
    one.y[one.columns["devices"] == 2] = 0
    assert one.fit().terms_["p_varies"][0] < 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_counts_of_very_unlike_devices_are_not_taken_for_overdispersion(seed):
    rng, site, x = rows(60, 12, 5, seed)
    truth = rng.normal(0, 0.8, (3, 5))[np.arange(60) // 20]
    fit = NetworkFusion(model="poisson")
    fit.fit(x, rng.poisson(np.exp((x * truth[site]).sum(axis=1))), devices=site, graph=grid(60, 1))
    assert np.square(fit.coef_ - truth).mean() < 0.003


def test_a_huge_trial_is_one_among_the_others():
    size, ratio = np.r_[[400] * 12, 60_000], np.r_[np.exp(np.linspace(-2, -0.4, 12)), 1]
    odds = np.column_stack([np.full(13, 0.2), 0.2 * ratio]).ravel()
    events, treated = np.round(size.repeat(2) * odds / (1 + odds)), np.tile([[0.0], [1]], (13, 1))
    fit = NetworkFusion(model="logistic")
    fit.fit(treated, events, trials=size.repeat(2), devices=np.arange(26) // 2)
    assert fit.terms_["mean"][1] == pytest.approx(np.log(ratio).mean(), abs=0.08)


@pytest.mark.parametrize("limit", ["mode._MOST_STEPS", "field._MOST_ITERATIONS"])
def test_an_iteration_that_ends_short_is_reported(limit, monkeypatch):
    monkeypatch.setattr(f"fedadmm.posterior.{limit}", 1)
    monkeypatch.setattr("fedadmm.posterior.mode._CORRECTED_STEPS", 1)
    one = draw("poisson", "plain", 16, 1, 0)
    with pytest.warns(UserWarning, match="Not converged: the search for the (mode|smooth)"):
        NetworkFusion(model="poisson").fit(one.x, one.y, graph=grid(4), **one.columns)
