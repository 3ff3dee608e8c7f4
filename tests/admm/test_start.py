"""Going on from an earlier fit, with new rows and new devices."""

import json

import numpy as np
import pytest
from sklearn.base import clone

from fedadmm import InputError, NetworkFusion
from fedadmm.studies.simulation.simulate import simulate
from tests.launch import fedadmm
from tests.studies.test_file import run

DRAWN = simulate(devices=15, predictors=6, intercept=True, seed=7)
X, Y, SITE = DRAWN.rows.x * [1, 2, 3, 40, 5, 0.1] + 3, DRAWN.rows.y, DRAWN.rows.device
EDGES = DRAWN.graph.edges
OLD = np.arange(len(Y)) % 21 > 0


def fit(rows=slice(None), x=X, graph=EDGES, **how):
    fusion = NetworkFusion(**{"lam": 0.002} | how)
    return fusion.fit(x[rows], Y[rows], devices=SITE[rows], graph=graph)


def test_five_per_cent_more_rows_take_at_most_seventy_per_cent_of_the_rounds():
    cold, warm = fit(), fit(start=fit(OLD))
    assert warm.n_iter_ <= 0.7 * cold.n_iter_
    np.testing.assert_allclose(warm.coef_, cold.coef_, atol=1e-6)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"solver": "saga", "availability": 0.8},
        {"delay": 2},
        {"l1": 0.01, "penalty": "l1"},
        {"shared_columns": "x1", "intercept": "free"},
        {"lam": 0},
    ],
)
def test_new_devices_columns_and_settings_lead_to_the_same_minimiser(how):
    earlier = fit(SITE > 1, X[:, :5], EDGES[(EDGES > 1).all(axis=1)])
    warm = fit(start=earlier, **how)
    assert "New since the --start: 0, 1." in warm.notes_
    np.testing.assert_allclose(warm.coef_, fit(**how).coef_, atol=1e-5)


def test_a_start_in_other_units_is_passed_over_and_a_clone_is_named():
    earlier = fit(x=X / 1e6)
    assert fit(start=earlier).n_iter_ == fit().n_iter_
    with pytest.raises(InputError, match="give its folder"):
        fit(start=clone(earlier))


def test_ranks_go_on_from_the_folder_that_they_replace(tmp_path):
    assert run("simulate", "--devices", 10, "--predictors", 5, "--out", tmp_path) == 0
    flags = ["fit", "--data", tmp_path / "data.csv", "--device", "device", "--target", "y"]
    flags += ["--graph", tmp_path / "graph.edgelist", "--lam", 0.001, "--no-report"]
    flags += ["--out", tmp_path / "run", "--overwrite"]
    assert run(*flags) == 0
    cold = json.loads((tmp_path / "run" / "run.json").read_text())
    fedadmm(*flags, "--start", tmp_path / "run", ranks=2)
    warm = json.loads((tmp_path / "run" / "run.json").read_text())
    assert warm["rounds"] < cold["rounds"] / 2
    assert warm["objective"] == pytest.approx(cold["objective"], rel=1e-8)
    assert run(*flags, "--start", tmp_path / "none") == 2


def test_where_no_edges_fuse_their_slopes_and_curvatures_nearly_halve_the_rounds():
    drawn = simulate()
    x, y, site = drawn.rows.x, drawn.rows.y, drawn.rows.device

    def fitted(rows, **how):
        fusion = NetworkFusion(lam=0.001, graph=drawn.graph.edges, **how)
        return fusion.fit(x[rows], y[rows], devices=site[rows])

    earlier = fitted(np.arange(len(y)) % 21 > 0)
    assert fitted(slice(None), start=earlier).n_iter_ < 0.6 * fitted(slice(None)).n_iter_
