"""The mixed model: a pooled fit μ, plus a shrunk deviation δ_u on each device.

Σ_u c_u·M_u(μ + δ_u) + (ridge/2)·‖slopes of μ‖² + (1/2V)·Σ_u δ_uᵀ D δ_u

D is diagonal, with one strength for the intercept and one for all slopes. With c_u = n_u/N the
minimiser is the posterior mode under independent normal random effects.
"""

from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.kernels.dense import apply, invert
from fedadmm.problem.fits import null_fit
from fedadmm.problem.newton import JITTER
from fedadmm.problem.task import Task

_MOST_ROUNDS = 200


class MixedFit(NamedTuple):
    pooled: Floats  # (p,)
    deviations: Floats  # (own devices, p)
    value: float = np.inf
    rounds: int = 0
    converged: bool = False

    @property
    def theta(self) -> Floats:
        return self.pooled + self.deviations


class Mixed:
    """Every method is collective. Each Newton round sums one p×p matrix over the ranks."""

    def __init__(
        self,
        task: Task,
        weighting: str,
        *,
        ridge: float,
        shrink_intercepts: float,
        shrink_slopes: float,
    ) -> None:
        self.task, self.share = task, task.shares(weighting)
        self.ridge = ridge * task.slopes
        self.shrink = np.where(task.slopes, shrink_slopes, shrink_intercepts) / task.filled

    def fit(self, start: MixedFit | None = None, tol: float = 1e-13) -> MixedFit:
        """Damped Newton rounds, until one gains under `tol` of the value."""
        task = self.task
        start = start or MixedFit(null_fit(task), np.zeros((task.rows.count, task.p)))
        mu, delta = start.pooled, start.deviations
        value, gradients = self._evaluate(mu, delta)
        floor = 1e-12 * abs(value)
        for rounds in range(1, _MOST_ROUNDS + 1):
            d_mu, d_delta, gain = self._newton_step(mu, delta, gradients)
            size = abs(value) + floor
            for length in 3.0 ** -np.arange(34):
                trial = mu + length * d_mu, delta + length * d_delta
                lower, gradients = self._evaluate(*trial)
                if lower <= value - 1e-4 * length * gain + 1e-13 * size:
                    break
            else:
                return MixedFit(mu, delta, value, rounds, gain <= 1e-6 * size + 1e-20)
            (mu, delta), value = trial, lower
            if gain <= tol * size:
                return MixedFit(mu, delta, value, rounds, True)
        return MixedFit(mu, delta, value, _MOST_ROUNDS, False)

    def _evaluate(self, mu: Floats, delta: Floats) -> tuple[float, Floats]:
        """The objective, and c_u·∇M_u for each own device."""
        with np.errstate(over="ignore", invalid="ignore"):
            values, gradients = self.task.risk.evaluate(mu + delta)
            own = self.share @ values + (delta**2 @ self.shrink).sum() / 2
            total = self.task.world.sum(own) + self.ridge @ mu**2 / 2
            return float(total), self.share[:, None] * gradients

    def _newton_step(
        self, mu: Floats, delta: Floats, gradients: Floats
    ) -> tuple[Floats, Floats, float]:
        """The steps in μ and δ, and their gain. Each device eliminates its own δ_u."""
        world, p = self.task.world, self.task.p
        hessians = self.task.risk.hessians(mu + delta) * self.share[:, None, None]
        inverses = invert(hessians, self.shrink + JITTER * np.einsum("ujj->uj", hessians))
        residuals = gradients + self.shrink * delta
        alone = apply(inverses, residuals)
        schur = hessians.reshape(-1, p).T @ inverses.reshape(-1, p) * self.shrink
        reduced = (gradients - apply(hessians, alone)).sum(axis=0)
        sums = world.sum(np.concatenate([schur.ravel(), reduced, [np.vdot(alone, residuals)]]))
        schur, reduced = sums[: p * p].reshape(p, p), sums[p * p : -1] + self.ridge * mu
        diagonal = np.diag(schur)
        jitter = np.where(diagonal > 0, JITTER * diagonal, self.shrink)
        d_mu = -np.linalg.solve(schur + np.diag(self.ridge + jitter), reduced)
        d_mu, gain = world.broadcast((d_mu, float(sums[-1] - reduced @ d_mu)))
        return d_mu, -alone - apply(inverses, hessians @ d_mu), gain
