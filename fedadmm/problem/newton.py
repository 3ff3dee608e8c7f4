"""The one damped Newton's method, on a batch of convex problems, and its line search."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints, inner
from fedadmm.kernels.dense import apply, invert
from fedadmm.model.penalties import soft_threshold
from fedadmm.network.world import World
from fedadmm.problem.smooth import Pooled, Smooth

JITTER = 1e-10
"""Added to a Hessian's diagonal, relatively, so that a singular one can be inverted. A smaller
eigenvalue, once the diagonal is scaled to 1, counts as zero."""


class Minimum(NamedTuple):
    theta: Floats
    converged: Flags
    """Whether the value stopped falling. With no finite minimiser it does so too, far out."""
    steps: int


def _jitter(matrices: Floats) -> Floats:
    diagonal = np.einsum("ujj->uj", matrices)
    return JITTER * np.where(diagonal > 1e-290, diagonal, 1.0)


def inverses(matrices: Floats) -> Floats:
    """Generalized inverses, good for vectors in the range of their matrices."""
    return invert(np.ascontiguousarray(matrices), _jitter(matrices))


def ranks(matrices: Floats) -> Ints:
    nullity = inner(np.einsum("ujj->uj", inverses(matrices)), _jitter(matrices))
    return np.asarray(matrices.shape[1] - np.rint(nullity), np.int64)


def inverse_forms(matrices: Floats, vectors: Floats) -> Floats:
    """vᵀA⁻v for each matrix A and vector v."""
    return inner(vectors, apply(inverses(matrices), vectors))


def line_search(
    change: Callable[[float, Flags], Floats], gain: Floats, todo: Flags, world: World | None = None
) -> Floats:
    """Armijo's backtracking: each problem's step length, or 0 if none helps or it is not `todo`.

    ``change(length, pending)`` is the rise in each pending problem's value, less what rounding
    could explain, and `gain` the fall that the slope promises at length 1. A problem's last trial
    is the accepted one. With a `world`, all ranks make the same number of trials.
    """
    lengths, pending, length = np.zeros(len(todo)), todo, 1.0
    while length > 1e-16 and _any(pending, world):
        with np.errstate(over="ignore", invalid="ignore"):
            good = pending & (change(length, pending) <= -1e-4 * length * gain)
        lengths[good] = length
        pending, length = pending & ~good, length / 3
    return lengths


def newton(
    evaluate: Callable[[Floats, Flags], tuple[Floats, Floats]],
    direction: Callable[[Floats, Floats, Flags], tuple[Floats, Floats]],
    start: Floats,
    *,
    tol: float = 1e-13,
    atol: Floats | float = 0.0,
    steps: int = 100,
    world: World | None = None,
) -> Minimum:
    """Take damped steps on each row of `start`, until one gains under `tol` of the value + `atol`.

    ``evaluate(theta, todo)`` gives values and gradients, and ``direction(theta, gradients, todo)``
    Newton's steps and their gains. Only the rows `todo` are read from either. Rows that make up one
    problem report its value and gain. With a `world`, all ranks call both equally often.
    """
    theta, todo, taken = start.copy(), np.ones(len(start), dtype=bool), 0
    with np.errstate(over="ignore", invalid="ignore"):
        values, gradients = map(np.copy, evaluate(theta, todo))
    converged, floor = todo.copy(), 1e-12 * np.abs(values)
    reached = values.copy()

    def change(length: float, pending: Flags) -> Floats:
        value, gradient = evaluate(theta + length * step, pending)
        reached[pending], gradients[pending] = value[pending], gradient[pending]
        return np.asarray(reached - values - 1e-13 * size)

    while taken < steps and _any(todo, world):
        (step, gain), size = direction(theta, gradients, todo), np.abs(values) + floor
        lengths = line_search(change, gain, todo, world)
        moved = lengths > 0
        theta[moved] += lengths[moved, None] * step[moved]
        # Where no step lowers the value, only a gain at the level of rounding is convergence.
        stuck = todo & ~(moved & (reached < values))
        converged[stuck] = (gain <= 1e-6 * size + atol + 1e-20)[stuck]
        values[moved] = reached[moved]
        todo, taken = todo & ~stuck & (gain > tol * size + atol), taken + 1
    return Minimum(theta, converged & ~todo, taken)


def minimize(
    smooth: Smooth,
    start: Floats,
    l1: Floats | None = None,
    *,
    tol: float = 1e-13,
    steps: int = 100,
    world: World | None = None,
) -> Minimum:
    """Minimise each function plus Σ_j l1[u, j]·|θ_j|, by `newton`.

    With a `world`, all ranks call `smooth` equally often. On a `Pooled` one they follow the root.
    """
    weights = np.broadcast_to(0.0 if l1 is None else l1, start.shape)
    # If ten steps are not enough, the jitter may be outweighing a real but weak curvature.
    jitters = (max(JITTER * 0.3 ** max(taken - 10, 0), 1e-14) for taken in count())

    def evaluate(theta: Floats, todo: Flags) -> tuple[Floats, Floats]:
        values, gradients = np.zeros(len(theta)), np.zeros(theta.shape)
        which = None if todo.all() else np.flatnonzero(todo)
        values[todo], gradients[todo] = smooth.evaluate(theta[todo], which)
        return values + inner(weights, np.abs(theta)), gradients

    def direction(theta: Floats, gradients: Floats, todo: Flags) -> tuple[Floats, Floats]:
        step, hessians = np.zeros(theta.shape), smooth.hessians(theta[todo], np.flatnonzero(todo))
        diagonal = np.einsum("ujj->uj", hessians)
        # A column with no curvature at all borrows the scale of the others.
        borrowed = diagonal.max(axis=1, keepdims=True)
        diagonal = np.where(diagonal > 0, diagonal, np.where(borrowed > 0, borrowed, 1.0))
        jitter = next(jitters) * diagonal
        if (own := weights[todo]).any():
            step[todo] = _lasso_step(hessians, gradients[todo], theta[todo], own, diagonal)
        else:
            step[todo] = -apply(invert(hessians, jitter), gradients[todo])
        gain = inner(weights, np.abs(theta) - np.abs(theta + step)) - inner(gradients, step)
        return smooth.world.broadcast((step, gain)) if isinstance(smooth, Pooled) else (step, gain)

    return newton(evaluate, direction, start, tol=tol, steps=steps, world=world)


def _any(flags: Flags, world: World | None) -> bool:
    return bool(flags.any() if world is None else world.max(flags.any()))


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
