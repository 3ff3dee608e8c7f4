import numpy as np
import pytest
import statsmodels.api as sm

from fedadmm.errors import InputError
from fedadmm.network.world import World
from fedadmm.studies.simulation import graphs
from fedadmm.studies.simulation.simulate import simulate


def test_defaults_are_the_published_design():
    drawn = simulate(devices=200, clusters=100, rows=5)
    assert drawn.truth.var() == pytest.approx(20**-0.5, rel=0.1)
    assert np.bincount(simulate().clusters).tolist() == [4] * 5
    assert len(np.unique(drawn.truth, axis=0)) == 100
    assert not drawn.intercepts.any()
    assert drawn.federation(World()).rows.x.shape == (1000, 20)


@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("linear", sm.families.Gaussian()),
        ("huber", sm.families.Gaussian()),
        ("logistic", sm.families.Binomial()),
        ("poisson", sm.families.Poisson()),
    ],
)
def test_statsmodels_recovers_the_truth(model, family):
    drawn = simulate(
        model=model, devices=2, rows=4000, predictors=3, intercept=True, offsets=model == "poisson"
    )
    rows, own = drawn.rows, drawn.rows.of(1)
    offset = None if rows.offset is None else rows.offset[own]
    fit = sm.GLM(rows.y[own], sm.add_constant(rows.x[own]), family, offset=offset).fit()
    assert (abs(fit.params - np.r_[drawn.intercepts[1], drawn.truth[1]]) < 4 * fit.bse).all()
    assert fit.scale == pytest.approx(0.9 + 0.1 * 100 if model == "huber" else 1, rel=0.25)


def test_unequal_sizes_and_noise():
    drawn = simulate(model="mean", devices=200, size_spread=0.7, noise_spread=0.5, predictors=5)
    rows = drawn.rows
    assert rows.sizes.mean() == pytest.approx(100, abs=1)
    assert np.log(rows.sizes).std() == pytest.approx(0.7, rel=0.2)
    variance = rows.sums(((rows.x - drawn.truth[rows.device]) ** 2).mean(axis=1)) / rows.sizes
    assert np.log(variance).std() / 2 == pytest.approx(0.5, rel=0.2)


def test_correlated_predictors():
    x = simulate(predictors=2, rows=1000, correlation=0.8).rows.x
    np.testing.assert_allclose(np.cov(x.T), [[1, 0.8], [0.8, 1]], atol=0.05)


def test_smooth_coefficients_differ_little_along_edges():
    drawn = simulate(graphs.grid(30**2), pattern="smooth", rows=1)
    u, v = drawn.graph.edges.T
    assert 0 < np.mean((drawn.truth[u] - drawn.truth[v]) ** 2) < 0.02 * drawn.truth.var(0).mean()


def test_the_seed_decides_and_the_truth_ignores_the_rows():
    np.testing.assert_array_equal(simulate(seed=3).rows.y, simulate(seed=3).rows.y)
    np.testing.assert_array_equal(simulate(seed=3).truth, simulate(seed=3, rows=7).truth)
    assert not np.isin(simulate(seed=3).truth, simulate(seed=4).truth).any()


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"devices": 3, "clusters": 4}, "more than the 3 devices"),
        ({"offsets": True}, "--model poisson"),
        ({"model": "mean", "intercept": True}, "no intercept"),
        ({"model": "poisson", "signal": 50}, "smaller --signal"),
        ({"corruption": 2}, "at most 1"),
    ],
)
def test_refusals(settings, text):
    with pytest.raises(InputError, match=text):
        simulate(**settings)
