"""Binomial counts, exposures and the negative binomial, against single rows and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm

from fedadmm import GlobalModel, InputError, NetworkFusion
from tests.model.support import Study, draw
from tests.oracle import coefficients
from tests.runs import coefficients as written
from tests.runs import fit_here, record

FUSED = {"lam": 100.0, "weighting": "sample"}


@pytest.mark.parametrize("weighting", ["device", "sample"])
def test_trials_are_as_many_rows(weighting):
    counts = draw("logistic")
    trials = counts.more["trials"]
    row = np.repeat(np.arange(len(trials)), trials)
    y = np.concatenate([np.arange(n) < k for n, k in zip(trials, counts.y, strict=True)]) * 1
    fits = [
        study.fit(lam=0.01, ridge=0.02, weighting=weighting)
        for study in (counts, Study("logistic", counts.x[row], y, counts.site[row]))
    ]
    np.testing.assert_allclose(*map(coefficients, fits), atol=1e-6)
    assert fits[0].objective_ == pytest.approx(fits[1].objective_, rel=1e-9)


def test_counts_and_proportions_from_a_file_agree_with_statsmodels(tmp_path):
    study = draw("logistic")
    trials = study.more["trials"]
    outcomes = np.column_stack([study.y, trials - study.y])
    expected = sm.GLM(outcomes, sm.add_constant(study.x), sm.families.Binomial()).fit().params
    fused = "--lam", 100, "--weighting", "sample"
    assert fit_here(*study.write(tmp_path), *fused, "--out", tmp_path / "counts") == 0
    shares = Study("logistic", study.x, study.y / trials, study.site, {"row-weight": trials})
    assert fit_here(*shares.write(tmp_path), *fused, "--out", tmp_path / "shares") == 0
    for name in ("counts", "shares"):
        np.testing.assert_allclose(written(tmp_path / name), np.tile(expected, (6, 1)), atol=1e-6)


def test_an_exposure_multiplies_the_mean():
    study = draw("poisson")
    exposure, design = study.more["exposure"], sm.add_constant(study.x)
    peer = sm.GLM(study.y, design, sm.families.Poisson(), exposure=exposure).fit()
    fit = study.fit(**FUSED)
    predicted = fit.predict(study.x, devices=study.site, exposure=exposure)
    np.testing.assert_allclose(predicted, peer.fittedvalues, rtol=1e-6)
    with pytest.raises(InputError, match="Pass exposure="):
        fit.predict(study.x, devices=study.site)


@pytest.mark.parametrize(("model", "role"), [("logistic", "trials"), ("negbin", "exposure")])
def test_rows_without_trials_or_exposure_are_dropped(tmp_path, model, role):
    study = draw(model)
    study.y[:9] = study.more[role][:9] = 0
    rest = Study(model, study.x[9:], study.y[9:], study.site[9:], {role: study.more[role][9:]})
    expected = coefficients(rest.fit(lam=0.01))
    np.testing.assert_allclose(coefficients(study.fit(lam=0.01)), expected, atol=1e-7)
    assert fit_here(*study.write(tmp_path), "--lam", 0.01, "--out", tmp_path / "run") == 0
    np.testing.assert_allclose(written(tmp_path / "run"), expected, atol=1e-7)
    assert f"Dropped the rows whose {role!r} is 0: 9 of them." in record(tmp_path / "run")["notes"]


@pytest.mark.parametrize(("kind", "options"), [(NetworkFusion, FUSED), (GlobalModel, {})])
def test_one_negative_binomial_for_all_is_that_of_statsmodels(kind, options):
    study = draw("negbin")
    peer = sm.NegativeBinomial(study.y, sm.add_constant(study.x), exposure=study.more["exposure"])
    peer = peer.fit(peer.fit(maxiter=500, disp=0).params, method="newton", disp=0)
    fit = study.fit(kind, **options)
    assert fit.dispersion_ == pytest.approx(peer.params[-1], rel=1e-4)
    np.testing.assert_allclose(coefficients(fit)[0], peer.params[:-1], atol=1e-5)
    assert fit.objective_ == pytest.approx(-peer.llf / len(study.y), rel=1e-8)


def test_a_given_dispersion_is_kept_and_an_estimated_one_repeats_the_fit():
    study = draw("negbin")
    fit, family = study.fit(lam=0.0, dispersion=0.7), sm.families.NegativeBinomial(alpha=0.7)
    for u, found in enumerate(coefficients(fit)):
        own = study.site == u
        exposure = study.more["exposure"][own]
        peer = sm.GLM(study.y[own], sm.add_constant(study.x[own]), family, exposure=exposure)
        np.testing.assert_allclose(found, peer.fit(tol=1e-13).params, atol=1e-5)
    first = study.fit(lam=0.01)
    assert np.array_equal(study.fit(lam=0.01, dispersion=first.dispersion_).coef_, first.coef_)
    for factor in (0.95, 1.05):
        assert (
            study.fit(lam=0.01, dispersion=factor * first.dispersion_).objective_ > first.objective_
        )


def test_the_default_dispersion_is_the_noise_within_devices():
    """With 15 rows for 3 coefficients plain maximum likelihood is a third too low."""
    study = draw("negbin", sizes=[15] * 150)
    fit = GlobalModel(model="negbin", ridge="auto")
    assert fit.fit(study.x, study.y, devices=study.site, **study.more).dispersion_ == pytest.approx(
        0.5, rel=0.12
    )


def test_counts_without_overdispersion_get_the_poisson_fit():
    study = draw("negbin")
    study.y = np.rint(3 * study.more["exposure"])
    fit, study.model = study.fit(lam=0.01), "poisson"
    assert fit.dispersion_ == 1e-6
    np.testing.assert_allclose(coefficients(fit), coefficients(study.fit(lam=0.01)), atol=1e-5)
