"""A slice of scripts/benchmarks/calibration.py.

One draw with many devices shows a miscalibration that would take hundreds of small ones.
"""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from fedadmm import MixedModel, NetworkFusion
from scripts.benchmarks.calibration import draw, outcome
from tests.launch import fedadmm
from tests.runs import fit_here

CELLS = [
    ("linear", "uneven"),
    ("linear", "unequal"),
    ("linear", "visits"),
    ("linear", "series"),
    ("linear", "period"),
    ("huber", "uneven"),
    ("quantile", "uneven"),
    ("quantile", "unequal"),
    ("logistic", "subject"),
    ("poisson", "overdispersed"),
    ("cox", "subject"),
    ("multinomial", "subject"),
    ("mean", "series"),
]


@pytest.mark.parametrize(("model", "kind"), CELLS)
def test_nothing_is_found_where_nothing_varies(model, kind):
    assert np.nanmin(draw(model, kind, 150, 0, 0).fit().terms_["p_varies"]) > 0.003


@pytest.mark.parametrize(("model", "kind"), CELLS)
def test_a_difference_is_found_and_its_intervals_cover(model, kind):
    found, devices, _, failed = outcome(draw(model, kind, 150, 0.7, 1))
    assert found and not failed
    assert 0.88 <= devices <= 0.99


def test_a_hazard_that_is_fitted_to_each_device_does_not_hide_its_noise():
    """Without the baseline's leverage, the sandwich is a fifth too small."""
    assert draw("cox", "series", 600, 0, 0, rows=30).fit().terms_["p_varies"][0] > 0.01


def test_dependence_that_ends_sooner_than_the_working_model_s_hides_no_spread():
    spread = draw("mean", "visits", 1000, 0.25, 0).fit().terms_["spread"][1]
    assert spread == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize(
    ("model", "kind", "devices", "rows", "spread", "seed"),
    [("logistic", "subject", 50, 6, 0, 27), ("poisson", "period", 6, 10, 0, 113)],
)
def test_a_few_dependent_rows_do_not_make_the_fit_run_off(model, kind, devices, rows, spread, seed):
    _, _, covered, failed = outcome(one := draw(model, kind, devices, spread, [0, seed], rows))
    assert covered and not failed
    assert np.abs(one.fit().coef_).max() < 3


def test_devices_whose_subjects_each_answer_alike_do_not_raise_the_correlation():
    few, many = (draw("logistic", "subject", 3000 // n, 0, 0, rows=n).fit() for n in (15, 300))
    shares = [fit._record["dependence"]["share"] for fit in (few, many)]
    assert shares[0] == pytest.approx(shares[1], abs=0.2)


def test_a_small_spread_is_tested_where_it_is_0_however_clear_it_seems():
    assert draw("quantile", "uneven", 1000, 0, 1, rows=10).fit().terms_["p_varies"][1] > 0.05


@pytest.mark.parametrize("seed", [13, 18])
def test_a_few_wild_rows_among_many_devices_are_no_finding(seed):
    """Against the χ² of normal noise, these draws give p < 0.01."""
    assert draw("linear", "heavy", 200, 0, seed).fit().terms_["p_varies"].min() > 0.05


def test_a_quantile_fit_notices_the_visits_on_a_few_devices():
    fits = [draw("quantile", "visits", 4, 0, seed).fit() for seed in range(12)]
    assert all("dependence" in fit._record for fit in fits)


def test_a_rare_class_makes_many_rows_scarce():
    rng, site = np.random.default_rng(0), np.arange(1500) % 10
    x, truth = rng.normal(size=(1500, 30)), rng.normal(0, 0.1, 30)
    y = rng.logistic(size=1500) < x @ truth - 3.3
    fits = (NetworkFusion(model="logistic", ridge=r).fit(x, y, devices=site) for r in (None, 0))
    default, plain = (np.square(fit.coef_ - truth).mean() for fit in fits)
    assert default < 0.6 * plain


def test_a_noisy_device_counts_for_less():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(40), 30)
    x = rng.normal(size=(1200, 1))
    y = rng.normal(rng.normal(size=40)[site] * x[:, 0], np.where(site < 20, 0.5, 2))
    errors = NetworkFusion().fit(x, y, devices=site).intervals_["std_error"][1::2]
    assert errors[20:].mean() / errors[:20].mean() == pytest.approx(4, rel=0.25)


def test_corrected_noise_is_never_taken_as_known_exactly():
    fit = draw("linear", "visits", 1000, 0, 0, rows=20).fit()
    assert fit._record["intervals"]["freedom"] < 300


def test_thousands_of_small_devices_do_not_add_a_bias_up_to_a_finding():
    assert draw("linear", "uneven", 3000, 0, 0, rows=16).fit().terms_["p_varies"][1] > 0.01


@pytest.mark.parametrize(("named", "unnamed"), [("subject", "visits"), ("period", "series")])
def test_dependence_is_said_and_naming_it_costs_no_precision(named, unnamed):
    draws = [draw("linear", kind, 150, 0.2, 0) for kind in (named, unnamed)]
    fits = [one.fit() for one in draws]
    assert any("--subject or --period" in note for note in fits[1].notes_)
    errors = [np.square(fit.coef_[:, 1] + 0.3).mean() + fit.terms_["std_error"][2] for fit in fits]
    assert errors[0] < 0.75 * errors[1]


def test_subjects_are_weighted_as_by_generalized_estimating_equations():
    one = draw("linear", "subject", 1, 0, 0, rows=2000)
    exchangeable = sm.cov_struct.Exchangeable()
    gee = sm.GEE(one.y, sm.add_constant(one.x), one.columns["subject"], cov_struct=exchangeable)
    expected, terms = gee.fit(), one.fit().terms_
    assert_allclose(terms["mean"], expected.params, atol=0.002)
    assert_allclose(terms["std_error"], expected.bse, rtol=0.15)


def test_noise_that_drifts_gives_no_finding_and_does_not_pool_the_levels():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(40), 15)
    x, noise = rng.normal(size=(2, 40, 15)).cumsum(axis=2).reshape(2, -1)
    y = 0.5 * x + noise + rng.normal(0, 3, 40)[site]
    fit = NetworkFusion().fit(x[:, None], y, devices=site, graph="complete")
    assert fit.terms_["p_varies"][1] > 0.01
    assert (
        np.square(fit.predict(x[:, None], devices=site) - y).mean()
        < noise.reshape(40, 15).var(1).mean()
    )


@pytest.mark.parametrize("by", ["y", "x"])
def test_a_sorted_file_is_not_taken_for_dependence(by):
    one = draw("linear", "plain", 30, 0.2, 0)
    one.y[:] += one.x[:, 0] ** 2  # so that neighbours in x have like residuals
    order = np.lexsort((one.y if by == "y" else one.x[:, 0], one.columns["devices"]))
    fit = one._replace(x=one.x[order], y=one.y[order]).fit()
    assert not any("follow each other" in note for note in fit.notes_)
    assert_allclose(fit.coef_, one.fit().coef_, atol=1e-6)


def test_one_sorted_device_is_not_taken_for_dependence():
    one = draw("logistic", "plain", 4, 0.2, 0, rows=200)
    order = np.r_[np.argsort(one.y[:200]), 200:800]
    assert_allclose(
        one._replace(x=one.x[order], y=one.y[order]).fit().coef_, one.fit().coef_, atol=1e-6
    )


def test_case_mix_does_not_bias_a_slope():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(100), 5)
    means = rng.normal(size=100)
    x = means[site] + 0.5 * rng.normal(size=500)
    y = 0.5 * x - means[site] + rng.normal(size=500)
    within = sm.OLS(y, np.column_stack([x, np.eye(100)[site]])).fit()
    terms = MixedModel().fit(x[:, None], y, devices=site).terms_
    assert terms["mean"][1] == pytest.approx(within.params[0], abs=within.bse[0] / 4)
    assert terms["p_varies"][0] < 1e-4


def test_a_new_device_is_predicted_by_what_its_case_mix_says():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(100), 5)
    means = rng.normal(size=100)[site]
    x = (means + 0.5 * rng.normal(size=500))[:, None]
    y = 0.5 * x[:, 0] - means + rng.normal(size=500)
    fit = NetworkFusion().fit(x, y, devices=site)
    pooled = sm.OLS(y, sm.add_constant(x)).fit().fittedvalues
    assert_allclose(fit.predict(x, devices=site * 0 + 100, graph="complete"), pooled, atol=0.1)


@pytest.mark.parametrize(("model", "kind"), [("quantile", "visits"), ("poisson", "period")])
def test_ranks_judge_the_noise_alike(model, kind, tmp_path):
    one = draw(model, kind, 7, 0.3, 0)
    table = pd.DataFrame(one.columns | {"a": one.x[:, 0], "b": one.x[:, 1], "y": one.y})
    table.to_csv(tmp_path / "rows.csv", index=False)
    flags = ["--data", tmp_path / "rows.csv", "--device", "devices", "--target", "y"]
    flags += ["--model", model, "--graph", "complete", *["--period", "period"] * (kind == "period")]
    assert fit_here(*flags, "--out", tmp_path / "one") == 0
    fedadmm("fit", *flags, "--no-report", "--out", tmp_path / "three", ranks=3, seconds=60)
    for name in ("intervals.csv", "terms.csv"):
        one, three = (pd.read_csv(tmp_path / run / name) for run in ("one", "three"))
        pd.testing.assert_frame_equal(three, one, rtol=1e-3, atol=1e-4)
