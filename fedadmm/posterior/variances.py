"""The prior's variances by restricted maximum likelihood, and what they cost. All is collective.

A variance enters as t = log(1 + variance/unit), where the unit is a device's sampling variance. In
t the likelihood is about equally curved everywhere, and 0 is an ordinary point.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.kernels.sparse import group_sums
from fedadmm.posterior import constants
from fedadmm.posterior.gaussian import Posterior, Prior, evaluate
from fedadmm.posterior.likelihood import Likelihood

_WIDEST = 25.0  # in t; beyond it, rounding errors would outweigh the prior
_SLOPE, _STEP = 0.1, 0.01  # the climb ends within so many standard errors, and so much in t
Point = tuple[Posterior, float, Floats]
"""A posterior, with the value that is to be maximised and its gradient."""


class Unknowns(NamedTuple):
    """For the own variances, and then for the shared departures' parameters."""

    estimated: Flags
    units: Floats
    lowest: Floats | float = 0.0
    highest: Floats | float = _WIDEST
    """The limits of t."""


def estimate(
    likelihood: Likelihood, prior: Prior, unknowns: Unknowns, rough: bool = False
) -> Posterior:
    """The slopes share one variance, unless it is more probable that only some of them vary.

    Each family of variances, and each single slope's, may also be 0. A `rough` estimate does not
    try single slopes.
    """
    task, estimated = likelihood.task, unknowns.estimated
    slope, layer = np.resize(task.slopes, len(estimated)), np.arange(len(estimated)) // task.p
    families = _numbered(2 * layer + slope, estimated)
    fit, chances = _priced(_climbed(likelihood, prior, unknowns, families, 2), families, 0.5)
    slopes = estimated & slope & (layer < 2)
    if rough or not slopes.any():
        return fit
    if _unequal(fit, slopes):
        groups = _numbered(np.where(slopes, -1 - np.arange(len(layer)), families), estimated)
        # Beforehand about one slope varies, however many there are.
        odds = np.where(slopes, 1 / (1 + slopes.sum()), 0.5)
        single = _priced(_climbed(likelihood, fit.prior, unknowns, groups, 1), groups, odds)
        fit, chances = max((fit, chances), single, key=lambda one: one[0].evidence)
    # A slope's variance counts by the probability that it is not 0.
    values = _values(fit.prior) * np.where(slopes, chances, 1)
    found = evaluate(likelihood, _with_values(fit.prior, values, fit))
    return replace(found, price=found.log_likelihood - fit.evidence, failures=fit.failures)


def _unequal(fit: Posterior, slopes: Flags) -> bool:
    """Whether a score test finds any sign that these slopes' variances are not all one."""
    squares, traces, information = (part[slopes] for part in fit.slopes)
    roots, count = np.sqrt(information + 1e-300), slopes.sum()
    z = np.maximum((squares / fit.scale - traces) / 2 / roots, -_values(fit.prior)[slopes] * roots)
    return bool(count > 1 and (z @ z > 2 * (count - 1) or z.max() ** 2 > 2 * np.log(count) + 4))


def correlated(fit: Posterior, estimated: Flags) -> Posterior:
    """With correlations among the own departures that vary, if they earn their number."""
    world, prior = fit.likelihood.task.world, fit.prior
    among = np.flatnonzero(estimated & (prior.own > 0))
    if not 2 <= len(among) <= constants.MOST_CORRELATED:
        return fit
    block, lower = np.ix_(among, among), np.tril_indices(len(among))
    deviations, diagonal = np.sqrt(prior.own[among]), lower[0] == lower[1]
    # Each correlation costs what Schwarz's criterion asks.
    cost = (~diagonal).sum() * np.log1p(fit.likelihood.task.filled) / 2
    shape = 2 * (constants.LKJ_SHAPE - 1)

    def gradient(at: Posterior) -> Floats:
        """Twice that in the covariance matrix, scaled as the first deviations are."""
        forces, loadings = at.forces[prior.regular], at.loadings[prior.regular]
        own = forces.T @ forces / at.scale + np.tensordot(loadings, loadings, ([0, 2], [0, 2]))
        own -= at.precisions[prior.regular].sum(axis=0)
        return np.asarray(world.sum(own[block]) * np.outer(deviations, deviations))

    shrinkage = np.einsum("ujj->uj", fit.precisions[prior.regular])[:, among] * deviations**2
    information = world.sum(shrinkage.T @ shrinkage)[lower] * (1 + diagonal) + 1
    if (gradient(fit)[lower] ** 2 / information) @ ~diagonal < cost / 2:  # it understates the gain
        return fit

    def at(entries: Floats) -> Point:
        root, own, correlation = (
            np.zeros((len(among),) * 2),
            prior.own.copy(),
            np.eye(len(prior.own)),
        )
        root[lower] = entries
        lengths = np.linalg.norm(root, axis=1)
        own[among], correlation[block] = (deviations * lengths) ** 2, root / lengths[:, None]
        found = evaluate(fit.likelihood, replace(prior, own=own, correlation=correlation))
        value = found.log_likelihood + shape * np.log(np.diag(root) / lengths).sum()
        slope = shape * (np.diag(1 / np.diag(root)) - root / lengths[:, None] ** 2)
        return found, value, (gradient(found) @ root + slope)[lower]

    limits = np.where(diagonal, 1e-3, -1e3), np.full(len(diagonal), 1e3)
    found = _maximised(fit.likelihood, at, diagonal * 1.0, information, *limits)
    # Rows without noise can drive the search toward a singular matrix, which it never reaches.
    if found.failures or found.log_likelihood - cost <= fit.log_likelihood:
        return fit
    return replace(found, price=fit.price + cost, failures=fit.failures)


def ridge_of(fit: Posterior, slopes: Flags, ridge: float) -> float:
    """The precision of β's `slopes` about 0, where `fit` was made with `ridge`.

    Wood and Fasiolo, A generalized Fellner–Schall method, 2017.
    """
    task, root = fit.likelihood.task, np.linalg.inv(fit.beta_root)
    precision, before = root.T @ root, ridge
    score, row = precision @ fit.beta, float(np.mean(1 / fit.prior.units[task.slopes]))
    most = 100 * fit.likelihood.rows * row
    for _ in range(20):
        covariance = np.linalg.inv(
            precision + np.diag(max(ridge - before, -0.999 * before) * slopes)
        )
        freedom = max(slopes @ (1 - ridge * np.diag(covariance)) - constants.UNSHRUNK, 1e-3)
        size = slopes @ (covariance @ score) ** 2 / fit.scale
        ridge = min(float(np.sqrt(ridge * freedom / (size + 1e-300))), most)
    return float(ridge)


def _climbed(
    likelihood: Likelihood, prior: Prior, unknowns: Unknowns, groups: Ints, scoring: int
) -> Posterior:
    """The variances of one group have one t. Fisher's `scoring` steps find a start."""
    fit, (estimated, units, lowest, highest) = evaluate(likelihood, prior), unknowns
    if not estimated.any():
        return fit
    units, members, values = units[estimated], groups[estimated], _values(prior)
    one = np.unique(members, return_index=True)[1]
    lowest, highest = (np.broadcast_to(t, len(groups))[estimated][one] for t in (lowest, highest))

    def at(t: Floats) -> Point:
        nonlocal fit
        values[estimated] = units * np.expm1(t)[members]
        fit = evaluate(likelihood, _with_values(prior, values.copy(), fit))
        return fit, fit.log_likelihood, derivatives(fit)[0]

    def derivatives(fit: Posterior) -> tuple[Floats, Floats]:
        squares, traces, information = (part[estimated] for part in fit.slopes)
        change = values[estimated] + units
        gradient = change * (squares / fit.scale - traces) / 2
        gradient, information = group_sums(
            len(one), members, np.c_[gradient, change**2 * information]
        ).T
        return gradient, information

    t = np.bincount(members, np.log1p(values[estimated] / units)) / np.bincount(members)
    for _ in range(scoring):
        gradient, information = derivatives(fit)
        t = np.clip(
            t + np.log(np.maximum(1 + gradient / (information + 0.1), 0.02)), lowest, highest
        )
        at(t)
    return _maximised(likelihood, at, t, derivatives(fit)[1] + 0.25, lowest, highest)


def _maximised(
    likelihood: Likelihood,
    at: Callable[[Floats], Point],
    start: Floats,
    information: Floats,
    lowest: Floats,
    highest: Floats,
) -> Posterior:
    """By SciPy's L-BFGS-B on the root, in standard errors. The other ranks evaluate with it."""
    world, errors = likelihood.task.world, information**-0.5
    enough = _SLOPE + _STEP * np.sqrt(information.max())
    best: list[tuple[Point, Floats]] = []

    def tried(x: Floats) -> tuple[float, Floats]:
        point = at(np.clip(x * errors, lowest, highest))
        if not best or point[1] > best[0][0][1]:
            best[:] = [(point, x.copy())]
        return -point[1], -point[2] * errors

    if world.is_root:
        from scipy.optimize import fmin_l_bfgs_b

        bounds = list(zip(lowest / errors, highest / errors, strict=True))
        limits: dict[str, Any] = {"bounds": bounds, "pgtol": enough, "maxfun": 100, "maxls": 6}
        fmin_l_bfgs_b(lambda x: tried(world.broadcast(x)), start / errors, **limits)
        world.broadcast(None)
    else:
        asked: Floats | None = world.broadcast(None)
        while asked is not None:
            tried(asked)
            asked = world.broadcast(None)
    (fit, _, gradient), x = best[0]
    # What a further step could gain. The field's gradient is approximate, and never quite 0.
    left = np.clip(x + gradient * errors, lowest / errors, highest / errors) - x
    if not np.abs(left).max() < 15 * enough:
        return replace(fit, failures=(*fit.failures, "the variances"))
    return fit


def _priced(fit: Posterior, groups: Ints, chances: Floats | float) -> tuple[Posterior, Floats]:
    """With the price of its variances; and the probability that each is not 0.

    A group varies with its `chances`. Determinants, and the width of the likelihood's peak, are
    those of a balanced design that has the same shrinkage and the same degrees of freedom.
    """
    if not (estimated := groups >= 0).any():
        return fit, np.zeros(len(groups))
    p, members, values = len(fit.prior.own), groups[estimated], _values(fit.prior)
    _, traces, information = fit.slopes
    sizes = values + 1e-12 * np.resize(fit.prior.units, len(values))
    fitted, squares = (
        np.bincount(members, part[estimated])
        for part in (sizes * traces, 2 * sizes**2 * information)
    )
    shrinkage = np.clip(squares / np.maximum(fitted, 1e-300), 0, 1 - 1e-12)
    freedom = fitted**2 / np.maximum(squares, 1e-300)
    explained = np.bincount(members, np.resize(_explained(fit), len(groups))[estimated])
    gains = np.maximum(explained + fitted + freedom * np.log1p(-shrinkage), 0) / 2
    one = np.unique(members, return_index=True)[1]
    chance = np.broadcast_to(chances, len(groups))[estimated][one]
    varying = np.log(chance) - np.log1p(freedom) / 2
    either = np.logaddexp(np.log1p(-chance) - gains, varying)
    variance = np.flatnonzero(estimated)[one] < 2 * p  # and not the range of a field
    return replace(fit, price=-either[variance].sum() - _case_mix_odds(fit)), np.exp(
        varying - either
    )[groups]


def _explained(fit: Posterior) -> Floats:
    """For each coefficient, the χ² of the differences between devices that the fit has kept."""
    information = np.einsum("ujj->uj", fit.likelihood.hessians) * fit.prior.regular[:, None]
    gaps = fit.mean - fit.beta[: len(fit.prior.own)]
    sums = fit.likelihood.task.world.sum([(information * gaps**k).sum(axis=0) for k in range(3)])
    return np.asarray((sums[2] - sums[1] ** 2 / (sums[0] + 1e-300)) / fit.scale)


def _case_mix_odds(fit: Posterior) -> float:
    """What the evidence gains if γ is as likely as not to be 0, by Savage and Dickey's ratio."""
    p = len(fit.prior.own)
    narrowing = np.linalg.slogdet(fit.beta_root[p:] @ fit.beta_root[p:].T @ fit.prior.ridge[p:, p:])
    without = -(narrowing[1] + fit.case_mix_test()[0]) / 2
    return float(np.logaddexp(0, without) - np.log(2))


def _numbered(keys: Ints, estimated: Flags) -> Ints:
    groups = np.full(len(keys), -1)
    groups[estimated] = np.unique(keys[estimated], return_inverse=True)[1]
    return groups


def _values(prior: Prior) -> Floats:
    return np.append(prior.own, prior.shared.variances if prior.shared else [])


def _with_values(prior: Prior, values: Floats, like: Posterior) -> Prior:
    p = len(prior.own)
    shared = prior.shared.with_variances(values[p:], like.integral) if prior.shared else None
    return replace(prior, own=values[:p], shared=shared)
