"""Intervals for each device's coefficients, the average device and the spread."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

from fedadmm import MixedModel, NetworkFusion, RunError


def trial(seed, sites, spread, counts=False, rows=40):
    """The first slope varies around 0.3, and the second is -0.3 everywhere."""
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(sites), rows)
    slopes, x = rng.normal(0.3, spread, sites), rng.normal(size=(len(site), 2))
    eta = slopes[site] * x[:, 0] - 0.3 * x[:, 1]
    y = rng.poisson(np.exp(eta + 1) * rng.gamma(2, 0.5, len(eta))) if counts else rng.normal(eta)
    return {"X": x, "y": y, "devices": site, "graph": "complete"}, slopes


@pytest.mark.parametrize(
    ("estimator", "sites", "draws"),
    [
        (NetworkFusion(), 4, 80),
        (NetworkFusion(model="poisson"), 12, 60),
        (MixedModel(), 12, 60),
    ],
    ids=["four sites", "overdispersed", "mixed"],
)
def test_intervals_cover(estimator, sites, draws):
    covered = []
    for seed in range(draws):
        data, slopes = trial(seed, sites, 0.25, estimator.model == "poisson")
        fit = estimator.fit(**data)
        lower, upper = (fit.intervals_[end][1::3] for end in ("lower", "upper"))
        assert_allclose(fit.intervals_["estimate"][1::3], fit.coef_[:, 0])
        term = {name: values[1] for name, values in fit.terms_.items()}
        covered.append(
            [
                np.mean((lower < slopes) & (slopes < upper)),
                term["lower"] < 0.3 < term["upper"],
                term["spread_lower"] < 0.25 < term["spread_upper"],
                fit.terms_["p_varies"][2] > 0.05,
            ]
        )
    each, *others = np.mean(covered, axis=0)
    assert 0.9 < each < 0.99
    assert min(others) >= stats.binom.ppf(0.01, draws, 0.95) / draws


def test_where_devices_differ_widely_they_are_the_units():
    data, _ = trial(0, 8, 3.0, rows=200)
    terms, own = NetworkFusion().fit(**data).terms_, NetworkFusion(lam=0).fit(**data).coef_[:, 0]
    interval = stats.ttest_1samp(own, 0).confidence_interval()
    assert_allclose([terms["lower"][1], terms["upper"][1]], interval, atol=0.1 * np.ptp(interval))
    bounds = own.std(ddof=1) * np.sqrt(7 / stats.chi2.ppf([0.975, 0.025], 7))
    assert_allclose([terms["spread_lower"][1], terms["spread_upper"][1]], bounds, rtol=0.03)
    assert terms["p_varies"][1] < 1e-10


def test_p_varies_is_the_f_test_of_one_way_anova():
    rng, site = np.random.default_rng(1), np.repeat(np.arange(6), 30)
    y = rng.normal(0, 0.25, 6)[site] + rng.normal(size=180)
    fit = NetworkFusion().fit(np.empty((180, 0)), y, devices=site, graph="complete")
    expected = stats.f_oneway(*y.reshape(6, 30)).pvalue
    assert fit.terms_["p_varies"][0] == pytest.approx(expected, rel=0.15)


def test_one_device_gets_the_intervals_of_least_squares(monkeypatch):
    monkeypatch.setattr("fedadmm.posterior.constants.GARROTE", 1e12)
    data, _ = trial(0, 1, 0)
    fit = NetworkFusion(confidence=0.9).fit(**data)
    expected = sm.OLS(data["y"], sm.add_constant(data["X"])).fit().conf_int(0.1)
    for table in (fit.intervals_, fit.terms_):
        assert_allclose(np.c_[table["lower"], table["upper"]], expected, rtol=1e-3)
    assert np.isnan(fit.terms_["p_varies"]).all()


@pytest.mark.parametrize("step", ["methods.structure.add_findings", "methods.validation.Path"])
def test_a_table_that_fails_does_not_cost_the_fit(step, monkeypatch):
    def fail(*args):
        raise RunError("It diverged.")

    data, _ = trial(0, 5, 0.3)
    expected = NetworkFusion(folds=2).fit(**data).coef_
    monkeypatch.setattr(f"fedadmm.{step}", fail)
    with pytest.warns(UserWarning, match="The fit stands.*It diverged"):
        assert_allclose(NetworkFusion(folds=2).fit(**data).coef_, expected)
