"""The exact node step: θ_u minimises f_u(θ) + (ρ/2)·Σ_v ‖θ − β_uv − α_uv/ρ‖²."""

import numpy as np

from fedadmm.admm.nodes.base import NodeStep, spacing
from fedadmm.admm.nodes.systems import DeviceSystems, JointSystem
from fedadmm.admm.presence import Participants
from fedadmm.arrays import Flags, Floats, inner
from fedadmm.problem.newton import line_search

_ATTEMPTS = 30
_TINY = np.finfo(float).tiny
_PROGRESS = 1e-2  # a solve goes on until Newton's decrement has fallen to this share
_FAITHFUL = 0.1  # a model is trusted as far as it should miss this share of the gradient's change
_BOLDEST = 30.0  # but for no more than this many times the step on which it was last tried,
_WIDEST = 0.05  # or this many of the device's scale, since e^η is flat on one side alone


class ExactStep(NodeStep):
    """One linear solve for squared losses, and otherwise Newton's method from the last θ.

    A device keeps its factored Hessian for as long as steps with it make good progress. Within a
    `radius` of where it last read its rows, it takes their quadratic model for them.
    """

    def set_up(self) -> None:
        self.smooth, links, settings = self.problem.smooth, self.links, self.settings
        self._centre(self.theta)
        self.scale = links.scales.lengths(self.theta, self.values)
        joint = settings.accelerated and settings.joint and links.block.is_deep()
        self.system = (JointSystem if joint else DeviceSystems)(links, self.l1_rho)

    def _centre(self, theta: Floats) -> None:
        self.theta, self.point, self.radius = theta, theta.copy(), np.zeros(len(theta))
        """`point` is where `values` and `gradients` were last taken."""
        self.values, self.gradients = self.smooth.evaluate(theta)
        self._evaluated: tuple[Floats, Floats] | None = None

    def follow_rho(self) -> None:
        self.system.follow_rho()
        self.system.factor(self.smooth.hessians(self.point))
        self._rebase()

    def step(self, who: Participants) -> Floats:
        base = self.base - self.sparsity.rhs() if self.sparsity else self.base
        theta = self.system.respond(self.links.rhs, base, self.point, self.theta)
        if self.problem.task.risk.quadratic:
            return theta
        step = theta - self.point
        near = self.problem.lengths(step) < self.radius
        astray = self.system.totals(np.where(near, 0.0, 1.0)) > 0
        return self._newton(step, astray & who.present) if astray.any() else theta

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
        self._centre(theta)
        self.follow_rho()

    def evaluate(self) -> tuple[Floats, Floats]:
        return self._evaluated or super().evaluate()

    def _rebase(self) -> None:
        self.base = self.gradients + self.system.times(self.point)

    def _newton(self, step: Floats, todo: Flags) -> Floats:
        """Solve on the devices `todo`, beginning with the model's `step`."""
        system, before = self.system, self.gradients.copy()
        rhs = system.met(self.rhs(), self.base, step)
        decrement = system.totals(inner(rhs - self.base, step))
        goal = _PROGRESS * decrement + system.totals((1e-10 * self.scale) ** 2)
        for attempt in range(_ATTEMPTS):
            self._search(step, decrement, rhs, todo)
            descent = rhs - self.base
            if attempt == 0 and self.settings.accelerated:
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
        radius = np.minimum(self.problem.lengths(step) * reach, _WIDEST * self.scale)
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
