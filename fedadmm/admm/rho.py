"""Choosing ρ, and adapting it on the way.

ADMM is fastest when β and α have equally far to go, in the norm that it contracts. How far they
last went is the best guess of that, so ρ moves to make the two distances equal. Updates grow ever
rarer and at last ever smaller, so that ρ tends to a limit and ADMM's convergence is kept.
"""

from abc import ABC, abstractmethod

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.admm.problem import ROUND_ENOUGH, Problem
from fedadmm.admm.state import State
from fedadmm.arrays import Floats
from fedadmm.kernels.edges import Movement, update_variables

_LIMITS = 1 / 3, 3.0
"""Of the factor by which one update multiplies an edge's ρ. Wider ones overshoot."""
_JOINT_LIMITS = 1 / 30, 12.0
"""The same on an edge that is not proximal. One that has come apart must soon give way."""
_SETTLING = 5000  # rounds, after which the updates die away
_FAINT = 100.0
"""No edge starts with a ρ above this many times its largest α over the scale of θ."""


def first_rho(problem: Problem, by_degree: bool) -> Floats | float:
    """ρ at which a device's edges together weigh about as much as its own rows: for each edge
    `by_degree`, or else one for all that suits a typical device."""
    graph = problem.task.graph
    mean_degree = max(2 * len(graph.edges) / graph.size, 1.0)
    if not by_degree:
        return float(np.exp(np.log(problem.norm / problem.metric).mean())) / mean_degree
    first, second = graph.degrees[problem.block.pairs].T
    return np.asarray(1.2 / np.sqrt(mean_degree * np.sqrt(first * second)))


class Adapter(ABC):
    """Looks at β and α now and then, and changes ρ without moving either."""

    def __init__(self, links: Links) -> None:
        self.links, self.problem, self.edges = links, links.problem, links.edges
        self.first_rho, self.first_metric = self.edges.rho.copy(), self.edges.metric.copy()
        self.due = self.after(0)
        """The round of the next look."""
        self.seen: Floats | None = None

    @abstractmethod
    def after(self, round: int) -> int:
        """The round of the look that follows one in this round."""

    @abstractmethod
    def balance(self, movement: Movement) -> bool:
        """Change ρ, and say whether it did."""

    def update(self, round: int) -> bool:
        """Collective. Says whether ρ changed."""
        self.due = self.after(round)
        if self.seen is None:
            self.seen = self.links.variables()
            return False
        changed = self.balance(update_variables(self.edges, self.seen))
        if changed:
            self.links.place(self.seen)
        return changed

    def save(self, state: State) -> None:
        state.per_edge["rho"] = self.edges.rho / self.first_rho
        state.common["metric"] = self.edges.metric / self.first_metric
        state.common["due"] = np.array([float(self.due)])
        if self.seen is not None:
            state.per_edge["seen"] = self.links.exported(self.seen)

    def restore(self, state: State) -> None:
        if "rho" not in state.per_edge:
            return
        self.edges.rho[:] = self.first_rho * state.per_edge["rho"]
        self.edges.metric[:] = self.first_metric * state.common["metric"]
        if "seen" in state.per_edge:
            self.due = int(state.common["due"][0])
            self.seen = self.links.imported(state.per_edge["seen"])


class EdgeAdapter(Adapter):
    """Balances every edge and every column on its own.

    ρ rises on fused edges, where only α moves, and falls on those whose ends stay apart.
    """

    def __init__(self, links: Links) -> None:
        super().__init__(links)
        # A device with few rows moves by α/ρ a round, so a faint edge starts with a small ρ.
        problem, edges = self.problem, self.edges
        linear, quadratic = problem.strengths()
        wanted = _FAINT * (linear / problem.scale + quadratic / np.sqrt(problem.norm))
        wanted /= np.sqrt(problem.norm)
        if wanted.any():
            quieter = problem.scale / problem.first_scales[edges.ends[:, 0]]
            edges.rho *= np.clip(wanted.max() * quieter * edges.weights, 1e-100, 1)
        self.lowest, self.lowest_metric = 1e-4 * edges.rho, 1e-3 * edges.metric

    def after(self, round: int) -> int:
        wait = max(8, round // 10) if self.links.joint else max(6, round // 3)
        return round + wait if round else 4

    def balance(self, movement: Movement) -> bool:
        problem, edges = self.problem, self.edges
        middle, gap, alpha = movement.sizes
        # At the level of rounding errors ρ eases off, since it magnifies them in α.
        noise = 1e-28 * (edges.rho * (middle + gap + problem.least_scale**2) + alpha / edges.rho)
        beta_moved, alpha_moved = movement.by_edge
        ratio = (alpha_moved + noise / 4) / (beta_moved + noise)
        factor = balancing_factor(ratio, _JOINT_LIMITS if self.links.joint else _LIMITS)
        np.clip(factor, *_LIMITS, out=factor, where=edges.proximal)
        vigour = min(1.0, _SETTLING / self.due)
        wanted = edges.rho * factor**vigour
        # On a proximal edge a large ρ keeps the two ends still, and not merely together.
        highest = np.where(edges.proximal, 1e4, 1e7) * self.first_rho
        self.links.set_rho(np.clip(wanted, self.lowest, highest))
        if problem.task.p > 1:
            factor = self._by_column(*problem.world.sum(movement.by_column)) ** vigour
            metric = np.clip(edges.metric * factor, self.lowest_metric, 1e3 * self.first_metric)
            edges.metric[:] = problem.world.max(metric)  # equal to the last bit, on any CPUs
        return True

    def _by_column(self, beta_moved: Floats, alpha_moved: Floats) -> Floats:
        ratio, moving = np.ones(len(beta_moved)), (beta_moved > 0) & (alpha_moved > 0)
        if moving.any():
            overall = beta_moved.sum() / alpha_moved.sum()
            ratio[moving] = alpha_moved[moving] / beta_moved[moving] * overall
        inside = self.problem.inside
        # An even metric under φ is worth keeping, since its prox has a closed form.
        even = inside.any() and np.ptp(self.edges.metric[inside]) == 0
        if even and ratio[inside].max() < ROUND_ENOUGH**2 * ratio[inside].min():
            ratio[inside] = np.exp(np.log(ratio[inside]).mean())
        return balancing_factor(ratio)


def balancing_factor(ratio: Floats, limits: tuple[float, float] = _LIMITS) -> Floats:
    """The factor that takes ρ halfway to balance, given α's squared distance over β's."""
    return np.clip(np.sqrt(np.sqrt(ratio)), *limits)


class LevelAdapter(Adapter):
    """Scales all edges alike, which takes no message along them. For noisy or irregular rounds."""

    level = applied = 1.0
    """The wanted multiple of the first ρ, and the one in force until it differs enough."""

    def after(self, round: int) -> int:
        return round + 10 * max(1, -(-3 * round // 100))

    def balance(self, movement: Movement) -> bool:
        beta_moved, alpha_moved = self.problem.world.sum(movement.by_column.sum(axis=1))
        if beta_moved > 0 and alpha_moved > 0:
            self.level *= float(np.clip((alpha_moved / beta_moved) ** 0.35, 0.1, 10))
            self.level = min(max(self.level, 1e-8), 1e8)
        if 1 / 1.5 <= self.level / self.applied <= 1.5:
            return False
        self.edges.rho[:] = self.first_rho * self.level
        self.applied = self.level
        return True

    def save(self, state: State) -> None:
        super().save(state)
        state.common["level"] = np.array([self.level, self.applied])

    def restore(self, state: State) -> None:
        if "level" in state.common:
            super().restore(state)
            self.level, self.applied = state.common["level"].tolist()
