"""What a node step does in a round, and the policies that it sets for the rest of the solver."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.admm.nodes.sparsity import Sparsity
from fedadmm.admm.presence import Participants, Presence, Span
from fedadmm.admm.state import State
from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import Notes
from fedadmm.kernels.risk import Sample
from fedadmm.kernels.streams import stream_keys
from fedadmm.model.protocols import Channel
from fedadmm.model.risk import LossRisks
from fedadmm.options.fit import SolverOptions
from fedadmm.problem.task import Task


class Settings(SolverOptions):
    """The options with their defaults filled in: the part of a `Plan` that a node step sees."""

    solver: Any = "exact"  # a name, a Solver or an Algorithm
    rounds: int = 100_000
    batch_size: int = 0
    local_steps: int = 1
    seed: int = 0
    channels: tuple[Channel, ...] = ()
    joint: bool = True
    """Whether a rank may solve its devices together. The rounds then depend on the partition."""
    accelerated: bool = False
    """Whether the rounds may depart from plain ADMM."""


def spacing(round: int) -> int:
    """Rounds between two full passes over the rows, for checks and for refreshing models."""
    return 100 if round >= 2000 else 20 if round >= 200 else 10


class NodeStep(ABC):
    """The devices' half of a round. Vectors are in the solver's basis.

    Only `step` and `follow_rho` must be written. The policies default to an exact step's.
    """

    default_rounds = Settings.rounds
    exact = True
    """Whether it solves the node's problem. Such steps begin at the pooled fit, and accelerate."""
    stochastic = False
    """If so, residuals fall unevenly, and to use up the rounds is no failure."""
    reaches_tolerance = True
    """If not, a run always takes all its rounds."""
    weights_absence = False
    """Whether the gradients of idle devices are weighted by 1/π."""
    adapts_rho, rho_factor = True, 1
    splits_l1 = True
    """Whether it leaves the l1 term to a `Sparsity`."""
    has_duals = True
    """If not, the step is a whole round, which sends its own messages."""
    if_slow = "add a --ridge"
    """What completes the advice "Raise --rounds, or"."""
    kept: tuple[str, ...] = ()
    """The arrays per device that a checkpoint holds besides θ."""

    @classmethod
    def default_batch_size(cls, task: Task) -> int:
        return 0

    def __init__(self, links: Links, presence: Presence, settings: Settings, theta: Floats) -> None:
        self.problem, self.links, self.presence = links.problem, links, presence
        self.settings, self.theta, self.terms = settings, theta, links.problem.terms
        l1 = self.problem.l1 if self.splits_l1 else None
        self.sparsity = None if l1 is None else Sparsity(self.problem, l1, theta)
        self.l1_rho = self.sparsity.rho if self.sparsity else 0.0
        self.batch = 0
        """The number of the minibatch that the present step draws."""
        self.set_up()

    def set_up(self) -> None:  # noqa: B027
        """Make what the steps keep, given the first θ. Collective."""

    @abstractmethod
    def step(self, who: Participants) -> Floats:
        """The new θ, given ``links.rhs``."""

    @abstractmethod
    def follow_rho(self) -> None:
        """Take note of the links' ρ: before the first round, and whenever it changes."""

    def steps_of_round(self, who: Participants, relax: float) -> None:
        """All local steps, between which the edges stand still. Offline devices do so too."""
        steps, moving = self.settings.local_steps, who.moving
        for k in range(steps):
            self.batch = (self.presence.round - 1) * steps + k + 1
            theta = self.step(who)
            self.theta = theta if moving is None else np.where(moving[:, None], theta, self.theta)
            if self.sparsity:
                self.sparsity.step(self.theta, relax, moving)

    def refresh(self, round: int) -> None:  # noqa: B027
        """At the end of each round: renew, now and then, what is kept about the rows."""

    def rhs(self) -> Floats:
        """The linear term that the edges and the l1 term's link give each device's problem."""
        rhs = self.links.rhs * self.problem.metric
        return rhs + self.sparsity.rhs() if self.sparsity else rhs

    def current(self) -> Floats:
        """The iterate whose optimality is checked."""
        return self.sparsity.sparse(self.theta) if self.sparsity else self.theta

    def answer(self) -> Floats:
        """What the solver would report now."""
        return self.current()

    def evaluate(self) -> tuple[Floats, Floats]:
        """f_u and its full gradient at `current`. It changes nothing."""
        return self.problem.smooth.evaluate(self.current())

    def equal_columns(self, theta: Floats, edges: Ints, tol: float) -> Flags:
        """(E, p): where an edge's ends count as fused. Collective.

        The root gives its whole answer and all `edges`. `tol` is the tolerance reached, or 0.
        """
        problem, links, phi = self.problem, self.links, self.problem.objective.phi
        # A dual variable on the rim of its ball leaves a difference that only tends to zero.
        slack = min(tol, 1e-8) if phi.fuses and problem.lam > 0 else 0.0
        lengths = links.at_ends(links.scales.lengths(self.current(), self.evaluate()[0]))
        allowed = np.outer(slack * lengths.min(axis=1), 1 / np.sqrt(problem.norm))
        own = np.abs(links.residuals(self.current()).differences) <= allowed
        if not phi.coordinatewise:
            own[:, problem.inside] = own[:, problem.inside].all(axis=1, keepdims=True)
        equal = np.zeros((len(edges), problem.task.p), dtype=bool)
        for numbers, part in problem.world.gather((problem.block.edges, own)):
            equal[numbers] = part
        return equal

    def if_diverged(self) -> str:
        if self.exact:
            look = "Drop --rho" if self.settings.rho else "Look for extreme values in their rows"
            return f"{look}, or add a --ridge."
        if self.settings.step:
            return "Give a smaller --step, or none."
        return "Add a --ridge, or try --solver exact."

    def caution(self, notes: Notes) -> None:  # noqa: B027
        """After the last round, say what the user might otherwise misread. Collective."""

    def save(self, state: State) -> None:
        for name in ("theta", *self.kept):
            state.per_device[name] = self.problem.outward(getattr(self, name))
        if self.sparsity:  # then the solver's basis is the task's
            state.per_device["sparsity"] = self.sparsity.saved()

    def restore(self, state: State) -> None:
        for name in state.per_device.keys() & {"theta", *self.kept}:
            setattr(self, name, self.problem.inward(state.per_device[name]))
        if self.sparsity:
            self.sparsity.state[:] = state.per_device["sparsity"]


class MinibatchStep(NodeStep):
    """What sgd and saga share: their minibatches, and running many rounds in the compiled core."""

    exact, stochastic, if_slow = False, True, "--batch-size"
    refresh_rounds = np.inf
    """How often `refresh` has work to do."""

    def set_up(self) -> None:
        self.risk = risk = self.terms.risk
        self.keys = stream_keys(self.settings.seed, "minibatch", self.problem.block.devices)
        rows, terms = risk.rows, self.terms
        sample = Sample(rows.starts, rows.x, rows.y, rows.offset, risk.weight, risk.model)
        self.compiled = type(risk) is LossRisks and self.links.edges.compiled and sample.compiled()
        """The rows as the core takes them, unless the loss or the penalty needs Python."""
        self._fixed = {  # the fields of a Span in kernels/rounds.h that never change
            "rows": self.compiled,
            "edges": vars(self.links.edges),
            "count": len(self.theta),
            "interior": self.problem.block.interior.stop,
            "local_steps": self.settings.local_steps,
            "batch": self.settings.batch_size,
            "offline": self.presence.offline,
            "keys": self.keys,
            "share": np.ascontiguousarray(terms.share),
            "stiffness": np.ascontiguousarray(terms.stiffness()),
            "offset": terms.shrinkage(np.zeros(self.theta.shape)),
            "rhs": self.links.rhs,
        }

    @abstractmethod
    def core_steps(self) -> tuple[Any, dict[str, Any]]:
        """The core's function for a span of these steps, and their struct of kernels/rounds.h."""

    def run_span(self, span: Span) -> None:
        """The node steps, exchanges and edge steps of these rounds, in the compiled core."""
        self.theta, links = self.theta.copy(), self.links
        fields = dict(self._fixed, **span._asdict(), rounds=len(span.present), theta=self.theta)
        run, steps = self.core_steps()
        run(fields, steps, lambda t: links.exchange(None if span.live is None else span.live[t]))
