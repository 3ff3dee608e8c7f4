"""The effect of interest and the levels, against figures recorded from R and in simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

from fedadmm import InputError, MixedModel, NetworkFusion, plots
from tests.launch import ROOT

# ranef(lmer(score ~ intake + sex + (1 | school), exam)), by lme4
SCHOOLS = """
0.40 0.44 0.52 0.04 0.24 0.47 0.31 -0.10 -0.11 -0.31 0.27 -0.05 -0.15 -0.16 -0.17 -0.48 -0.20
-0.15 0.02 0.23 0.18 -0.42 -0.50 0.29 -0.30 -0.00 0.10 -0.59 0.17 0.09 -0.03 0.02 0.05 -0.10 0.06
-0.09 -0.11 -0.13 0.06 -0.14 0.14 0.12 -0.15 -0.17 -0.16 -0.33 0.05 -0.06 -0.03 -0.29 -0.05 0.47
0.66 -0.53 0.52 0.01 0.12 0.08 -0.63 0.16 -0.02 -0.03 0.53 0.18 -0.24
"""


def drawn(plot, run, **choices):
    return plot(run, Figure().add_subplot(), **choices)


def vaccine(table, **keywords):
    keywords = {"device": "trial", "trials": "people", "effect": "vaccinated"} | keywords
    model = NetworkFusion(model="logistic", graph="complete", **keywords)
    return model.fit(table.drop(columns="cases"), table.cases)


@pytest.fixture(scope="module")
def bcg():
    return pd.read_csv(ROOT / "docs" / "data" / "bcg.csv")


def test_the_trials_of_a_vaccine_give_what_glm_and_metafor_give(bcg):
    fit = vaccine(bcg)
    term = pd.DataFrame(fit.terms_).iloc[1]
    # glm(cbind(cases, people - cases) ~ vaccinated + trial, binomial)
    common, error = -0.4772554, 0.04123189
    ends = common + error * stats.norm.ppf([0.5, 0.025, 0.975])
    assert_allclose(list(term[["common", "common_lower", "common_upper"]]), ends, atol=error / 50)
    assert np.log(term.common_p_value) == pytest.approx(np.log(5.522852e-31), abs=0.1)
    # rma(measure = "OR", method = "PM", test = "knha"), and its predict()
    names = ["mean", "lower", "upper", "spread", "new_lower", "new_upper"]
    assert_allclose(list(term[names]), [-0.746, -1.152, -0.339, 0.584, -2.082, 0.591], atol=0.09)

    own = pd.DataFrame(fit.tables_["effect"]).set_index("device").loc[bcg.trial[::2]]
    cells = np.array([bcg.cases, bcg.people - bcg.cases]).reshape(2, -1, 2)
    assert_allclose(own.estimate, np.log(cells[0] / cells[1]) @ [1, -1], atol=0.005)
    assert_allclose(own.std_error, np.sqrt((1 / cells).sum(axis=(0, 2))), rtol=0.005)
    assert_allclose(own["size"], cells.sum(axis=(0, 2)))


def test_the_forest_plot_keeps_a_trial_without_events(bcg):
    fit = vaccine(bcg.assign(cases=bcg.cases * (bcg.trial != "Aronson 1948")))
    ax, term = drawn(plots.forest, fit, term="vaccinated"), pd.DataFrame(fit.terms_).iloc[1]
    at = [one.get_text() for one in ax.get_yticklabels()].index("Aronson 1948")
    size, own, shrunk = (one.get_text() for one in ax.texts if one.get_position()[1] == at)
    assert (size, own) == ("262", "no events") and " to " in shrunk
    diamonds = [patch.get_xy()[:3, 0] for patch in ax.patches]
    ends = [["lower", "mean", "upper"], ["common_lower", "common", "common_upper"]]
    assert_allclose(np.log(diamonds), [list(term[names]) for names in ends])


@pytest.mark.parametrize(("effect", "words"), [("dose", "no predictor"), ("intercept", "levels")])
def test_an_effect_must_be_a_predictor(bcg, effect, words):
    with pytest.raises(InputError, match=words):
        vaccine(bcg, effect=effect, lam=0.1)


def test_the_common_effect_of_a_linear_model_is_that_of_least_squares_within_sites():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(30), 5)
    x = np.column_stack([rng.normal(site / 10), rng.normal(size=30)[site]])
    y = x @ [1, 2] + rng.normal(size=30)[site] + rng.normal(size=150)
    terms = pd.DataFrame(MixedModel().fit(x, y, devices=site).terms_)
    within = sm.OLS(y, np.column_stack([x[:, 0], np.eye(30)[site]])).fit()
    ends = terms[["common_lower", "common_upper"]]
    assert_allclose(ends.iloc[1], within.conf_int()[0], atol=within.bse[0] / 50)
    assert ends.iloc[[0, 2]].isna().all(axis=None)  # the sites' intercepts absorb these


def test_pairs_get_no_common_odds_ratio_since_it_would_be_squared():
    rng, pair, x = np.random.default_rng(0), np.repeat(np.arange(300), 2), np.tile([0.0, 1], 300)
    y = rng.logistic(size=600) < x + rng.normal(size=300)[pair]
    terms = MixedModel(model="logistic").fit(x[:, None], y * 1, devices=pair).terms_
    assert np.isnan(terms["common"][1]) and terms["lower"][1] < 1 < terms["upper"][1]


def test_schools_are_ranked_as_by_lme4():
    exam = pd.read_csv(ROOT / "docs" / "data" / "exam.csv")
    model = NetworkFusion(device="school", graph="complete", shared_columns=["intake", "sex"])
    levels = pd.DataFrame(model.fit(exam.drop(columns="score"), exam.score).levels_)
    assert np.corrcoef(levels.level, np.array(SCHOOLS.split(), float))[0, 1] > 0.99
    assert_allclose(levels.observed, exam.groupby("school").score.mean())
    # A level is the gap between observed and expected, drawn toward 0.
    assert 0.7 < np.polyfit(levels.observed - levels.expected, levels.level, 1)[0] < 1


def league(seed, model, spread, sites=20):
    """Sites differ in size and in the mean of a predictor that is far from 0."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(sites), rng.integers(15, 120, sites))
    x, levels = rng.normal(rng.normal(50, 0.5, sites)[site]), rng.normal(0, spread, sites)
    eta = levels[site] + 0.5 * (x - 50) - 1
    draws = {"linear": rng.normal(eta), "poisson": rng.poisson(np.exp(eta))}
    y = draws.get(model, (rng.logistic(eta) > 0) * 1)
    fit = NetworkFusion(model=model, graph="complete").fit(x[:, None], y, devices=site)
    return fit, levels - levels.mean()


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_the_intervals_of_levels_cover(model):
    tables = []
    for seed in range(15):
        fit, truth = league(seed, model, 0.5)
        tables.append(pd.DataFrame(fit.levels_).assign(truth=truth))
    table = pd.concat(tables)
    assert 0.92 <= ((table.lower < table.truth) & (table.truth < table.upper)).mean() < 0.99
    assert ((table.p_above > 0.975) == (table.lower > 0)).all()


@pytest.mark.parametrize("model", ["linear", "logistic", "poisson"])
def test_a_funnel_holds_sites_that_are_alike(model):
    fit, _ = league(0, model, 0.0, sites=150)
    levels, ax = pd.DataFrame(fit.levels_), drawn(plots.funnel, fit)
    assert 0.85 < ((levels.observed - levels.expected) / levels.chance_sd).std() < 1.15
    x, y = ax.collections[0].get_offsets().T
    low, high = (np.interp(x, *line.get_data()) for line in ax.lines[:2])
    assert 0.91 < ((low <= y) & (y <= high)).mean() < 1


def test_the_map_of_levels_is_centred_at_one():
    where = pd.DataFrame({"x": [0, 1, 0, 1], "y": [0, 0, 1, 1]}, list("abcd"))
    fit = NetworkFusion(model="poisson", graph="complete", coordinates=where)
    fit.fit(np.empty((4, 0)), [100, 200, 200, 400], devices=list("abcd"))
    colours = drawn(plots.level_map, fit).collections[0].get_facecolors()
    assert colours[1, :3].min() > 0.95 and colours[0, 2] > colours[0, 0] < colours[3, 0]
    assert_allclose(fit.levels_["p_above"], [0, 0.5, 0.5, 1], atol=0.05)
    colours = drawn(plots.exceedance_map, fit).collections[0].get_facecolors()
    assert len(np.unique(colours, axis=0)) == 3


def test_the_effect_of_a_factor_leaves_out_its_interactions():
    rng, site = np.random.default_rng(0), np.arange(240) % 6
    frame = pd.DataFrame({"rx": rng.choice(["a", "b"], 240), "age": rng.normal(size=240)})
    fit = MixedModel(formula="rx * age", effect="rx")
    fit.fit(frame, rng.normal(frame.rx == "b"), devices=site)
    assert fit.summary().startswith("The effect of rx=b is ")
