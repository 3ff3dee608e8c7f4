"""Measures of heterogeneity, and the theory of Zhao, Wang and Lin's FedKNN paper.

`coefficients` is (K, p), or (K,) for p = 1. A `ranking` is (K, M): row k lists the positions of the
devices from the nearest to the farthest, starting with k. A short row may be padded with -1.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError

__all__ = ["Smoothness", "error_bound", "optimal_neighbors", "parameter_variance", "smoothness"]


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
    far = np.array(
        [np.linalg.norm(theta - theta[j], axis=1)[j >= 0].max(initial=0.0) for j in order.T]
    )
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


def _vectors(coefficients: ArrayLike) -> Floats:
    theta = np.asarray(coefficients, dtype=np.float64)
    if theta.ndim not in (1, 2) or not theta.size or not np.isfinite(theta).all():
        raise InputError("coefficients must be finite numbers, with a row for each device.")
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
