"""Each compiled kernel equals the NumPy form that defines it."""

import importlib
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fedadmm.kernels import backend, dense, edges, forest, risk, streams
from fedadmm.kernels.components import components
from fedadmm.kernels.sparse import sparse_product
from fedadmm.model.losses import Huber, Linear, Logistic, Poisson
from tests.admm.support import MODELS, PENALTIES, fitted, small
from tests.launch import python

pytestmark = pytest.mark.skipif(not backend.core, reason="needs the compiled core")

WIDTHS = [1, 3, 4, 8, 13, 33]  # on both sides of the vector lengths
SIZES = [5, 0, 1, 64, 301, 7]


@pytest.fixture
def same(monkeypatch):
    """Asserts that a function gives the same arrays in each build of the core, and without it."""
    portable = importlib.import_module("fedadmm.kernels._core")

    def compare(compute, tolerance=1e-11):
        compiled = compute()
        for core in {portable, None} - {backend.core}:
            with monkeypatch.context() as patch:
                patch.setattr(backend, "core", core)
                for one, other in zip(compiled, compute(), strict=True):
                    assert_allclose(one, other, rtol=tolerance, atol=tolerance, equal_nan=False)
        return compiled

    return compare


def test_pseudo_inverses_in_any_units():
    x = np.random.default_rng(0).normal(size=(4, 30, 3))
    x[1, :, 2], x[2, :, 2], x[3, :, 2] = x[1, :, 0] + 1e-4 * x[1, :, 2], x[2, :, 0], 0
    units = np.outer([1e-9, 1, 1e9], [1e-9, 1, 1e9])
    found = dense.pseudo_inverses(x.mT @ x * units) * units
    assert_allclose(found, np.linalg.pinv(x) @ np.linalg.pinv(x).mT, rtol=1e-5, atol=1e-12)


def sample(loss, p, extras):
    rng, count = np.random.default_rng(p), sum(SIZES)
    x, y = rng.normal(size=(count, p)), rng.integers(0, 2, count) * 1.0
    offset, weight = (rng.normal(size=count), rng.uniform(0.5, 2, count)) if extras else (None,) * 2
    data = risk.Sample(np.cumsum([0, *SIZES]), x, y, offset, weight, loss)
    return data, rng.normal(size=(len(SIZES), p)) / np.sqrt(p)


@pytest.mark.parametrize(
    "loss", [Linear(), Logistic(), Poisson(), Huber(0.6)], ids=lambda f: f.name
)
@pytest.mark.parametrize("p", WIDTHS)
@pytest.mark.parametrize("extras", [False, True])
def test_risks(same, loss, p, extras):
    data, theta = sample(loss, p, extras)
    assert data.compiled()
    devices, keys = np.array([4, 1, 0, 4, 3, 2]), streams.stream_keys(3, "test", np.arange(6))
    present = np.arange(6) != 5

    def compute():
        table = np.linspace(-1, 1, sum(SIZES))
        return [
            *risk.gradients(data, devices, theta),
            risk.hessians(data, devices, theta),
            *(risk.batch_gradients(data, theta, keys, 7, n, present) for n in (1, 5, 100, 999)),
            risk.batch_gradients(data, theta, keys, 8, 6, present, table),
            table,
        ]

    same(compute)


@pytest.mark.parametrize("loss", [Logistic(), Poisson()], ids=lambda f: f.name)
def test_exponentials_keep_their_relative_accuracy_far_out(loss):
    eta = np.tile(np.linspace(-700, 700, 561), 2)
    count, y = len(eta), np.repeat([0.0, 1.0], 561)
    data = risk.Sample(np.arange(count + 1), np.ones((count, 1)), y, None, None, loss)
    values, gradients = risk.gradients(data, np.arange(count), eta[:, None])
    curvatures = risk.hessians(data, np.arange(count), eta[:, None])
    assert_allclose(values, loss.value(eta, y), rtol=1e-12, atol=1e-15)
    assert_allclose(gradients[:, 0], loss.derivative(eta, y), rtol=1e-12)
    assert_allclose(curvatures[:, 0, 0], loss.curvature(eta, y), rtol=1e-12)


@pytest.mark.parametrize("p", WIDTHS)
def test_small_matrices(same, p):
    data, vectors = sample(Linear(), p, False)
    matrices, diagonals = risk.hessians(data, np.arange(6), vectors), 0.1 + np.abs(vectors)
    same(
        lambda: [
            dense.apply(matrices, vectors),
            dense.invert(matrices, diagonals),
            dense.respond(
                dense.invert(matrices, diagonals, stored=True),
                diagonals[0],
                vectors,
                vectors**2,
                diagonals,
            ),
            risk.leverages(data.starts, data.x, matrices),
        ]
    )


@pytest.mark.parametrize("seed", range(5))
def test_forests_span(same, seed):
    rng, size = np.random.default_rng(seed), 12
    pairs = rng.permutation(size)[rng.integers(0, 10, (14, 2))]  # two devices stay alone
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]

    def compute():
        tree = forest.spanning_forest(size, pairs)
        links = tree.link[tree.link >= 0]
        assert np.array_equal(components(size, pairs[links]), components(size, pairs))
        assert len(links) == size - 1 - components(size, pairs).max()
        return [tree.order, tree.link, tree.height]

    same(compute)


def test_random_streams(same):
    keys = streams.stream_keys(2**63 - 1, "test", np.arange(100))
    same(lambda: [streams.draw(keys, np.array([0, 1, 2**40]))], tolerance=0)
    assert streams.mix(0, 0)[0] == 0xE220A8397B1DCDAF  # SplitMix64's first output from 0


@pytest.mark.parametrize("count", [0, 30, 100, 400])
def test_components(same, count):
    pairs = np.random.default_rng(count).integers(0, 100, (count, 2))
    (labels,) = same(lambda: [components(100, pairs)])
    matrix = coo_array((np.ones(count), pairs.T), shape=(100, 100))
    assert labels.tolist() == connected_components(matrix, directed=False)[1].tolist()


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("p", [1, 4, 13])
@pytest.mark.parametrize(
    "options",
    [
        {"rho": 0.5},
        {},
        {"lam": 0.0, "ridge": 0.1},
        {"intercept": "smooth"},
        {"intercept": "free", "shared_columns": ["x1"]},
    ],
    ids=str,
)
def test_edges(same, penalty, p, options):
    runs, rng = [], np.random.default_rng(p)
    options = {"lam": 0.03, "penalty": penalty, "rounds": 1} | options
    fitted(small(predictors=p, correlation=0.8), [runs.append], **options)
    template = runs[-1].links.edges
    count, width = len(template.ends), p + 1
    # Gaps of all sizes, so that some edges fuse; the last two edges lead to another rank.
    state = rng.normal(size=(count, 2, width)) * np.geomspace(1e-3, 10, count)[:, None, None]
    ends, theta = template.ends.copy(), rng.normal(size=(6, width))
    ends[-2:, 1] = -1
    live, norm = rng.random(count) < 0.7, rng.uniform(0.5, 2, width)

    def compute():
        own = replace(template, ends=ends, state=state.copy(), proximal=np.arange(count) % 3 > 0)
        rhs, variables = np.zeros((6, width)), np.ones((count, 3, width))
        assert bool(own.compiled) == bool(backend.core)
        first = edges.residuals(own, theta, norm)
        edges.sweep(own, slice(count - 2, count), theta, 1.6, live)
        edges.sweep(own, slice(0, count - 2), theta, 1.6, live, rhs)
        edges.sweep(own, slice(count - 2, count), rhs=rhs)
        edges.sweep(own, slice(0, count), theta / 2)
        found = [*first, own.state.copy(), rhs, *edges.residuals(own, theta, norm)]
        found += [*edges.update_variables(own, variables), variables]
        own.state[:] = 0
        edges.place(own, variables)
        assert_allclose(own.state, found[4], rtol=1e-9, atol=1e-9)
        return found

    same(compute, tolerance=1e-10)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"penalty": "l2"}, 1e-6),
        ({"penalty": "l1", "solver": "sgd", "rounds": 60, "availability": 0.7}, 1e-9),
        ({"rounds": 110, "availability": 0.7, "absence": "offline", "message_loss": 0.1}, 1e-9),
    ],
    ids=["exact", "sgd", "saga"],
)
def test_whole_fits(same, model, options, tolerance):
    same(lambda: [fitted(small(model), lam=0.01, **options).coefficients], tolerance)


def test_the_environment_forces_numpy_and_the_fit_says_so():
    code = "from tests.admm.support import *; r = fitted(small(), lam=0.01).record(); print(r)"
    said = python("-c", code, env={"FEDADMM_BACKEND": "numpy"}).stdout
    assert "'backend': 'numpy'" in said
    assert "runs on NumPy" in said
    objective = float(said.split("'objective': ")[1].split(",")[0])
    assert objective == pytest.approx(fitted(small(), lam=0.01).estimate.objective, rel=1e-9)


@pytest.mark.parametrize("p", WIDTHS)
def test_pivots_are_those_of_cholesky(same, p):
    roots = np.random.default_rng(p).normal(size=(4, p, p + 2))
    matrices = roots @ roots.mT + np.eye(p)
    (found,) = same(lambda: [dense.pivots(matrices, 1e-3)])
    assert_allclose(found, np.einsum("ujj->uj", np.linalg.cholesky(matrices)) ** 2)


@pytest.mark.parametrize("p", WIDTHS)
def test_a_sparse_product_is_scipys(same, p):
    rng = np.random.default_rng(p)
    to, source, weights = rng.integers(5, size=30), rng.integers(7, size=30), rng.normal(size=30)
    rows = rng.normal(size=(7, p))
    (found,) = same(lambda: [sparse_product(5, to, source, weights, rows)])
    assert_allclose(found, coo_array((weights, (to, source)), shape=(5, 7)) @ rows, atol=1e-13)


@pytest.mark.parametrize("p", [0, *WIDTHS])
def test_ranges(same, p):
    starts = np.cumsum([0, *SIZES])
    x = np.random.default_rng(p).normal(3, 1, (starts[-1], p))
    low, high = same(lambda: risk.ranges(starts, x), 0)
    for u, own in enumerate(np.split(x, starts[1:-1])):
        own = own if len(own) else np.zeros((1, p))
        assert np.array_equal([low[u], high[u]], [own.min(axis=0), own.max(axis=0)])


def test_the_core_refuses_an_array_that_it_would_misread():
    matrices, vectors = np.ones((2, 3, 3)), np.ones((2, 3))
    with pytest.raises(TypeError, match="type l"):
        dense.apply(matrices.astype(int), vectors)
    with pytest.raises(ValueError, match="contiguous"):
        dense.apply(matrices.mT, vectors)
    with pytest.raises(KeyError, match="starts"):
        backend.core.gradients({"p": 3}, 0, None, None, None, None)
