"""Free and shared columns, sparse slopes and row weights: from files and flags, against CVXPY."""

import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fedadmm.errors import InputError
from fedadmm.studies.simulation.simulate import simulate
from tests.launch import fedadmm
from tests.oracle import Case, coefficients, draw, reference

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

TWO_COMPONENTS = [(0, 1), (1, 2), (0, 2), (3, 4), (4, 5)]


def weighted(case):
    case.weight = np.random.default_rng(1).uniform(0.1, 4, len(case.y))
    return case


def agree(case, **options):
    fit, (least, minimiser) = case.fit(**options), reference(case, **options)
    assert fit.status_ == "converged"
    assert fit.objective_ == pytest.approx(least, rel=1e-7)
    assert_allclose(coefficients(fit), minimiser, atol=2e-5)
    return fit


@pytest.mark.parametrize("model", ["linear", "logistic", "poisson"])
@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "l2", "l1": 0.03},
        {"penalty": "l1", "weighting": "sample", "ridge": 0.05},
        {"penalty": "squared", "pull": 0.05, "intercept": "smooth", "intercept_lam": 0.01},
    ],
    ids=str,
)
def test_free_and_shared_columns_with_weights_and_every_other_term(model, options):
    case = weighted(draw(model, p=4, seed=11, pairs=TWO_COMPONENTS))
    fit = agree(case, model=model, lam=0.02, free_columns=["x0"], shared_columns=["x3"], **options)
    assert len(set(fit.coef_[:3, 3])) == len(set(fit.coef_[3:, 3])) == 1


def test_a_free_column_stays_apart_when_all_else_is_fused():
    fit = agree(draw(seed=12), lam=10.0, free_columns=["x1"])
    assert [len(set(column)) for column in fit.coef_.T] == [1, 6, 1]


def test_a_shared_column_is_shared_without_any_fusion():
    fit = agree(draw(seed=12), lam=0.0, shared_columns=["x1"])
    assert [len(set(column)) for column in fit.coef_.T] == [6, 1, 6]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"free_columns": ["x1"], "shared_columns": ["x1"]}, "both free and shared"),
        ({"shared_columns": ["x9"]}, "'x9', which is no predictor"),
    ],
)
@pytest.mark.parametrize("lam", [0.1, "auto"])
def test_columns_that_cannot_be_meant(options, message, lam):
    with pytest.raises(InputError, match=message):
        draw().fit(lam=lam, **options)


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_l1_with_far_more_predictors_than_rows(model):
    rng, device = np.random.default_rng(0), np.repeat(np.arange(4), 25)
    x = rng.normal(size=(100, 200))
    y = 2 * x[:, :3].sum(axis=1) + x[:, 3] * (device > 1) + rng.normal(size=100)
    y = (y > 0) * 1.0 if model == "logistic" else y
    case = Case(x, y, device, np.array([[0, 1, 1.0], [1, 2, 1.0], [2, 3, 1.0]]), 4)
    options = {"model": model, "lam": 0.1, "l1": 0.3 if model == "linear" else 0.08}
    fit = agree(case, **options)
    assert (fit.coef_[:, :3] > 0).all()
    assert (fit.coef_ == 0).mean() > 0.8


@pytest.mark.parametrize("weighting", ["device", "sample"])
def test_whole_weights_are_repeated_rows(weighting):
    case = draw("poisson", seed=13)
    times = np.random.default_rng(0).integers(0, 4, len(case.y))
    rows = np.repeat(np.arange(len(times)), times)
    repeated = Case(case.x[rows], case.y[rows], case.device[rows], case.edges, 6, case.offset[rows])
    case.weight = times * 1.0
    options = {"model": "poisson", "lam": 0.02, "ridge": 0.01, "weighting": weighting}
    assert_allclose(coefficients(case.fit(**options)), coefficients(repeated.fit(**options)), 1e-6)


def test_all_of_them_from_files_on_three_ranks(tmp_path):
    case = weighted(draw(p=4, seed=14, pairs=TWO_COMPONENTS))
    table = np.column_stack([case.device, case.y, case.weight, case.x])
    np.savetxt(tmp_path / "d.csv", table, "%.17g", ",", header="site,y,w,x0,x1,x2,x3", comments="")
    np.savetxt(tmp_path / "g.txt", case.edges, "%.17g")
    flags = "--data d.csv --device site --target y --graph g.txt --row-weight w --lam 0.02 "
    flags += "--l1 0.05 --free-columns x0 --shared-columns x2,x3 --no-report --out run"
    fedadmm(*flags.split(), ranks=3, cwd=tmp_path)
    least, minimiser = reference(
        case, lam=0.02, l1=0.05, free_columns=["x0"], shared_columns=["x2", "x3"]
    )
    with open(tmp_path / "run/coefficients.csv") as file:
        written = np.array(list(csv.reader(file))[1:], dtype=float)[:, 1:]
    assert_allclose(written, minimiser, atol=2e-5)
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert record["objective"] == pytest.approx(least, rel=1e-7)


@pytest.mark.parametrize(("rows", "signal", "seed"), [(1, 0.3, 25), (3, 2.5, 135)])
def test_l1_converges_soon_where_curvatures_differ_widely(rows, signal, seed):
    scenario = {"devices": 6, "clusters": 3, "predictors": 1, "intercept": True}
    drawn = simulate(model="poisson", rows=rows, signal=signal, seed=seed, **scenario)
    edges = np.column_stack([drawn.graph.edges, drawn.graph.weights])
    case = Case(drawn.rows.x, drawn.rows.y, drawn.rows.device, edges, 6)
    assert agree(case, model="poisson", lam=1e-4, l1=0.02, penalty="l1").n_iter_ < 500
