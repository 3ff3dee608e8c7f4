"""Entry times, ties, centring and levels under Cox's model.

cgd.csv is from R's package survival (LGPL): the trial of interferon in chronic granulomatous
disease, after Fleming and Harrington (1991). The figures are those of that package's `coxph`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedadmm
from fedadmm import InputError, NetworkFusion
from fedadmm.kernels import backend
from fedadmm.model.cox import Cox, CoxRisks
from fedadmm.model.rows import Rows
from tests import launch
from tests.model.support import draw
from tests.runs import fit_here, record

CGD = pd.read_csv(Path(__file__).with_name("cgd.csv"))
ROLES = {"device": "center", "event": "status", "entry": "tstart", "model": "cox"}
FUSED = {"graph": "complete", "lam": 100.0, "weighting": "sample"}
X = CGD[["center", "treat", "age", "tstart", "status"]]


@pytest.mark.filterwarnings("ignore:The compiled core")
@pytest.mark.parametrize("compiled", [True, False])
def test_start_stop_rows_give_coxph_s_stratified_fit(monkeypatch, compiled):
    if not compiled:
        monkeypatch.setattr(backend, "core", None)
    fit = NetworkFusion(**ROLES, **FUSED, baseline_hazard=True)
    fit.fit(X, CGD.tstop)
    np.testing.assert_allclose(fit.coef_[0], [-1.2291371586, -0.0202466795], atol=1e-7)
    assert fit.objective_ * len(X) == pytest.approx(172.946069723, rel=1e-9)
    assert fit.score(X, CGD.tstop) == pytest.approx(0.651125401929)
    new = pd.DataFrame({"center": ["NIH"], "treat": "rIFN-g", "age": 10})
    np.testing.assert_allclose(fit.predict_survival(new, [100, 300]), [[0.93670276, 0.73914954]])


def test_row_scores_are_coxph_s_score_residuals():
    site, x = pd.factorize(CGD.center)[0], np.column_stack([CGD.treat != "placebo", CGD.age])
    rows = Rows.grouped(site, 13, x=x, y=CGD.tstop, event=CGD.status, entry=CGD.tstart)
    scores = CoxRisks(rows, Cox()).row_scores(np.tile([-1, -0.02], (13, 1)))
    expected = [
        [0.53226224, 1.15045344],
        [0.03053099, -3.7316308],
        [0, 0],
        [-0.22083952, 4.24597167],
    ]
    np.testing.assert_allclose(-scores[:4], expected, atol=1e-7)


def test_splitting_rows_changes_no_risk_whatever_their_weights():
    study, rng = draw("cox"), np.random.default_rng(1)
    whole = {"x": study.x, "y": study.y, "event": study.more["event"]}
    whole["weight"], cut = rng.uniform(1, 3, len(study.y)), study.y // 2
    split = {name: np.concatenate([one, one]) for name, one in whole.items()}
    split |= {"y": np.r_[cut, study.y], "entry": np.r_[0 * cut - 1, cut]}
    split["event"][: len(cut)] = 0
    one = CoxRisks(Rows.grouped(study.site, 6, **whole), Cox())
    two = CoxRisks(Rows.grouped(np.tile(study.site, 2), 6, **split), Cox())
    theta = rng.normal(size=(6, 2)) * [1, 0.02]
    np.testing.assert_allclose(one.evaluate(theta)[1], 2 * two.evaluate(theta)[1], rtol=1e-7)
    np.testing.assert_allclose(one.hessians(theta), 2 * two.hessians(theta), rtol=1e-7)


def test_an_entry_that_is_too_late_or_not_declared_is_refused():
    with pytest.raises(InputError, match=r"'tstart'.+an entry must come before"):
        NetworkFusion(**ROLES, **FUSED).fit(X, CGD.tstop.where(CGD.index != 1, 100))
    for name in ("tstart", "from"):
        with pytest.raises(InputError, match=rf"'{name}'. If so, give it as --entry"):
            renamed = X.rename(columns={"tstart": name})
            NetworkFusion(**ROLES | {"entry": None}, **FUSED).fit(renamed, CGD.tstop)


def test_times_that_differ_by_rounding_are_tied():
    study = draw("cox")
    exact, born = study.fit(lam=0.01), np.random.default_rng(0).uniform(1950, 2000, len(study.y))
    study.y = (born + study.y / 12) - born
    np.testing.assert_allclose(study.fit(lam=0.01).coef_, exact.coef_, atol=1e-9)


@pytest.mark.parametrize("shift", [-5000, 5000])
def test_curves_and_scores_do_not_depend_on_the_centring(tmp_path, shift):
    study = draw("cox")
    near, x, how = study.fit(lam=0.001, baseline_hazard=True), study.x, {"devices": study.site}
    study.x = x + np.array([shift, 0])
    study.fit(lam=0.001, baseline_hazard=True).save(tmp_path / "run", report=False)
    far = fedadmm.load(tmp_path / "run")
    expected = near.predict_survival(x, [2, 9], **how)
    np.testing.assert_allclose(far.predict_survival(study.x, [2, 9], **how), expected, atol=1e-6)
    how |= study.more
    assert far.score(study.x, study.y, **how) == pytest.approx(near.score(x, study.y, **how))


def hospitals(seed, spread, sites=12, rows=80):
    """Weibull times. Hospitals differ in their patients' ages, their entries and follow-up."""
    rng = np.random.default_rng(seed)
    site, level = np.repeat(np.arange(sites), rows), rng.normal(0, spread, sites)
    age = rng.normal(60, 10, len(site)) + rng.normal(0, 5, sites)[site]
    entry = rng.random(len(site)) * rng.uniform(0, 1, sites)[site]
    hazard = np.exp(level[site] + 0.04 * (age - 60))
    death = np.sqrt(entry**2 + rng.exponential(size=len(site)) / hazard)
    end = rng.uniform(1.1, 2, sites)[site]
    table = pd.DataFrame({"center": site, "age": age, "tstart": entry, "status": death < end})
    return table.assign(time=np.minimum(death, end)), level - level.mean()


def test_levels_follow_the_hazards_and_not_the_case_mix_or_the_follow_up():
    covered, found = [], []
    for seed, spread in enumerate([0, 0.5] * 4):
        table, level = hospitals(seed, spread)
        fit = NetworkFusion(**ROLES, graph="complete").fit(table.drop(columns="time"), table.time)
        levels = fit.tables_["levels"]
        np.testing.assert_array_equal(levels["observed"], table.groupby("center").status.sum())
        covered += list((levels["lower"] < level) & (level < levels["upper"]))
        found.append("differ in their level" in fit.summary())
        assert np.sqrt(np.mean((levels["level"] - level) ** 2)) < 0.2
    assert np.mean(covered) > 0.9 and found == [False, True] * 4


def test_levels_are_the_same_on_two_ranks(tmp_path):
    hospitals(0, 0.5, sites=4)[0].to_csv(tmp_path / "rows.csv", index=False)
    flags = [f"--{name}={value}" for name, value in ROLES.items()]
    flags += ["--data", tmp_path / "rows.csv", "--target=time", "--graph=complete", "--no-report"]
    assert fit_here(*flags, "--out", tmp_path / "one") == 0
    launch.fedadmm("fit", *flags, "--out", tmp_path / "two", ranks=2)
    one, two = (pd.read_csv(tmp_path / run / "levels.csv") for run in ("one", "two"))
    pd.testing.assert_frame_equal(one, two, rtol=1e-5)
    alone, shared = (record(tmp_path / run)["levels_p_value"] for run in ("one", "two"))
    assert shared == pytest.approx(alone, rel=1e-4)
