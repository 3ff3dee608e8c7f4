"""The node steps for a risk with kinks, where no gradient says how far to go or when to stop."""

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.admm.nodes.base import NodeStep, Settings, SolvingStep
from fedadmm.admm.nodes.exact import ExactStep
from fedadmm.admm.nodes.saga import SagaStep
from fedadmm.admm.nodes.systems import DeviceSystems
from fedadmm.admm.presence import Participants, Presence
from fedadmm.admm.problem import Problem
from fedadmm.admm.state import State
from fedadmm.arrays import Floats
from fedadmm.model.quantile import QuantileRisks

_INERTIA = 1e-4  # ties θ to its last value, so that a device without edges has a prox too
_STIFFER = 3  # near its minimum the risk bends more than its expectation, which sets the units


class ProxStep(SolvingStep):
    """The exact node step, as a prox of the risk. Its optimality condition gives a subgradient."""

    stochastic, if_slow = False, "--tol"

    @classmethod
    def accelerates(cls, settings: Settings) -> bool:
        return ExactStep.accelerates(settings)

    @classmethod
    def first_rho(cls, problem: Problem, settings: Settings) -> Floats:
        return ExactStep.first_rho(problem, settings) * (1 if settings.rho else _STIFFER)

    def __init__(self, links: Links, presence: Presence, settings: Settings, theta: Floats) -> None:
        super().__init__(links, presence, settings, theta)
        self.terms, self.risk = self.problem.terms, _risk(self.problem)
        self.system, self.inertia = DeviceSystems(links, self.l1_rho), _INERTIA * self.problem.norm
        self.point, self.active = theta.copy(), np.full(theta.shape, -1)
        """The last prox, and the rows that it fits exactly."""
        self.gradients = self.terms.evaluate(theta)[1]
        self.share = self.terms.share[:, None]
        self.pulled = -self.share * self.terms.shrinkage(np.zeros(theta.shape))

    def follow_rho(self) -> None:
        if self.sparsity is not None and self.accelerates(self.settings):
            self.sparsity.balance()
        self.system.follow_rho()
        self.tied = self.system.diagonal + self.inertia
        self.diagonal = self.tied + self.share * self.terms.stiffness()
        self.per_share = self.diagonal / np.where(self.share > 0, self.share, 1)

    def step(self, who: Participants, relax: float) -> None:
        rhs = self.rhs() + self.inertia * self.theta
        self.risk.prox((rhs + self.pulled) / self.diagonal, self.per_share, self.point, self.active)
        np.copyto(self.gradients, rhs - self.tied * self.point, where=who.present[:, None])
        self.move(self.point.copy(), who, relax)

    def evaluate(self) -> tuple[Floats, Floats]:
        return super().evaluate()[0], self.gradients.copy()

    def save(self, state: State) -> None:
        super().save(state)
        state.per_device["subgradient"] = self.problem.outward(self.gradients)

    def restore(self, state: State) -> None:
        super().restore(state)
        self.gradients = self.problem.inward(state.per_device["subgradient"])


class PrimalDualStep(SagaStep):
    """SAGA, whose table then holds each row's dual variable."""

    def evaluate(self) -> tuple[Floats, Floats]:
        terms, theta = self.problem.terms, self.current()
        gradients = _risk(self.problem).subgradients(theta, self.table) + terms.shrinkage(theta)
        return super().evaluate()[0], terms.share[:, None] * gradients


FOR_KINKS: dict[type[NodeStep], type[NodeStep]] = {ExactStep: ProxStep, SagaStep: PrimalDualStep}


def _risk(problem: Problem) -> QuantileRisks:
    assert isinstance(problem.terms.risk, QuantileRisks)
    return problem.terms.risk
