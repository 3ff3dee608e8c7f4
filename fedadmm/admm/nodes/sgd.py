"""The published node step: one stochastic gradient step a round."""

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.admm.nodes.base import NodeStep, Settings
from fedadmm.admm.nodes.stochastic import compiled_rounds, minibatch_keys
from fedadmm.admm.presence import Participants, Presence, Span
from fedadmm.admm.problem import Problem
from fedadmm.admm.state import State
from fedadmm.arrays import Flags, Floats, inner
from fedadmm.errors import Notes, counted, some
from fedadmm.model.penalties import soft_threshold
from fedadmm.model.risk import Batch

_KEPT = ("steps", "average", "lead", "scatter")
_NOISE_WIDTHS = 0.7  # ends closer than this many of their iterates' scatters are fused
_SETTLED = 0.04  # a lead of more residual standard deviations than this is no noise


def curvatures(problem: Problem, batch_size: int) -> tuple[float, Floats]:
    """μ, the least curvature of the pooled loss; and L_u, the most that a minibatch is expected to
    have, unless the model states its own. Collective.
    """
    terms, risk, stiffness = (
        problem.terms,
        problem.terms.risk,
        problem.terms.stiffness().max(axis=1),
    )
    if (stated := problem.task.model.smoothness) is not None:
        return 0.0, terms.share * (stated + stiffness)
    pooled = np.linalg.eigvalsh(problem.hessian)
    weakest = pooled[pooled > 1e-10 * pooled[-1]].min(initial=problem.norm.max())
    bounds = risk.row_bounds(NodeStep.start(problem))
    whole = np.linalg.eigvalsh(risk.bounding_hessians(bounds))[:, -1].astype(float)
    batch = risk.batch_curvature(bounds, batch_size, None, whole)
    return problem.world.broadcast(float(weakest)), terms.share * (batch + stiffness)


class SgdStep(NodeStep):
    """θ_u ← θ_u − η_u·[g_u + ρ·Σ_v (θ_u − β_uv − α_uv/ρ)], with η_u = η/(1 + ρ·deg(u)·η).

    g_u is a minibatch gradient times R_u/π_u, and η falls like 1/t. The answer is an average of
    the iterates.
    """

    default_rounds = 10_000
    reaches_tolerance = False
    weights_absence = True

    @classmethod
    def adapts_rho(cls, settings: Settings) -> bool:
        return False

    def __init__(self, links: Links, presence: Presence, settings: Settings, theta: Floats) -> None:
        super().__init__(links, presence, settings, theta)
        self.terms, self.risk = self.problem.terms, self.problem.terms.risk
        self.keys, self.compiled = minibatch_keys(self), compiled_rounds(self)
        self.convexity, self.smoothness = curvatures(self.problem, settings.batch_size)
        self.steps = np.zeros(len(theta))
        """Each device's own count: an offline device skips rounds."""
        self.average: Floats = theta.copy()
        self.scatter = np.zeros(len(theta))
        self.lead = np.zeros_like(theta)
        """The mean of θ − average. Noise cancels in it, and a trend does not."""

    def follow_rho(self) -> None:
        self.load = self.problem.block.at_devices(self.links.edges.rho)[:, None]

    def inverse_step(self) -> Floats:
        """1/η. It starts at the stable limit L/π and grows like μt/2.

        Where μ is too small for that to tell, a square root still brings the noise down.
        """
        t = np.maximum(self.steps, 1)
        if self.settings.step is not None:
            return t / self.settings.step
        stable = self.smoothness / self.presence.propensity()
        inverse: Floats = stable * np.sqrt(1 + t / 1000) + self.convexity / 2 * t
        return inverse

    def step(self, who: Participants, relax: float) -> None:
        moved = 1.0 if who.moving is None else who.moving
        self.steps += moved
        batch = Batch(self.keys, self.batch, self.settings.batch_size, who.present)
        gradient = self.risk.batch_gradients(self.theta, batch)
        gradient += self.terms.shrinkage(self.theta)
        gradient *= (self.terms.share * who.gain)[:, None]
        eta = 1 / (self.inverse_step()[:, None] + self.load)
        theta = self.theta - eta * (gradient + self.load * self.theta - self.links.rhs)
        l1 = self.problem.l1
        self.move(theta if l1 is None else soft_threshold(theta, eta * l1), who, relax)
        self._average(moved * 4 / (self.steps + 3))

    def run_span(self, span: Span) -> None:
        self.theta = self.theta.copy()
        rule = self.load, self.smoothness, self.problem.l1, self.convexity, self.settings.step or 0
        self.compiled.sgd(
            span, self.theta, *rule, self.steps, self.average, self.lead, self.scatter
        )

    def _average(self, newest: Floats) -> None:
        """Weights that grow like t³ forget the start sooner than a plain average does."""
        gap = self.theta - self.average
        self.average += newest[:, None] * gap
        self.lead += newest[:, None] * (gap - self.lead)
        self.scatter += newest * (inner(gap, gap) - self.scatter)

    def answer(self) -> Floats:
        return self.average

    def equal_columns(self, theta: Floats, tol: float | None) -> Flags:
        problem, task = self.problem, self.problem.task
        scatter = task.federation.gather(self.scatter)
        u, v = task.graph.edges.T if task.world.is_root else np.zeros((2, 0), np.int64)
        gaps = np.square(theta[u] - theta[v]) @ problem.inside
        near = gaps <= _NOISE_WIDTHS**2 * (scatter[u] + scatter[v])
        return np.outer(near & (problem.lam > 0 and problem.objective.phi.fuses), problem.inside)

    def caution(self, notes: Notes) -> None:
        absence, rounds = self.presence.options, self.presence.round
        if absence.ipw == "off" and absence.absence == "idle":
            notes.warn("With --ipw off, sgd is biased: often absent devices count for too little.")
        if not self.convexity:  # then no number of rounds can be foretold
            return
        taken = rounds * self.settings.local_steps
        slow = self.problem.task.names_where(self._steps_needed(taken) > max(taken, 1000))
        if slow and self.settings.step is None:
            notes.warn(
                f"After {counted(rounds, 'round')}, sgd may still be far from the minimiser on "
                f"{some(slow)}: it is slow on collinear or uneven predictors. Use --solver saga or "
                "exact, or raise --rounds."
            )

    def _steps_needed(self, taken: int) -> Floats:
        """Per device, roughly the step from which the start is forgotten along every direction."""
        share = np.where(self.smoothness > 0, self.terms.share, 1)
        steps = 5 * self.smoothness / share / self.presence.propensity() / self.convexity
        trending = self.lead**2 @ self.problem.norm > (_SETTLED * self.problem.scale) ** 2
        needed: Floats = np.maximum(steps, trending * (taken + 1))
        return needed

    def save(self, state: State) -> None:
        super().save(state)
        state.per_device |= {name: getattr(self, name).copy() for name in _KEPT}

    def restore(self, state: State) -> None:
        self.steps, self.average, self.lead, self.scatter = (
            state.per_device[name].copy() for name in _KEPT
        )
