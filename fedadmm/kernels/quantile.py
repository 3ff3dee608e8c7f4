"""The exact prox of the mean check loss, by an active-set method.

The active rows are those that θ fits exactly. Along the face on which they stay so, the objective
is quadratic until another residual changes sign. An exact line search passes such kinks for as long
as that pays, and the one at which it stops becomes active. At a face's minimum, the active row
whose multiplier is furthest outside [τ − 1, τ] is released. From the answer to a nearby problem,
that takes few steps. Rows must not tie: no more than p residuals may be 0 at once.
"""

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.kernels import backend
from fedadmm.kernels.risk import Sample


def prox(data: Sample, centre: Floats, diagonal: Floats, theta: Floats, active: Ints) -> None:
    """Move each θ_u to the minimiser of M_u(θ) + ½Σ_j diagonal_uj·(θ_j − centre_uj)², in place.

    `active` is (V, p): each device's active rows at `theta`, filled up with −1.
    """
    if backend.core:
        fields = data.fields(tau=data.loss.tau)
        backend.core.check_prox(fields, len(theta), centre, diagonal, theta, active)
        return
    empty = np.diff(data.starts) == 0
    theta[empty] = centre[empty]
    for u, rows in data.filled(np.arange(len(theta))):
        root, held = diagonal[u] ** -0.5, [i for i in active[u].tolist() if i >= 0]
        x, cost = data.x[rows], data.weights(rows) / (rows.stop - rows.start)
        pull, residuals = (centre[u] - theta[u]) / root, data.y[rows] - x @ theta[u]
        theta[u] += root * _descend(x * root, residuals, cost, data.loss.tau, pull, held)
        active[u] = held + [-1] * (len(root) - len(held))


def _descend(
    x: Floats, residuals: Floats, cost: Floats, tau: float, centre: Floats, active: list[int]
) -> Floats:
    """The θ that minimises Σ cost·check(residuals − xθ) + ½‖θ − centre‖², from 0."""
    p = x.shape[1]
    theta, slopes = np.zeros(p), cost * (tau - (residuals < 0))
    slopes[active] = 0
    for _ in range(100 * (p + 10)):
        basis, triangle = np.linalg.qr(x[active].T)
        descent = centre - theta + slopes @ x
        along = descent @ basis
        step = descent - basis @ along
        step -= basis @ (step @ basis)
        if len(active) < p and step @ step > 1e-28 * (descent @ descent):
            length, passed, stop = _line_search(residuals - x @ theta, x @ step, slopes, cost, step)
            theta += length * step
            slopes[passed] = cost[passed] * (tau - (slopes[passed] > 0))
            if stop is not None:
                slopes[stop] = 0
                active.append(stop)
            if stop is not None or len(passed):
                continue
        multipliers = np.linalg.solve(triangle, -along) / cost[active]
        excess = np.abs(multipliers - tau + 0.5) - 0.5
        if excess.max(initial=0) <= 1e-10:
            break
        row = active.pop(worst := int(excess.argmax()))
        slopes[row] = cost[row] * (tau - (multipliers[worst] < 0))
    return theta


def _line_search(
    residuals: Floats, speeds: Floats, slopes: Floats, cost: Floats, step: Floats
) -> tuple[float, Ints, int | None]:
    """The best length of `step`, the rows whose kinks it passes, and the one at which it stops."""
    rows = np.flatnonzero(slopes * speeds > 0)
    kinks = np.maximum(residuals[rows] / speeds[rows], 0)
    order = np.argsort(kinks)
    rows, kinks = rows[order], kinks[order]
    # The minimum of the quadratic piece that follows so many kinks.
    minima = 1 - np.append(0, np.cumsum(cost[rows] * np.abs(speeds[rows]))) / (step @ step)
    passed = int((kinks < minima[1:]).sum())
    if passed < len(rows) and kinks[passed] < minima[passed]:
        return kinks[passed], rows[:passed], int(rows[passed])
    return minima[passed], rows[:passed], None
