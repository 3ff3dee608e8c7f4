"""The loss and the penalty of docs/extending.md, against CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fedadmm import InputError, NetworkFusion
from tests.launch import ROOT
from tests.oracle import coefficients
from tests.test_docs import blocks_of


@pytest.fixture(scope="module")
def page():
    names, text = {}, (ROOT / "docs" / "extending.md").read_text()
    for _, _, code in blocks_of(text.partition("## Your own algorithm")[0]):
        exec(code, names)
    return names


def fit(page, **options):
    own = {"model": page["Expectile"](0.9), "penalty": page["ElasticNet"]()}
    estimator = NetworkFusion(**own | options)
    return estimator.fit(page["X"], page["y"], devices=page["site"], graph=page["chain"])


@pytest.mark.parametrize(
    ("options", "close"),
    [
        ({}, 1e-6),
        ({"availability": 0.7, "batch_size": 50}, 1e-6),
        ({"availability": 0.7, "absence": "offline", "solver": "exact"}, 1e-6),
        ({"solver": "sgd", "rounds": 600, "batch_size": 50}, 0.1),
    ],
    ids=["exact", "saga", "offline", "sgd"],
)
def test_every_solver_minimises_the_users_objective(page, options, close):
    theta, design = cp.Variable((8, 3)), np.column_stack([np.ones(800), page["X"]])
    residual, d = page["y"] - cp.sum(cp.multiply(design, theta[page["site"]]), 1), cp.diff(theta)
    loss = 0.9 * cp.sum_squares(cp.pos(residual)) + 0.1 * cp.sum_squares(cp.neg(residual))
    total = loss / 1600 + 0.005 * (cp.sum(cp.abs(d)) + cp.sum_squares(d) / 2)
    cp.Problem(cp.Minimize(total)).solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12)
    found = fit(page, lam=0.005, standardize=False, **options)
    assert_allclose(coefficients(found), theta.value, atol=close)


def test_the_example_finds_the_expectile_that_it_promises(page):
    assert_allclose(page["upper"].intercept_, 0.86, atol=0.2)


def test_tuning_and_edge_selection_take_them_too(page):
    found = fit(page, ridge=0.0, pull=0.0, folds=2, select_edges=True, edge_test="held-out")
    assert found.tables_["edges"]["kept"].tolist() == [1, 1, 1, 0, 1, 1, 1]
    assert_allclose(found.coef_[:, 1], np.repeat([1, -1], 4), atol=0.25)


@pytest.mark.parametrize("option", ["model", "penalty"])
def test_anything_else_is_refused(page, option):
    with pytest.raises(InputError, match=r"an instance of a subclass of fedadmm\."):
        fit(page, lam=0.01, **{option: np.abs})
