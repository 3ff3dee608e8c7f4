"""Each coefficient across devices: its average, its spread, and whether it varies at all.

With them come the two ends between which the fit lies: one effect for all, and each device's own.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Columns, Flags, Floats
from fedadmm.posterior import constants
from fedadmm.posterior.gaussian import Posterior, evaluate
from fedadmm.posterior.intervals import interval_table, limits, over_spreads
from fedadmm.posterior.mode import NEAR, at_mode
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
    variation: Variation, chosen: Posterior, theta: Floats, confidence: float, known: Flags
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
    floor, freedom = np.zeros(task.p), fit.likelihood.noise.joint_freedom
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
    tail = (1 - confidence) / 2
    ends = spreads.limits(fit.likelihood.noise.freedom, tail)[:, task.p :]
    ends[0, task.slopes & (p_varies > tail)] = 0
    spread = np.where(variation.tested, [spreads.estimates()[task.p :], *ends], np.nan)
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


def common_effects(population: Population, confidence: float) -> Columns:
    """On the root, the columns of terms.csv from the fit stratified by device. Collective."""
    task, used = population.task, population.design.used
    own, units = ~task.slopes | population.design.free, task.scaling.to_user_units(task.p)
    mass, strata = task.world.sum([task.risk.mass @ used, used.sum() * own.sum()])
    mean = error = np.full(task.p, np.nan)
    if not own.all() and population.fit.likelihood.rows > strata:
        fit = _unshrunk(population, own)
        hessians, root = fit.likelihood.hessians[used], fit.beta_root[: task.p]
        absorbed = np.linalg.pinv(hessians[:, own][:, :, own], constants.COLLINEAR, hermitian=True)
        left = hessians - hessians[:, :, own] @ absorbed @ hessians[:, own]
        within = task.world.sum(left.sum(axis=0))
        rows, scale = fit.likelihood.rows, fit.scale
        if fit.likelihood.profiled:  # the devices' own coefficients cost rows too
            scale *= (rows - task.p) / max(rows - strata - (~own).sum(), 1)
        mean, error = units @ fit.beta, np.sqrt(scale * _variances(units, root @ root.T, within))
        if task.model.binary or task.model.multiclass:
            bias = np.abs(mean) * strata / max((~task.slopes).sum(), 1) / mass
            error[bias > constants.STRATA_BIAS * error] = np.nan
        error[own | bool(fit.failures)] = np.nan
    if not task.world.is_root:
        return {}
    from scipy.special import stdtr

    freedom = population.fit.likelihood.noise.joint_freedom
    ends = limits(mean, error, freedom, confidence)
    return {
        "common": mean + 0 * error,
        "common_lower": ends["lower"],
        "common_upper": ends["upper"],
        "common_p_value": 2 * stdtr(freedom, -np.abs(mean) / error),
    }


def own_effects(population: Population, columns: Flags, confidence: float) -> Columns:
    """On the root, effect.csv: what each device's rows say of these columns alone. Collective."""
    task, fit = population.task, _unshrunk(population, np.ones(population.task.p, bool))
    units, scale = task.scaling.to_user_units(task.p)[columns], population.fit.scale
    error = np.sqrt(scale * _variances(units, fit.own_covariances, fit.likelihood.hessians))
    mean, error = map(task.federation.gather, (fit.mean @ units.T + 0 * error, error))
    sizes = task.federation.gather(task.risk.mass)
    if not task.world.is_root:
        return {}
    freedom = population.fit.likelihood.noise.joint_freedom
    table = interval_table(task, mean, error, freedom, confidence, columns)
    return table | {"size": np.repeat(sizes, columns.sum())}


def _unshrunk(population: Population, own: Flags) -> Posterior:
    """The mode at which these columns are left to each device, and all others are shared."""
    before, prior = population.fit.likelihood, population.fit.prior.without_case_mix()
    widest, ridge = population.widest(prior.units), population.weak(prior.units)
    prior = replace(prior, own=own * widest, ridge=ridge, correlation=None)
    before = replace(before, gradients=before.gradients - before.skew, skew=0.0)
    return at_mode(evaluate(before, prior), NEAR / 2)


def _variances(contrasts: Floats, covariances: Floats, information: Floats) -> Floats:
    """NaN for a contrast that the weak prior holds, and not the rows' `information`."""
    paths = contrasts @ covariances
    variances, from_rows = (paths * contrasts).sum(-1), (paths @ information * paths).sum(-1)
    return np.where(from_rows > (1 - constants.UNIDENTIFIED) * variances, variances, np.nan)
