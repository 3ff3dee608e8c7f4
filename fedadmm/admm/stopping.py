"""How far an iterate is from optimal.

The edge step always leaves α in the subdifferential of the penalty at β. Two conditions remain:
θ_u = β_uv on every edge, and ∇f_u(θ_u) = Σ_v α_uv on every device. Both are checked as they stand,
on all devices and with full gradients, so that neither small steps nor absence can pass for
convergence.

The group lasso on a large graph leaves gaps of every size, down to far below the tolerance. Which
way α points across such a gap hardly matters to θ, and takes very long to settle. So a long solve
also ends once it nearly meets the conditions and θ has come to rest: see `Rest`.
"""

from typing import NamedTuple

import numpy as np

from fedadmm.admm.nodes.base import Nodes
from fedadmm.admm.problem import Problem
from fedadmm.arrays import Floats
from fedadmm.errors import RunError, some
from fedadmm.kernels.edges import Audit

_LONG = 100  # rounds


class Check(NamedTuple):
    primal: float
    """The largest ‖θ_u − β_uv‖ in the pooled curvature's norm, relative to `Problem.spread`."""
    dual: float
    """The largest ‖∇f_u − Σα_uv‖ in the dual norm, relative to the typical force on a device."""
    typical_dual: float
    """The root mean square of the same."""
    objective: float
    """F with β's differences in the penalty, which takes no message and is F at convergence."""
    present: int
    errors: Floats
    """Per own device, the larger of its two relative residuals, roughly."""

    @property
    def residual(self) -> float:
        return max(self.primal, self.dual)


def check(nodes: Nodes, audit: Audit, present: int, remedy: str) -> Check:
    problem, theta = nodes.problem, nodes.current()
    world, block = problem.world, problem.block
    values, gradients = nodes.evaluate()
    imbalance = problem.stationarity(theta, gradients - audit.flow) ** 2 @ (1 / problem.norm)
    value = values.sum() + problem.count * (
        problem.objective.edge_terms(problem.task, audit.differences)
        @ (block.weights * block.share)
    )
    if problem.l1 is not None:
        value += np.vdot(problem.l1, np.abs(theta))
    value, tension, unbalanced, apart, attending = world.sum(
        [value, audit.tension.sum(), imbalance.sum(), audit.mismatch.sum(), present]
    )
    if not unbalanced + apart < (1e30 * problem.spread) ** 2:
        wild = ~(imbalance < (1e20 * problem.spread) ** 2)
        names = some(problem.task.names_where(wild))
        raise RunError(f"The solver diverged on these devices: {names}. {remedy}")
    primal, dual = np.sqrt(world.max([audit.mismatch.max(initial=0), imbalance.max(initial=0)]))
    # Weak edges may be all that holds a coefficient, so the balance must be good beside them.
    force = min(np.sqrt(tension / problem.count), problem.spread)
    force = max(force, 1e-3 * problem.spread + 1e-5 * problem.size)
    return Check(
        float(primal / problem.spread),
        float(dual / force),
        float(np.sqrt(unbalanced / problem.count) / force),
        float(value / problem.count),
        int(attending),
        np.sqrt(imbalance) / force,
    )


class Rest:
    """Watches how far θ moves over spans of rounds, each 30% as long as all before it."""

    def __init__(self, problem: Problem, tol: float) -> None:
        self.problem, self.tol = problem, tol
        self.due, self.drift = _LONG, 0.0
        self.mark: Floats | None = None

    def reached(self, round: int, theta: Floats, found: Check) -> bool:
        """Whether θ moved by less than 100·tol over the last span, and less than in the one before.

        The residuals must also bound F's excess by about tol: it is linear in the primal residual
        and quadratic in the typical dual one. Collective.
        """
        if round < self.due:
            return False
        problem, tol, before = self.problem, self.tol, self.drift
        self.due, mark, self.mark = round + 3 * round // 10, self.mark, theta.copy()
        if mark is None:
            return False
        moved = np.square(np.subtract(theta, mark, out=mark), out=mark) @ problem.norm
        self.drift = float(np.sqrt(problem.world.max(moved.max(initial=0))) / problem.spread)
        near = found.primal <= tol and max(found.typical_dual, found.dual / 10) <= np.sqrt(tol)
        return bool(near and self.drift <= min(100 * tol, before))
