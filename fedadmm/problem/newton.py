"""Damped Newton steps on a batch of small convex problems."""

from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Flags, Floats, inner
from fedadmm.kernels.dense import apply, invert
from fedadmm.model.penalties import soft_threshold
from fedadmm.network.world import World
from fedadmm.problem.smooth import Smooth

JITTER = 1e-10
"""Added to a Hessian's diagonal, relatively, so that a singular one can be inverted."""


class Minimum(NamedTuple):
    theta: Floats
    converged: Flags
    """Whether the value stopped falling. With no finite minimiser it does so too, far out."""
    steps: int


def minimize(
    smooth: Smooth,
    start: Floats,
    l1: Floats | None = None,
    *,
    tol: float = 1e-13,
    steps: int = 100,
    world: World | None = None,
) -> Minimum:
    """Minimise each function plus Σ_j l1[u, j]·|θ_j|, until a step gains under `tol` of its value.

    If `smooth` sums over ranks, pass their `world`: all then follow the root's steps.
    """
    theta = start.copy()
    weights = np.zeros_like(theta) if l1 is None else np.broadcast_to(l1, theta.shape)
    values, gradients = smooth.evaluate(theta)
    values = values + inner(weights, np.abs(theta))
    gradients, todo, taken = gradients.copy(), np.arange(len(theta)), 0
    converged = np.ones(len(theta), dtype=bool)
    floor = 1e-12 * np.abs(values)
    while len(todo) and taken < steps:
        at, w = theta[todo], weights[todo]
        step = _newton_step(smooth.hessians(at, todo), gradients[todo], at, w)
        gain = inner(w, np.abs(at) - np.abs(at + step)) - inner(gradients[todo], step)
        if world is not None:
            step, gain = world.broadcast((step, gain))
        size = np.abs(values[todo]) + floor[todo]
        pending, length = np.arange(len(todo)), 1.0
        while len(pending) and length > 1e-16:
            which, trial = todo[pending], at[pending] + length * step[pending]
            with np.errstate(over="ignore", invalid="ignore"):
                value, gradient = smooth.evaluate(trial, which)
            value = value + inner(w[pending], np.abs(trial))
            good = value <= values[which] - 1e-4 * length * gain[pending] + 1e-13 * size[pending]
            moved = which[good]
            theta[moved], values[moved], gradients[moved] = trial[good], value[good], gradient[good]
            pending, length = pending[~good], length / 3
        going = gain > tol * size
        # Where no step lowers the value, only a gain at the level of rounding is convergence.
        converged[todo[pending]] = gain[pending] <= 1e-6 * size[pending] + 1e-20
        going[pending] = False
        todo, taken = todo[going], taken + 1
    converged[todo] = False
    return Minimum(theta, converged, taken)


def _newton_step(hessians: Floats, gradients: Floats, theta: Floats, l1: Floats) -> Floats:
    diagonal = np.einsum("ujj->uj", hessians)
    # A column with no curvature at all borrows the scale of the others.
    borrowed = diagonal.max(axis=1, keepdims=True)
    diagonal = np.where(diagonal > 0, diagonal, np.where(borrowed > 0, borrowed, 1.0))
    if not l1.any():
        return -apply(invert(hessians, JITTER * diagonal), gradients)
    return _lasso_step(hessians, gradients, theta, l1, diagonal)


def _lasso_step(
    hessians: Floats, gradients: Floats, theta: Floats, l1: Floats, diagonal: Floats
) -> Floats:
    """The d that minimises gᵀd + ½dᵀHd + Σ l1·|θ + d|, by Douglas–Rachford splitting.

    The weight is small on coordinates that are nonzero and large on those held at zero, and it
    follows the support as that settles, which makes the last iterations Newton-like.
    """
    point, dual, weight = theta, np.clip(-gradients, -l1, l1), 0.1 * diagonal
    for stage in range(40):
        inverse = invert(hessians, weight)
        for _ in range(25):
            free = theta + apply(inverse, weight * (point - theta) - gradients - dual)
            before, point = point, soft_threshold(free + dual / weight, l1 / weight)
            dual = dual + weight * (free - point)
        error = inner(diagonal, (free - point) ** 2 + (point - before) ** 2)
        if (error <= 1e-12 * inner(diagonal, (point - theta) ** 2 + 1e-16 * point**2)).all():
            break
        ratio = np.where(point == 0, 10.0, 0.1 * 0.5 ** min(stage, 16)) * diagonal
        weight = np.sqrt(weight * ratio)
    return point - theta
