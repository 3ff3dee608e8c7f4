"""The paper's measures and bound, on its own examples."""

import itertools
import re
import warnings

import numpy as np
import pytest
from scipy import sparse

from fedadmm import (
    FedKNN,
    GlobalModel,
    InputError,
    LocalModels,
    NetworkFusion,
    WeightedMEstimator,
    diagnostics,
)
from tests.methods.direct import along_a_line, draw, talk_example


def test_smoothness_of_the_papers_examples():
    line, halves = along_a_line(100), np.repeat([0.0, 0.5], 50)
    assert diagnostics.smoothness(np.ones(100), line).beta == np.inf
    by_value = np.array(
        [[k, *sorted(set(range(100)) - {k}, key=lambda j: j // 50 != k // 50)] for k in range(100)]
    )
    two_groups = diagnostics.smoothness(halves, by_value, constant=4)
    assert two_groups.beta == pytest.approx(np.log(4 / 0.5) / np.log(100 / 51))
    assert diagnostics.smoothness(0.02 * np.arange(100), line) == pytest.approx((1, 1.98))


def test_the_smoothness_found_holds_and_is_sharp():
    theta, line = np.random.default_rng(0).normal(size=(30, 2)).cumsum(axis=0), along_a_line(30)
    for given in ({}, {"beta": 0.7}, {"constant": 50}):
        beta, constant = diagnostics.smoothness(theta, line, **given)
        allowed = constant * (np.arange(1, 31) / 30) ** beta
        ratios = np.linalg.norm(theta[:, None] - theta[line], axis=2) / allowed
        assert ratios.max() == pytest.approx(1)


def test_gamma_and_r_of_a_fit():
    z, ids = talk_example(0)
    fit = FedKNN(model="mean", neighbors=3, ranking=along_a_line(101), diagnostics=True)
    found, spread = (
        fit.fit(z, devices=ids).tables_["heterogeneity"],
        z.reshape(101, 50).mean(1).var(),
    )
    assert found["r"] == pytest.approx([spread])
    assert found["gamma"] == pytest.approx([spread / 2])


@pytest.mark.parametrize("fault", ["one class", "constant predictor"])
def test_local_fits_that_need_a_ridge_get_one_and_a_warning(fault):
    x, y, ids = draw("logistic")
    if fault == "one class":
        y[ids == 0] = 1
    else:
        x[:, 0] = ids // 2
    with pytest.warns(UserWarning, match="local fits with a ridge") as said:
        fit = GlobalModel(model="logistic", diagnostics=True).fit(x, y, devices=ids)
    ridge, pull = map(float, re.findall(r"of (\d[\d.e-]*\d)", str(said[-1].message)))
    local = LocalModels(model="logistic", ridge=ridge, pull=pull, diagnostics=True)
    assert fit.tables_["heterogeneity"] == local.fit(x, y, devices=ids).tables_["heterogeneity"]
    assert fit.settings_["ridge"] == 0


def test_the_bound_of_theorem_1_holds_in_simulation():
    """Each coordinate of one mean model is an independent draw of the talk's example."""
    truth, draws, line = 0.02 * np.arange(101), 300, along_a_line(101)
    ids, rng = np.repeat(np.arange(101), 50), np.random.default_rng(0)
    z = truth[ids, None] + rng.normal(size=(len(ids), draws))
    for m in (1, 5, 101, None):
        w = rng.dirichlet(np.full(101, 0.05), 101) if m is None else (line.argsort() < m) / m
        fits = [
            WeightedMEstimator(model="mean", weights=w).fit(part, devices=ids)
            for part in np.hsplit(z, 10)
        ]
        errors = np.mean((np.hstack([fit.coef_ for fit in fits]) - truth[:, None]) ** 2, axis=1)
        bound = diagnostics.error_bound(sparse.csr_array(w), truth, 50, noise=1, mu=1, eta=1)
        assert (errors <= bound).all()
        if m is not None:
            assert errors[0] == pytest.approx({1: 0.02, 5: 0.0056, 101: 1.0002}[m], 0.2)
        assert bound[0] == pytest.approx(20 * w[0] @ truth**2 + 8 * w[0] @ w[0] / 50)


def test_optimal_neighbors():
    assert diagnostics.optimal_neighbors(101, 50, beta=1) == 5
    assert diagnostics.optimal_neighbors(101, 10**6, beta=1) == 1
    assert diagnostics.optimal_neighbors(101, 50, beta=np.inf) == 101
    first, second = 20 * 2**3 / 3, 8  # the constants of Proposition 1, for β = C = μ = η = 1
    m = int((second / first * 10**8 / 50) ** (1 / 3))
    assert diagnostics.optimal_neighbors(10**4, 50, beta=1, condition=(1, 1)) == m


def test_bad_arguments_name_the_row():
    with pytest.raises(InputError, match="Row 1 of weights"):
        diagnostics.error_bound([[1, 0], [2, -1]], [0, 1], 5, noise=1, mu=1, eta=1)
    with pytest.raises(InputError, match="Row 1 of ranking"):
        diagnostics.smoothness([0, 1], [[0, 1], [0, 1]])
    with pytest.raises(InputError, match="Row 1 of edges"):
        diagnostics.compatibility_factor([[0, 1], [1, 2]], [0, 1])


def random_edges(rng, size, chance):
    pairs = [pair for pair in itertools.combinations(range(size), 2) if rng.random() < chance]
    return np.column_stack([pairs, rng.uniform(0.5, 2, len(pairs))])


def differences(edges, size):
    u, v = edges[:, :2].astype(int).T
    return edges[:, 2:] * (np.eye(size)[u] - np.eye(size)[v])


@pytest.mark.parametrize("clusters", [2, 6])
def test_the_compatibility_factor_is_exact_between_two_clusters_and_never_too_large(clusters):
    """For p = 1 the supremum is that of ‖D_Sᵀz‖ over all signs z."""
    rng, truth = np.random.default_rng(0), np.arange(6) % clusters
    for _ in range(10):
        edges = random_edges(rng, 6, 0.7)
        d = differences(edges, 6)
        d = d[np.abs(d @ truth) > 1e-9]
        signs = np.array(list(itertools.product([-1, 1], repeat=len(d))))
        exact = np.sqrt(len(d)) / np.linalg.norm(signs @ d, axis=1).max()
        found = diagnostics.compatibility_factor(edges, truth)
        assert (1 - 1e-9 if clusters == 2 else 0.7) < found / exact < 1 + 1e-9
        wide = np.outer(truth, np.ones(4))
        assert diagnostics.compatibility_factor(edges, wide, "l1") == pytest.approx(found / 2)
    assert diagnostics.compatibility_factor(edges, np.zeros(6)) == np.inf


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_the_deterministic_bound_holds_in_every_draw(penalty):
    size, n, p, ratios = 12, 200, 3, []
    for seed in range(12):
        rng, ids = np.random.default_rng(seed), np.repeat(np.arange(size), n)
        truth = rng.normal(size=(3, p))[np.arange(size) % (1 + seed % 3)]
        edges, x = random_edges(rng, size, (0.15, 0.5)[seed % 2]), rng.normal(size=(size, n, p))
        noise = rng.normal(size=(size, n))
        psi = -np.einsum("uij,ui->uj", x, noise) / n
        kappa = 1 / np.linalg.eigvalsh(x.mT @ x / n).min()
        theory = diagnostics.fusion_bound(edges, truth, psi, kappa=kappa, penalty=penalty)

        d = differences(edges, size)
        inverse = np.linalg.pinv(d)
        dual = np.linalg.norm(inverse.T @ psi, {"l2": 2, "l1": np.inf}[penalty], axis=1).max()
        assert theory.lam == pytest.approx(dual / size**0.5)
        assert theory.rho == pytest.approx(np.linalg.norm(psi - inverse @ d @ psi) / size**0.5)

        y = (np.einsum("uij,uj->ui", x, truth) + noise).ravel()
        graph = [(int(u), int(v), w) for u, v, w in edges]
        fit = NetworkFusion(
            lam=theory.fit_lam, penalty=penalty, intercept="none", standardize=False
        )
        with warnings.catch_warnings(action="ignore"):  # of devices without edges
            fit.fit(x.reshape(-1, p), y, devices=ids, graph=graph)
        ratios.append(np.square(fit.coef_ - truth).sum() / size / theory.bound)
    assert 0.2 < max(ratios) <= 1
