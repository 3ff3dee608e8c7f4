"""The published node step: one stochastic gradient step a round."""

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.admm.nodes.base import Nodes
from fedadmm.admm.nodes.minibatch import batch_curvature, bounding_hessians, row_bounds
from fedadmm.admm.plan import Plan
from fedadmm.admm.presence import Roster, Turn
from fedadmm.admm.state import State
from fedadmm.arrays import Floats, inner
from fedadmm.kernels.streams import stream_keys
from fedadmm.model.penalties import soft_threshold

_KEPT = ("steps", "average", "lead", "scatter")
_SETTLED = 0.04  # a lead of more residual standard deviations than this is no noise


class SgdNodes(Nodes):
    """θ_u ← θ_u − η_u·[g_u + ρ·Σ_v (θ_u − β_uv − α_uv/ρ)], with η_u = η/(1 + ρ·deg(u)·η).

    g_u is a minibatch gradient times R_u/π_u, and η falls like 1/t. The answer is an average of
    the iterates.
    """

    def __init__(self, links: Links, plan: Plan, roster: Roster, theta: Floats) -> None:
        super().__init__(links, plan, roster, theta)
        problem = self.problem
        self.terms, self.risk = problem.terms, problem.terms.risk
        self.keys = stream_keys(plan.seed, "minibatch", problem.block.devices)
        curvatures = np.linalg.eigvalsh(problem.hessian)
        weakest = curvatures[curvatures > 1e-10 * curvatures[-1]].min(initial=problem.norm.max())
        self.convexity = problem.world.broadcast(float(weakest))
        """μ: the least curvature of the pooled loss."""
        bounds = row_bounds(self.risk, np.tile(problem.null, (len(theta), 1)))
        whole = np.linalg.eigvalsh(bounding_hessians(self.risk, bounds))[:, -1].astype(float)
        curvature = batch_curvature(self.risk, bounds, plan.batch_size, None, whole)
        self.smoothness = self.terms.share * (curvature + self.terms.stiffness().max(axis=1))
        """L_u: the most curvature that a minibatch is expected to have."""
        self.steps = np.zeros(len(theta))
        """Each device's own count: an offline device skips rounds."""
        self.average: Floats = theta.copy()
        self.scatter = np.zeros(len(theta))
        self.lead = np.zeros_like(theta)
        """The mean of θ − average. Noise cancels in it, and travel does not."""

    def follow_rho(self) -> None:
        self.load = self.problem.block.at_devices(self.links.edges.rho)[:, None]

    def inverse_step(self) -> Floats:
        """1/η. It starts at the stable limit L/π and grows like μt/2.

        Where μ is too small for that to tell, a square root still brings the noise down.
        """
        t = np.maximum(self.steps, 1)
        if self.plan.step is not None:
            return t / self.plan.step
        stable = self.smoothness / self.roster.propensity()
        inverse: Floats = stable * np.sqrt(1 + t / 1000) + self.convexity / 2 * t
        return inverse

    def step(self, turn: Turn) -> None:
        moved = 1.0 if turn.moving is None else turn.moving
        self.steps += moved
        gradient = self.risk.batch_gradients(
            self.theta, self.keys, self.roster.round, self.plan.batch_size, turn.present
        )
        gradient += self.terms.shrinkage(self.theta)
        gradient *= (self.terms.share * turn.gain)[:, None]
        eta = 1 / (self.inverse_step()[:, None] + self.load)
        theta = self.theta - eta * (gradient + self.load * self.theta - self.links.force)
        l1 = self.problem.l1
        self.move(theta if l1 is None else soft_threshold(theta, eta * l1), turn)
        self._average(moved * 4 / (self.steps + 3))

    def _average(self, newest: Floats) -> None:
        """Weights that grow like t³ forget the start sooner than a plain average does."""
        gap = self.theta - self.average
        self.average += newest[:, None] * gap
        self.lead += newest[:, None] * (gap - self.lead)
        self.scatter += newest * (inner(gap, gap) - self.scatter)

    def answer(self) -> Floats:
        return self.average

    def rounds_needed(self) -> Floats:
        """Per device, roughly the round from which the start is forgotten along every direction."""
        share = np.where(self.smoothness > 0, self.terms.share, 1)
        rounds = 5 * self.smoothness / share / self.roster.propensity() / self.convexity
        travelling = self.lead**2 @ self.problem.norm > (_SETTLED * self.problem.spread) ** 2
        needed: Floats = np.maximum(rounds, travelling * (self.roster.round + 1))
        return needed

    def save(self, state: State) -> None:
        super().save(state)
        state.per_device |= {name: getattr(self, name).copy() for name in _KEPT}

    def restore(self, state: State) -> None:
        self.steps, self.average, self.lead, self.scatter = (
            state.per_device[name].copy() for name in _KEPT
        )
