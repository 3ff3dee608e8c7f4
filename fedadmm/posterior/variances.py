"""The prior's variances by restricted maximum likelihood, and what they cost. All is collective.

A variance enters as t = log(1 + variance/unit), where the unit is a device's sampling variance. In
t the likelihood is about equally curved everywhere, and 0 is an ordinary point.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.posterior import constants
from fedadmm.posterior.gaussian import Posterior, Prior, evaluate

_WIDEST = 25.0  # in t; beyond it, rounding errors would outweigh the prior
_SLOPE, _STEP = 0.1, 0.01  # the climb ends within so many standard errors, and so much in t
_PROMISES = 2  # far from its peak, the likelihood rises for longer than a parabola does
Point = tuple[Posterior, float, Floats]
"""A posterior, with the value that is to be maximised and its gradient."""
Evaluation = Callable[[Floats, Posterior], Point]
"""At these parameters, from a posterior that is near."""


class Unknowns(NamedTuple):
    """For the own variances, and then for the shared departures' parameters."""

    estimated: Flags
    units: Floats
    limits: tuple[Floats | float, Floats | float] = 0.0, _WIDEST
    """The lowest t, and the highest."""


class Ties:
    """Estimated variances in `groups`, each of which has one t."""

    def __init__(self, unknowns: Unknowns, keys: Ints) -> None:
        self.estimated, size = unknowns.estimated, len(keys)
        _, self.first, self.groups = np.unique(keys[self.estimated], True, True)
        self.units = unknowns.units[self.estimated]
        self.limits = [self.one(np.broadcast_to(t, size)) for t in unknowns.limits]

    @classmethod
    def families(cls, unknowns: Unknowns, slopes: Flags) -> "Ties":
        """In each layer of the prior, the slopes have one, and the intercepts another."""
        layer, column = np.divmod(np.arange(len(unknowns.estimated)), len(slopes))
        return cls(unknowns, 2 * layer + slopes[column])

    def one(self, values: NDArray[Any]) -> NDArray[Any]:
        """The entry of each group's first member."""
        return values[self.estimated][self.first]

    def sums(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.groups, values[self.estimated]), np.float64)

    def t(self, prior: Prior) -> Floats:
        each = np.log1p(prior.parameters[self.estimated] / self.units)
        return np.bincount(self.groups, each) / np.bincount(self.groups)

    def prior(self, fit: Posterior, t: Floats) -> Prior:
        values = fit.prior.parameters
        values[self.estimated] = self.units * np.expm1(t)[self.groups]
        return fit.with_parameters(values)

    def derivatives(self, fit: Posterior) -> tuple[Floats, Floats]:
        """The log-likelihood's gradient in t, and Fisher's information."""
        (squares, traces, _), change = fit.slopes(self.estimated), fit.prior.parameters
        change[self.estimated] += self.units
        gradient = self.sums(change * (squares / fit.scale - traces) / 2)
        return gradient, self.information(fit, change)

    def information(self, fit: Posterior, changes: Floats) -> Floats:
        """About each group, whose members make these `changes`. Alike columns tell it twice."""
        own = np.flatnonzero(self.estimated[: len(fit.prior.own)])
        groups, each = self.groups[: len(own)], changes * fit.slopes(self.estimated).information
        if (together := (groups[:, None] == groups) & (own[:, None] != own)).any():
            each[own] += (together * fit.overlaps[own][:, own]) @ changes[own] / 2
        return self.sums(changes * each)

    def scored(self, fit: Posterior, share: float = 1.0) -> Prior:
        """After this `share` of a step of Fisher's scoring, which is exact in a balanced design."""
        gradient, information = self.derivatives(fit)
        t = self.t(fit.prior) + share * np.log(np.maximum(1 + gradient / (information + 0.1), 0.02))
        return self.prior(fit, np.clip(t, *self.limits))


def estimate(
    fit: Posterior, unknowns: Unknowns, rough: bool = False, rival: float = -np.inf
) -> Posterior:
    """The slopes share one variance, unless it is more probable that only some of them vary.

    Each family of variances, and each single slope's, may also be 0. A `rough` estimate does not
    try single slopes. One that has no hope of reaching the `rival` evidence is given up.
    """
    task, estimated = fit.likelihood.task, unknowns.estimated
    if not estimated.any():
        return fit
    ties, layer = Ties.families(unknowns, task.slopes), np.arange(len(estimated)) // task.p
    fit, chances = _priced(_climbed(fit, ties, rival), ties, np.full(len(layer), 0.5))
    slopes = estimated & np.resize(task.slopes, len(layer)) & (layer < 2)
    if rough or not slopes.any() or _hopeless(fit, Ties(unknowns, np.arange(len(layer))), rival):
        return fit
    if _unequal(fit, slopes):
        keys = 2 * layer + np.resize(task.slopes, len(layer))
        ties = Ties(unknowns, np.where(slopes, -1 - np.arange(len(layer)), keys))
        # Beforehand about one slope varies, however many there are.
        single = _priced(_climbed(fit, ties), ties, np.where(slopes, 1 / (1 + slopes.sum()), 0.5))
        fit, chances = max((fit, chances), single, key=lambda one: one[0].evidence)
    # A slope's variance counts by the probability that it is not 0.
    values = fit.prior.parameters
    if not (values * (1 - chances) > _STEP * values)[slopes].any():
        return fit
    found = evaluate(fit.likelihood, fit.with_parameters(values * np.where(slopes, chances, 1)))
    return replace(found, price=found.log_likelihood - fit.evidence, failures=fit.failures)


def _unequal(fit: Posterior, slopes: Flags) -> bool:
    """Whether a score test finds any sign that these slopes' variances are not all one."""
    squares, traces, information = (part[slopes] for part in fit.slopes(slopes))
    roots, count = np.sqrt(information + 1e-300), slopes.sum()
    z = (squares / fit.scale - traces) / 2 / roots
    z = np.maximum(z, -fit.prior.parameters[slopes] * roots)  # no variance can fall below 0
    return bool(count > 1 and max(z @ z / count, z.max() ** 2 / 2 / np.log(count)) > 1.5)


def correlated(fit: Posterior, estimated: Flags, rival: float = -np.inf) -> Posterior:
    """With correlations among the own departures that vary, if they earn their number.

    They are not sought if even twice what they promise would leave the `rival` evidence far ahead.
    """
    world, prior = fit.likelihood.task.world, fit.prior
    among = np.flatnonzero(estimated & (prior.own > 0))
    if not 2 <= len(among) <= constants.MOST_CORRELATED:
        return fit
    block, lower = np.ix_(among, among), np.tril_indices(len(among))
    deviations, diagonal = np.sqrt(prior.own[among]), lower[0] == lower[1]
    # Each correlation costs what Schwarz's criterion asks.
    cost = (~diagonal).sum() * np.log1p(fit.likelihood.task.filled) / 2
    shape = 2 * (constants.LKJ_SHAPE - 1)

    forces = fit.forces[prior.regular][:, among]
    products = world.sum(forces.T @ forces)
    promise = np.log(np.diag(products) + 1e-300).sum() - np.linalg.slogdet(products)[1]
    if fit.evidence + fit.likelihood.task.filled * promise < rival - constants.HOPELESS:
        return fit

    def gradient(at: Posterior) -> Floats:
        """Twice that in the covariance matrix, scaled as the first deviations are."""
        forces, loadings = at.forces[prior.regular], at.loadings[prior.regular]
        own = forces.T @ forces / at.scale + np.tensordot(loadings, loadings, ([0, 2], [0, 2]))
        own -= at.precisions[prior.regular].sum(axis=0)
        return np.asarray(world.sum(own[block]) * np.outer(deviations, deviations))

    shrinkage = np.einsum("ujj->uj", fit.precisions[prior.regular])[:, among] * deviations**2
    information = world.sum(shrinkage.T @ shrinkage)[lower] * (1 + diagonal) + 1
    slopes = gradient(fit)[lower]
    if (slopes**2 / information) @ ~diagonal < cost / 2:  # it understates the gain
        return fit

    def at(entries: Floats, near: Posterior) -> Point:
        root, own, correlation = np.eye(len(among)), prior.own.copy(), np.eye(len(prior.own))
        root[lower] = entries
        lengths = np.linalg.norm(root, axis=1)
        own[among], correlation[block] = (deviations * lengths) ** 2, root / lengths[:, None]
        found = evaluate(fit.likelihood, replace(prior, own=own, correlation=correlation))
        value = found.log_likelihood + shape * np.log(np.diag(root) / lengths).sum()
        slope = shape * (np.diag(1 / np.diag(root)) - root / lengths[:, None] ** 2)
        return found, value, (gradient(found) @ root + slope)[lower]

    limits = [np.where(diagonal, 1e-3, -1e3), np.full(len(diagonal), 1e3)]
    first = fit, fit.log_likelihood, slopes
    found = _maximised(at, diagonal * 1.0, first, information, limits)
    # Rows without noise can drive the search toward a singular matrix, which it never reaches.
    if found.failures or found.log_likelihood - cost <= fit.log_likelihood:
        return fit
    return replace(found, price=fit.price + cost, failures=fit.failures)


def ridge_of(fit: Posterior, slopes: Flags, ridge: float) -> float:
    """The precision of β's `slopes` about 0, where `fit` was made with `ridge`.

    Wood and Fasiolo, A generalized Fellner–Schall method, 2017.
    """
    task, root = fit.likelihood.task, fit.beta_root[slopes]
    variances, axes = np.linalg.eigh(root @ root.T)
    # Along these axes, what the rows alone say.
    precisions, scores = np.maximum(1 / variances - ridge, 0), fit.beta[slopes] @ axes / variances
    most = 100 * fit.likelihood.rows * float(np.mean(1 / fit.prior.units[task.slopes]))
    for _ in range(20):
        freedom = max((precisions / (precisions + ridge)).sum() - constants.UNSHRUNK, 1e-3)
        size = np.square(scores / (precisions + ridge)).sum() / fit.scale
        ridge = min(float(np.sqrt(ridge * freedom / (size + 1e-300))), most)
    return ridge


def _hopeless(fit: Posterior, ties: Ties, rival: float) -> bool:
    """Whether even several times what a Newton step promises would leave the `rival` far ahead."""
    if fit.log_likelihood > rival - constants.HOPELESS:
        return False
    (gradient, information), t = ties.derivatives(fit), ties.t(fit.prior)
    step = np.clip(t + gradient / (information + 0.25), *ties.limits) - t
    return bool(fit.log_likelihood + _PROMISES * gradient @ step < rival - constants.HOPELESS)


def _climbed(fit: Posterior, ties: Ties, rival: float = -np.inf) -> Posterior:
    """Steps of Fisher's scoring find the start of the climb, and often its end."""
    for _ in range(2):
        fit = evaluate(fit.likelihood, ties.scored(fit))
        if _hopeless(fit, ties, rival):
            return fit

    def at(t: Floats, near: Posterior) -> Point:
        found = evaluate(fit.likelihood, ties.prior(near, t))
        return found, found.log_likelihood, ties.derivatives(found)[0]

    gradient, information = ties.derivatives(fit)
    first = fit, fit.log_likelihood, gradient
    return _maximised(at, ties.t(fit.prior), first, information + 0.25, ties.limits)


def _maximised(
    at: Evaluation, start: Floats, first: Point, information: Floats, limits: list[Floats]
) -> Posterior:
    """By SciPy's L-BFGS-B on the root, in standard errors. The other ranks evaluate with it."""
    world, errors = first[0].likelihood.task.world, information**-0.5
    enough = _SLOPE + _STEP * np.sqrt(information.max())
    best, place, (lowest, highest) = first, start / errors, limits

    def tried(x: Floats) -> tuple[float, Floats]:
        nonlocal best, place
        known = np.array_equal(x, place)
        point = best if known else at(np.clip(x * errors, lowest, highest), best[0])
        if point[1] > best[1]:
            best, place = point, x.copy()
        return -point[1], -point[2] * errors

    def left() -> float:
        """What a further step could gain, in standard errors."""
        reached = np.clip(place + best[2] * errors, lowest / errors, highest / errors)
        return float(np.abs(reached - place).max())

    if left() < enough:
        return best[0]
    if world.is_root:
        from scipy.optimize import fmin_l_bfgs_b

        bounds = list(zip(lowest / errors, highest / errors, strict=True))
        settings: dict[str, Any] = {"bounds": bounds, "pgtol": enough, "maxfun": 100, "maxls": 6}
        fmin_l_bfgs_b(lambda x: tried(world.broadcast(x)), place.copy(), **settings)
        world.broadcast(None)
    else:
        asked: Floats | None
        while (asked := world.broadcast(None)) is not None:
            tried(asked)
    if not left() < 15 * enough:  # the field's gradient is approximate, and never quite 0
        return replace(best[0], failures=(*best[0].failures, "the variances"))
    return best[0]


def _priced(fit: Posterior, ties: Ties, chances: Floats) -> tuple[Posterior, Floats]:
    """With the price of its variances; and the probability that each is not 0.

    A group varies with its `chances`. Determinants, and the width of the likelihood's peak, are
    those of a balanced design that has the same shrinkage and the same degrees of freedom.
    """
    size = len(chances)
    values = fit.prior.parameters + 1e-12 * np.resize(fit.prior.units, size)
    fitted = ties.sums(values * fit.slopes(ties.estimated).traces)
    squares = 2 * ties.information(fit, values)
    shrinkage = np.clip(squares / np.maximum(fitted, 1e-300), 0, 1 - 1e-12)
    freedom = fitted**2 / np.maximum(squares, 1e-300)
    explained = ties.sums(np.resize(_explained(fit), size))
    gains = np.maximum(explained + fitted + freedom * np.log1p(-shrinkage), 0) / 2
    varying = np.log(ties.one(chances)) - np.log1p(freedom) / 2
    either = np.logaddexp(np.log1p(-ties.one(chances)) - gains, varying)
    variance = ties.one(np.arange(size)) < 2 * len(fit.prior.own)  # and not the range of a field
    found = np.zeros(size)
    found[ties.estimated] = np.exp(varying - either)[ties.groups]
    return replace(fit, price=-either[variance].sum() - _case_mix_odds(fit)), found


def _explained(fit: Posterior) -> Floats:
    """For each coefficient, the χ² of the differences between devices that the fit has kept."""
    information = np.einsum("ujj->uj", fit.likelihood.hessians) * fit.prior.regular[:, None]
    gaps = fit.mean - fit.beta[: len(fit.prior.own)]
    sums = fit.likelihood.task.world.sum([(information * gaps**k).sum(axis=0) for k in range(3)])
    return np.asarray((sums[2] - sums[1] ** 2 / (sums[0] + 1e-300)) / fit.scale)


def _case_mix_odds(fit: Posterior) -> float:
    """What the evidence gains if γ is as likely as not to be 0, by Savage and Dickey's ratio."""
    if (p := len(fit.prior.own)) == len(fit.beta):
        return 0.0
    narrowing = np.linalg.slogdet(fit.beta_root[p:] @ fit.beta_root[p:].T @ fit.prior.ridge[p:, p:])
    without = -(narrowing[1] + fit.case_mix_test()[0]) / 2
    return float(np.logaddexp(0, without) - np.log(2))
