"""Each coefficient across devices: its average, its spread, and whether it varies at all."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Columns, Flags, Floats
from fedadmm.posterior import constants
from fedadmm.posterior.gaussian import Posterior
from fedadmm.posterior.intervals import over_spreads
from fedadmm.posterior.population import Population
from fedadmm.posterior.variation import Variation
from fedadmm.problem.existence import runaway_devices
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

_ONE_ERROR = 0.6827  # the chance of a normal variable within one standard deviation


class Mixture(NamedTuple):
    """Of t distributions, for each term's error. The arrays have a row for each component."""

    weights: Floats
    biases: Floats
    variances: Floats
    freedom: Floats

    def beyond(self, distances: Floats) -> Floats:
        """The probability of an error that is larger either way, for each row of `distances`."""
        from scipy.special import stdtr

        ends = np.stack([self.biases, -self.biases])[:, None] - distances[:, None]
        tails = stdtr(self.freedom, ends / np.sqrt(self.variances)).sum(axis=0)
        return np.asarray(self.weights @ tails)

    def reach(self, confidence: float) -> Floats:
        """Half the width of an interval about the estimate, by interpolation on finer grids."""
        reach, terms = np.sqrt(self.variances.min(axis=0)) / 100, np.arange(self.variances.shape[1])
        for span in 10 ** (8 / 4.0 ** np.arange(5)):
            grid = reach * span ** np.linspace(0, 1, 5)[:, None]
            excess = self.beyond(grid) - (1 - confidence)
            below = np.clip((excess > 0).sum(axis=0) - 1, 0, 3)
            reach, low, high = grid[below, terms], excess[below, terms], excess[below + 1, terms]
        return np.asarray(reach * span ** (np.clip(low / (low - high + 1e-300), 0, 1) / 4))


def terms_of(
    variation: Variation,
    chosen: Posterior,
    theta: Floats,
    freedom: Floats,
    confidence: float,
    known: Flags,
) -> tuple[Columns, Columns, Floats]:
    """On the root: the table, joint tests of what is `known`, and a new device's covariance.

    The average is that of the reported coefficients `theta`, which the `chosen` posterior gave. Its
    error is that of a population from which the devices are drawn independently. Collective.
    """
    task, fit, spreads = variation.task, variation.fit, variation.spreads
    design, used = variation.population.design, fit.likelihood.used
    units, p_varies = task.scaling.to_user_units(task.p), variation.p_values
    total = task.world.sum(np.append(used @ theta, used.sum()))
    average, centre = total[:-1] / total[-1], fit.beta[: task.p]
    floor = np.zeros(task.p)
    if chosen.prior.shared:  # it knows better than independent devices what the average is
        centre, alike = average, chosen.prior.variances == 0
        floor = chosen.scale * np.square(units * alike @ chosen.beta_root[: task.p]).sum(axis=1)
    shift, correlation = average - centre + fit.beta[: task.p], chosen.prior.correlation
    parts = []
    varying = design.estimated | design.free
    for weight, part in over_spreads(fit, spreads, varying, constants.AVERAGE_PRIOR):
        root = units @ part.beta_root[: task.p]
        between = units @ replace(part.prior, correlation=correlation).root
        covariances = (part.scale * one @ one.T for one in (root, between))
        parts.append((weight, units @ (part.beta[: task.p] - shift), *covariances))
    weights, biases, errors, departures = map(np.array, zip(*parts, strict=True))
    if not task.world.is_root:
        return {}, {}, np.zeros(0)
    from scipy.special import stdtrit

    mean, variances = units @ average, np.maximum(np.einsum("kjj->kj", errors), floor)
    error = Mixture(weights, biases, variances, freedom)
    reach = error.reach(confidence)
    wider = error._replace(variances=variances + np.einsum("kjj->kj", departures))
    new = wider.reach(confidence)
    tail, profile = (1 - confidence) / 2, spreads.p_values(fit.likelihood.noise.freedom)
    limits = spreads.limits(profile, tail)[:, task.p :]
    limits[0, task.slopes & (p_varies > tail)] = 0
    spread = np.where(variation.tested, [spreads.estimates()[task.p :], *limits], np.nan)
    fixed = np.sqrt(fit.scale * units**2 @ fit.prior.own)
    figures = {
        "mean": mean,
        "std_error": error.reach(_ONE_ERROR),
        "lower": mean - reach,
        "upper": mean + reach,
        "spread": np.where(variation.population.fixed, fixed, spread[0]),
        "spread_lower": spread[1],
        "spread_upper": spread[2],
        "p_varies": p_varies,
        "p_value": error.beyond(np.abs(mean)[None])[0],
        "new_lower": mean - new,
        "new_upper": mean + new,
    }
    # `predict` takes a new device's coefficients as normal, so their covariance is made to fit.
    covariance = (errors + departures)[len(weights) // 2]
    stretch = new / stdtrit(freedom, (1 + confidence) / 2) / np.sqrt(np.diag(covariance))
    np.einsum("kjj->kj", errors)[:] = variances
    joint = joint_tests(task, mean, weights, errors, freedom, known)
    return {"term": list(task.columns), **figures}, joint, covariance * np.outer(stretch, stretch)


def unidentified(population: Population) -> Flags:
    """The user's coefficients that only the weak prior holds, and not the rows."""
    task, fit = population.task, population.fit
    units, root = task.scaling.to_user_units(task.p), fit.beta_root[: task.p]
    covariances = units @ root @ root.T
    if task.model.multiclass:  # a shift of all classes alike is always the prior's, and harmless
        covariances = covariances @ np.linalg.pinv(units, 1e-12) @ units
    from_prior = np.einsum("jk,jk->j", covariances @ population.weak(fit.prior.units), covariances)
    found = from_prior > constants.UNIDENTIFIED * np.einsum("jk,jk->j", covariances, units)
    pulled = Objective(pull=1)
    if task.world.max(found.any()) and not task.names_where(runaway_devices(task, pulled)):
        found &= np.einsum("jk,jk->j", units @ population.design.null_space, units) > 0
    return np.asarray(found)


def joint_tests(
    task: Task, mean: Floats, weights: Floats, errors: Floats, freedom: Floats, known: Flags
) -> Columns:
    """Wald's test that a term's average coefficients are all 0, for each term that has several.

    The p-values under the covariances `errors` are averaged with their posterior `weights`.
    """
    from scipy.special import fdtrc

    of_column, rows = np.array(task.whole_terms, object), []
    for label in dict.fromkeys(of_column[task.slopes]):
        if (own := known & (of_column == label)).sum() < 2:
            continue
        blocks = errors[:, own][:, :, own]
        unit = np.einsum("kjj->kj", blocks) ** -0.5
        values, vectors = np.linalg.eigh(blocks * unit[:, :, None] * unit[:, None, :])
        kept = values > constants.COLLINEAR  # the classes' coefficients sum to 0
        scores = np.einsum("kj,kjl->kl", mean[own] * unit, vectors)
        squares, count = (scores**2 / np.where(kept, values, np.inf)).sum(axis=1), kept.sum(axis=1)
        p = weights @ fdtrc(count, freedom[own].min(), squares / count)
        rows.append((label, int(count.max()), float(p)))
    return dict(zip(("term", "df", "p_value"), map(list, zip(*rows, strict=True)), strict=False))
