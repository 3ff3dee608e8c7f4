"""F as the rounds see it: multiplied through by V, and in a basis that suits the data."""

import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.kernels.dense import COLLINEAR, ROUNDED_EIGENVALUE, pivots, unit_diagonal
from fedadmm.model.penalties import soft_threshold
from fedadmm.model.risk import LossRisks
from fedadmm.problem.fits import device_terms, null_fit, pooled_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.smooth import Pooled, Quadratic, Smooth
from fedadmm.problem.task import Groups, Task

_BLURRED = 1e-10  # an eigenvalue below this share of the largest has lost most of its digits
_NULL = 1e-20  # curvature below this share is rounding error in the rows themselves
_FLAT = 1e-4  # the most that the penalty adds to a curvature, as a share of the largest
_QUIET = 1e3
ROUND_ENOUGH = 4.0  # a ratio of curvatures that is not worth a change of metric


class Problem:
    """Minimise Σ_u [f_u(θ_u) + Σ_j l1_uj·|θ_uj|] + lam·Σ w_uv·φ(θ_u − θ_v).

    With `whiten`, ρ in each column is proportional to the pooled curvature there. Where no penalty
    would notice, the slopes are also rotated to the pooled Hessian's eigenvectors, so that
    collinear predictors cost no extra rounds. Making a problem is collective.
    """

    def __init__(self, task: Task, objective: Objective, whiten: bool) -> None:
        self.task, self.world, self.block, self.whiten = task, task.world, task.block, whiten
        self.count = task.filled
        share = objective.shares(task, total=task.filled)
        self.l1 = objective.l1 * np.outer(share, task.slopes) if objective.l1 else None
        self.terms = device_terms(task, objective, share)
        self.by_term = objective.prior is not None and objective.prior.labels is not None
        self.basis: Floats | None = None
        self.norm = np.ones(task.p)
        """The pooled curvature along each column."""
        if wide := objective.is_wide(task):
            squares = task.world.sum(np.ones(len(task.rows.y)) @ task.rows.x**2) / task.mass
            self.norm = np.resize(np.where(squares > 0, squares, 1.0), task.p)
        if task.model.smoothness is None and not wide:
            # It only sets scales and a start, unless a device without rows is to be given it.
            rough = task.filled == task.graph.size
            # At the others' average, the loss of a device with a wild cell may overflow.
            plain = replace(objective, prior=None) if task.scaling.odd else objective
            self.pooled = pooled = pooled_fit(task, plain, rough)
            may_rotate = whiten and objective.rotation_invariant
            self._choose_basis(objective.ties(task)[0] & task.slopes & may_rotate)
        else:  # without Hessians, the start stands in for the pooled fit
            self.pooled = pooled = null_fit(task)
        self.smooth: Smooth = self.terms
        if task.risk.quadratic and not wide:
            centre = np.broadcast_to(self.pooled, (task.count, task.p))
            self.smooth = Quadratic.of(self.terms, centre)
        size = float(np.sqrt(self.norm @ self.pooled**2))
        self.scale = self._scale(task, pooled) + 1e-5 * size or 1.0
        """How far one row moves the pooled fit. `Scales` has each device's own."""
        self.least_scale = 1e-3 * self.scale
        """What stands in for the length of a θ that tends to 0."""
        self.first_scales = np.full(task.count, self.scale)
        """Per own device, how far it may have to go. Its whole component has the same."""
        if task.risk.quadratic:
            self._find_quiet_components()
        self._curvature = self.norm
        self._set_lam(objective)

    def at_lam(self, task: Task, objective: Objective, whiten: bool) -> "Problem | None":
        """A problem that shares this one's set-up, if it differs in λ alone on every rank."""
        same = replace(self.objective, lam=objective.lam, intercept_lam=objective.intercept_lam)
        if task.world.max((self.task, same, self.whiten) != (task, objective, whiten)):
            return None
        problem = copy.copy(self)
        problem._set_lam(objective)
        return problem

    def _set_lam(self, objective: Objective) -> None:
        self.objective, self.lam = objective, self.count * objective.lam
        self.ties = self.inside, stiffness = objective.ties(self.task)
        self.stiffness = self.count * stiffness
        if self.basis is not None and len(weights := self.task.graph.weights):
            # Where rotated rows have next to no curvature, a gap still costs its penalty.
            linear, quadratic = (part * weights.mean() for part in self.strengths())
            bend = np.minimum((linear / self.scale) ** 2 + quadratic, _FLAT * self._curvature.max())
            self.norm = np.maximum(self._curvature, bend * self.task.slopes * self.inside)
        self.metric = self._metric() if self.whiten else np.ones(self.task.p)

    def strengths(self) -> tuple[Floats, Floats]:
        """Per column, a and b such that an edge of weight 1 has |α| up to a + b·|difference|."""
        lam = np.where(self.inside, self.lam, 0.0)
        if self.objective.phi.fuses:
            return lam, self.stiffness
        return np.zeros_like(lam), self.stiffness + lam

    @cached_property
    def hessian(self) -> Floats:
        """The mean Hessian at the pooled fit, in the task's basis. Collective."""
        return self._pooled_hessian()

    @cached_property
    def valley(self) -> "Problem | None":
        """Where a component's columns are nearly collinear: the devices' terms alone, rotated.

        None also if an l1 term or a prior decides what the rows leave open. Collective.
        """
        task, given = self.task, self.objective
        if given.l1 or given.prior or task.model.smoothness is not None:
            return None
        hessians = self.hessian[None]
        if task.graph.components.any():
            own = self.smooth.hessians(task.everywhere(self.pooled))
            hessians = Groups(task, task.graph.components).totals(own)
        values = pivots(unit_diagonal(hessians)[0], 1e-300)
        nearly = ((values > ROUNDED_EIGENVALUE) & (values < COLLINEAR)).any()
        if not self.world.max(nearly or (self._curvature < _FLAT * self.norm).any()):
            return None
        alone = Objective(ridge=given.ridge, pull=given.pull, weighting=given.weighting)
        return Problem(task, alone, whiten=True)

    def _pooled_hessian(self) -> Floats:
        terms, risk, model = self.terms, self.terms.risk, self.task.model
        curved = model.quadratic or model.kinked or not isinstance(risk, LossRisks)
        flat_in_parts = not (curved or self.task.by_row.loss.self_concordant)
        total = Pooled(self.world, terms).hessians(self.pooled[None])[0]
        if self.whiten and flat_in_parts:  # as Huber's is, and maybe at most rows of the pooled fit
            bounding = risk.bounding_hessians(risk.row_bounds(self.task.everywhere(self.pooled)))
            total += 1e-3 * self.world.sum(np.tensordot(terms.share, bounding, 1))
        return np.asarray(total / self.count)

    def _choose_basis(self, mixable: Flags) -> None:
        """Rotate the `mixable` columns if that helps, and take the curvature along each column."""
        world, hessian = self.world, self.hessian
        found = world.broadcast(_eigenbasis(hessian, mixable) if world.is_root else None)
        self.basis, curvature = found
        null = curvature == 0
        if self.basis is not None:
            terms, largest = self.terms, curvature[mixable].max()
            self.terms, self.pooled = terms.rotated(self.basis), self.pooled @ self.basis
            if curvature[mixable].min() < _BLURRED * largest:  # the rotated rows tell it precisely
                curvature = world.max(np.diag(self._pooled_hessian()))
            null = np.where(mixable, curvature < _NULL * largest, null)
            by_row = isinstance(terms.risk, LossRisks) and not self.task.model.kinked
            if by_row and (null & mixable).any():  # the rows' rounding errors must not move θ there
                self.terms = terms.rotated(self.basis * ~(null & mixable))
        self.norm = np.where(null, curvature[~null].mean() if not null.all() else 1.0, curvature)

    def _find_quiet_components(self) -> None:
        """Under squared losses, responses in one component may dwarf all those in another."""
        task = self.task
        squares = 2 * self.terms.risk.evaluate(np.zeros((task.count, task.p)))[0]
        least = -self.world.max(-squares[squares > 0].min(initial=np.inf))
        self.least_scale = min(float(np.sqrt(least)), self.scale)
        if _QUIET * self.least_scale < self.scale and task.graph.components.any():
            sizes = np.sqrt(Groups(task, task.graph.components).sums(squares))
            quiet = (sizes > 0) & (_QUIET * sizes < self.scale)
            self.first_scales[quiet] = sizes[quiet]

    def start(self) -> Floats:
        """Per own device the pooled fit, or 0 in a component that is far quieter than the rest."""
        return np.outer(self.first_scales == self.scale, self.pooled)

    def _scale(self, task: Task, pooled: Floats) -> float:
        """√(Σℓ′²/Σℓ″) at the pooled fit: the residual standard deviation, for squared losses."""
        if isinstance(self.smooth, Quadratic):
            return float(np.sqrt(2 * task.world.sum(self.smooth.values.sum()) / task.filled))
        scores, curvature = task.world.sum(task.risk.dispersion_terms(task.everywhere(pooled)))
        return float(np.sqrt(scores / max(curvature, 1e-3)))

    def lengths(self, vectors: Floats) -> Floats:
        """Of each row, in the pooled curvature's norm."""
        return np.asarray(np.sqrt(np.square(vectors) @ self.norm))

    def inward(self, theta: Floats) -> Floats:
        """From the task's basis to the solver's."""
        return theta.copy() if self.basis is None else theta @ self.basis

    def outward(self, theta: Floats) -> Floats:
        return theta.copy() if self.basis is None else theta @ self.basis.T

    def stationarity(self, theta: Floats, imbalance: Floats) -> Floats:
        """The shortest vector in `imbalance` + ∂(l1 term), which is zero at the minimiser."""
        if self.l1 is None:
            return imbalance
        sloped = imbalance + self.l1 * np.sign(theta)
        return np.where(theta == 0, soft_threshold(imbalance, self.l1), sloped)

    def _metric(self) -> Floats:
        metric, fused = self.norm.copy(), self.norm[self.inside]
        if len(fused) and fused.max() < ROUND_ENOUGH * fused.min():
            metric[self.inside] = fused.mean()
        metric[~self.inside & (self.stiffness == 0)] *= 1e-4  # nothing to agree on
        return metric


def _eigenbasis(hessian: Floats, mixable: Flags) -> tuple[Floats | None, Floats]:
    """An orthogonal basis that diagonalises the `mixable` columns, and the curvature along it."""
    basis, curvature = None, np.diag(hessian).copy()
    if mixable.sum() > 1:
        among = np.ix_(mixable, mixable)
        values, vectors = np.linalg.eigh(hessian[among])
        # Columns on wildly different scales are better served by the diagonal alone.
        used = curvature[mixable & (curvature > 0)]
        resolved = len(used) and used.min() > _BLURRED * used.max()
        if resolved and values[-1] > ROUND_ENOUGH * values[0]:
            basis = np.eye(len(hessian))
            basis[among], curvature[mixable] = vectors, values
    return basis, curvature
