"""Random effects: θ_u = μ + x_u, where x is normal with a precision for each coefficient.

Here x is independent between devices, or between clusters. μ has a ridge on its slopes. Each
evaluation sums one p×p matrix and a few vectors over the ranks.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.kernels.dense import apply, invert
from fedadmm.problem.task import Groups
from fedadmm.tuning.evidence.likelihood import Likelihood, log_determinants
from fedadmm.tuning.evidence.variances import Hyperprior, Slope, most_probable

SHARED = -30.0
"""The log variance of a coefficient that does not vary."""
_TYPICAL = np.log(0.25)  # beforehand, devices differ by half of one row's noise
_NEAR = 0.02  # a change of η after which a new expansion would change little
_MOST_EXPANSIONS, _LONGEST_REACH = 30, 4.0


@dataclass(frozen=True, eq=False)
class Beliefs:
    """What is settled before any variance is estimated."""

    ridge: float
    """The prior precision of μ's slopes."""
    pinned: Floats
    """Per column, log variances that the user has decided, and otherwise NaN."""


class Effects:
    """The posterior at the variances that were last evaluated. Every method is collective.

    With `labels`, x is each cluster's, and a device deviates from it with the variances `own`.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        beliefs: Beliefs,
        centre: Floats,
        labels: Ints | None = None,
        own: Floats | None = None,
    ) -> None:
        task = likelihood.task
        self.task, self.beliefs, self.centre, self.labels = task, beliefs, centre, labels
        self.own = np.zeros(task.p) if own is None else own
        self.groups = None if labels is None else Groups(task, labels)
        self.share = np.ones(task.count) if self.groups is None else self.groups.share
        pinned = np.where(self.own > 0, SHARED, beliefs.pinned)
        self.prior = Hyperprior.of(task.slopes, pinned, _TYPICAL, (0.5, 1.0))
        self.z = -np.log(self.prior.design.sum(axis=0))  # to begin with, slopes share one spread
        self.expand(likelihood)

    def expand(self, likelihood: Likelihood) -> None:
        """Take the likelihood's terms around μ: [−gradient, Hessian] of each device or cluster."""
        self.likelihood, self.origin = likelihood, self.centre
        self.seen, self._own_covariances, self._constant = likelihood.integrated(self.own)
        gradients = self.seen.evaluate(self.task.everywhere(self.origin))[1]
        terms = np.concatenate([-gradients[:, :, None], self.seen.hessians], axis=2)
        self.terms = terms if self.groups is None else self.groups.totals(terms)
        self.hessians = np.ascontiguousarray(self.terms[:, :, 1:])

    def fit(self, sweeps: int = 2) -> Self:
        """Estimate the variances, `sweeps` times for a loss that is not quadratic, and the mode."""
        for _ in range(1 if self.task.risk.quadratic else sweeps):
            self.z = most_probable(self.prior, self.evaluate, self.z)
            self.settle()
        return self

    def climb(self) -> Self:
        """Estimate the variances from the present Taylor terms alone."""
        self.z = most_probable(self.prior, self.evaluate, self.z)
        self.evaluate(self.prior.variances(self.z))
        return self

    def settle(self) -> None:
        """Find the mode at the present variances, by Newton's method."""
        reach, before = 1.0, np.inf
        for _ in range(_MOST_EXPANSIONS):
            self.evaluate(self.prior.variances(self.z))
            if self.task.risk.quadratic:
                return
            likelihood, moved = self.likelihood.toward(self.mean(), reach)
            self.expand(likelihood)
            if moved < _NEAR:
                break
            reach, before = min(2 * reach, _LONGEST_REACH) if moved < before else 1.0, moved
        self.evaluate(self.prior.variances(self.z))

    def evaluate(self, variances: Floats) -> Slope:
        world, noise = self.task.world, self.likelihood.noise
        ridge = self.beliefs.ridge * self.task.slopes
        solved = self._solve(variances)
        pull, p = self.pull, self.task.p
        sums = pull[:, None] * world.sum(np.tensordot(self.share, solved, 1))
        schur = (sums[:, 1:] + sums[:, 1:].T) / 2
        root = _inverse_root(schur, ridge + 1e-12 * (np.abs(np.diag(schur)) + noise.information))
        move = root @ (root.T @ (sums[:, 0] - ridge * self.origin))
        self.centre, self.centre_root = self.origin + move, root
        # Column 0 becomes x, and the others what x does under the doubt in μ.
        mixing = np.block([[np.ones((1, 1)), np.zeros((1, p))], [-move[:, None], root]])
        self.effects = (solved.reshape(-1, p + 1) @ mixing).reshape(solved.shape)
        misfit = self.seen.evaluate(self._at_devices(self.centre + self.effects[:, :, 0]))[0].sum()
        own = [np.array([misfit]), self._energies().ravel(), self._traces()]
        misfit, energies, traces = np.split(
            world.sum(np.concatenate(own)), np.cumsum([len(part) for part in own[:2]])
        )
        energies = energies.reshape(2, -1)
        least = misfit[0] + (energies[0].sum() + ridge @ self.centre**2) / 2
        self.scale = 1.0
        if noise.profiled:
            self.scale = max(2 * least / max(noise.observations - p, 1), 1e-200)
            least = max(noise.observations - p, 1) / 2 * np.log(self.scale)
        determinant, freedom, information = self._complexity(traces)
        value = self._constant - least - determinant / 2 + np.linalg.slogdet(root)[1]
        gradient = (energies[0] / self.scale + energies[1] - freedom) / 2
        self.slope = Slope(float(value), self._chained(gradient), information)
        return self.slope

    @property
    def evidence(self) -> float:
        return self.prior.evidence(self.z, self.slope)

    def variances(self) -> Floats:
        """Of each coefficient between devices or clusters, over `scale`."""
        logs = np.minimum(self.prior.variances(self.z)[: self.task.p], 27)
        return np.exp(logs) / self.likelihood.noise.information

    def mean(self) -> Floats:
        """The posterior mode of each own device's coefficients."""
        theta = self._at_devices(self.centre + self.effects[:, :, 0])
        if self.own.any():
            theta -= apply(self._own_covariances, self.likelihood.evaluate(theta)[1])
        return theta

    def inverse_hessians(self) -> Floats:
        """Each own device's or cluster's block of the log-posterior's inverse Hessian."""
        with_centre = self.centre_root - self.effects[:, :, 1:]
        return np.asarray(self.conditional + with_centre @ with_centre.mT)

    def covariances(self, with_centre: bool = True) -> Floats:
        """Each own device's, with the doubt in μ, and in the variances after Kass and Steffey."""
        doubt = self.prior.doubt(self.z, self.slope)[: self.task.p]
        imbalance = self.terms[:, :, 0] - apply(
            self.hessians, self.centre - self.origin + self.effects[:, :, 0]
        )
        with_variances = self.conditional * (imbalance * np.sqrt(doubt))[:, None, :]
        total = self.scale * (self.inverse_hessians() if with_centre else self.conditional)
        total = self._at_devices(total + with_variances @ with_variances.mT)
        if not self.own.any():
            return total
        passed = np.eye(self.task.p) - self._own_covariances @ self.likelihood.hessians
        return np.asarray(passed @ total @ passed.mT + self.scale * self._own_covariances)

    def _solve(self, variances: Floats) -> Floats:
        """Take the variances, and apply the inverse of x's posterior precision to the terms."""
        self.pull = self.likelihood.noise.information * np.exp(-np.minimum(variances, 27))
        self.cavity = np.tile(self.pull, (len(self.terms), 1))
        self.conditional = invert(self.hessians, self.cavity)
        """The covariance of x given μ, over `scale`."""
        return self.conditional @ self.terms

    def _energies(self) -> Floats:
        """This rank's part of xᵀQx for each variance: at the mode, and from the doubt in μ."""
        squares = self.pull[:, None] * np.tensordot(self.share, self.effects**2, 1)
        return np.stack([squares[:, 0], squares[:, 1:].sum(axis=1)])

    def _traces(self) -> Floats:
        """This rank's part of what `_complexity` needs."""
        learnt = np.einsum("ujk,ujk->uj", self.conditional, self.hessians)
        beyond_centre = learnt - self.pull * np.square(self.effects[:, :, 1:]).sum(axis=2)
        determinants = log_determinants(self.hessians, self.cavity)
        return np.asarray(self.share @ np.column_stack([determinants, learnt, beyond_centre**2]))

    def _complexity(self, traces: Floats) -> tuple[float, Floats, Floats]:
        """log det(I + Q⁻¹H), each variance's effective degrees of freedom, and its information."""
        freedom, squares = traces[1:].reshape(2, -1)
        return float(traces[0]), freedom, squares / 2

    def _chained(self, gradient: Floats) -> Floats:
        return gradient

    def _at_devices(self, values: Floats) -> Floats:
        return values if self.groups is None else values[self.groups.of]


def _inverse_root(matrix: Floats, diagonal: Floats) -> Floats:
    """R with R·Rᵀ = (matrix + diag(diagonal))⁻¹, also where rounding leaves it indefinite."""
    unit = (np.abs(np.diag(matrix)) + diagonal) ** -0.5
    scaled = (matrix + np.diag(diagonal)) * np.outer(unit, unit)
    values, vectors = np.linalg.eigh(scaled)
    return np.asarray(unit[:, None] * (vectors * np.maximum(values, 1e-13) ** -0.5) @ vectors.T)
