"""The mixed model: a pooled fit μ, plus a shrunk deviation δ_u on each device.

Σ_u c_u·M_u(μ + δ_u) + (ridge/2)·‖slopes of μ‖² + (1/2V)·Σ_u δ_uᵀ D δ_u

D is diagonal, with one strength for the intercept and one for all slopes. With c_u = n_u/N the
minimiser is the posterior mode under independent normal random effects.
"""

from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.kernels.dense import apply, invert
from fedadmm.problem.fits import null_fit
from fedadmm.problem.newton import JITTER, newton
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
        task, p = self.task, self.task.p
        start = start or MixedFit(null_fit(task), np.zeros((task.count, p)))
        stacked = np.append(start.pooled, start.deviations)[None]
        found = newton(self._evaluate, self._newton_step, stacked, tol=tol, steps=_MOST_ROUNDS)
        value = float(self._evaluate(found.theta, found.converged)[0][0])
        return MixedFit(*self._parts(found.theta), value, found.steps, bool(found.converged[0]))

    def _parts(self, stacked: Floats) -> tuple[Floats, Floats]:
        """μ and the own δ_u, which Newton's method sees as one row."""
        parts = stacked.reshape(-1, self.task.p)
        return parts[0], parts[1:]

    def _evaluate(self, stacked: Floats, todo: Flags) -> tuple[Floats, Floats]:
        """The objective, and c_u·∇M_u in the place of each δ_u."""
        mu, delta = self._parts(stacked)
        values, gradients = self.task.risk.evaluate(mu + delta)
        own = self.share @ values + (delta**2 @ self.shrink).sum() / 2
        total = self.task.world.sum(own) + self.ridge @ mu**2 / 2
        return np.array([total]), np.append(0 * mu, self.share[:, None] * gradients)[None]

    def _newton_step(
        self, stacked: Floats, gradients: Floats, todo: Flags
    ) -> tuple[Floats, Floats]:
        """The steps in μ and δ, and their gain. Each device eliminates its own δ_u."""
        world, p = self.task.world, self.task.p
        (mu, delta), gradients = self._parts(stacked), self._parts(gradients)[1]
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
        return np.append(d_mu, -alone - apply(inverses, hessians @ d_mu))[None], np.array([gain])
