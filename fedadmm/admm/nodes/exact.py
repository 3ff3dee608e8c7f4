"""The exact node step: θ_u minimises f_u(θ) + (ρ/2)·Σ_v ‖θ − β_uv − α_uv/ρ‖²."""

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.admm.nodes.base import SolvingNodes
from fedadmm.admm.nodes.systems import Joint, Separate, tall_forest
from fedadmm.admm.plan import Plan
from fedadmm.admm.presence import Roster, Turn
from fedadmm.arrays import Flags, Floats, inner

_ATTEMPTS = 30
_TINY = np.finfo(float).tiny
_PROGRESS = 1e-2  # a solve goes on until Newton's decrement has fallen to this share
_FAITHFUL = 0.1  # a model is trusted as far as it should miss this share of the gradient's change
_BOLDEST = 30.0  # but for no more than this many times the step on which it was last tried,
_WIDEST = 0.05  # or this many of `Problem.spread`, since e^η is flat on one side alone


class ExactNodes(SolvingNodes):
    """One linear solve for squared losses, and otherwise Newton's method from the last θ.

    A device keeps its factored Hessian for as long as steps with it make good progress. Within a
    `radius` of where it last read its rows, it takes their quadratic model for them.
    """

    def __init__(self, links: Links, plan: Plan, roster: Roster, theta: Floats) -> None:
        super().__init__(links, plan, roster, theta)
        self.smooth, self.point = self.problem.smooth, theta.copy()
        """`point` is where `values` and `gradients` were last taken."""
        self.values, self.gradients = self.smooth.evaluate(self.point)
        self.radius = np.zeros(len(theta))
        self.forest = tall_forest(self.problem.task) if plan.accelerated and plan.joint else None
        if self.forest is None:
            self.system = Separate(links, self.anchoring)
        else:
            links.edges.dragged[self.forest.link[self.forest.link >= 0]] = False
            self.system = Joint(links, self.forest, self.anchoring)

    def follow_rho(self) -> None:
        if self.sparsity is not None and self.plan.accelerated:
            self.sparsity.balance()
        self.system.follow_rho()
        self.system.factor(self.smooth.hessians(self.point))
        self._rebase()

    def step(self, turn: Turn) -> None:
        base = self.base if self.sparsity is None else self.base - self.sparsity.force()
        theta = self.system.respond(self.links.force, base, self.point)
        if not self.problem.task.risk.quadratic:
            step = theta - self.point
            astray = self.system.totals(np.where(self._lengths(step) < self.radius, 0.0, 1.0)) > 0
            if astray.any():
                theta = self._newton(step, astray & turn.present)
        self.move(theta, turn)

    def evaluate(self) -> tuple[Floats, Floats]:
        values, gradients = super().evaluate()
        # Solving for the step from here, not for θ itself, refines away the errors of the model
        # and of its inverse.
        if self.problem.task.risk.quadratic:
            self.point, self.gradients = self.current(), gradients
        else:
            trusted = self.radius > 0
            self.point[trusted], self.values[trusted] = self.current()[trusted], values[trusted]
            self.gradients[trusted] = gradients[trusted]
            self.radius /= 2  # so that a model that circles a kink is tried again
        self._rebase()
        return values, gradients

    def _rebase(self) -> None:
        self.base = self.gradients + self.system.times(self.point)

    def _lengths(self, steps: Floats) -> Floats:
        lengths: Floats = np.sqrt(np.square(steps) @ self.problem.norm)
        return lengths

    def _newton(self, step: Floats, todo: Flags) -> Floats:
        """Solve on the devices `todo`, beginning with the model's `step`."""
        system, force, before = self.system, self.force(), self.gradients.copy()
        decrement = system.totals(inner(force - self.base, step))
        goal = _PROGRESS * decrement + (1e-10 * self.problem.spread) ** 2
        for attempt in range(_ATTEMPTS):
            self._search(step, decrement, force, todo)
            downhill = force - self.base
            if attempt == 0 and self.plan.accelerated:
                self._judge(todo, step, self.gradients - before, downhill)
            step = system.solve(downhill)
            todo = todo & (system.totals(inner(downhill, step)) > goal)
            if not todo.any():
                return self.point + step
            which = np.flatnonzero(todo)
            system.factor(self.smooth.hessians(self.point[which], which), which)
            step = system.solve(downhill)
            decrement = system.totals(inner(downhill, step))
        return self.point.copy()

    def _judge(self, tried: Flags, step: Floats, change: Floats, missed: Floats) -> None:
        """Set the radius from how much of the gradient's `change` along `step` the model missed.

        Over short steps, that share grows at most in proportion to the step.
        """
        change, missed = (np.sqrt(np.square(v) @ (1 / self.problem.norm)) for v in (change, missed))
        missed += change * (_FAITHFUL / _BOLDEST) + _TINY
        reach = _FAITHFUL * change / missed
        radius = np.minimum(self._lengths(step) * reach, _WIDEST * self.problem.spread)
        self.radius[tried] = np.where(reach > 1, radius, 0.0)[tried]

    def _search(self, step: Floats, decrement: Floats, force: Floats, todo: Flags) -> None:
        """Move `point` along `step`, backing off until the node's objective falls."""
        system = self.system
        slope = inner(self.base - self.gradients - force, step)
        bend = inner(system.times(step), step) / 2
        rounding = 1e-12 * (np.abs(self.values) + self.problem.spread**2)
        length = 1.0
        while todo.any() and length > 1e-16:
            which = np.flatnonzero(todo)
            trial = self.point[which] + length * step[which]
            change = length * (slope + length * bend) - self.values - rounding
            with np.errstate(over="ignore", invalid="ignore"):
                values, gradients = self.smooth.evaluate(trial, which)
                change[which] += values
                good = (system.totals(change) <= -1e-4 * length * decrement)[which]
            moved = which[good]
            self.point[moved], self.values[moved] = trial[good], values[good]
            self.gradients[moved] = gradients[good]
            todo = todo.copy()
            todo[moved] = False
            length /= 3
        self._rebase()
