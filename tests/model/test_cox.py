"""Cox's model, against statsmodels and the definitions."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from statsmodels.duration.hazard_regression import PHReg

from fedadmm import InputError
from fedadmm.kernels import backend
from fedadmm.model.cox import Cox, CoxRisks, concordance_terms
from fedadmm.model.rows import Rows
from tests.model.support import draw


def peer(study, own, **more):
    model = PHReg(study.y[own], study.x[own], study.more["event"][own], ties="efron", **more)
    return model.fit(tol=1e-12)


def test_without_fusion_each_device_has_its_own_fit():
    study = draw("cox")
    fit, peers = study.fit(lam=0.0), [peer(study, study.site == u) for u in range(6)]
    np.testing.assert_allclose(fit.coef_, [one.params for one in peers], atol=1e-7)
    risks = [-one.llf / (study.site == u).sum() for u, one in enumerate(peers)]
    assert fit.objective_ == pytest.approx(np.mean(risks), rel=1e-10)
    relative = np.exp((study.x * fit.coef_[study.site]).sum(axis=1))
    np.testing.assert_allclose(fit.predict(study.x, devices=study.site), relative)


def test_full_fusion_is_the_stratified_fit_also_with_a_device_without_events():
    study = draw("cox")
    study.more["event"][study.site == 2] = 0
    study.more["offset"] = offset = np.random.default_rng(0).normal(0, 0.3, len(study.y))
    expected = peer(study, slice(None), strata=study.site, offset=offset).params
    fit = study.fit(lam=100.0, weighting="sample")
    np.testing.assert_allclose(fit.coef_, np.tile(expected, (6, 1)), atol=1e-7)
    assert np.isfinite(study.fit().intervals_["std_error"]).all()


def test_a_predictor_that_orders_the_events_is_named():
    study = draw("cox")
    study.x[study.site == 3, 0] = -study.y[study.site == 3] / 10
    with pytest.raises(InputError, match=r"device 3.+--ridge"):
        study.fit(lam=0.0)
    assert study.fit(lam=0.0, ridge=0.01).status_ == "converged"


def test_survival_curves_are_efrons():
    study = draw("cox")
    with pytest.raises(InputError, match="--baseline-hazard"):
        study.fit(lam=0.01).predict_survival(study.x, [3], devices=study.site)
    fit, own = study.fit(lam=0.01, baseline_hazard=True), study.site == 4
    time, event, hazard = (
        study.y[own],
        study.more["event"][own],
        np.exp(study.x[own] @ fit.coef_[4]),
    )

    def jump(t):
        dying = hazard[(time == t) & (event == 1)]
        return sum(1 / (hazard[time >= t].sum() - k * dying.mean()) for k in range(len(dying)))

    times = [0, 2, 6.5, time.max()]
    cumulative = [sum(jump(t) for t in np.unique(time) if t <= end) for end in times]
    curves = fit.predict_survival(study.x[own], [*times, time.max() + 1], devices=study.site[own])
    np.testing.assert_allclose(curves[:, :-1], np.exp(-np.outer(hazard, cumulative)))
    assert np.isnan(curves[:, -1]).all()


@pytest.mark.parametrize("seed", range(5))
def test_concordance_counts_every_comparable_pair_within_a_device(seed):
    rng = np.random.default_rng(seed)
    site, time, hazard, event = (rng.integers(0, most, 90) for most in (3, 12, 7, 2))
    weight = rng.uniform(0.5, 2, 90)
    rows = Rows.grouped(site, 4, x=hazard[:, None], y=time, event=event, weight=weight)
    later = (time[:, None] < time) | ((time[:, None] == time) & (event == 0))
    pairs = later * (site[:, None] == site) * np.outer(weight * event, weight)
    right = (np.sign(hazard[:, None] - hazard) + 1) / 2
    expected = (pairs * right).sum(), pairs.sum()
    np.testing.assert_allclose(concordance_terms(rows, rows.x[:, 0]), expected)


@pytest.mark.parametrize("compiled", [True, False])
def test_hazards_may_span_more_than_floats_do(monkeypatch, compiled):
    if not compiled:
        monkeypatch.setattr(backend, "core", None)
    time = np.arange(40.0)
    x = (np.random.default_rng(0).normal(0, 0.3, 40) - 100 * (time // 2))[:, None]
    risks = CoxRisks(Rows(np.array([0, 40]), x, time, event=np.ones(40)), Cox())
    value, gradient = risks.evaluate(np.ones((1, 1)))
    later = [x[i:, 0] - x[i, 0] for i in range(40)]
    assert value == pytest.approx(np.mean([logsumexp(gaps) for gaps in later]))
    assert gradient == pytest.approx(np.mean([softmax(gaps) @ gaps for gaps in later]))
    spreads = [np.cov(gaps, aweights=softmax(gaps), bias=True) for gaps in later]
    assert risks.hessians(np.ones((1, 1))) == pytest.approx(np.mean(spreads), rel=1e-5)
