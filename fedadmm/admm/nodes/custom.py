"""Node steps written against the public protocol: a user's, and Chambolle and Pock's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.admm.nodes.base import Settings, SolvingStep
from fedadmm.admm.nodes.stochastic import minibatch_keys
from fedadmm.admm.presence import Participants, Presence
from fedadmm.admm.rho import uniform_rho
from fedadmm.arrays import Floats, Ints, inner
from fedadmm.errors import InputError
from fedadmm.model.protocols import Nodes, Solver
from fedadmm.model.risk import Batch
from fedadmm.problem.newton import minimize
from fedadmm.problem.smooth import Smooth
from fedadmm.problem.task import Task


class ChambollePock(Solver):
    """θ ← prox of τf at θ + τ·Σ_v α_uv, and a dual step of σ = ρ/2 at 2θ − θ_old.

    τ = 1/(ρ·largest degree) gives τσ‖D‖² ≤ 1, for the graph's incidence matrix D.
    """

    primal_dual = True

    def step(self, nodes: Nodes) -> Floats:
        tau, duals = 1 / (nodes.largest_weight or 1), nodes.weight * (nodes.target - nodes.theta)
        return nodes.prox(nodes.theta + tau * duals, 1 / tau)


@dataclass(frozen=True, eq=False)
class _Anchored:
    """smooth(θ) + ½Σ_j weight_j·(θ_j − centre_j)², device by device."""

    smooth: Smooth
    centre: Floats
    weight: Floats

    def evaluate(self, theta: Floats, which: Ints | None = None) -> tuple[Floats, Floats]:
        at = slice(None) if which is None else which
        (values, gradients), away = self.smooth.evaluate(theta, which), theta - self.centre[at]
        return values + inner(self.weight[at] * away, away) / 2, gradients + self.weight[at] * away

    def hessians(self, theta: Floats, which: Ints | None = None) -> Floats:
        weight = self.weight if which is None else self.weight[which]
        return self.smooth.hessians(theta, which) + weight[:, None] * np.eye(theta.shape[1])


class CustomStep(SolvingStep):
    """Runs a `Solver`, to which it is the `Nodes`. The l1 term's link counts as part of f_u."""

    default_rounds = 10_000
    weights_absence = True
    if_slow = "change the solver's step"

    @classmethod
    def refuse(cls, options: Any, idle: bool) -> None:
        if options.step:
            raise InputError("A Solver of your own sets its own step size. Drop step=.")

    @classmethod
    def default_batch_size(cls, task: Task) -> int:
        return 0

    @classmethod
    def adapts_rho(cls, settings: Settings) -> bool:
        return False

    def __init__(self, links: Links, presence: Presence, settings: Settings, theta: Floats) -> None:
        super().__init__(links, presence, settings, theta)
        assert settings.solver is not None
        self.solver, self.who = settings.solver, presence.everyone
        self.keys = minibatch_keys(self)
        self.rho = settings.rho or uniform_rho(self.problem)
        model, name = self.problem.task.model, type(self.solver).__name__
        model.require(
            model.minibatches or not settings.batch_size, name, "minibatches", "Drop batch_size="
        )
        self.round, self.target, self.batches = 0, theta, 0
        self.memory: dict[str, Floats] = {}

    def follow_rho(self) -> None:
        self.weight = self.problem.block.at_devices(self.links.edges.rho)[:, None]
        self.largest_weight = self.rho * float(self.problem.task.graph.degrees.max())

    def step(self, who: Participants, relax: float) -> None:
        self.round, self.who, before = self.presence.round, who, self.theta
        self.target = np.divide(self.links.rhs, self.weight, before.copy(), where=self.weight > 0)
        self.theta = before.copy()  # the solver may change it in place
        theta = self.solver.step(self) if len(before) else before
        self.theta = before
        self.move(self._checked("step", theta, *before.shape), who, relax)

    def _checked(self, method: str, found: Any, rows: int, columns: int | None) -> Floats:
        shape = np.shape(found)
        if len(shape) != 2 or shape != (rows, columns or shape[1] or 1):
            what = "None" if found is None else f"shape {shape}"
            each = "link" if method == "send" else "device"
            raise InputError(
                f"{type(self.solver).__name__}.{method} gave {what}. Return a row for each "
                f"{each}, of shape ({rows}, {columns or 'any'})."
            )
        return np.array(found, dtype=np.float64, order="C")

    def gradient(self, theta: Floats) -> Floats:
        terms, theta = self.problem.terms, np.ascontiguousarray(theta, np.float64)
        if batch := self.settings.batch_size:
            self.batches += 1
            drawn = Batch(self.keys, self.batches, batch, self.who.present)
            rows = terms.risk.batch_gradients(theta, drawn)
            gradient = terms.share[:, None] * (rows + terms.shrinkage(theta))
        else:
            gradient = self.problem.smooth.evaluate(theta)[1]
        gradient *= self.who.gain[:, None]
        if self.sparsity is not None:
            gradient += self.sparsity.rho * theta - self.sparsity.rhs()
        return gradient

    def hessian(self, theta: Floats) -> Floats:
        weight = np.broadcast_to(self.l1_rho, theta.shape)
        return _Anchored(self.problem.smooth, theta, weight).hessians(theta)

    def prox(self, centre: Floats, weight: Floats | float) -> Floats:
        model = self.problem.task.model
        remedy = "Use --solver exact"
        model.require(not model.kinked, type(self.solver).__name__, "a smooth loss", remedy)
        if self.settings.batch_size or self.presence.idle:
            raise InputError(
                f"{type(self.solver).__name__} calls prox, which uses all rows in every round. "
                'Drop batch_size=, and make absent devices absence="offline".'
            )
        total, pull = np.broadcast_to(weight + self.l1_rho, centre.shape), weight * centre
        if self.sparsity is not None:
            pull = pull + self.sparsity.rhs()
        anchored = _Anchored(self.problem.smooth, pull / np.where(total > 0, total, 1), total)
        return minimize(anchored, self.theta).theta

    def if_diverged(self) -> str:
        return f"Shorten the steps of {type(self.solver).__name__}."


class ChambollePockStep(CustomStep):
    default_rounds = SolvingStep.default_rounds
    stochastic = weights_absence = False
    if_slow = "give another --rho"

    @classmethod
    def refuse(cls, options: Any, idle: bool) -> None:
        if options.batch_size or options.step or options.local_steps:
            raise InputError(
                "--solver primal-dual solves on all rows, with step sizes that follow from --rho. "
                "Drop --batch-size, --step and --local-steps, or use --solver saga."
            )
        if idle:
            raise InputError(
                "--solver primal-dual takes no gradient steps for an idle device to skip. Use "
                "--absence offline, or --solver saga."
            )
