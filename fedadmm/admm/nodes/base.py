"""What a node step does in a round, and the policies that it sets for the rest of the solver."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from fedadmm.admm.delivery import Delivery
from fedadmm.admm.links import Links
from fedadmm.admm.nodes.sparsity import Sparsity
from fedadmm.admm.nodes.systems import DeviceSystems
from fedadmm.admm.presence import Participants, Presence, Span
from fedadmm.admm.problem import Problem
from fedadmm.admm.rho import uniform_rho
from fedadmm.admm.state import State
from fedadmm.arrays import Flags, Floats
from fedadmm.errors import Notes
from fedadmm.model.protocols import Channel
from fedadmm.problem.fits import null_fit
from fedadmm.problem.task import Task


class Settings(NamedTuple):
    """The part of a `Plan` that a node step sees."""

    rho: float | None
    step: float | None
    batch_size: int
    seed: int
    joint: bool
    synchronous: bool  # whether every edge trades its messages in every round
    local_steps: int = 1
    solver: Any = None  # a Solver or an Algorithm
    channels: tuple[Channel, ...] = ()


def spacing(round: int) -> int:
    """Rounds between two full passes over the rows, for checks and for refreshing models."""
    return 100 if round >= 2000 else 20 if round >= 200 else 10


class NodeStep(ABC):
    """The devices' half of a round. Vectors are in the solver's basis.

    Only `step` and `follow_rho` must be written. The policies default to a stochastic step's.
    """

    default_rounds = 100_000
    stochastic = True
    """Then residuals fall unevenly, and to use up the rounds is no failure."""
    reaches_tolerance = True
    """If not, a run always takes all its rounds."""
    weights_absence = False
    """Whether the gradients of idle devices are weighted by 1/π."""
    if_slow = "--batch-size"
    """What completes the advice "Raise --rounds, or"."""
    has_duals = True
    """If not, the step is a whole round, which sends its own messages through the `delivery`."""
    delivery: Delivery | None = None
    sparsity: Sparsity | None = None
    compiled: Any = None
    """If set, `run_span` can do whole rounds."""

    @classmethod  # noqa: B027
    def refuse(cls, options: Any, idle: bool) -> None:
        """Raise InputError for options that mean nothing to this step."""

    @classmethod
    def default_batch_size(cls, task: Task) -> int:
        return 10

    @classmethod
    def adapts_rho(cls, settings: Settings) -> bool:
        return settings.rho is None

    @classmethod
    def whitens(cls, settings: Settings) -> bool:
        return cls.adapts_rho(settings) and settings.step is None

    @classmethod
    def accelerates(cls, settings: Settings) -> bool:
        """Whether the rounds may depart from plain ADMM."""
        return False

    @classmethod
    def first_rho(cls, problem: Problem, settings: Settings) -> Floats:
        return np.full(len(problem.block.edges), settings.rho or uniform_rho(problem), dtype=float)

    @classmethod
    def start(cls, problem: Problem) -> Floats:
        """θ without a warm start, the same on every device. Collective."""
        return np.tile(problem.inward(null_fit(problem.task)), (problem.task.count, 1))

    def __init__(self, links: Links, presence: Presence, settings: Settings, theta: Floats) -> None:
        self.problem, self.links, self.presence = links.problem, links, presence
        self.settings, self.theta = settings, theta
        self.batch = 0
        """The number of the minibatch that the present step draws."""

    def steps_of_round(self, who: Participants, relax: float) -> None:
        """All local steps, between which the edges stand still."""
        steps = self.settings.local_steps
        self.batch = (self.presence.round - 1) * steps
        for _ in range(steps):
            self.batch += 1
            self.step(who, relax)

    @abstractmethod
    def step(self, who: Participants, relax: float) -> None:
        """Move `theta`, given ``links.rhs``. `relax` is this round's over-relaxation."""

    @abstractmethod
    def follow_rho(self) -> None:
        """Take note of the links' ρ: before the first round, and whenever it changes."""

    def run_span(self, span: Span) -> None:
        """The node steps, exchanges and edge steps of these rounds, in the compiled core."""
        raise NotImplementedError

    def next_refresh(self, round: int) -> float:
        """The first round after this one in which `refresh` has work to do, if `compiled`."""
        return np.inf

    def refresh(self, round: int) -> None:  # noqa: B027
        """At the end of each round: renew, now and then, what is kept about the rows."""

    def move(self, theta: Floats, who: Participants, relax: float) -> None:
        """Take the new θ, except on devices that are offline."""
        moving = who.moving
        self.theta = theta if moving is None else np.where(moving[:, None], theta, self.theta)

    def current(self) -> Floats:
        """The iterate whose optimality is checked."""
        return self.theta

    def answer(self) -> Floats:
        """What the solver would report now."""
        return self.current()

    def evaluate(self) -> tuple[Floats, Floats]:
        """f_u and its full gradient at `current`. It changes nothing."""
        return self.problem.smooth.evaluate(self.current())

    def equal_columns(self, theta: Floats, tol: float | None) -> Flags:
        """On the root, (E, p): where an edge's ends count as fused. Collective.

        `theta` is the root's whole answer, and `tol` the tolerance if it was reached.
        """
        problem, task, phi = self.problem, self.problem.task, self.problem.objective.phi
        # A dual variable on the rim of its ball leaves a difference that only tends to zero.
        slack = min(tol, 1e-8) if tol and phi.fuses and problem.lam > 0 else 0.0
        own = self.links.equal_ends(self.current(), self.evaluate()[0], slack)
        if not phi.coordinatewise:
            own[:, problem.inside] = own[:, problem.inside].all(axis=1, keepdims=True)
        equal = np.zeros((len(task.graph.edges) if task.world.is_root else 0, task.p), dtype=bool)
        for edges, part in task.world.gather((task.block.edges, own)):
            equal[edges] = part
        return equal

    def if_diverged(self) -> str:
        if self.settings.step:
            return "Give a smaller --step, or none."
        return "Add a --ridge, or try --solver exact."

    def caution(self, notes: Notes) -> None:  # noqa: B027
        """After the last round, say what the user might otherwise misread. Collective."""

    def save(self, state: State) -> None:
        """Add what is needed to continue."""
        state.per_device["theta"] = self.problem.outward(self.theta)

    def restore(self, state: State) -> None:  # noqa: B027
        """Take back what `save` added besides θ."""


class SolvingStep(NodeStep):
    """Node steps that solve a linear system, and so leave the l1 term to a link of its own."""

    system: DeviceSystems

    def __init__(self, links: Links, presence: Presence, settings: Settings, theta: Floats) -> None:
        super().__init__(links, presence, settings, theta)
        l1 = self.problem.l1
        self.sparsity = None if l1 is None else Sparsity(self.problem, l1, theta)

    @property
    def l1_rho(self) -> Floats | float:
        return 0.0 if self.sparsity is None else self.sparsity.rho

    def rhs(self) -> Floats:
        rhs = self.links.rhs * self.problem.metric
        return rhs if self.sparsity is None else rhs + self.sparsity.rhs()

    def move(self, theta: Floats, who: Participants, relax: float) -> None:
        super().move(theta, who, relax)
        if self.sparsity is not None:
            self.sparsity.step(self.theta, relax, who.moving)

    def current(self) -> Floats:
        return self.theta if self.sparsity is None else self.sparsity.sparse(self.theta)

    def save(self, state: State) -> None:
        super().save(state)
        if self.sparsity is not None:  # then the solver's basis is the task's
            state.per_device["sparsity"] = self.sparsity.saved()

    def restore(self, state: State) -> None:
        if self.sparsity is not None:
            self.sparsity.state[:] = state.per_device["sparsity"]
