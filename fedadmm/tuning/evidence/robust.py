"""Variances that stray rows do not inflate.

To the likelihood, an outlier looks like a device that differs, and noise that grows with a
predictor looks like a slope that varies. Where the residuals show either, the variances are
estimated once more with such rows weighted down.

The fit itself keeps every row at its full weight.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.kernels.risk import leverages
from fedadmm.model.risk import LossRisks
from fedadmm.tuning.evidence.effects import Effects
from fedadmm.tuning.evidence.field import Field
from fedadmm.tuning.evidence.likelihood import Likelihood

_HUBER, _OUTLIER = 2.0, 3.0  # in standard deviations
_BY_CHANCE = 0.0027  # the share of normal residuals that are outliers


def with_robust_variances(fit: Effects) -> Effects:
    """Collective."""
    task = fit.task
    by_row = isinstance(task.risk, LossRisks) and task.model.linear_predictor
    if not by_row or task.model.binary or (weight := _row_weights(fit)) is None:
        return fit
    rows = task.rows
    weighted = task.with_rows(
        replace(rows, weight=weight * (1 if rows.weight is None else rows.weight))
    )
    likelihood = Likelihood.at(weighted, fit.likelihood.noise, fit.likelihood.point)
    again = Effects(likelihood, fit.beliefs, fit.centre).climb()
    if isinstance(fit, Field):
        again = Field(again, fit.spectrum).climb()
    robust = copy(fit)
    robust.z = again.z
    robust.settle()
    return robust


def _row_weights(fit: Effects) -> Floats | None:
    """One over a variance that is linear in the predictors, or an outlier's own; if needed."""
    risk, world = fit.task.by_row, fit.task.world
    rows, eta = risk.rows, risk.predictors(fit.mean())
    precision = fit.likelihood.noise.precision[rows.device] * (
        1 if rows.weight is None else rows.weight
    )
    curvature = precision * risk.loss.curvature(eta, rows.y)
    left = np.maximum(1 - curvature * leverages(rows.starts, rows.x, fit.inverse_hessians()), 0.01)
    used = curvature > (0 if risk.quadratic else 1)  # a small count is never near to normal
    squares = np.square(precision * risk.loss.derivative(eta, rows.y))
    squares = np.divide(squares, fit.scale * curvature * left, out=np.ones_like(left), where=used)
    # Breusch and Pagan's test, in Koenker's form.
    x, excess, p = rows.x[used], squares[used] - 1, fit.task.p
    counts = [len(excess), excess @ excess, (squares > _OUTLIER**2).sum()]
    sums = world.sum(np.r_[(x.T @ x).ravel(), excess @ x, counts])
    score, (count, total, outliers) = sums[p * p : -3], sums[-3:]
    trend = np.linalg.pinv(sums[: p * p].reshape(p, p), 1e-10, True) @ score
    uneven = count * (trend @ score) > total * (p + 3 * np.sqrt(2 * p))
    if not (uneven or outliers > _BY_CHANCE * count + 2 * np.sqrt(_BY_CHANCE * count)):
        return None
    variance = np.maximum(1 + rows.x @ trend, 0.5)
    return np.asarray(1 / np.maximum(squares / _HUBER**2, variance))
