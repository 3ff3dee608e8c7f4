"""One unpenalized fit per cluster, with sandwich standard errors. The clusters are taken as given.

A cluster's devices share the fused columns, all connected devices the shared ones, and each keeps
its own coefficients of the others. Only p and p×p sums cross between ranks.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fedadmm.arrays import Columns, Flags, Floats, Ints, inner
from fedadmm.errors import Notes, counted, some
from fedadmm.kernels.risk import leverages
from fedadmm.model.estimate import Estimate
from fedadmm.posterior.moments import products
from fedadmm.problem.fits import null_fit
from fedadmm.problem.newton import newton
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Groups, Task

_FULL_LEVERAGE = 1 - 1e-6


class ClusterFit:
    """The loss of each group of devices that are tied, summed over its rows.

    `ties` pairs columns with the groups that share them, each grouping coarser than the one before.
    The other columns are each device's own. Arrays are per own device. Collective.
    """

    def __init__(self, task: Task, ties: Sequence[tuple[Flags, Ints]]) -> None:
        own = ~np.logical_or.reduce([columns for columns, _ in ties])
        levels: list[tuple[Flags, Callable[[Floats], Floats]]] = [(own, np.copy)]
        levels += [(columns, Groups(task, groups).sums) for columns, groups in ties]
        self.levels = [level for level in levels if level[0].any()]
        """Columns with one coefficient for each group, and how to sum over such a group."""
        self.task, self.sums = task, self.levels[-1][1]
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

    def hessians(self, theta: Floats) -> Floats:
        return self.task.risk.mass[:, None, None] * self.task.risk.hessians(theta)

    def minimiser(self) -> tuple[Floats, Flags]:
        """θ, and where it was reached. Under separation, steps go on until the curvature dies."""
        task, risk = self.task, self.task.risk

        def evaluate(theta: Floats, _: object) -> tuple[Floats, Floats]:
            values, gradients = risk.evaluate(theta)
            return self.sums(risk.mass * values), risk.mass[:, None] * gradients

        def direction(theta: Floats, gradients: Floats, _: object) -> tuple[Floats, Floats]:
            step = -InverseHessian(self, self.hessians(theta), 1e-13).times(gradients)
            return step, self.sums(-inner(gradients, step))

        start = task.everywhere(null_fit(task))
        atol = 1e-13 * np.abs(evaluate(start, None)[0])
        best = newton(evaluate, direction, start, tol=1e-15, atol=atol, steps=300, world=task.world)
        return best[:2]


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


def add_refit(
    task: Task, objective: Objective, estimate: Estimate, confidence: float, notes: Notes
) -> None:
    """Refit on the estimate's clusters, and give it the table "refit". Collective."""
    inside, stiffness = objective.ties(task)
    clusters: Ints = task.world.broadcast(estimate.clusters)
    kept = estimate.edge_columns.get("kept")
    graph = task.graph if kept is None else task.graph.keeping_edges(np.asarray(kept, dtype=bool))
    found = refit(task, [(inside, clusters), (np.isinf(stiffness), graph.components)], confidence)
    if not found:
        return
    keys: Columns = {
        "device": np.repeat(np.array(task.graph.names, dtype=object), task.p),
        "cluster": np.repeat(clusters, task.p),
        "term": np.tile(np.array(task.columns, dtype=object), task.graph.size),
    }
    estimate.tables["refit"] = keys | {name: column.ravel() for name, column in found.items()}
    notes.say(
        f"The refit's {100 * confidence:g}% intervals take the "
        f"{counted(int(clusters.max()) + 1, 'cluster')} as given: they do not allow for the "
        "clusters having been found in the same data."
    )
    if (blank := np.isnan(found["std_error"])).any():
        notes.warn(
            f"The refit has no interval for {blank.sum():,} of {counted(blank.size, 'coefficient')}"
            f", on {some(task.graph.named(np.flatnonzero(blank.any(axis=1))))}: too few rows, "
            "collinear predictors or separation. Larger clusters or fewer predictors would help."
        )


def refit(task: Task, ties: Sequence[tuple[Flags, Ints]], confidence: float) -> dict[str, Floats]:
    """On the root, arrays of shape (V, p) in the user's units. NaN marks what cannot be told.

    `ties` are those of `ClusterFit`, with labels from 0 up for all devices. Collective.
    """
    fit = ClusterFit(task, ties)
    theta, reached = fit.minimiser()
    hessians, units = fit.hessians(theta), task.scaling.to_user_units(task.p)
    inverse, damped = (InverseHessian(fit, hessians, jitter) for jitter in (1e-12, 1e-9))
    meat, lone, left = _meat(task, theta, inverse.blocks)

    def variances(covariances: Floats) -> Floats:
        return np.diagonal(units @ covariances @ units.T, axis1=1, axis2=2)

    # The jitter acts as a faint prior. What draws its variance from there, the rows do not tell.
    whole = variances(damped.blocks)
    unknown = (variances(damped.sandwich(damped.jitter)) > 0.01 * whole) | ~reached[:, None]
    unsure = unknown | (variances(damped.sandwich(lone)) > 1e-6 * whole)
    # A few rows may lie close to the fit by chance, and a sandwich would take that for certainty.
    model = inverse.sandwich(hessians * np.reshape(_dispersions(fit, theta, left), (-1, 1, 1)))
    errors = np.sqrt(np.maximum(np.abs(variances(inverse.sandwich(meat))), variances(model)))
    gather, freedom = task.federation.gather, fit.totals(np.outer(left, np.ones(task.p)))
    theta = gather(np.where(unknown, np.nan, task.scaling.user_units(theta)))
    errors, freedom = gather(np.where(unsure, np.nan, errors)), gather(freedom)
    if not task.world.is_root:
        return {}
    from scipy.special import stdtr, stdtrit

    df = np.maximum(np.rint(freedom), 1) if task.model.free_dispersion else np.inf
    reach = stdtrit(df, (1 + confidence) / 2) * errors
    with np.errstate(divide="ignore", invalid="ignore"):
        p_values = 2 * stdtr(df, -np.abs(theta / errors))
    limits = {"lower": theta - reach, "upper": theta + reach}
    return {"estimate": theta, "std_error": errors, **limits, "p_value": p_values}


def _meat(task: Task, theta: Floats, inverses: Floats) -> tuple[Floats, Floats, Floats]:
    """Per own device: HC3's Σ ψψᵀ/(1 − h)² over the rows' gradients ψ and leverages h; the Hessian
    of the rows with h = 1, whose residuals say nothing; and Σ (1 − h), the rows that are left over.
    """
    rows, risk = task.rows, task.by_row
    weight = np.ones(len(rows.y)) if rows.weight is None else rows.weight
    if task.model.vector_target:  # a row has a leverage on each coordinate
        leverage = weight[:, None] * np.einsum("ujj->uj", inverses)[rows.device]
        lone = rows.sums(weight[:, None] * (leverage > _FULL_LEVERAGE))[:, None] * np.eye(task.p)
    else:
        curvature = weight * risk.loss.curvature(risk.predictors(theta), rows.y)
        leverage = (curvature * leverages(rows.starts, rows.x, inverses))[:, None]
        lone = products(rows, rows.x, curvature * (leverage[:, 0] > _FULL_LEVERAGE))
    psi = risk.row_scores(theta) * weight[:, None]
    psi /= np.where(leverage > _FULL_LEVERAGE, np.inf, 1 - leverage)
    return products(rows, psi), lone, rows.sums(1 - leverage.mean(axis=1))


def _dispersions(fit: ClusterFit, theta: Floats, left: Floats) -> Floats | float:
    """The variance that the model gives each own device's gradient, over its Hessian."""
    task, risk = fit.task, fit.task.risk
    if not task.model.likelihood or task.model.vector_target:  # a mean's sandwich is never less
        return 0.0
    if task.model.free_dispersion:
        return fit.sums(2 * risk.mass * risk.excess(theta)) / np.maximum(fit.sums(left), 1)
    return task.mass / task.world.sum(task.sizes.sum())
