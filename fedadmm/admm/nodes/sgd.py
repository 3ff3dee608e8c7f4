"""The published node step: one stochastic gradient step a round."""

from typing import Any

import numpy as np

from fedadmm.admm.nodes.base import MinibatchStep
from fedadmm.admm.presence import Participants
from fedadmm.admm.problem import Problem
from fedadmm.arrays import Flags, Floats, Ints, inner
from fedadmm.errors import Notes, counted, some
from fedadmm.kernels import backend
from fedadmm.model.penalties import soft_threshold
from fedadmm.model.risk import Batch
from fedadmm.problem.fits import null_fit
from fedadmm.problem.task import Task

_NOISE_WIDTHS = 0.7  # ends closer than this many of their iterates' scatters are fused
_SETTLED = 0.04  # a lead of more residual standard deviations than this is no noise


def curvatures(problem: Problem, batch_size: int) -> tuple[float, Floats]:
    """μ, the least curvature of the pooled loss; and L_u, the most that a minibatch is expected to
    have, unless the model states its own. Collective.
    """
    task, terms, risk = problem.task, problem.terms, problem.terms.risk
    stiffness = terms.stiffness().max(axis=1)
    if (stated := task.model.smoothness) is not None:
        return 0.0, terms.share * (stated + stiffness)
    pooled = np.linalg.eigvalsh(problem.hessian)
    weakest = pooled[pooled > 1e-10 * pooled[-1]].min(initial=problem.norm.max())
    bounds = risk.row_bounds(task.everywhere(problem.inward(null_fit(task))))
    whole = np.linalg.eigvalsh(risk.bounding_hessians(bounds))[:, -1].astype(float)
    batch = risk.batch_curvature(bounds, batch_size, None, whole)
    return problem.world.broadcast(float(weakest)), terms.share * (batch + stiffness)


class SgdStep(MinibatchStep):
    """θ_u ← θ_u − η_u·[g_u + ρ·Σ_v (θ_u − β_uv − α_uv/ρ)], with η_u = η/(1 + ρ·deg(u)·η).

    g_u is a minibatch gradient times R_u/π_u, and η falls like 1/t. The answer is an average of
    the iterates.
    """

    default_rounds, weights_absence = 10_000, True
    reaches_tolerance = adapts_rho = splits_l1 = False
    kept = ("steps", "average", "lead", "scatter")

    @classmethod
    def default_batch_size(cls, task: Task) -> int:
        return 10

    def set_up(self) -> None:
        super().set_up()
        theta = self.theta
        self.convexity, self.smoothness = curvatures(self.problem, self.settings.batch_size)
        self.steps = np.zeros(len(theta))
        """Each device's own count: an offline device skips rounds."""
        self.average, self.scatter = theta.copy(), np.zeros(len(theta))
        self.lead = np.zeros_like(theta)
        """The mean of θ − average. Noise cancels in it, and a trend does not."""

    def follow_rho(self) -> None:
        self.load = self.links.block.at_devices(self.links.edges.rho)[:, None]

    def inverse_step(self) -> Floats:
        """1/η. It starts at the stable limit L/π and grows like μt/2.

        Where μ is too small for that to tell, a square root still brings the noise down.
        """
        t = np.maximum(self.steps, 1)
        if self.settings.step is not None:
            return t / self.settings.step
        stable = self.smoothness / self.presence.propensity()
        return np.asarray(stable * np.sqrt(1 + t / 1000) + self.convexity / 2 * t)

    def step(self, who: Participants) -> Floats:
        moving = np.ones(len(self.theta), bool) if who.moving is None else who.moving
        self.steps += moving
        drawn = Batch(self.keys, self.batch, self.settings.batch_size, who.present)
        gradient = self.risk.batch_gradients(self.theta, drawn) + self.terms.shrinkage(self.theta)
        gradient *= (self.terms.share * who.gain)[:, None]
        eta = 1 / (self.inverse_step()[:, None] + self.load)
        theta = self.theta - eta * (gradient + self.load * self.theta - self.links.rhs)
        if self.problem.l1 is not None:
            theta = soft_threshold(theta, eta * self.problem.l1)
        # Weights that grow like t³ forget the start sooner than a plain average does.
        newest, gap = moving * 4 / (self.steps + 3), theta - self.average
        self.average += newest[:, None] * gap
        self.lead += newest[:, None] * (gap - self.lead)
        self.scatter += newest * (inner(gap, gap) - self.scatter)
        return theta

    def core_steps(self) -> tuple[Any, dict[str, Any]]:
        rule = {"l1": self.problem.l1, "step": self.settings.step or 0}
        return backend.core.sgd_span, vars(self) | rule

    def answer(self) -> Floats:
        return self.average

    def equal_columns(self, theta: Floats, edges: Ints, tol: float) -> Flags:
        problem, (u, v) = self.problem, edges.T
        scatter = problem.task.federation.gather(self.scatter)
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
        return np.asarray(np.maximum(steps, trending * (taken + 1)))
