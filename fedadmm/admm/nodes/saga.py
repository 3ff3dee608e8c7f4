"""The variance-reduced node step."""

from typing import Any

import numpy as np

from fedadmm.admm.nodes.base import MinibatchStep
from fedadmm.admm.nodes.systems import DeviceSystems
from fedadmm.admm.presence import Participants
from fedadmm.admm.state import State
from fedadmm.arrays import Flags, Floats
from fedadmm.errors import Notes
from fedadmm.kernels import backend
from fedadmm.kernels.dense import invert
from fedadmm.model.quantile import QuantileRisks
from fedadmm.model.risk import Batch
from fedadmm.problem.task import Task

_REFRESH_ROUNDS = 50


class SagaStep(MinibatchStep):
    """θ_u minimises g_uᵀθ + ½‖θ − θ̄_u‖²_B + (ρ/2)·Σ_v ‖θ − β_uv − α_uv/ρ‖².

    Each row's last derivative is kept, and g_u is their mean gradient plus the change in a
    minibatch, taken at θ̄_u. That noise vanishes at the minimiser, so steps need not shrink and
    convergence is linear.

    An idle device keeps its last g_u and θ̄_u while its neighbours move it. That is stable however
    long it is away, and needs no weighting by 1/π.

    B bounds the curvature of a minibatch. It is a multiple of the device's own Hessian and not of
    the identity, so that collinear predictors and outlying rows do not slow the rest.

    For a risk with kinks, the table holds each row's dual variable.
    """

    kept = ("memory", "centre", "slope")

    @classmethod
    def default_batch_size(cls, task: Task) -> int:
        """The table must be renewed often, so large devices get larger batches."""
        return max(10, -(-int(task.world.max(task.sizes.max(initial=0))) // 10))

    def set_up(self) -> None:
        super().set_up()
        theta, sizes = self.theta, self.risk.sizes
        self.fraction = np.minimum(self.settings.batch_size, sizes) / np.maximum(sizes, 1)
        self.bounds, self.table = self.risk.row_bounds(theta), self.risk.blank_table()
        self.memory = np.zeros_like(theta)
        """The mean of the remembered gradients."""
        self.centre, self.slope = theta.copy(), np.zeros_like(theta)
        """θ̄_u and g_u."""
        self.staleness = self.presence.staleness()
        self.system = DeviceSystems(self.links, self.l1_rho)
        self.refresh_rounds = np.inf if self.risk.quadratic else _REFRESH_ROUNDS

    def step(self, who: Participants) -> Floats:
        slope = self._loss_gradient(who.present) + self.terms.shrinkage(self.theta)
        present = who.present[:, None]
        self.slope = np.where(present, self.terms.share[:, None] * slope, self.slope)
        self.centre = np.where(present, self.theta, self.centre)
        descent = self.rhs() - self.slope - self.system.times(self.centre)
        return self.centre + self.system.solve(descent)

    def core_steps(self) -> tuple[Any, dict[str, Any]]:
        l1 = self.sparsity
        arrays = (l1.rho, l1.threshold, l1.state) if l1 else (None,) * 3
        link = dict(zip(("l1_rho", "threshold", "l1_state"), arrays, strict=True))
        return backend.core.saga_span, vars(self) | vars(self.system) | link

    def _loss_gradient(self, present: Flags) -> Floats:
        model = self.risk.model
        if model.vector_target or not model.minibatches:  # a mean's full gradient costs less
            return self.risk.evaluate(self.theta)[1]
        drawn = Batch(self.keys, self.batch, self.settings.batch_size, present)
        change = self.risk.batch_gradients(self.theta, drawn, self.table)
        estimate = self.memory + change
        self.memory += self.fraction[:, None] * change
        return estimate

    def follow_rho(self) -> None:
        system, (count, p) = self.system, self.theta.shape
        system.follow_rho()
        if self.settings.step is not None:
            system.factor(np.tile(np.eye(p) / self.settings.step, (count, 1, 1)))
            return
        share = self.terms.share[:, None, None]
        hessians = share * self.risk.bounding_hessians(self.bounds)
        shrinkage = share * self.terms.stiffness()[:, None, :] * np.eye(p)
        # The edges' ρ damps a noisy gradient, but less so the longer that gradient stands.
        damping = system.diagonal / (1 + self.staleness[:, None])
        damping += system.jitter(hessians, system.diagonal)
        yardstick = share * invert(hessians + shrinkage, damping)
        batch, drawn = self.settings.batch_size, self.fraction
        curvature = self.risk.batch_curvature(self.bounds, batch, yardstick, 1.0)
        # A row that alone decides a direction keeps pushing until it is next drawn.
        curvature *= 1 + 2 * (1 - drawn) * np.minimum(drawn * curvature, 1)
        system.factor(np.maximum(curvature, 1)[:, None, None] * hessians + shrinkage)

    def refresh(self, round: int) -> None:
        """Let the curvature bounds follow the fit: up at once, and down by halves at most."""
        if round % self.refresh_rounds == 0:
            self.bounds = np.maximum(self.risk.nearby_bounds(self.theta), self.bounds / 2)
            self.follow_rho()

    def evaluate(self) -> tuple[Floats, Floats]:
        (values, gradients), theta = super().evaluate(), self.current()
        if isinstance(self.risk, QuantileRisks):
            gradients = self.risk.subgradients(theta, self.table) + self.terms.shrinkage(theta)
            gradients *= self.terms.share[:, None]
        return values, gradients

    def caution(self, notes: Notes) -> None:
        if self.presence.options.ipw:
            notes.say(
                "saga is unbiased without weights, so --ipw has no effect. It is for --solver sgd."
            )
        if self.risk.model.vector_target:
            notes.say("For means, saga uses all rows in each step, whatever the --batch-size.")

    def save(self, state: State) -> None:
        super().save(state)
        state.per_row.update(table=self.table.copy(), bounds=self.bounds.copy())

    def restore(self, state: State) -> None:
        super().restore(state)
        self.table, self.bounds = state.per_row["table"].copy(), state.per_row["bounds"]
