"""When to stop, and the trace of the checks on the way.

The edge step always leaves α in the subdifferential of the penalty at β. Two conditions remain:
θ_u = β_uv on every edge, and ∇f_u(θ_u) = Σ_v α_uv on every device. Both are checked as they stand,
on all devices and with full gradients, so that neither small steps nor absence can pass for
convergence. Each device is judged on its own scale: see `Scales`.

The group lasso on a large graph leaves gaps of every size, down to far below the tolerance. Which
way α points across such a gap hardly matters to θ, and takes very long to settle. So a long solve
also ends once it nearly meets the conditions and θ has stopped moving: see `Drift`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fedadmm.admm.nodes.base import NodeStep, spacing
from fedadmm.admm.presence import Participants
from fedadmm.admm.problem import Problem
from fedadmm.admm.state import State
from fedadmm.arrays import Floats
from fedadmm.errors import RunError, some
from fedadmm.kernels.imbalance import imbalances

TRACE = ("round", "primal_residual", "dual_residual", "objective", "rho", "present")
_LONG, _LONG_JOINTLY = 100, 20  # rounds; a joint solve goes as far in one as others in several
_CREEPING = 2000  # rounds, after which θ only creeps along an all but flat face between kinks
_LARGE = 50  # devices


class Check(NamedTuple):
    primal: float
    """The largest ‖θ_u − β_uv‖ in the pooled curvature's norm, relative to u's own scale."""
    dual: float
    """The largest ‖∇f_u − Σα_uv‖, relative to u's own α or to the noise in its gradient."""
    typical_dual: float
    """The root mean square of the same."""
    objective: float
    """F with β's differences in the penalty, which takes no message and is F at convergence."""
    rho: float
    """The geometric mean over edges and columns."""
    present: int
    errors: Floats
    """Per own device, the larger of its two relative residuals."""
    lengths: Floats
    """Per own device, the scale of its θ."""

    @property
    def residual(self) -> float:
        return max(self.primal, self.dual)


class Monitor:
    """Checks the iterate now and then, and changes nothing that the rounds depend on."""

    def __init__(self, nodes: NodeStep, tol: float, rounds: int, due: int) -> None:
        self.nodes, self.tol, self.rounds, self.due = nodes, tol, rounds, due
        self.converged = self.checked = False
        self.latest: Check | None = None
        drifts = nodes.accelerates(nodes.settings) and nodes.problem.task.graph.size >= _LARGE
        long = _LONG_JOINTLY if nodes.links.joint else _LONG
        self._drift = Drift(nodes.problem, tol, long) if drifts else None
        self._rows: list[tuple[float, ...]] = []

    def observe(self, round: int, who: Participants) -> None:
        """Call after every round. Collective in those that end with a check."""
        self.checked = round >= self.due or round >= self.rounds
        if not self.checked:
            return
        self.latest = found = check(self.nodes, int(np.count_nonzero(who.present)), self.tol)
        self._rows = [*self._rows[-1:], (round, found.primal, found.dual)]
        self.converged = self.nodes.reaches_tolerance and found.residual <= self.tol
        if self.nodes.problem.task.model.kinked and round >= _CREEPING:
            near = found.primal <= self.tol**0.75 and found.dual <= self.tol**0.5
            self.converged = self.nodes.reaches_tolerance and (self.converged or near)
        if self._drift and not self.converged:
            self.converged = self._drift.settled(round, self.nodes.current(), found)
        self.due = self._next_check(round)

    def restore(self, state: State) -> None:
        self._rows = [tuple(row) for row in state.common["trace"]]
        self.due = self._next_check(state.round)

    def _next_check(self, round: int) -> int:
        """Checks thin out, and come early when the end is in sight."""
        regular = (round // spacing(round) + 1) * spacing(round)
        if self.nodes.stochastic or len(self._rows) < 2:
            return regular
        (then, before), (now, after) = ((row[0], max(row[1:3])) for row in self._rows[-2:])
        if not 0 < self.tol < after < before:
            return regular
        needed = (now - then) * math.log(after / self.tol) / math.log(before / after)
        return min(regular, int(now + needed) + 2)


def check(nodes: NodeStep, present: int, tol: float = 0.0) -> Check:
    """Both optimality conditions at the current iterate. Collective.

    A residual that rounding could explain comes out below `tol`, or below 1e-8 if that is less.
    """
    problem, links, theta = nodes.problem, nodes.links, nodes.current()
    world, block, edges, scales = problem.world, problem.block, links.edges, links.scales
    (values, gradients), found = nodes.evaluate(), links.residuals(theta)
    if not nodes.has_duals:  # then the objective alone has a meaning
        ends = theta[block.ends]
        ends[block.cut, 1] = block.from_neighbours(ends[block.cut, 0])
        found = found._replace(differences=ends[:, 0] - ends[:, 1])
    lengths = scales.lengths(theta, values)
    imbalance = problem.stationarity(theta, gradients - found.dual_sum)
    sums = found.dual_size, block.at_devices(edges.rho), edges.metric
    dual, absolute, blur = imbalances(
        scales.units, imbalance, theta, lengths, *sums, min(tol, 1e-8) or 1e-8
    )
    lengths += np.minimum(np.sqrt(blur), 10 * lengths)
    primal = found.primal_residual / lengths**2
    wild = ~((absolute < (1e30 * problem.scale) ** 2) & np.isfinite(primal + dual))
    penalties = problem.objective.edge_terms(problem.ties, block.pairs, found.differences)
    value = values.sum() + problem.count * (penalties @ (block.weights * block.share))
    if problem.l1 is not None:
        value += np.vdot(problem.l1, np.abs(theta))
    own: list[Any] = [value, dual.sum(), np.count_nonzero(wild), present]
    value, duals, diverged, everywhere, log_rho = world.sum(
        [*own, block.share @ np.log(edges.rho)]
    ).tolist()
    if diverged:
        names = some(problem.task.names_where(wild))
        raise RunError(f"The solver diverged on these devices: {names}. {nodes.if_diverged()}")
    worst_primal, worst_dual = world.max([primal.max(initial=0), dual.max(initial=0)]).tolist()
    log_rho = log_rho / max(len(problem.task.graph.edges), 1)
    return Check(
        math.sqrt(worst_primal),
        math.sqrt(worst_dual),
        math.sqrt(duals / problem.count),
        value / problem.count,
        nodes.settings.rho or math.exp(log_rho + np.log(edges.metric).sum() / len(edges.metric)),
        int(everywhere),
        np.sqrt(np.maximum(primal, dual)),
        lengths,
    )


class Drift:
    """Watches how far θ moves over spans of rounds, each at least 30% as long as all before it."""

    def __init__(self, problem: Problem, tol: float, due: int) -> None:
        self.problem, self.tol = problem, tol
        self.due, self.drift = due, 0.0
        self.mark: Floats | None = None

    def settled(self, round: int, theta: Floats, found: Check) -> bool:
        """Whether θ moved by less than 100·tol over the last span, and less than in the one before.

        The residuals must also bound F's excess by about tol: it is linear in the primal residual
        and quadratic in the typical dual one. Collective.
        """
        if round < self.due:
            return False
        problem, tol, drift = self.problem, self.tol, 0.0
        if self.mark is not None:
            moved = np.sqrt(np.square(theta - self.mark) @ problem.norm)
            drift = float(problem.world.max((moved / found.lengths).max(initial=0)))
            if drift <= min(100 * tol, self.drift):  # the span goes on until the rest holds too
                dual = max(found.typical_dual, found.dual / 10)
                return bool(found.primal <= tol and dual <= np.sqrt(tol))
        self.due, self.mark, self.drift = round + 3 * round // 10, theta.copy(), drift
        return False
