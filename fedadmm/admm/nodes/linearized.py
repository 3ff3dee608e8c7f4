"""The node step of a wide problem: one proximal gradient step, which needs no Hessian."""

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.admm.nodes.base import NodeStep, Settings
from fedadmm.admm.presence import Participants, Presence
from fedadmm.admm.problem import Problem
from fedadmm.admm.rho import rho_by_degree
from fedadmm.admm.state import State
from fedadmm.arrays import Floats, inner
from fedadmm.model.penalties import soft_threshold

_EASING = 0.98  # of the curvature in each round, so that the steps lengthen where they can


class LinearizedStep(NodeStep):
    """Each device backtracks to the curvature along its own step, which is small if θ is sparse."""

    stochastic = False
    if_slow = "add a --ridge"

    @classmethod
    def accelerates(cls, settings: Settings) -> bool:
        return settings.rho is None and settings.synchronous

    @classmethod
    def first_rho(cls, problem: Problem, settings: Settings) -> Floats:
        return super().first_rho(problem, settings) if settings.rho else rho_by_degree(problem)

    def __init__(self, links: Links, presence: Presence, settings: Settings, theta: Floats) -> None:
        super().__init__(links, presence, settings, theta)
        self.values, self.gradients = self.problem.smooth.evaluate(theta)
        self.curvature = np.ones(len(theta))

    def follow_rho(self) -> None:
        self.load = np.outer(self.links.block.at_devices(self.links.edges.rho), self.problem.metric)

    def step(self, who: Participants, relax: float) -> None:
        problem, theta, todo = self.problem, self.theta.copy(), np.flatnonzero(who.present)
        assert problem.l1 is not None
        forces = self.links.rhs * problem.metric - self.gradients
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
        self.theta, self.curvature = theta, np.maximum(self.curvature, 1e-6)

    def evaluate(self) -> tuple[Floats, Floats]:
        return self.values, self.gradients

    def save(self, state: State) -> None:
        super().save(state)
        state.per_device["curvature"] = self.curvature.copy()

    def restore(self, state: State) -> None:
        self.values, self.gradients = self.problem.smooth.evaluate(self.theta)
        self.curvature = state.per_device.get("curvature", self.curvature).copy()
