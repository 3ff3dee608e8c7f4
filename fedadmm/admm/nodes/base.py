"""What the round loop asks of a node step."""

from abc import ABC, abstractmethod

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.admm.nodes.sparsity import Sparsity
from fedadmm.admm.nodes.systems import Separate
from fedadmm.admm.plan import Plan
from fedadmm.admm.presence import Roster, Turn
from fedadmm.admm.state import State
from fedadmm.arrays import Floats


class Nodes(ABC):
    """The devices' half of a round. Vectors are in the solver's basis."""

    def __init__(self, links: Links, plan: Plan, roster: Roster, theta: Floats) -> None:
        self.problem, self.links, self.plan, self.roster = links.problem, links, plan, roster
        self.theta = theta
        self.relax = 1.0
        """This round's over-relaxation."""

    @abstractmethod
    def step(self, turn: Turn) -> None:
        """Move `theta` under the links' force."""

    @abstractmethod
    def follow_rho(self) -> None:
        """Take note of the links' ρ: before the first round, and whenever it changes."""

    def move(self, theta: Floats, turn: Turn) -> None:
        """Take the new θ, except on devices that are offline."""
        moving = turn.moving
        self.theta = theta if moving is None else np.where(moving[:, None], theta, self.theta)

    def current(self) -> Floats:
        """The iterate whose optimality is checked."""
        return self.theta

    def answer(self) -> Floats:
        """What the solver would report now."""
        return self.current()

    def evaluate(self) -> tuple[Floats, Floats]:
        """f_u and its full gradient at `current`."""
        return self.problem.smooth.evaluate(self.current())

    def save(self, state: State) -> None:
        """Add what is needed to continue."""
        state.per_device["theta"] = self.problem.outward(self.theta)

    @abstractmethod
    def restore(self, state: State) -> None:
        """Take back what `save` added besides θ."""


class SolvingNodes(Nodes):
    """Node steps that solve a linear system, and so leave the l1 term to a link of its own."""

    system: Separate

    def __init__(self, links: Links, plan: Plan, roster: Roster, theta: Floats) -> None:
        super().__init__(links, plan, roster, theta)
        l1 = self.problem.l1
        self.sparsity = None if l1 is None else Sparsity(self.problem, l1, theta)

    @property
    def anchoring(self) -> Floats | float:
        return 0.0 if self.sparsity is None else self.sparsity.rho

    def force(self) -> Floats:
        force = self.links.force * self.problem.metric
        return force if self.sparsity is None else force + self.sparsity.force()

    def move(self, theta: Floats, turn: Turn) -> None:
        super().move(theta, turn)
        if self.sparsity is not None:
            self.sparsity.step(self.theta, self.relax, turn.moving)

    def current(self) -> Floats:
        return self.theta if self.sparsity is None else self.sparsity.sparse(self.theta)

    def save(self, state: State) -> None:
        super().save(state)
        if self.sparsity is not None:  # then the solver's basis is the task's
            state.per_device["sparsity"] = self.sparsity.saved()

    def restore(self, state: State) -> None:
        if self.sparsity is not None:
            self.sparsity.state[:] = state.per_device["sparsity"]
