"""Formulas: their columns, the same wherever the rows are, and what is refused."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf

import fedadmm
from fedadmm import InputError, NetworkFusion, summarize
from fedadmm.cli.main import main
from fedadmm.data.schema import Factor
from tests.runs import assert_same_fit, fit_here

FUSED = {"graph": "complete", "lam": 100.0, "weighting": "sample"}
FORMULA = "y ~ rx * ward + spline(`age (years)`, 3) + log(dose)"


def trial(seed=0, sites=3, rows=90):
    """The sites differ in their ages, and the first lacks the baseline ward."""
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(sites), rows)
    n = len(site)
    table = pd.DataFrame({"site": site, "rx": rng.integers(0, 2, n), "dose": rng.lognormal(size=n)})
    table["ward"] = np.where(site, rng.choice(list("abc"), n), rng.choice(list("bc"), n))
    table["age (years)"] = age = 30 + 4 * site + rng.gamma(4, 6, n)
    table["grade"] = rng.integers(1, 4, n)
    signal = np.sin(age / 15) + table.rx * (table.ward == "b") + np.log(table.dose) / 2
    return table.assign(y=signal + rng.normal(0, 0.5, n))


DATA = trial()


def fitted(formula, data=DATA, **how):
    return NetworkFusion(formula=formula, device="site", **(how or FUSED)).fit(data)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("rx * ward + log(dose)", "rx * ward + np.log(dose)"),
        ("1", "1"),
        ("ward / dose + factor(grade)", "ward / dose + C(grade)"),
        ("(rx + ward + sqrt(dose))^2 - rx:ward", "(rx + ward + np.sqrt(dose))**2 - rx:ward"),
        ("rx * poly(log(dose), 2)", "rx * (np.log(dose) + I(np.log(dose)**2))"),
        ("center(rx):scale(dose)", "center(rx):standardize(dose)"),
    ],
)
def test_a_fused_fit_is_statsmodels(ours, theirs):
    fit, peer = fitted(f"y ~ {ours}"), smf.ols(f"y ~ {theirs}", DATA).fit()
    assert fit.coef_.shape[1] == len(peer.params) - 1
    np.testing.assert_allclose(fit.predict(DATA[5::40]), peer.fittedvalues[5::40], atol=1e-6)


def test_a_cox_model_is_that_of_r():
    """From coxph in R's survival; see tests/model/test_survival.py."""
    cgd = pd.read_csv(Path(__file__).parents[1] / "model" / "cgd.csv")
    roles = {"device": "center", "event": "status", "entry": "tstart", "baseline": {"sex": "male"}}
    formula = "tstop ~ treat * sex + log(weight) + poly(age, 2)"
    fit = NetworkFusion(model="cox", formula=formula, **roles, **FUSED).fit(cgd)
    found = dict(zip(fit.coef_names_, fit.coef_[0], strict=True))
    names = "treat=rIFN-g", "sex=female", "log(weight)", "treat=rIFN-g:sex=female"
    expected = [-1.332942383, -0.165779908, 0.437864362, 0.148514229]
    np.testing.assert_allclose([found[name] for name in names], expected, atol=1e-6)


def test_a_spline_is_natural_and_its_knots_follow_a_skewed_column():
    fit = fitted("y ~ spline(dose, 4)")
    knots = fit._reading.schema.formula[0][0].knots()
    basis = patsy.cr(DATA.dose, knots=knots[1:-1], lower_bound=knots[0], upper_bound=knots[-1])
    heights = np.linalg.lstsq(basis, DATA.y)[0]
    np.testing.assert_allclose(fit.predict(DATA), basis @ heights, atol=1e-6)
    np.testing.assert_allclose(fit.coef_[0], np.delete(heights, 2) - heights[2], atol=1e-6)
    lognormal = Factor("x", "", "spline", 2, (1e6, np.exp(0.5), 2.1612, 6.1849))
    np.testing.assert_allclose(lognormal.knots(), np.exp([-1.645, 0, 1.645]), rtol=1e-3)


def test_a_joint_test_is_near_the_f_test_and_ignores_the_baseline():
    data = trial(1, sites=40, rows=20)
    data["y"] += 0.07 * data.grade
    formula = "y ~ rx * ward + C(grade) + poly(dose, 3)"
    fit = fitted(formula, data, graph="complete")
    tests = fit.tables_["joint_tests"]
    assert "rx:ward 2 < 0.001" in " ".join(fit.summary().split())
    assert tests["term"] == ["ward", "grade", "poly(dose, 3)", "rx:ward"]
    assert tests["df"] == [2, 2, 3, 2]
    peer = smf.ols("y ~ rx * ward + C(grade) + dose + I(dose**2) + I(dose**3) + C(site)", data)
    expected = peer.fit().wald_test_terms(scalar=True).table.pvalue
    assert tests["p_value"][:2] == pytest.approx(expected[["ward", "C(grade)"]], rel=0.5, abs=0.02)
    assert max(tests["p_value"][2:]) < 1e-6


def test_a_term_is_named_whole_and_without_its_interactions():
    shared = ["ward", "spline(age (years), 3)"]
    fit = fitted(FORMULA, graph="complete", lam=0.001, shared_columns=shared)
    alike = fit.coef_names_[np.ptp(fit.coef_, axis=0) < 1e-9]
    assert list(alike) == ["ward=b", "ward=c", *(f"{shared[1]}[{k}]" for k in (1, 2, 3))]


def test_files_folders_frames_and_stored_runs_agree(tmp_path):
    (tmp_path / "sites").mkdir()
    DATA.to_csv(tmp_path / "all.csv", index=False)
    DATA[::50].drop(columns="y").to_csv(tmp_path / "new.csv", index=False)
    for site, own in DATA.groupby("site"):
        own.drop(columns="site").to_csv(tmp_path / "sites" / f"{site}.csv", index=False)
    flags = ["--formula", FORMULA, "--graph=complete", "--lam=0.01", "--no-report", "--out"]
    assert fit_here("--data", tmp_path / "all.csv", "--device=site", *flags, tmp_path / "one") == 0
    assert fit_here("--data", tmp_path / "sites", *flags, tmp_path / "two") == 0
    assert_same_fit(tmp_path / "two", tmp_path / "one", 1e-5)
    expected = fitted(FORMULA, graph="complete", lam=0.01).predict(DATA)[::50]
    words = [f"--run={tmp_path}/one", f"--data={tmp_path}/new.csv", f"--out={tmp_path}/p.csv"]
    assert main(["predict", *words]) == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv").prediction, expected, atol=1e-6)
    np.testing.assert_allclose(fedadmm.load(tmp_path / "one").predict(DATA[::50]), expected, 1e-6)


def test_sites_agree_on_knots_and_levels_in_one_more_exchange():
    def answers(request, **how):
        sites = DATA.groupby("site")
        return [summarize(own, own.y, site=site, request=request, **how) for site, own in sites]

    fit = NetworkFusion(lam=0.01, graph="complete")
    request = fit.fit_summaries(answers(None, formula=FORMULA)).request_
    assert fit.fit_summaries(answers(json.loads(json.dumps(request)))).request_ is None
    expected = fitted(FORMULA, graph="complete", lam=0.01)
    assert list(fit.coef_names_) == list(expected.coef_names_)
    np.testing.assert_allclose(fit.predict(DATA, devices="site"), expected.predict(DATA), atol=1e-3)
    request["setup"]["formula"][0][0]["pointwise"] = "eval"
    with pytest.raises(InputError, match="damaged"):
        answers(request)


def test_the_moments_of_a_summary_leave_out_its_withheld_rows():
    own = DATA[DATA.site == 1].copy()
    own.loc[own.index[0], "dose"] = 1e4
    with pytest.warns(UserWarning, match="Withheld 1 of"):
        found = summarize(own, site="a", formula="y ~ center(dose)")
    assert found["setup"]["formula"][0][0]["moments"][:2] == pytest.approx(
        [89, own.dose[1:].mean()]
    )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ rx + doze", r"no column 'doze' \(--formula\)"),
        ("y ~ print(dose)", "not allowed"),
        ("y ~ {dose + 1}", "not allowed"),
        ("y ~ poly(dose, 1 + 1)", "not allowed"),
        ("y ~ spline(dose, 400)", "not allowed"),
        ("y ~ log(rx)", r"line \d+.+log\(rx\) is not defined"),
        ("y ~ log(ward)", "holds labels"),
        ("y ~ rx +", "cannot be read"),
        ("y ~ rx + (1 | site)", "cannot be read"),
        ("y ~ (rx + dose)^999", "fewer interactions"),
        ("y ~ rx - 1", "--intercept none"),
        ("log(y) ~ rx", "one column's name"),
        ("y ~ y + rx", "second role"),
    ],
)
def test_a_bad_formula_gets_one_error(tmp_path, capsys, formula, message):
    DATA.to_csv(tmp_path / "all.csv", index=False)
    flags = ["--data", tmp_path / "all.csv", "--device=site", "--graph=complete"]
    assert fit_here(*flags, "--formula", formula, "--out", tmp_path / "run") == 2
    assert pd.Series([capsys.readouterr().err]).str.contains(message).all()
