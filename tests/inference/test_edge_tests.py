"""Edge selection against statsmodels, closed forms, its own promises and other rank counts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import integrate, stats
from statsmodels.stats.multitest import multipletests

from fedadmm.errors import InputError, Notes
from fedadmm.inference import edge_selection
from fedadmm.inference.edge_selection import rejected, select_edges
from fedadmm.inference.edge_tests import behrens_fisher
from fedadmm.model.graph import Graph
from fedadmm.network.world import World
from fedadmm.options.declare import checked
from fedadmm.options.fit import FitOptions
from fedadmm.problem.prepare import prepare
from fedadmm.studies.simulation.simulate import simulate
from tests.launch import ROOT, fedadmm, python
from tests.runs import assert_same_fit, fit_here, problem, record

FAMILIES = {
    "linear": sm.families.Gaussian(),
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}


def select(drawn, notes=None, **keywords):
    options = checked(FitOptions, {"model": drawn.scenario.model, "select_edges": True} | keywords)
    task = prepare(drawn.federation(World()), options, Notes())
    return select_edges(task, options, notes or Notes())


def two(model="linear", **scenario):
    """One edge, between devices that differ a little."""
    scenario = {"rows": 120, "predictors": 3, "signal": 0.3, "size_spread": 0.3} | scenario
    return simulate(model=model, devices=2, clusters=2, topology="chain", **scenario)


def ends(drawn):
    rows = drawn.rows
    return [(rows.y[rows.of(u)], sm.add_constant(rows.x[rows.of(u)])) for u in range(2)]


def true_edges(drawn):
    return np.equal(*drawn.clusters[drawn.graph.edges].T)


@pytest.mark.parametrize("model", FAMILIES)
@pytest.mark.parametrize("intercept", ["fused", "free"])
def test_the_published_rule_is_the_sandwich_wald_test(model, intercept):
    drawn, s = two(model), slice(intercept == "free", None)
    u, v = (sm.GLM(*end, FAMILIES[model]).fit(cov_type="HC0", tol=1e-13) for end in ends(drawn))
    gap = (u.params - v.params)[s]
    wald = gap @ np.linalg.solve((u.cov_params() + v.cov_params())[s, s], gap)
    found = select(drawn, edge_test="published", intercept=intercept)
    assert found.statistic[0] == pytest.approx(wald, rel=1e-5)
    assert found.p_value[0] == pytest.approx(stats.chi2.sf(wald, len(gap)), rel=1e-4)


@pytest.mark.parametrize("intercept", ["fused", "smooth"])
def test_the_corrected_linear_statistic_is_walds_with_each_devices_variance(intercept):
    drawn, s = two(noise_spread=1), slice(intercept == "smooth", None)
    fits, covariance = [sm.OLS(*end).fit() for end in ends(drawn)], 0
    for fit in fits:
        h = fit.get_influence().hat_matrix_diag
        variance = max(fit.scale, np.average(fit.resid**2 / (1 - h), weights=h))
        covariance += variance * fit.normalized_cov_params
    gap = (fits[0].params - fits[1].params)[s]
    wald = gap @ np.linalg.solve(covariance[s, s], gap)
    assert select(drawn, intercept=intercept).statistic[0] == pytest.approx(wald, rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_corrected_logistic_statistic_is_the_smaller_of_score_and_ratio(seed):
    drawn = two("logistic", seed=seed, signal=1)
    x, second = sm.add_constant(drawn.rows.x), drawn.rows.device[:, None]
    joint = sm.GLM(drawn.rows.y, np.c_[x, second], FAMILIES["logistic"]).fit(tol=1e-13)
    score = joint.score_test(exog_extra=drawn.rows.x * second)[0].item()
    apart = sum(sm.GLM(*end, FAMILIES["logistic"]).fit().llf for end in ends(drawn))
    even = 4 * joint.mu * (1 - joint.mu)
    rows = sum(
        own.sum() * np.mean(even[own] @ z[own] ** 2 / (z[own] ** 2).sum(axis=0))
        for z in [sm.add_constant(stats.zscore(drawn.rows.x))]
        for own in (second[:, 0] == 0, second[:, 0] == 1)
    )
    expected = min(score, 2 * (apart - joint.llf)) / (1 + 5 / rows)
    found = select(drawn, intercept="free")
    assert found.statistic[0] == pytest.approx(expected, rel=1e-4)
    assert found.p_value[0] == pytest.approx(stats.chi2.sf(expected, 3), rel=1e-3)


def test_two_means_get_welchs_statistic_on_the_smaller_samples_freedom():
    drawn = two("mean", predictors=1, rows=15, noise_spread=1)
    a, b = (drawn.rows.x[drawn.rows.of(u), 0] for u in range(2))
    t = stats.ttest_ind(a, b, equal_var=False).statistic
    expected = 2 * stats.t.sf(abs(t), min(len(a), len(b)) - 1)
    assert select(drawn).p_value[0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "case", [(90, 20, 0.5, 30, 30), (400, 5, 0.9, 3, 200), (30, 2, 0.3, 1, 1), (45, 9, 0.2, 5e3, 8)]
)
def test_the_behrens_fisher_integral(case):
    w, q, share, a, b = case

    def tail(chance):
        beta = stats.beta.ppf(chance, a / 2, b / 2)
        return stats.f.sf(
            w / q * (a + b) / (share * a / beta + (1 - share) * b / (1 - beta)), q, a + b
        )

    chances = stats.logistic.cdf(np.linspace(-25, 18, 4000))
    expected = integrate.trapezoid(tail(chances), chances)
    assert behrens_fisher(*np.array(case)[:, None])[0] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("name", "theirs"), [("bonferroni", "bonferroni"), ("holm", "holm"), ("fdr", "fdr_bh")]
)
def test_corrections_match_statsmodels(name, theirs):
    rng = np.random.default_rng(0)
    for _ in range(4):
        p = np.round(rng.random(12) ** 6, 3) + 1e-5
        p[rng.integers(12)] = np.nan
        expected = multipletests(np.nan_to_num(p, nan=1), 0.05, theirs)[0]
        np.testing.assert_array_equal(rejected(p, 0.05, name), expected)


def test_the_default_keeps_the_promise_that_the_published_rule_breaks():
    draws = [simulate(devices=60, rows=50, seed=seed) for seed in range(30)]
    lost, survived = [], []
    for drawn in draws:
        kept, true = select(drawn, intercept="none").kept, true_edges(drawn)
        lost.append(not kept[true].all())
        survived.append(kept[~true].mean())
    assert sum(lost) <= 3 and np.mean(survived) < 0.05
    assert select(draws[0], edge_test="published").kept[true_edges(draws[0])].mean() < 0.8


@pytest.mark.parametrize("test", ["corrected", "held-out"])
@pytest.mark.parametrize("model", ["linear", "logistic", "poisson", "huber", "mean"])
def test_p_values_are_honest_on_true_edges_and_small_on_wrong_ones(model, test):
    drawn = simulate(
        model=model, devices=600, topology="chain", clusters=20, predictors=4, rows=120,
        size_spread=0.5, noise_spread=0.3, intercept=model != "mean", offsets=model == "poisson",
    )  # fmt: skip
    p, true = select(drawn, edge_test=test).p_value, true_edges(drawn)
    assert 0.005 < np.mean(p[true] < 0.05) < 0.08
    assert np.median(p[~true]) < 1e-3


def test_the_logistic_level_holds_with_five_rows_per_predictor():
    drawn = simulate(model="logistic", devices=1500, topology="chain", clusters=10, rows=100)
    p = select(drawn, edge_fallback="keep").p_value[true_edges(drawn)]
    assert np.mean(p[np.isfinite(p)] < 0.05) < 0.065


@pytest.mark.parametrize("model", ["linear", "poisson"])
def test_units_and_redundant_columns_change_nothing(model):
    drawn = two(model)
    x = drawn.rows.x
    wide = replace(drawn.rows, x=np.c_[x * [1e6, 1, 1e-6], x[:, 0] - x[:, 1], np.zeros(len(x))])
    other = replace(drawn, rows=wide, features=tuple("abcde"))
    for standardize in (True, False):
        found = select(other, standardize=standardize).p_value
        assert found == pytest.approx(select(drawn).p_value, rel=1e-4)
    assert select(other, edge_test="published").undefined[0] == "singular covariance"


def test_a_column_that_is_constant_on_each_device_absorbs_the_intercepts_difference():
    drawn = two()
    rows = replace(drawn.rows, x=np.c_[drawn.rows.x, drawn.rows.device + 2.0])
    found = select(replace(drawn, rows=rows, features=tuple("abcd")))
    assert found.p_value == pytest.approx(select(drawn, intercept="free").p_value, rel=1e-5)


def awkward():
    """A star around device 0. Only device 5 is fit for a test too; 1 and 2 differ from the rest."""
    drawn = simulate(model="logistic", devices=7, clusters=1, predictors=6, rows=300)
    rows = drawn.rows
    rows.y[rows.of(1)] = 0
    rows.y[rows.of(2)] = rows.x[rows.of(2)] @ drawn.truth[2] < 0
    keep = np.arange(2100) % 300 < np.array([300, 300, 300, 7, 2, 300, 0])[rows.device]
    graph = Graph.from_pairs(drawn.graph.names, [(0, v) for v in range(1, 7)])
    return replace(drawn, rows=rows.keeping_rows(keep), graph=graph)


@pytest.mark.parametrize("test", ["corrected", "published"])
def test_undefined_tests_are_named_and_fall_back(test):
    notes = Notes()
    found = select(awkward(), notes, edge_test=test)
    few = "too few rows"
    assert found.undefined.tolist() == ["one class", "separation", few, few, "", "no rows"]
    assert found.test.tolist() == ["held-out"] * 3 + ["none", test, "none"]
    assert found.kept.tolist() == [False, False, True, True, True, True]
    np.testing.assert_array_equal(np.isnan(found.p_value), found.test == "none")
    assert "undefined on 5 of 6 edges" in notes.warnings[0]
    assert "3 judged on held-out rows and 2 kept untested" in notes.warnings[0]
    assert "2 edges fell to the held-out test" in notes.facts[1]


@pytest.mark.parametrize(("fallback", "kept"), [("keep", [1] * 6), ("drop", [0, 0, 0, 0, 1, 1])])
def test_without_the_held_out_test_an_undefined_edge_has_no_p_value(fallback, kept):
    found = select(awkward(), edge_fallback=fallback)
    assert found.kept.tolist() == kept
    assert np.isfinite(found.p_value).tolist() == np.isfinite(found.statistic).tolist()
    assert np.flatnonzero(np.isfinite(found.p_value)).tolist() == [4]


def test_rounding_error_is_not_taken_for_a_difference():
    drawn = simulate(devices=12, clusters=1, predictors=3, noise=0, corruption=0)
    found = select(drawn)
    assert set(found.undefined) == {"exact fit"} and found.kept.all()


def test_nothing_to_test():
    drawn = two()
    assert not len(select(replace(drawn, graph=Graph.from_pairs(drawn.graph.names))).kept)
    found = select(drawn, intercept="free", free_columns=drawn.features)
    assert (found.undefined[0], found.kept[0]) == ("nothing to compare", True)


def test_batches_change_nothing(monkeypatch):
    drawn = simulate(model="poisson", devices=10, predictors=3, rows=30)
    whole = select(drawn).p_value
    monkeypatch.setattr(edge_selection, "_BATCH_NUMBERS", 40)
    np.testing.assert_allclose(select(drawn).p_value, whole, rtol=1e-9)


@pytest.mark.parametrize("level", [0, 1, -0.1, "nan", "often"])
def test_a_level_lies_between_0_and_1(level):
    with pytest.raises(InputError, match="--select-edges is"):
        select(two(), select_edges=level)


@pytest.mark.parametrize(
    ("model", "flags", "ranks"),
    [
        ("logistic", "--intercept free --pull 0.01 --edge-correction holm", 3),
        ("linear", "--edge-test published --edge-correction fdr --shared-columns x1", 2),
    ],
)
def test_ranks_select_and_refit_alike(tmp_path, model, flags, ranks):
    given = problem(tmp_path, True, model=model, rows=50, size_spread=1.2, corruption=0.3, signal=2)
    given += ["--model", model, "--lam", "0.02", "--select-edges", "--refit", *flags.split()]
    given += ["--min-count", "0"]
    one, many = tmp_path / "one", tmp_path / "many"
    assert fit_here(*given, "--out", one) == 0
    fedadmm(*given, "--no-report", "--out", many, ranks=ranks)
    assert_same_fit(many, one, 1e-5)
    for name in ("refit.csv", "edges.csv"):
        table = pd.read_csv(one / name)
        pd.testing.assert_frame_equal(pd.read_csv(many / name), table, rtol=1e-5)
    assert table.test.nunique() > 1 and table.kept.nunique() == 2
    assert not table.query("kept == 0").fused.any()
    assert record(many)["edge_selection"]["kept"] == table.kept.sum()


def test_messages_go_to_neighbours_and_do_not_grow_with_the_rows():
    python(ROOT / "tests/inference/watched_selection.py", ranks=3)


def test_overdispersed_counts_do_not_lose_their_edges():
    drawn, rng = simulate(model="poisson", devices=60), np.random.default_rng(0)
    rate = np.exp(np.einsum("ij,ij->i", drawn.rows.x, drawn.truth[drawn.rows.device]))
    drawn.rows.y[:] = rng.negative_binomial(2, 2 / (2 + rate))
    found, true = select(drawn), true_edges(drawn)
    assert found.kept[true].all() and found.kept[~true].mean() < 0.3


def test_a_difference_that_a_device_level_column_explains_is_not_tested():
    drawn = two(predictors=1)
    rows = replace(
        drawn.rows, x=drawn.rows.device[:, None] + 2.0, y=drawn.rows.y + 9 * drawn.rows.device
    )
    found = select(replace(drawn, rows=rows))
    assert (found.undefined[0], found.test[0], found.kept[0]) == (
        "nothing to compare",
        "none",
        True,
    )
