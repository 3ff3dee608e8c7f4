"""Measures of heterogeneity, and the error bounds of network fusion and of FedKNN.

`coefficients` is (K, p), or (K,) for p = 1. A `ranking` is (K, M): row k lists the positions of the
devices from the nearest to the farthest, starting with k. A short row may be padded with -1.
`edges` has a row for each edge: the positions of its two devices, and optionally its weight.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError
from fedadmm.model.graph import Graph


class Smoothness(NamedTuple):
    """‖θ_k − θ_π(k,j)‖ ≤ constant·(j/K)^beta for every device k and every listed rank j."""

    beta: float
    constant: float


def smoothness(
    coefficients: ArrayLike,
    ranking: ArrayLike,
    *,
    beta: float | None = None,
    constant: float | None = None,
) -> Smoothness:
    """Federated smoothness. The pair is not unique: give one, and the other is the sharpest.

    Given neither, β is the slope of the largest distance against j − 1, on logarithmic axes.
    """
    theta = _vectors(coefficients)
    order = _positions(ranking, len(theta))
    distances = (np.linalg.norm(theta - theta[j], axis=1)[j >= 0] for j in order.T)
    far = np.array([one.max(initial=0.0) for one in distances])
    j = np.flatnonzero(far > 0) + 1
    if beta is not None and constant is not None:
        raise InputError("Give beta or constant, and the other is worked out.")
    if not len(j):
        return Smoothness(math.inf if beta is None else beta, constant or 0.0)
    far, share = far[j - 1], j / len(theta)
    if constant is not None:
        if far.max() > constant * (1 + 1e-12):
            raise InputError(f"No β fits: give a constant of at least {far.max():g}.")
        limits = np.log(far / constant)[share < 1] / np.log(share[share < 1])
        return Smoothness(max(float(limits.min(initial=math.inf)), 0.0), constant)
    if beta is None:
        beta = max(float(np.polyfit(np.log(j - 1), np.log(far), 1)[0]), 0.0) if len(j) > 1 else 0.0
    return Smoothness(beta, float((far / share**beta).max()))


def parameter_variance(coefficients: ArrayLike) -> float:
    """R: the mean squared distance of the coefficients from their mean."""
    return float(_vectors(coefficients).var(axis=0).sum())


def error_bound(
    weights: Any, coefficients: ArrayLike, rows: ArrayLike, *, noise: float, mu: float, eta: float
) -> Floats:
    """Theorem 1's bound on E‖θ̂_k − θ_k‖² for each device, at the true `coefficients`:

        (16η²/μ² + 4)·Σ_j w_kj·‖θ_k − θ_j‖² + (8σ²/μ²)·Σ_j w_kj²/n_j

    `weights` is (K, K), dense or sparse, and `rows` is n. The loss is `mu`-strongly convex and
    `eta`-smooth, and `noise` is σ², the total variance of one row's gradient.
    """
    from scipy.sparse import coo_array

    theta, w = _vectors(coefficients), coo_array(weights)
    size = len(theta)
    if w.shape != (size, size):
        raise InputError(f"weights has shape {w.shape}; give one of shape {size, size}.")
    w.sum_duplicates()
    wrong = ~(np.abs(w.sum(axis=1) - 1) <= 1e-5) | (np.bincount(w.row, w.data < 0, size) > 0)
    if wrong.any():
        raise InputError(f"Row {wrong.argmax()} of weights must be nonnegative and sum to 1.")
    n = np.broadcast_to(np.asarray(rows, dtype=np.float64), size)
    bias = np.bincount(w.row, w.data * np.square(theta[w.row] - theta[w.col]).sum(axis=1), size)
    variance = np.bincount(w.row, w.data**2 / n[w.col], size)
    return np.asarray((16 * eta**2 / mu**2 + 4) * bias + 8 * noise / mu**2 * variance, np.float64)


def optimal_neighbors(
    devices: int,
    rows: float,
    *,
    beta: float,
    noise: float = 1.0,
    constant: float = 1.0,
    condition: tuple[float, float] | None = None,
) -> int:
    """m* = ⌊(K^(2β)·σ²/(n·C²))^(1/(2β+1))⌋, kept between 1 and K.

    With `condition` = (μ, η), the constants of Proposition 1 are applied, which give a smaller m.
    """
    if beta == math.inf or constant == 0:
        return devices
    ratio, power = noise / rows / constant**2, 1 / (2 * beta + 1)
    if condition is not None:
        mu, eta = condition
        ratio *= 8 * (2 * beta + 1) / (16 * eta**2 + 4 * mu**2) * 0.5 ** (2 * beta + 1)
    return min(max(math.floor(devices ** (1 - power) * ratio**power + 1e-9), 1), devices)


def compatibility_factor(edges: ArrayLike, coefficients: ArrayLike, penalty: str = "l2") -> float:
    """κ_S = inf_Θ √|S|·‖Θ‖_F / Σ_S w_uv·φ(θ_u − θ_v), for the edges S whose `coefficients` differ.

    It is exact if S has no cycle of odd length, and otherwise a lower bound. Without S it is
    infinite.
    """
    from scipy.sparse.linalg import eigsh

    theta = _vectors(coefficients)
    wrong = _between_clusters(_graph(edges, len(theta)), theta)
    if penalty not in ("l2", "l1"):
        raise InputError(f"penalty is {penalty!r}; the result is about the norms l2 and l1.")
    if not len(wrong.edges):
        return math.inf
    # The sum is at most Σ_u d_u·‖θ_u‖, with degrees d in S, and at most √|S|·‖D_S‖·‖Θ‖_F.
    degrees = np.bincount(wrong.edges.ravel(), np.repeat(wrong.weights, 2))
    by_degrees = math.sqrt(len(wrong.edges)) / float(np.linalg.norm(degrees))
    d, start = _differences(wrong), np.random.default_rng(0).normal(size=len(theta))
    factor = max(by_degrees, float(eigsh(d.T @ d, 1, v0=start)[0][0]) ** -0.5)
    return factor / math.sqrt(theta.shape[1]) if penalty == "l1" else factor


class FusionBound(NamedTuple):
    """The quantities of the deterministic result: see `fusion_bound`."""

    lam: float
    """λ in the talk's scale."""
    rho: float
    compatibility: float
    fit_lam: float
    """λ/√V: the `lam` of the fit for which the bound holds."""
    bound: float


def fusion_bound(
    edges: ArrayLike,
    coefficients: ArrayLike,
    gradients: ArrayLike,
    *,
    kappa: float,
    penalty: str = "l2",
) -> FusionBound:
    """The deterministic result for plain fusion, unstandardized, at the true `coefficients` Θ*:

        ‖Θ̂ − Θ*‖²/V ≤ 2κ²·(ρ² + 4|S|·λ²/κ_S²),  ρ = ‖Π_Ker(D) Ψ‖_F/√V,  λ = R*((D⁺)ᵀΨ)/√V

    Row u of `gradients`, Ψ, is ∇M_u(θ*_u). No M_u curves by less than 1/`kappa`. The talk has κ_S
    where the proof gives κ_S², and its λ is √V times the one in F.
    """
    from scipy.sparse.linalg import splu

    theta, psi = _vectors(coefficients), _vectors(gradients, "gradients")
    if psi.shape != theta.shape:
        raise InputError(f"gradients has shape {psi.shape}; give one of shape {theta.shape}.")
    if not 0 < kappa < math.inf:
        raise InputError(f"kappa is {kappa!r}; give a number above 0.")
    compatibility = compatibility_factor(edges, theta, penalty)
    size, graph = len(theta), _graph(edges, len(theta))
    component, d = graph.components, _differences(graph)
    means = np.zeros((component.max() + 1, theta.shape[1]))
    np.add.at(means, component, psi / np.bincount(component)[component, None])
    # (D⁺)ᵀΨ = D·L⁺Ψ, and D ignores constants, so one device of each component may be held at 0.
    loose = np.setdiff1d(np.arange(size), np.unique(component, return_index=True)[1])
    dual_norm = 0.0
    if len(loose):
        d = d[:, loose]
        flows = d @ splu((d.T @ d).tocsc()).solve((psi - means[component])[loose])
        dual_norm = float(np.linalg.norm(flows, np.inf if penalty == "l1" else 2, axis=1).max())
    rho, lam = float(np.linalg.norm(means[component])) / size**0.5, dual_norm / size**0.5
    wrong = len(_between_clusters(graph, theta).edges)
    bound = 2 * kappa**2 * (rho**2 + 4 * wrong * lam**2 / compatibility**2)
    return FusionBound(lam, rho, compatibility, lam / size**0.5, bound)


def _graph(edges: Any, size: int) -> Graph:
    wanted = f"two positions below {size}, and optionally a positive weight"
    try:
        rows = np.array([(*row, 1) if len(row) == 2 else row for row in edges] or np.zeros((0, 3)))
        first, second, weights = rows.astype(np.float64).T
    except (ValueError, TypeError):
        raise InputError(f"Each row of edges must be {wanted}.") from None
    ends = np.column_stack([first, second])
    sound = np.isin(ends, np.arange(size)).all(axis=1) & (weights > 0) & (weights < np.inf)
    if not sound.all():
        raise InputError(f"Row {sound.argmin()} of edges must be {wanted}.")
    return Graph.from_pairs(list(map(str, range(size))), ends, weights)


def _between_clusters(graph: Graph, theta: Floats) -> Graph:
    """S: the edges whose ends differ."""
    u, v = graph.edges.T
    return graph.keeping_edges(np.asarray((theta[u] != theta[v]).any(axis=1)))


def _differences(graph: Graph) -> Any:
    """D, sparse: its row for an edge takes w_uv·(θ_u − θ_v)."""
    from scipy.sparse import csc_array

    count = len(graph.edges)
    at = np.repeat(np.arange(count), 2), graph.edges.ravel()
    return csc_array((np.outer(graph.weights, [1, -1]).ravel(), at), shape=(count, graph.size))


def _vectors(coefficients: ArrayLike, name: str = "coefficients") -> Floats:
    theta = np.asarray(coefficients, dtype=np.float64)
    if theta.ndim not in (1, 2) or not theta.size or not np.isfinite(theta).all():
        raise InputError(f"{name} must be finite numbers, with a row for each device.")
    return theta.reshape(len(theta), -1)


def _positions(ranking: ArrayLike, size: int) -> Ints:
    order = np.asarray(ranking)
    if order.ndim != 2 or len(order) != size or not order.size or order.dtype.kind not in "iu":
        raise InputError(f"ranking must be whole numbers, with a row for each of {size} devices.")
    wrong = (order[:, 0] != np.arange(size)) | ((order < -1) | (order >= size)).any(axis=1)
    if wrong.any():
        k = wrong.argmax()
        raise InputError(f"Row {k} of ranking must start with {k} and stay below {size}.")
    return order
