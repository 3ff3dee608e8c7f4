"""When to stop.

The edge step always leaves α in the subdifferential of the penalty at β. Two conditions remain:
θ_u = β_uv on every edge, and ∇f_u(θ_u) = Σ_v α_uv on every device. Both are checked as they stand,
on all devices and with full gradients, so that neither small steps nor absence can pass for
convergence. Each device is judged on its own scale: see `Scales`.

The group lasso on a large graph leaves gaps of every size, down to far below the tolerance. Which
way α points across such a gap hardly matters to θ, and takes very long to settle. So a long solve
also ends once it nearly meets the conditions and θ has stopped moving: see `_at_rest`.
"""

import math
from typing import NamedTuple

import numpy as np

from fedadmm.admm.nodes.base import NodeStep, spacing
from fedadmm.admm.state import State
from fedadmm.arrays import Flags, Floats, inner
from fedadmm.errors import RunError, some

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

    def __init__(self, nodes: NodeStep, due: int) -> None:
        self.nodes, self.problem, self.tol, self.due = nodes, nodes.problem, nodes.settings.tol, due
        self.converged = self.checked = False
        self.latest: Check | None = None
        self._residuals: list[tuple[float, float]] = []
        """The last two checks' rounds and residuals."""
        self._may_rest = nodes.settings.accelerated and self.problem.task.graph.size >= _LARGE
        self._span_ends, self._drift = _LONG_JOINTLY if nodes.links.joint else _LONG, 0.0
        self._span_start: Floats | None = None

    def observe(self, round: int, present: Flags) -> None:
        """Call after every round. Collective in those that end with a check."""
        self.checked = round >= self.due or round >= self.nodes.settings.rounds
        if not self.checked:
            return
        self.latest = found = check(self.nodes, int(np.count_nonzero(present)), self.tol)
        self._residuals = [*self._residuals[-1:], (round, found.residual)]
        met = found.residual <= self.tol
        if self.problem.task.model.kinked and round >= _CREEPING:
            met = met or (found.primal <= self.tol**0.75 and found.dual <= self.tol**0.5)
        met = met or (self._may_rest and round >= self._span_ends and self._at_rest(round, found))
        self.converged, self.due = met and self.nodes.reaches_tolerance, self._next_check(round)

    def restore(self, state: State) -> None:
        self._residuals = [(row[0], max(row[1:3])) for row in state.common["trace"][-2:]]
        self.due = self._next_check(state.round)

    def _at_rest(self, round: int, found: Check) -> bool:
        """Whether θ moved by less than 100·tol over the last span, and less than in the one before.

        A span is at least 30% as long as all before it. The residuals must also bound F's excess by
        about tol: it is linear in the primal residual and quadratic in the typical dual one.
        """
        problem, tol, theta, drift = self.problem, self.tol, self.nodes.current(), 0.0
        if self._span_start is not None:
            moved = problem.lengths(theta - self._span_start)
            drift = float(problem.world.max((moved / found.lengths).max(initial=0)))
            if drift <= min(100 * tol, self._drift):  # the span goes on until the rest holds too
                dual = max(found.typical_dual, found.dual / 10)
                return bool(found.primal <= tol and dual <= np.sqrt(tol))
        self._span_ends, self._span_start, self._drift = 13 * round // 10, theta.copy(), drift
        return False

    def _next_check(self, round: int) -> int:
        """Checks thin out, and come early when the end is in sight."""
        every = spacing(round)
        if self.nodes.stochastic:  # one check costs as much as tens of these rounds
            every = 200 if round >= 2000 else 50 if round >= 500 else every
        regular = (round // every + 1) * every
        if self.nodes.stochastic or len(self._residuals) < 2:
            return regular
        (then, before), (now, after) = self._residuals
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
        found = found._replace(differences=np.subtract(*links.at_ends(theta).swapaxes(0, 1)))
    lengths, tol = scales.lengths(theta, values), min(tol, 1e-8) or 1e-8
    imbalance = problem.stationarity(theta, gradients - found.dual_sum)
    rho = links.load()
    unit, rounding = scales.gradient_units(theta, lengths, found.dual_size, rho)
    relative = imbalance / (unit + rounding / tol)
    dual, absolute = inner(relative, relative), np.square(imbalance) @ (1 / problem.norm)
    blur = problem.lengths(rounding / np.where(rho > 0, rho, np.inf))  # in β, of α's rounding
    lengths += np.minimum(1e-2 / tol * blur, 10 * lengths)
    primal = found.primal_residual / lengths**2
    wild = ~((absolute < (1e30 * problem.scale) ** 2) & np.isfinite(primal + dual))
    penalties = problem.objective.edge_terms(problem.ties, block.pairs, found.differences)
    value = values.sum() + problem.count * (penalties @ (block.weights * block.share))
    if problem.l1 is not None:
        value += np.vdot(problem.l1, np.abs(theta))
    own = np.array([value, dual.sum(), wild.sum(), present, block.share @ np.log(edges.rho)])
    value, duals, diverged, everywhere, log_rho = world.sum(own).tolist()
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
