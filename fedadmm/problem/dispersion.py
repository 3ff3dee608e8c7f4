"""The negative binomial's α by maximum likelihood, in turns with the coefficients. Collective."""

from collections.abc import Callable

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.kernels.dense import pivots
from fedadmm.model.losses import NegativeBinomial
from fedadmm.problem.fits import local_fits, pooled_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

LEAST, _MOST = 1e-6, 1e6
_WEAK = 1e-4  # a pull or a ridge that only keeps a fit finite
_APART = 1e-2  # of the three values of log α through which a parabola is laid


def within_devices(task: Task) -> float:
    """α from the devices' own fits, so that their differences do not count as noise.

    Cox and Reid's adjustment allows for the fitted coefficients. If devices with over 2p rows hold
    less than half of all rows, the pooled fit has to serve.
    """
    ample = (task.sizes > 2 * task.p)[task.rows.device]
    held = Objective(ridge=_WEAK, pull=_WEAK, weighting="sample")
    if task.world.sum(2 * ample.sum() - len(ample)) < 0:
        return alternated(task, lambda at: at.everywhere(pooled_fit(at, held)), "sample", 0.02)
    task = task.keeping_rows(ample)
    return alternated(task, lambda at: local_fits(at, held).theta, "sample", 0.02, adjusted=True)


def alternated(
    task: Task, fit: Callable[[Task], Floats], weighting: str, tol: float, adjusted: bool = False
) -> float:
    """The α that is best for its own `fit`, to a relative `tol`, from that of the task's model."""
    alpha = task.model.settings["dispersion"]
    for _ in range(30):
        theta = fit(task.with_model(NegativeBinomial(alpha)))
        before, alpha = alpha, _best(task, theta, task.shares(weighting), alpha, adjusted)
        if abs(alpha - before) <= tol * before:
            break
    return float(f"{alpha:.6g}")


def _best(task: Task, theta: Floats, shares: Floats, alpha: float, adjusted: bool) -> float:
    """Newton's method in log α, on Σ c_u·M_u(θ_u)."""
    eta, y = task.by_row.predictors(theta), task.rows.y

    def risk(log_alpha: float) -> float:
        model = NegativeBinomial(np.exp(log_alpha))
        value = shares @ task.risk.means(model.value(eta, y) + model.constant(y))
        if adjusted:
            hessians = task.risk.bounding_hessians(model.curvature(eta, y)) + _WEAK * np.eye(task.p)
            value += np.log(pivots(hessians, _WEAK)).sum() / (2 * task.mass)
        return float(value)

    at = np.log(alpha)
    for _ in range(40):
        low, middle, high = task.world.sum([risk(at + gap) for gap in (-_APART, 0, _APART)])
        slope, bend = (high - low) / (2 * _APART), (high + low - 2 * middle) / _APART**2
        step = -slope / max(bend, abs(slope) / 2, 1e-300)
        before, at = at, np.clip(at + step, np.log(LEAST), np.log(_MOST))
        if at < np.log(100 * LEAST) and step < 0:  # rounding errors would decide from here on
            return LEAST
        if abs(at - before) < 1e-3:
            break
    return float(np.exp(at))
