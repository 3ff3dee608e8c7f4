"""Each device's own fit without penalties, and what can stand in the way of testing it."""

from enum import IntEnum
from functools import cached_property

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints, inner
from fedadmm.kernels.dense import apply, invert
from fedadmm.model.losses import Linear
from fedadmm.model.risk import LossRisks
from fedadmm.problem.existence import runaway_devices
from fedadmm.problem.fits import local_fits, null_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

_NEGLIGIBLE = 1e-10  # an eigenvalue below this, once the diagonal is scaled to 1, counts as zero


def _jitter(matrices: Floats) -> Floats:
    diagonal = np.einsum("ujj->uj", matrices)
    return _NEGLIGIBLE * np.where(diagonal > 1e-290, diagonal, 1.0)


def inverses(matrices: Floats) -> Floats:
    """Generalized inverses, good for vectors in the range of their matrices."""
    return invert(np.ascontiguousarray(matrices), _jitter(matrices))


def ranks(matrices: Floats) -> Ints:
    nullity = inner(np.einsum("ujj->uj", inverses(matrices)), _jitter(matrices))
    return np.asarray(matrices.shape[1] - np.rint(nullity), np.int64)


def inverse_forms(matrices: Floats, vectors: Floats) -> Floats:
    """vᵀA⁻v for each matrix A and vector v."""
    return inner(vectors, apply(inverses(matrices), vectors))


class Obstacle(IntEnum):
    """Why a test is undefined. Of an edge's two, the larger is reported."""

    NONE = 0
    NOTHING_TO_COMPARE = 1
    NO_CONVERGENCE = 2
    SINGULAR_COVARIANCE = 3
    EXACT_FIT = 4
    SEPARATION = 5
    ONE_CLASS = 6
    TOO_FEW_ROWS = 7
    NO_ROWS = 8

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ") if self else ""


class LocalFits:
    """All arrays are per own device, and sums over rows rather than means. Collective."""

    def __init__(self, task: Task, earlier: "LocalFits | None" = None) -> None:
        """`earlier` are fits to the same rows under other weights."""
        self.task, rows, risk = task, task.rows, task.by_row
        start = earlier.theta if earlier else np.tile(null_fit(task), (rows.count, 1))
        fits = local_fits(task, Objective(), start)
        self.theta: Floats = fits.theta
        self._converged = fits.converged
        self._separated: Flags = (
            earlier._separated if earlier else runaway_devices(task, Objective())
        )
        self.sizes, self.mass = rows.sizes.astype(np.float64), task.risk.mass
        self.likelihood = not task.model.free_dispersion
        """Whether the variance of a row's score is proportional to its curvature."""
        self.is_mean = task.model.vector_target
        plain = task.risk if task.risk.quadratic else LossRisks(rows, Linear())
        self.gram = self.mass[:, None, None] * plain.hessians(self.theta)
        self.rank = ranks(self.gram)
        self.eta = risk.predictors(self.theta)
        self.scores = risk.loss.derivative(self.eta, risk.targets)
        """Per row: ∂ℓ/∂η."""

    def information(self, theta: Floats, which: Ints) -> Floats:
        """The variance of the score at `theta`, up to the dispersion."""
        if not self.likelihood:
            return self.gram[which]
        return self.mass[which, None, None] * self.task.risk.hessians(theta, which)

    @cached_property
    def meat(self) -> Floats:
        """Σ ψψᵀ over the rows' gradients ψ."""
        rows, meat = self.task.rows, np.empty_like(self.gram)
        for u in range(rows.count):
            psi = self.task.by_row.row_gradients(u, self.scores)
            meat[u] = psi.T @ psi
        return meat

    def dispersions(self) -> Floats:
        """Pearson's estimate, or if larger the one that weighs rows by their leverage.

        Both are unbiased if the model's variance function is right. If it is wrong, the second
        still gives the statistic the right mean.
        """
        rows, loss = self.task.rows, self.task.by_row.loss
        if loss.binary:
            return np.ones(rows.count)
        variance = np.maximum(loss.curvature(self.eta, rows.y), 1e-300) if self.likelihood else 1.0
        inverse = inverses(self.information(self.theta, np.arange(rows.count)))
        leverage = np.empty(len(rows.y))
        for u in range(rows.count):
            x = rows.x[rows.of(u)]
            leverage[rows.of(u)] = np.einsum("ij,ij->i", x @ inverse[u], x)
        weight = 1.0 if rows.weight is None else rows.weight
        leverage, squares = leverage * weight * variance, weight * self.scores**2 / variance
        weighted = rows.sums(squares * leverage / np.maximum(1 - leverage, 1e-6))
        pearson = rows.sums(squares) / np.maximum(self.sizes - self.rank, 1)
        larger = np.maximum(pearson, weighted / np.maximum(self.rank, 1))
        return np.maximum(larger, 1.0) if self.likelihood else larger

    def obstacles(self) -> Ints:
        rows = self.task.rows
        noise, size = (rows.sums(v**2) for v in (self.scores, self.task.by_row.targets))
        exact = (noise <= 1e-24 * size) & (not self.likelihood)
        found = {
            Obstacle.NO_ROWS: self.sizes == 0,
            Obstacle.TOO_FEW_ROWS: self.sizes <= self.rank,
            Obstacle.ONE_CLASS: np.abs(rows.sums(self.task.by_row.loss.escape(rows.y)))
            == self.sizes,
            Obstacle.SEPARATION: self._separated,
            Obstacle.EXACT_FIT: exact.all(axis=1) if self.is_mean else exact,
            Obstacle.NO_CONVERGENCE: ~self._converged,
        }
        return np.select(list(found.values()), list(found), Obstacle.NONE)
