"""The two ends between which the fit lies: one effect for all devices, and each device's own."""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Columns, Flags, Floats
from fedadmm.posterior import constants
from fedadmm.posterior.gaussian import Posterior, evaluate
from fedadmm.posterior.intervals import interval_table
from fedadmm.posterior.mode import NEAR, at_mode
from fedadmm.posterior.population import Population


def common_effects(population: Population, freedom: Floats, confidence: float) -> Columns:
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
    from scipy.special import stdtr, stdtrit

    reach = stdtrit(freedom, (1 + confidence) / 2) * error
    return {
        "common": mean + 0 * error,
        "common_lower": mean - reach,
        "common_upper": mean + reach,
        "common_p_value": 2 * stdtr(freedom, -np.abs(mean) / error),
    }


def own_effects(
    population: Population, columns: Flags, freedom: Floats, confidence: float
) -> Columns:
    """On the root, effect.csv: what each device's rows say of these columns alone. Collective."""
    task, fit = population.task, _unshrunk(population, np.ones(population.task.p, bool))
    units, scale = task.scaling.to_user_units(task.p)[columns], population.fit.scale
    error = np.sqrt(scale * _variances(units, fit.own_covariances, fit.likelihood.hessians))
    mean, error = map(task.federation.gather, (fit.mean @ units.T + 0 * error, error))
    sizes = task.federation.gather(task.risk.mass)
    if not task.world.is_root:
        return {}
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
