"""How curved a minibatch's loss can be, which is what limits a stochastic step."""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.kernels.risk import leverages
from fedadmm.model.losses import Huber, Linear
from fedadmm.model.risk import MeanRisk, Risk


def row_bounds(risk: Risk, theta: Floats) -> Floats:
    """A bound on each row's curvature ℓ″ between θ and any sensible fit."""
    if isinstance(risk, MeanRisk):
        return np.ones(len(risk.rows.y))
    at_theta = risk.loss.curvature(risk.predictors(theta), risk.rows.y)
    return np.maximum(risk.loss.curvature_bound(risk.rows.y), at_theta)


def nearby_bounds(risk: Risk, theta: Floats) -> Floats:
    """A tighter bound than `row_bounds`, which holds only near θ."""
    loss, eta, y = risk.loss, risk.predictors(theta), risk.rows.y
    slope, bounds = np.abs(loss.derivative(eta, y)), row_bounds(risk, theta)
    if loss.self_concordant:
        # A badly fitted row is on its way to where the curvature is about its residual.
        return np.minimum(bounds, 2 * loss.curvature(eta, y) + slope)
    if isinstance(loss, Huber):
        # A parabola of curvature δ/|r| that touches the loss at residual r lies above it.
        return 2 * loss.delta / np.maximum(np.abs(eta - y), 2 * loss.delta)
    return bounds


def bounding_hessians(risk: Risk, bounds: Floats) -> Floats:
    """Each device's Hessian if its rows had the curvatures `bounds`."""
    rows = risk.rows
    anywhere = np.zeros((rows.count, rows.x.shape[1]))
    if isinstance(risk, MeanRisk):
        return risk.hessians(anywhere)
    x = rows.x * np.sqrt(_weighted(risk, bounds))[:, None]
    return Risk(replace(rows, x=x, weight=None), Linear()).hessians(anywhere)


def batch_curvature(
    risk: Risk, bounds: Floats, batch: int, inverses: Floats | None, whole: Floats | float
) -> Floats:
    """A minibatch's expected curvature, measured against the matrices with these `inverses`.

    It runs from the worst row's, for batches of one, to that of the `whole` device. Without
    `inverses` the yardstick is the identity.
    """
    rows = risk.rows
    if isinstance(risk, MeanRisk):
        lengths = np.ones(len(rows.y))
    elif inverses is None:
        lengths = np.einsum("ij,ij->i", rows.x, rows.x)
    else:
        lengths = leverages(rows.starts, rows.x, inverses)
    worst_row = np.zeros(rows.count)
    np.maximum.at(worst_row, rows.device, _weighted(risk, bounds) * lengths)
    n = np.maximum(rows.sizes, 1)
    noisy = np.maximum(n - batch, 0) / (batch * np.maximum(n - 1, 1))
    curvature: Floats = noisy * worst_row + (1 - noisy) * whole
    return curvature


def _weighted(risk: Risk, values: Floats) -> Floats:
    return values if risk.weight is None else values * risk.weight
