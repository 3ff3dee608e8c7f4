"""Small symmetric matrices, one per device."""

from contextlib import suppress

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.kernels import backend

_LAPACK_INVERTS, _LAPACK_FACTORS = 500, 128  # from so many columns on, it is the faster
COLLINEAR, ROUNDED_EIGENVALUE = 1e-6, 1e-14
"""At a unit diagonal: an eigenvalue that is nearly 0, and one that may be 0 but for rounding."""


def apply(matrices: Floats, vectors: Floats) -> Floats:
    """A_u v_u for each u: shapes (V, p, p) and (V, p). Each A_u must be symmetric."""
    out = np.empty(vectors.shape)
    if backend.core:
        backend.core.apply(*out.shape, matrices, np.ascontiguousarray(vectors), out)
    else:
        np.einsum("uij,uj->ui", matrices, vectors, out=out)
    return out


def invert(matrices: Floats, diagonals: Floats, stored: bool = False) -> Floats:
    """(A_u + diag(d_u))⁻¹ for each u. Each sum must be positive definite.

    A `stored` inverse is one row, in a form that only `respond` reads.
    """
    count, p = diagonals.shape
    if backend.core and p < _LAPACK_INVERTS:
        out = np.empty((count, backend.core.stored(p)) if stored else matrices.shape)
        backend.core.invert(count, p, matrices, np.ascontiguousarray(diagonals), stored, out)
        return out
    inverses = np.linalg.inv(matrices + diagonals[:, :, None] * np.eye(p))
    inverses = np.ascontiguousarray((inverses + inverses.mT) / 2)
    return inverses.reshape(count, p * p) if stored else inverses


def unit_diagonal(matrices: Floats) -> tuple[Floats, Floats]:
    """Each A_u scaled to a diagonal of ones and zeros, and the factor on each of its entries."""
    diagonals = np.einsum("ujj->uj", matrices)
    units = np.where(diagonals > 1e-300, diagonals, np.inf) ** -0.5
    factors = units[:, :, None] * units[:, None]
    return matrices * factors, factors


def pseudo_inverses(matrices: Floats) -> Floats:
    """Of positive semidefinite matrices, in whatever units their columns have."""
    scaled, factors = unit_diagonal(matrices)
    weak = pivots(scaled, 1e-300).min(axis=1) < COLLINEAR
    inverses = invert(scaled, np.outer(weak, np.ones(scaled.shape[1])))
    inverses[weak] = np.linalg.pinv(scaled[weak], ROUNDED_EIGENVALUE, hermitian=True)
    return inverses * factors


def inverse_roots(matrices: Floats, least: float) -> Floats:
    """The symmetric pseudo-inverse root of each. Eigenvalues below `least` count as 0."""
    values, vectors = np.linalg.eigh(matrices)
    kept = values > np.maximum(least, 1e-14 * values.max(axis=-1, keepdims=True, initial=0))
    roots = kept / np.sqrt(np.where(kept, values, 1))
    return np.asarray((vectors * roots[..., None, :]) @ vectors.mT)


def respond(inverses: Floats, metric: Floats, rhs: Floats, base: Floats, origin: Floats) -> Floats:
    """origin_u + A_u (metric∘rhs_u − base_u) for each of the stored `inverses`, in one pass."""
    if not backend.core:
        matrices = inverses.reshape(*rhs.shape, len(metric))
        return origin + apply(matrices, metric * rhs - base)
    out = np.empty(rhs.shape)
    backend.core.respond(*rhs.shape, inverses, metric, rhs, base, origin, out)
    return out


def pivots(matrices: Floats, least: float) -> Floats:
    """D of each A_u = L·D·Lᵀ, whose product is the determinant. None is let fall below `least`."""
    count, p, _ = matrices.shape
    if p >= _LAPACK_FACTORS:
        with suppress(np.linalg.LinAlgError):  # LAPACK refuses a pivot that is not positive
            roots: Floats = np.einsum("ujj->uj", np.linalg.cholesky(matrices))
            return np.fmax(roots**2, least)
    out = np.empty((count, p))
    if backend.core:
        backend.core.pivots(count, p, np.ascontiguousarray(matrices), least, out)
        return out
    for k in range(p):
        out[:, k], row = np.fmax(matrices[:, 0, 0], least), matrices[:, :1, 1:]
        matrices = matrices[:, 1:, 1:] - row.mT * row / out[:, k, None, None]
    return out
