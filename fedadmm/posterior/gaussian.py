"""The posterior of all coefficients under given variances. `evaluate` is pure, and collective.

    θ_u = μ + (the effect of the device's case mix) + s_u + d_u

d_u is the device's own normal departure. s_u is one that it shares: with its cluster, or smoothly
with its neighbours. The three are integrated out in turn, first d, then s, then β = (μ, γ).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.kernels.dense import invert, pivots
from fedadmm.posterior.likelihood import Likelihood
from fedadmm.problem.task import Groups


class Slopes(NamedTuple):
    """For each variance, the log-likelihood has the gradient (squares/scale − traces)/2."""

    squares: Floats
    traces: Floats
    information: Floats


class Integral(NamedTuple):
    """The shared departures s, given β."""

    solved: Floats
    """At each own device, their posterior covariance times the `terms`."""
    covariances: Floats
    explained: Floats
    """This rank's part of the sum over devices of `terms`ᵀ·`solved`."""
    log_determinant: float
    """This rank's part of log det(I + prior covariance × information)."""
    slopes: Callable[[Floats], Slopes]
    """This rank's part, for a matrix whose columns mix the terms into the mean and its errors."""
    converged: bool = True


class Departures(NamedTuple):
    """Normal ones in some of the `columns`, each given the information of its device or cluster."""

    columns: Ints
    covariances: Floats
    log_determinants: Floats
    """log det(I + prior covariance × information)."""

    @classmethod
    def of(cls, hessians: Floats, variances: Floats, correlation: Floats | None = None) -> Self:
        """`variances` has one row for all, or one for each."""
        columns = np.flatnonzero(variances.any(axis=0))
        roots = np.sqrt(variances[:, columns])
        scales = roots[:, :, None] * roots[:, None, :]
        inside = hessians.take(columns, axis=1).take(columns, axis=2) * scales
        if not inside.size:
            return cls(columns, inside, np.zeros(len(inside)))
        if correlation is not None:
            correlation = correlation[np.ix_(columns, columns)]
            inside = correlation.T @ inside @ correlation
        inverses = invert(inside, 1 + 1e-13 * np.einsum("ujj->uj", inside))
        inverses = inverses if correlation is None else correlation @ inverses @ correlation.T
        return cls(columns, inverses * scales, log_determinants(inside))

    def padded(self, p: int) -> Floats:
        covariances = np.zeros((len(self.covariances), p, p))
        covariances[:, self.columns[:, None], self.columns] = self.covariances
        return covariances


@dataclass(frozen=True, eq=False)
class Shared(ABC):
    """The prior of s."""

    variances: Floats
    """One for each coefficient, and then any other parameters."""

    def with_variances(self, variances: Floats, like: Integral | None = None) -> Self:
        """An earlier integral that is `like` the next may save time, and changes no result."""
        return replace(self, variances=variances)

    @abstractmethod
    def integrate(self, terms: Floats) -> Integral:
        """`terms` has each own device's −gradient, and then its information times [I, case mix]."""


@dataclass(frozen=True, eq=False)
class Prior:
    """Variances are in units of the posterior's `scale`."""

    units: Floats
    """(p,): the variance that one typical row leaves a coefficient."""
    own: Floats
    """(p,): the variances of d."""
    ridge: Floats
    """The precision of β about 0."""
    case_mix: Floats
    """(own devices, p, length of γ)."""
    apart: Floats
    """(own devices, p): for a device that is fitted apart, its variances. 0 for all others."""
    correlation: Floats | None = None
    """A root of the correlation matrix of d."""
    shared: Shared | None = None

    @property
    def root(self) -> Floats:
        """Of the covariance of d."""
        root = np.diag(np.sqrt(self.own))
        return root if self.correlation is None else root @ self.correlation

    @property
    def variances(self) -> Floats:
        """Of d + s."""
        return self.own + (self.shared.variances[: len(self.own)] if self.shared else 0)

    @property
    def parameters(self) -> Floats:
        """A copy of the own variances, and then of the shared departures' parameters."""
        return np.append(self.own, self.shared.variances if self.shared else [])

    @property
    def clusters(self) -> Ints | None:
        """The labels of all devices, if s is that of clusters of whole models."""
        return self.shared.labels if isinstance(self.shared, Clusters) else None

    @cached_property
    def regular(self) -> Flags:
        return np.asarray(~self.apart.any(axis=1))

    def without_case_mix(self) -> "Prior":
        p = len(self.own)
        return replace(self, ridge=self.ridge[:p, :p], case_mix=self.case_mix[:, :, :0])


@dataclass(frozen=True, eq=False)
class Posterior:
    likelihood: Likelihood
    prior: Prior
    mean: Floats
    """Of each own device's coefficients."""
    beta: Floats
    beta_root: Floats
    """Of the covariance of β, over `scale`."""
    scale: float
    log_likelihood: float
    """With all coefficients integrated out, as in REML."""
    forces: Floats
    """Per own device, minus the likelihood's gradient at the mean, which the prior balances."""
    terms: Floats
    """Those of `Shared.integrate`, from which each device's own departure is integrated out."""
    own: Departures
    integral: Integral | None
    shared_slopes: Floats
    """The `Slopes` in the shared departures' parameters."""
    failures: tuple[str, ...] = ()
    """The iterations that did not converge."""
    price: float = 0.0
    """In log-probability, of the variances that were estimated and of any partition."""

    @property
    def evidence(self) -> float:
        return self.log_likelihood - self.price

    @property
    def wide(self) -> Flags:
        """The coefficients that differ by more than a typical device's sampling error."""
        rows = self.likelihood.rows / self.likelihood.task.filled
        return np.asarray(self.prior.variances * rows > self.prior.units)

    def with_parameters(self, values: Floats) -> Prior:
        """A prior like this one's, from which an iterative integral starts where this one ended."""
        p, shared = len(self.prior.own), self.prior.shared
        shared = shared.with_variances(values[p:], self.integral) if shared else None
        return replace(self.prior, own=values[:p], shared=shared)

    def warm(self) -> Prior:
        return self.with_parameters(self.prior.parameters)

    @property
    def reduced(self) -> Floats:
        """Each device's information with its own departure integrated out."""
        return self.terms[:, :, 1 : len(self.prior.own) + 1]

    @property
    def loadings(self) -> Floats:
        """How the forces move with the errors of β."""
        terms = self.terms[:, :, 1:]
        if self.integral:
            terms = terms - self.reduced @ self.integral.solved[:, :, 1:]
        return np.asarray(terms @ self.beta_root)

    def slopes(self, wanted: Flags) -> Slopes:
        """In the prior's `parameters`. Those that are not `wanted` may be 0. Collective."""
        p = len(self.prior.own)
        own = self._own_slopes if wanted[:p].any() else np.zeros((3, p))
        return Slopes(*np.hstack([own, self.shared_slopes]))

    @cached_property
    def _own_slopes(self) -> Floats:
        own = _slopes(self.prior.regular.astype(float), self.forces, self.loadings, self.precisions)
        return self.likelihood.task.world.sum(own)

    @cached_property
    def precisions(self) -> Floats:
        """The covariance of each device's force before its rows are seen, given β."""
        if self.integral is None:
            return self.reduced
        return np.asarray(self.reduced - self.reduced @ self.integral.covariances @ self.reduced)

    @cached_property
    def overlaps(self) -> Floats:
        """Twice Fisher's information about each pair of own variances. Collective."""
        return self.likelihood.task.world.sum(np.square(self.precisions[self.prior.regular]).sum(0))

    @cached_property
    def own_covariances(self) -> Floats:
        """Of each device's own departure, given all else, over `scale`."""
        return self.own.padded(len(self.prior.own))

    def case_mix_test(self) -> tuple[float, float]:
        """Wald's χ² for γ = 0, and its effective degrees of freedom."""
        p = len(self.prior.own)
        covariance, gamma = self.beta_root[p:] @ self.beta_root[p:].T, self.beta[p:]
        freedom = len(gamma) - np.trace(covariance @ self.prior.ridge[p:, p:])
        return float(gamma @ np.linalg.solve(covariance, gamma) / self.scale), float(freedom)

    def covariances(self, given_beta: bool = False) -> Floats:
        """Of each own device's coefficients."""
        prior, p, integral = self.prior, len(self.prior.own), self.integral
        if given_beta and not integral:
            return self.scale * self.own_covariances
        others = integral.covariances if integral else np.zeros((1, p, p))
        if not given_beta:
            errors = self.beta_root[:p] + prior.case_mix @ self.beta_root[p:]
            errors -= integral.solved[:, :, 1:] @ self.beta_root if integral else 0
            others = others + errors @ errors.mT
        if len(self.own.columns):
            left = np.eye(p) - self.own_covariances @ self.likelihood.hessians
            others = self.own_covariances + left @ others @ left.mT
        return np.asarray(self.scale * others)


def evaluate(likelihood: Likelihood, prior: Prior) -> Posterior:
    task, hessians = likelihood.task, likelihood.hessians
    world, p, mix = task.world, task.p, prior.case_mix
    origin, gradients = np.zeros(len(prior.ridge)), likelihood.at_origin[1]
    origin[:p] = likelihood.origin
    terms = np.concatenate([-gradients[:, :, None], hessians, hessians @ mix], axis=2)

    variances = prior.own[None]
    if not prior.regular.all():
        variances = np.where(prior.regular[:, None], prior.own, prior.apart)
    own = Departures.of(hessians, variances, prior.correlation)
    solved = own.covariances @ terms.take(own.columns, axis=1)
    if len(own.columns):
        terms -= hessians.take(own.columns, axis=2) @ solved
    flat, determinant = terms.reshape(-1, terms.shape[2]), own.log_determinants.sum()
    sums = np.concatenate([terms.sum(axis=0), mix.reshape(len(flat), mix.shape[2]).T @ flat])
    if integral := prior.shared.integrate(terms) if prior.shared else None:
        sums -= integral.explained[1:]
        determinant += integral.log_determinant

    sums = world.sum(sums)
    root, beta_determinant = _covariance_root(sums[:, 1:] + prior.ridge)
    move = root @ (root.T @ (sums[:, 0] - prior.ridge @ origin))
    beta, mixing = origin + move, np.eye(len(move) + 1)
    mixing[1:, 0], mixing[1:, 1:] = -move, root

    mean, departures = beta[:p] + mix @ beta[p:], solved @ mixing[:, 0]
    forces, slopes = (flat @ mixing[:, 0]).reshape(mean.shape), np.zeros((3, 0))
    if integral:
        shared, slopes = integral.solved @ mixing[:, 0], np.array(integral.slopes(mixing))
        mean += shared
        departures -= np.einsum("ukj,uj->uk", solved[:, :, 1 : p + 1], shared)
        forces -= np.einsum("ukj,uj->uk", terms[:, :, 1 : p + 1], shared)
    mean[:, own.columns] += departures

    misfit = 2 * likelihood.evaluate(mean)[0].sum() + np.vdot(departures, forces[:, own.columns])
    total = world.sum(np.append([misfit, determinant], slopes))
    (misfit, determinant), slopes = total[:2], total[2:].reshape(3, -1)
    misfit += beta @ prior.ridge @ beta
    if prior.shared:
        misfit += prior.shared.variances[:p] @ slopes[0, :p]
    scale = 1.0
    if likelihood.profiled:
        observations = likelihood.rows * (p if task.model.vector_target else 1)
        freedom = max(observations - np.count_nonzero(np.diag(prior.ridge) == 0), 1)
        scale = max((misfit + likelihood.noise.residual_freedom) / freedom, 1e-200)
        misfit = freedom * np.log(scale)
    determinant += beta_determinant - np.log(np.diag(prior.ridge)[p:]).sum()
    return Posterior(
        likelihood,
        prior,
        mean,
        beta,
        root,
        float(scale),
        float(-(misfit + determinant) / 2),
        forces,
        terms,
        own,
        integral,
        slopes,
        () if integral is None or integral.converged else ("the smooth field",),
    )


@dataclass(frozen=True, eq=False)
class Clusters(Shared):
    """Departures that are equal within each cluster, and independent between them."""

    labels: Ints
    """Of all devices."""
    groups: Groups

    def integrate(self, terms: Floats) -> Integral:
        groups, p, totals = self.groups, len(self.variances), self.groups.totals(terms)
        hessians = np.ascontiguousarray(totals[:, :, 1 : p + 1])
        departures = Departures.of(hessians, self.variances[None])
        covariances = departures.padded(p)
        solved = covariances @ totals

        def slopes(mixing: Floats) -> Slopes:
            left = totals - hessians @ solved
            mixed = left @ mixing
            return _slopes(groups.share, mixed[:, :, 0], mixed[:, :, 1:], left[:, :, 1 : p + 1])

        determinant = float(groups.share @ departures.log_determinants)
        explained = np.tensordot(totals * groups.share[:, None, None], solved, ([0, 1], [0, 1]))
        return Integral(solved[groups.of], covariances[groups.of], explained, determinant, slopes)


def log_determinants(matrices: Floats) -> Floats:
    """log det(I + A_u) for each positive semidefinite A_u."""
    shifted = matrices.copy()
    diagonal = np.einsum("ujj->uj", shifted)
    diagonal += 1 + 1e-13 * diagonal
    return np.asarray(np.log(pivots(shifted, 1.0)).sum(axis=1))


def _slopes(weights: Floats, forces: Floats, loadings: Floats, precisions: Floats) -> Slopes:
    """Of devices or clusters, whose parts are as in a `Posterior`."""
    traces = np.einsum("ujj->uj", precisions) - np.einsum("ujk,ujk->uj", loadings, loadings)
    return Slopes(weights @ forces**2, weights @ traces, weights @ traces**2 / 2)


def _covariance_root(precision: Floats) -> tuple[Floats, float]:
    """With the precision's log-determinant, also where rounding leaves it indefinite."""
    unit = np.maximum(np.abs(np.diag(precision)), 1e-300) ** -0.5
    values, vectors = np.linalg.eigh((precision + precision.T) / 2 * np.outer(unit, unit))
    values = np.maximum(values, 1e-13)
    root = unit[:, None] * (vectors * values**-0.5) @ vectors.T
    return root, float(np.log(values).sum() - 2 * np.log(unit).sum())
