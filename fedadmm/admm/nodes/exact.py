"""The exact node step: θ_u minimises f_u(θ) + (ρ/2)·Σ_v ‖θ − β_uv − α_uv/ρ‖²."""

from typing import Any

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.admm.nodes.base import Settings, SolvingStep, spacing
from fedadmm.admm.nodes.systems import DeviceSystems, JointSystem
from fedadmm.admm.presence import Participants, Presence
from fedadmm.admm.problem import Problem
from fedadmm.admm.rho import rho_by_degree
from fedadmm.arrays import Flags, Floats, inner
from fedadmm.errors import InputError
from fedadmm.problem.newton import line_search
from fedadmm.problem.task import Task

_ATTEMPTS = 30
_TINY = np.finfo(float).tiny
_PROGRESS = 1e-2  # a solve goes on until Newton's decrement has fallen to this share
_FAITHFUL = 0.1  # a model is trusted as far as it should miss this share of the gradient's change
_BOLDEST = 30.0  # but for no more than this many times the step on which it was last tried,
_WIDEST = 0.05  # or this many of the device's scale, since e^η is flat on one side alone


class ExactStep(SolvingStep):
    """One linear solve for squared losses, and otherwise Newton's method from the last θ.

    A device keeps its factored Hessian for as long as steps with it make good progress. Within a
    `radius` of where it last read its rows, it takes their quadratic model for them.
    """

    stochastic = False
    if_slow = "add a --ridge"

    @classmethod
    def refuse(cls, options: Any, idle: bool) -> None:
        if options.batch_size or options.step:
            raise InputError(
                "--solver exact uses all rows and takes no --batch-size or --step. Drop the flag, "
                "or use --solver saga."
            )
        if idle:
            raise InputError(
                "An idle device skips its gradient but still moves, which has no meaning for "
                "--solver exact, since that takes no gradient steps. Use --absence offline, or "
                "--solver saga."
            )

    @classmethod
    def default_batch_size(cls, task: Task) -> int:
        return 0

    @classmethod
    def accelerates(cls, settings: Settings) -> bool:
        return settings.rho is None and settings.synchronous

    @classmethod
    def first_rho(cls, problem: Problem, settings: Settings) -> Floats:
        return super().first_rho(problem, settings) if settings.rho else rho_by_degree(problem)

    @classmethod
    def start(cls, problem: Problem) -> Floats:
        return problem.start()

    def __init__(self, links: Links, presence: Presence, settings: Settings, theta: Floats) -> None:
        super().__init__(links, presence, settings, theta)
        self.smooth, self.point = self.problem.smooth, theta.copy()
        """`point` is where `values` and `gradients` were last taken."""
        self.values, self.gradients = self.smooth.evaluate(self.point)
        self.radius, self.scale = np.zeros(len(theta)), links.scales.lengths(theta, self.values)
        self._evaluated: tuple[Floats, Floats] | None = None
        self.accelerated = self.accelerates(settings)
        joint = self.accelerated and settings.joint and links.block.is_deep()
        self.system = (JointSystem if joint else DeviceSystems)(links, self.l1_rho)

    def if_diverged(self) -> str:
        if self.settings.rho:
            return "Drop --rho, or add a --ridge."
        return "Look for extreme values in their rows, or add a --ridge."

    def follow_rho(self) -> None:
        if self.sparsity is not None and self.accelerated:
            self.sparsity.balance()
        self.system.follow_rho()
        self.system.factor(self.smooth.hessians(self.point))
        self._rebase()

    def step(self, who: Participants, relax: float) -> None:
        base = self.base if self.sparsity is None else self.base - self.sparsity.rhs()
        theta = self.system.respond(self.links.rhs, base, self.point, self.theta)
        if not self.problem.task.risk.quadratic:
            step = theta - self.point
            astray = self.system.totals(np.where(self._lengths(step) < self.radius, 0.0, 1.0)) > 0
            if astray.any():
                theta = self._newton(step, astray & who.present)
        self.move(theta, who, relax)

    def refresh(self, round: int) -> None:
        """Now and then, centre the quadratic models on the current θ.

        Solving for the step from there refines away the errors of a model and of its inverse.
        """
        self._evaluated = None
        if round % spacing(round):
            return
        self._evaluated = values, gradients = self.evaluate()
        if self.problem.task.risk.quadratic:
            self.point, self.gradients = self.current(), gradients
        else:
            trusted, self.scale = self.radius > 0, self.links.scales.lengths(self.current(), values)
            self.point[trusted], self.values[trusted] = self.current()[trusted], values[trusted]
            self.gradients[trusted] = gradients[trusted]
            self.radius /= 2  # so that a model that circles a kink is tried again
        self._rebase()

    def jump(self, theta: Floats) -> None:
        """Go on from another θ, and under the links' ρ."""
        self.theta, self.point, self._evaluated = theta, theta.copy(), None
        self.values, self.gradients = self.smooth.evaluate(theta)
        self.radius.fill(0)
        self.system.follow_rho()
        self.system.factor(self.smooth.hessians(theta))
        self._rebase()

    def evaluate(self) -> tuple[Floats, Floats]:
        return self._evaluated or super().evaluate()

    def _rebase(self) -> None:
        self.base = self.gradients + self.system.times(self.point)

    def _lengths(self, steps: Floats) -> Floats:
        lengths: Floats = np.sqrt(np.square(steps) @ self.problem.norm)
        return lengths

    def _newton(self, step: Floats, todo: Flags) -> Floats:
        """Solve on the devices `todo`, beginning with the model's `step`."""
        system, before = self.system, self.gradients.copy()
        rhs = system.met(self.rhs(), self.base, step)
        decrement = system.totals(inner(rhs - self.base, step))
        goal = _PROGRESS * decrement + system.totals((1e-10 * self.scale) ** 2)
        for attempt in range(_ATTEMPTS):
            self._search(step, decrement, rhs, todo)
            descent = rhs - self.base
            if attempt == 0 and self.accelerated:
                self._judge(todo, step, self.gradients - before, descent)
            step = system.solve(descent)
            todo = todo & (system.totals(inner(descent, step)) > goal)
            if not todo.any():
                return self.point + step
            which = np.flatnonzero(todo)
            system.factor(self.smooth.hessians(self.point[which], which), which)
            step = system.solve(descent)
            decrement = system.totals(inner(descent, step))
        return self.point.copy()

    def _judge(self, tried: Flags, step: Floats, change: Floats, missed: Floats) -> None:
        """Set the radius from how much of the gradient's `change` along `step` the model missed.

        Over short steps, that share grows at most in proportion to the step.
        """
        change, missed = (np.sqrt(np.square(v) @ (1 / self.problem.norm)) for v in (change, missed))
        missed += change * (_FAITHFUL / _BOLDEST) + _TINY
        reach = _FAITHFUL * change / missed
        radius = np.minimum(self._lengths(step) * reach, _WIDEST * self.scale)
        self.radius[tried] = np.where(reach > 1, radius, 0.0)[tried]

    def _search(self, step: Floats, decrement: Floats, rhs: Floats, todo: Flags) -> None:
        """Move `point` along `step`, backing off until the node's objective falls."""
        system = self.system
        slope = inner(self.base - self.gradients - rhs, step)
        bend = inner(system.times(step), step) / 2
        rounding = 1e-12 * (np.abs(self.values) + self.scale**2)
        values, gradients = self.values.copy(), self.gradients.copy()

        def change(length: float, pending: Flags) -> Floats:
            which = np.flatnonzero(pending)
            trial = self.point[which] + length * step[which]
            values[which], gradients[which] = self.smooth.evaluate(trial, which)
            return system.totals(length * (slope + length * bend) - self.values - rounding + values)

        lengths = line_search(change, decrement, todo)
        moved = np.flatnonzero(lengths)
        self.point[moved] += lengths[moved, None] * step[moved]
        self.values[moved], self.gradients[moved] = values[moved], gradients[moved]
        self._rebase()
