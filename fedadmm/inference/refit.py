"""One unpenalized fit per cluster, with sandwich standard errors. The clusters are taken as given.

A cluster's devices share the fused columns, all connected devices the shared ones, and each keeps
its own coefficients of the others. Only p and p×p sums cross between ranks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Columns, Flags, Floats, Ints, inner
from fedadmm.errors import Notes, counted, some
from fedadmm.model.estimate import Estimate
from fedadmm.problem.fits import null_fit
from fedadmm.problem.newton import newton
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Groups, Task

_MOST_STEPS = 300


class Level(NamedTuple):
    """Columns that have one coefficient for each group of devices."""

    columns: Flags
    sums: Callable[[Floats], Floats]
    """For each own device, the total of its group."""


class ClusterFit:
    """The loss of each group of devices that are tied, summed over its rows.

    `ties` pairs columns with the groups that share them, each grouping coarser than the one before.
    The other columns are each device's own. Arrays are per own device. Collective.
    """

    def __init__(self, task: Task, ties: Sequence[tuple[Flags, Ints]]) -> None:
        tied = [Level(columns, Groups(task, groups).sums) for columns, groups in ties]
        own = ~np.logical_or.reduce([level.columns for level in tied])
        self.levels = [level for level in (Level(own, np.copy), *tied) if level.columns.any()]
        self.task, self.sums = task, self.levels[-1].sums
        self.start = task.everywhere(null_fit(task))
        rows, risk = task.rows, task.by_row
        squares = np.ones((len(rows.y), task.p)) if task.model.vector_target else rows.x**2
        typical = risk.mass * risk.means(risk.loss.curvature_bound(rows.y))
        self.scale = typical[:, None] * risk.means(squares)
        """A typical curvature of each column, against which a small one is judged."""
        self.scale[self.totals(self.scale) == 0] = 1.0

    def totals(self, values: Floats) -> Floats:
        """(V, p): the sum of each column's `values` over the devices that share its coefficient."""
        totals = np.empty_like(values)
        for columns, sums in self.levels:
            totals[:, columns] = sums(values[:, columns])
        return totals

    def evaluate(self, theta: Floats, todo: Flags | None = None) -> tuple[Floats, Floats]:
        """The value of each device's group, and the gradient of the device's own rows."""
        risk = self.task.risk
        values, gradients = risk.evaluate(theta)
        return self.sums(risk.mass * values), risk.mass[:, None] * gradients

    def hessians(self, theta: Floats) -> Floats:
        return self.task.risk.mass[:, None, None] * self.task.risk.hessians(theta)

    def minimiser(self) -> tuple[Floats, Flags]:
        """θ, and where it was reached. Under separation, steps go on until the curvature dies."""
        atol, world = 1e-13 * np.abs(self.evaluate(self.start)[0]), self.task.world
        return newton(
            self.evaluate,
            self._step,
            self.start,
            tol=1e-15,
            atol=atol,
            steps=_MOST_STEPS,
            world=world,
        )[:2]

    def _step(self, theta: Floats, gradients: Floats, todo: Flags) -> tuple[Floats, Floats]:
        step = -InverseHessian(self, self.hessians(theta), 1e-13).times(gradients)
        return step, self.sums(-inner(gradients, step))


class InverseHessian:
    """H⁻¹ over all parameters, found by eliminating one level after another, the finest first.

    Its block for devices u and v is Σ P_u S⁻¹ P_vᵀ over the levels at which they are in one group.
    P_u says how all of u's columns follow those of the level, and S = Σ P_uᵀ H_u P_u in the group.
    """

    def __init__(self, fit: ClusterFit, hessians: Floats, jitter: float) -> None:
        self._fit, eye = fit, np.eye(fit.task.p)
        scale = np.maximum(fit.scale, np.einsum("ujj->uj", hessians))
        self.jitter = jitter * scale[:, :, None] * eye
        """What was added to each device's Hessian, so that a singular one has an inverse."""
        hessians, later = hessians + self.jitter, np.ones(fit.task.p, dtype=bool)
        # P and P·S⁻¹, with the levels side by side, each in its own columns.
        self._follow, self._reach = np.tile(eye, (len(hessians), 1, 1)), np.empty_like(hessians)
        for columns, sums in fit.levels:
            follow, later = self._follow[:, :, columns], later & ~columns
            coupling = sums(follow.mT @ hessians @ self._follow)
            self._reach[:, :, columns] = reach = follow @ np.linalg.inv(coupling[:, :, columns])
            self._follow[:, :, later] -= reach @ coupling[:, :, later]
        self.blocks: Floats = self._reach @ self._follow.mT
        """Each device's diagonal block."""

    def times(self, vectors: Floats) -> Floats:
        reduced = self._fit.totals(np.einsum("ujt,uj->ut", self._follow, vectors))
        return np.asarray(np.einsum("ujt,ut->uj", self._reach, reduced))

    def sandwich(self, meat: Floats) -> Floats:
        """Each device's diagonal block of H⁻¹JH⁻¹, where J sums the devices' `meat`."""
        reduced = self._follow.mT @ meat @ self._follow
        middle = np.empty_like(reduced)
        for columns, sums in reversed(self._fit.levels):  # of two levels, the finer one counts
            middle[:, columns] = total = sums(reduced[:, columns])
            middle[:, :, columns] = total.mT
        return np.asarray(self._reach @ middle @ self._reach.mT)


_FULL_LEVERAGE = 1 - 1e-6


@dataclass(frozen=True, eq=False)
class Refit:
    """Arrays of shape (V, p) in the user's units, on the root. NaN marks what cannot be told."""

    coefficients: Floats
    errors: Floats
    lower: Floats
    upper: Floats
    p_values: Floats
    """Of the hypothesis that the coefficient is 0."""

    def table(self, task: Task, clusters: Ints) -> Columns:
        return {
            "device": np.repeat(np.array(task.graph.names, dtype=object), task.p),
            "cluster": np.repeat(clusters, task.p),
            "term": np.tile(np.array(task.columns, dtype=object), task.graph.size),
            "estimate": self.coefficients.ravel(),
            "std_error": self.errors.ravel(),
            "lower": self.lower.ravel(),
            "upper": self.upper.ravel(),
            "p_value": self.p_values.ravel(),
        }


def add_refit(
    task: Task, objective: Objective, estimate: Estimate, confidence: float, notes: Notes
) -> None:
    """Refit on the estimate's clusters, and give it the table "refit". Collective."""
    inside, stiffness = objective.ties(task)
    clusters: Ints = task.world.broadcast(estimate.clusters)
    kept = estimate.edge_columns.get("kept")
    graph = task.graph if kept is None else task.graph.keeping_edges(np.asarray(kept, dtype=bool))
    found = refit(task, [(inside, clusters), (np.isinf(stiffness), graph.components)], confidence)
    if not task.world.is_root:
        return
    estimate.tables["refit"] = found.table(task, clusters)
    notes.say(
        f"The refit's {100 * confidence:g}% intervals take the "
        f"{counted(int(clusters.max()) + 1, 'cluster')} as given: they do not allow for the "
        "clusters having been found in the same data."
    )
    if (blank := np.isnan(found.errors)).any():
        notes.warn(
            f"The refit has no interval for {blank.sum():,} of {counted(blank.size, 'coefficient')}"
            f", on {some(task.graph.named(np.flatnonzero(blank.any(axis=1))))}: too few rows, "
            "collinear predictors or separation. Larger clusters or fewer predictors would help."
        )


def refit(task: Task, ties: Sequence[tuple[Flags, Ints]], confidence: float = 0.95) -> Refit:
    """`ties` are those of `ClusterFit`, with labels from 0 up for all devices. Collective."""
    fit = ClusterFit(task, ties)
    theta, reached = fit.minimiser()
    hessians, units = fit.hessians(theta), task.scaling.to_user_units(task.p)
    inverse, damped = (InverseHessian(fit, hessians, jitter) for jitter in (1e-12, 1e-9))
    meat, lone, fitted = _meat(task, theta, inverse)

    def variances(covariances: Floats) -> Floats:
        return np.diagonal(units @ covariances @ units.T, axis1=1, axis2=2)

    # The jitter acts as a faint prior. What draws its variance from there, the rows do not tell.
    whole = variances(damped.blocks)
    unknown = (variances(damped.sandwich(damped.jitter)) > 0.01 * whole) | ~reached[:, None]
    unsure = unknown | (variances(damped.sandwich(lone)) > 1e-6 * whole)
    freedom = fit.totals(np.outer(task.sizes - fitted, np.ones(task.p)))
    # A few rows may lie close to the fit by chance, and a sandwich would take that for certainty.
    model = inverse.sandwich(_model_meat(task, theta, fit, task.sizes - fitted))
    errors = np.sqrt(np.maximum(np.abs(variances(inverse.sandwich(meat))), variances(model)))
    if not task.model.free_dispersion:
        freedom[:] = np.inf
    gather = task.federation.gather
    coefficients = gather(np.where(unknown, np.nan, task.scaling.user_units(theta)))
    return _with_intervals(
        coefficients, gather(np.where(unsure, np.nan, errors)), gather(freedom), confidence
    )


def _meat(task: Task, theta: Floats, inverse: InverseHessian) -> tuple[Floats, Floats, Floats]:
    """Per own device: HC3's Σ ψψᵀ/(1 − h)² over the rows' gradients ψ and leverages h; the Hessian
    of the rows with h = 1, whose residuals say nothing; and Σ h, the parameters that it uses up.
    """
    rows, risk, is_mean = task.rows, task.by_row, task.model.vector_target
    eta, weight = risk.predictors(theta), np.ones(len(rows.y))
    weight = weight if rows.weight is None else rows.weight
    scores = risk.loss.derivative(eta, risk.targets)
    curvature = weight if is_mean else weight * risk.loss.curvature(eta, rows.y)
    meat, lone = np.zeros((2, rows.count, task.p, task.p))
    fitted = np.zeros(rows.count)
    for u in range(rows.count):
        own, block = rows.of(u), inverse.blocks[u]
        x, bend = rows.x[own], curvature[own, None]
        if is_mean:
            leverage = bend * block.diagonal()
            lone[u] = np.diag((bend * (leverage > _FULL_LEVERAGE)).sum(axis=0))
        else:
            leverage = bend * (x @ block * x).sum(axis=1)[:, None]
            lone[u] = (x * bend * (leverage > _FULL_LEVERAGE)).T @ x
        psi = risk.row_gradients(u, scores) * weight[own, None]
        psi /= np.where(leverage > _FULL_LEVERAGE, np.inf, 1 - leverage)
        meat[u], fitted[u] = psi.T @ psi, leverage.mean(axis=1).sum()
    return meat, lone, fitted


def _model_meat(task: Task, theta: Floats, fit: ClusterFit, left: Floats) -> Floats:
    """Per own device, the variance that the model gives its gradient, with rows `left` over."""
    hessians, risk = fit.hessians(theta), task.risk
    if not task.model.likelihood or task.model.vector_target:  # a mean's sandwich is never less
        return np.zeros_like(hessians)
    if task.model.free_dispersion:
        squares = 2 * risk.mass * risk.excess(theta)
        totals = fit.sums(np.column_stack([squares, left]))
        return np.asarray(hessians * (totals[:, 0] / np.maximum(totals[:, 1], 1))[:, None, None])
    return np.asarray(hessians * (task.mass / task.world.sum(task.sizes.sum())))


def _with_intervals(
    coefficients: Floats, errors: Floats, freedom: Floats, confidence: float
) -> Refit:
    if not len(coefficients):  # not the root, which alone imports SciPy
        return Refit(*[coefficients] * 5)
    from scipy.special import stdtr, stdtrit

    df = np.maximum(np.rint(freedom), 1)
    reach = stdtrit(df, (1 + confidence) / 2) * errors
    with np.errstate(divide="ignore", invalid="ignore"):
        p_values = 2 * stdtr(df, -np.abs(coefficients / errors))
    return Refit(coefficients, errors, coefficients - reach, coefficients + reach, p_values)
