"""Each device's own fit without penalties, and what can stand in the way of testing it."""

from dataclasses import replace
from enum import IntEnum

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.kernels.risk import leverages
from fedadmm.problem.existence import runaway_devices
from fedadmm.problem.fits import local_fits, null_fit
from fedadmm.problem.newton import inverses, ranks
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

_REWEIGHTINGS = 3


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


class LocalFits:
    """All arrays are per own device, and sums over rows rather than means. Collective."""

    def __init__(self, task: Task, earlier: "LocalFits | None" = None) -> None:
        """`earlier` are fits to the same rows under other weights."""
        self.task, rows, risk = task, task.rows, task.by_row
        start = earlier.theta if earlier else task.everywhere(null_fit(task))
        fits = local_fits(task, Objective(), start)
        self.theta: Floats = fits.theta
        self.separated: Flags = earlier.separated if earlier else runaway_devices(task, Objective())
        self.likelihood = not task.model.free_dispersion
        """Whether the variance of a row's score is proportional to its curvature."""
        self.gram = risk.mass[:, None, None] * risk.gram
        self.rank = ranks(self.gram)
        self.freedom = np.maximum(rows.sizes - self.rank, 1.0)
        self.eta = risk.predictors(self.theta)
        self.scores = risk.loss.derivative(self.eta, risk.targets)
        """Per row: ∂ℓ/∂η."""
        noise, size = (rows.sums(np.c_[v] ** 2) for v in (self.scores, risk.targets))
        found = {
            Obstacle.NO_ROWS: rows.sizes == 0,
            Obstacle.TOO_FEW_ROWS: rows.sizes <= self.rank,
            Obstacle.ONE_CLASS: np.abs(rows.sums(risk.loss.escape(rows.y))) == rows.sizes,
            Obstacle.SEPARATION: self.separated,
            Obstacle.EXACT_FIT: (noise <= 1e-24 * size).all(axis=1) & (not self.likelihood),
            Obstacle.NO_CONVERGENCE: ~fits.converged,
        }
        self.obstacles = np.select(list(found.values()), list(found), Obstacle.NONE)

    def information(self, theta: Floats, which: Ints) -> Floats:
        """The variance of the score at `theta`, up to the dispersion."""
        if not self.likelihood:
            return self.gram[which]
        return self.task.risk.mass[which, None, None] * self.task.risk.hessians(theta, which)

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
        weight = 1.0 if rows.weight is None else rows.weight
        leverage = leverages(rows.starts, rows.x, inverse) * weight * variance
        squares = weight * self.scores**2 / variance
        weighted = rows.sums(squares * leverage / np.maximum(1 - leverage, 1e-6))
        larger = np.maximum(rows.sums(squares) / self.freedom, weighted / np.maximum(self.rank, 1))
        return np.asarray(np.maximum(larger, 1.0) if self.likelihood else larger)

    @property
    def means(self) -> Floats:
        """Each row's fitted count."""
        return np.exp(np.clip(self.eta, -100, 100))


def reweighted(local: LocalFits) -> LocalFits:
    """Poisson fits whose rows weigh 1/(1 + αμ), with α > 0 where the counts call for it.

    They do if Pearson's statistic is three standard deviations too high, on the device itself or
    on a tenth of all devices. A small device's α is often far too low, so none is taken below the
    upper quartile of all. Collective.
    """
    task, rows, freedom = local.task, local.task.rows, local.freedom
    testable, pearson = local.obstacles == Obstacle.NONE, rows.sums(local.scores**2 / local.means)
    spread = testable & (pearson > freedom + 3 * np.sqrt(2 * freedom))
    some, all_tested = task.world.sum([spread.sum(), testable.sum()])
    if not some:
        return local
    if some > all_tested / 10:
        spread = testable
    for _ in range(_REWEIGHTINGS):
        alpha = np.where(spread, _alphas(local), 0)
        everyone = task.federation.allgather(np.where(testable, alpha, np.nan))
        alpha = np.maximum(alpha, np.nanquantile(everyone, 0.75))
        weight = 1 / (1 + alpha[rows.device] * local.means)
        local = LocalFits(task.with_rows(replace(rows, weight=weight)), local)
    return local


def _alphas(local: LocalFits) -> Floats:
    """The least α ≥ 0 at which Pearson's statistic is at most its degrees of freedom.

    The statistic is convex and falling in α, so Newton's method climbs to it from 0.
    """
    rows, mean, freedom = local.task.rows, local.means, local.freedom
    squares, alpha = local.scores**2 / mean, np.zeros(len(freedom))
    for _ in range(30):
        weight = 1 / (1 + alpha[rows.device] * mean)
        excess, slope = rows.sums(squares * weight) - freedom, rows.sums(squares * mean * weight**2)
        alpha = np.minimum(alpha + np.maximum(excess, 0) / np.maximum(slope, 1e-100), 100)
    return alpha
