"""Each coefficient across devices: its mean, its spread, and whether it varies at all.

This is a random-effects meta-analysis, in which devices are the independent units. Each device's
estimate of one coefficient has the others integrated out under their own spreads. The spread is
judged by a generalized Q statistic (Paule and Mandel; Viechtbauer), and the mean as by Hartung and
Knapp. Only sums over devices cross ranks.
"""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Columns, Floats
from fedadmm.tuning.evidence.effects import Effects
from fedadmm.tuning.evidence.structures import Structures

_GRID = np.geomspace(1e-7, 1e5, 97)  # variances between devices, as multiples of a typical total


def terms_of(structures: Structures, confidence: float) -> tuple[Columns, Floats]:
    """On the root, the table and the covariance of a new device's coefficients. Collective."""
    like, task = structures.independent, structures.task
    ample = like.likelihood.noise.observations >= 10 * task.p  # enough to do without the ridge
    beliefs = replace(like.beliefs, ridge=structures.least_ridge) if ample else like.beliefs
    fit = Effects(like.likelihood, beliefs, like.centre)
    fit.z = like.z
    fit.settle()
    # An intercept is reported at predictors of 0, and tested once more at their means.
    units, terms = task.scaling.to_user_units(task.p), slice(task.p)
    units = np.vstack([units, units[~task.slopes] * ~task.slopes])
    prior = units**2 @ (1 / fit.pull)
    posterior = np.einsum("ujk,jk->uj", units @ fit.conditional, units)
    learnt = (
        np.einsum("ujk,jk->uj", units @ fit.conditional @ fit.hessians, units / fit.pull) / prior
    )
    posterior *= fit.scale * fit.likelihood.noise.inflation
    information, scores = (
        np.maximum(learnt, 0) / posterior,
        fit.effects[:, :, 0] @ units.T / posterior,
    )
    own = np.divide(scores, information, out=np.zeros_like(scores), where=information > 0)
    prior = prior * fit.scale
    typical = task.world.sum(information.sum(axis=0)) / task.filled + 1e-300
    variances = np.vstack([0 * prior, np.outer(_GRID, prior + 1 / typical), prior])
    sums = task.world.sum([_sums(own, information, typical, variance) for variance in variances])
    if not task.world.is_root:
        return {}, prior
    from scipy.special import fdtrc, stdtrit

    with np.errstate(all="ignore"):
        ratio, freedom, total, squares = _q_statistics(sums)
        noise = fit.likelihood.noise.freedom
        noise_freedom = np.minimum(noise * (total[0] / total) ** 2, 1e9)
        p = np.where(freedom > 0.5, fdtrc(freedom, noise_freedom, ratio), np.nan)[:-1]
        covariance = fit.scale * units @ fit.centre_root @ (units @ fit.centre_root).T
        error = np.sqrt(np.diag(covariance) * np.fmax(ratio[-1], 1))
        # Satterthwaite's degrees of freedom, from the part of the mean's variance that is spread.
        part = prior * squares[-1] / total[-1]
        df = 1 / (
            part**2 / np.maximum(total[-1] ** 2 / squares[-1] - 1, 1) + 1 / max(noise, task.filled)
        )
        reach, mean = stdtrit(df, (1 + confidence) / 2) * error, units @ fit.centre
    tail, spreads = (1 - confidence) / 2, np.sqrt(variances[:-1])
    p_varies = p[0].copy()
    p_varies[terms][~task.slopes] = p[0, task.p :]
    figures = {
        "mean": mean,
        "std_error": error,
        "lower": mean - reach,
        "upper": mean + reach,
        "spread": _crossing(spreads, np.where(np.isnan(p), np.nan, -ratio[:-1]), -1.0),
        "spread_lower": _crossing(spreads, p, tail),
        "spread_upper": _crossing(spreads, p, 1 - tail),
        "p_varies": p_varies,
    }
    table: Columns = {"term": list(task.columns)}
    table |= {name: values[terms] for name, values in figures.items()}
    return table, (covariance + fit.scale * (units / fit.pull) @ units.T)[terms, terms]


def _sums(estimates: Floats, information: Floats, typical: Floats, variance: Floats) -> Floats:
    """Over own devices, at one variance between them. A device that tells little counts little."""
    precision = information / (1 + information * variance)
    weight = precision / (precision + typical / (1 + typical * variance))
    both, moment = weight * precision, precision * estimates
    terms = (
        precision,
        precision**2,
        moment,
        weight,
        weight**2,
        both,
        weight * both,
        weight * moment,
        weight * moment * estimates,
    )
    return np.array([term.sum(axis=0) for term in terms])


def _q_statistics(sums: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Q over its mean, its degrees of freedom, and the sums of the precisions and their squares."""
    total, squares, moment, weight, weight2, both, both2, first, second = sums.swapaxes(0, 1)
    mean, expected = moment / total, weight - both / total
    q = np.maximum(second - 2 * mean * first + mean**2 * both, 0)
    freedom = expected**2 / (weight2 - 2 * both2 / total + (both / total) ** 2)
    return q / expected, np.where(expected > 1e-6, freedom, 0), total, squares


def _crossing(spreads: Floats, rising: Floats, level: float) -> Floats:
    """For each column, the spread at which a rising function reaches `level`."""
    return np.array(
        [
            np.nan
            if np.isnan(values).any()
            else np.interp(level, np.maximum.accumulate(values), grid)
            for grid, values in zip(spreads.T, rising.T, strict=True)
        ]
    )
