"""What stands in for Newton's method in the exact node step, where a Hessian is of no use."""

import numpy as np

from fedadmm.admm.nodes.base import NodeStep
from fedadmm.admm.presence import Participants
from fedadmm.admm.state import State
from fedadmm.arrays import Floats, inner
from fedadmm.model.penalties import soft_threshold
from fedadmm.model.quantile import QuantileRisks

_INERTIA = 1e-4  # ties θ to its last value, so that a device without edges has a prox too
_EASING = 0.98  # of the curvature in each round, so that the steps lengthen where they can


class ProxStep(NodeStep):
    """For a risk with kinks: its prox, whose optimality condition gives a subgradient."""

    rho_factor = (
        3  # near its minimum the risk bends more than its expectation, which sets the units
    )
    if_slow, kept = "--tol", ("subgradient",)

    def set_up(self) -> None:
        self.point, self.active = self.theta.copy(), np.full(self.theta.shape, -1)
        """The last prox, and the rows that it fits exactly."""
        self.subgradient = self.terms.evaluate(self.theta)[1]
        self.share, self.inertia = self.terms.share[:, None], _INERTIA * self.problem.norm
        self.pulled = -self.share * self.terms.shrinkage(np.zeros(self.theta.shape))

    def follow_rho(self) -> None:
        self.tied = self.links.load() + self.l1_rho + self.inertia
        self.diagonal = self.tied + self.share * self.terms.stiffness()
        self.per_share = self.diagonal / np.where(self.share > 0, self.share, 1)

    def step(self, who: Participants) -> Floats:
        risk, rhs = self.terms.risk, self.rhs() + self.inertia * self.theta
        assert isinstance(risk, QuantileRisks)
        risk.prox((rhs + self.pulled) / self.diagonal, self.per_share, self.point, self.active)
        np.copyto(self.subgradient, rhs - self.tied * self.point, where=who.present[:, None])
        return self.point.copy()

    def evaluate(self) -> tuple[Floats, Floats]:
        return super().evaluate()[0], self.subgradient.copy()


class LinearizedStep(NodeStep):
    """For a wide problem: one proximal gradient step.

    Each device backtracks to the curvature along its own step, which is small if θ is sparse.
    """

    splits_l1, kept = False, ("curvature",)

    def set_up(self) -> None:
        self.values, self.gradients = self.problem.smooth.evaluate(self.theta)
        self.curvature = np.ones(len(self.theta))

    def follow_rho(self) -> None:
        self.load = self.links.load()

    def step(self, who: Participants) -> Floats:
        problem, theta, todo = self.problem, self.theta.copy(), np.flatnonzero(who.present)
        assert problem.l1 is not None
        forces = self.rhs() - self.gradients
        while len(todo):
            damping, start = np.outer(self.curvature[todo], problem.norm), self.theta[todo]
            trial = soft_threshold(forces[todo] + damping * start, problem.l1[todo])
            trial /= damping + self.load[todo]
            values, gradients = problem.smooth.evaluate(trial, todo)
            step, change = trial - start, gradients - self.gradients[todo]
            rounding = 1e-14 * inner(np.abs(step), np.abs(gradients))
            safe = inner(step, change - damping * step) <= rounding
            safe |= self.curvature[todo] > 1e100  # the checks will name a divergence
            self.curvature[todo] *= np.where(safe, _EASING if step.any() else 1, 1.5)
            done, todo = todo[safe], todo[~safe]
            theta[done], self.gradients[done] = trial[safe], gradients[safe]
            self.values[done] = values[safe]
        self.curvature = np.maximum(self.curvature, 1e-6)
        return theta

    def evaluate(self) -> tuple[Floats, Floats]:
        return self.values, self.gradients

    def restore(self, state: State) -> None:
        super().restore(state)
        self.values, self.gradients = self.problem.smooth.evaluate(self.theta)
