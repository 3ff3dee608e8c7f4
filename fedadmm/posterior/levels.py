"""How each device does: its departure from the average device for the same rows, in η."""

import numpy as np

from fedadmm.arrays import Columns, Floats, inner
from fedadmm.kernels.dense import apply
from fedadmm.model.risk import LossRisks
from fedadmm.posterior.gaussian import Posterior
from fedadmm.posterior.population import Population
from fedadmm.problem.task import Task

_STEP = 1e-6  # in η, for the derivative of a prediction


def level_table(task: Task, figures: list[Floats], freedom: float, confidence: float) -> Columns:
    """On the root, levels.csv from an entry for each own device. Collective.

    The last of the `figures` is the standard deviation of the observed one at the average device.
    """
    gathered = task.federation.gather(np.column_stack(figures))
    if not task.world.is_root:
        return {}
    from scipy.special import stdtr, stdtrit

    observed, expected, level, error, chance = gathered.T
    reach = stdtrit(freedom, (1 + confidence) / 2) * error
    return {
        "device": np.array(task.graph.names, dtype=object),
        "observed": observed,
        "expected": expected,
        "level": level,
        "std_error": error,
        "lower": level - reach,
        "upper": level + reach,
        "p_above": stdtr(freedom, level / (error + 1e-300)),
        "chance_sd": chance,
    }


def levels_of(
    population: Population, means: Floats, covariances: Floats, freedom: float, confidence: float
) -> dict[str, Columns]:
    """The table, if the model has levels, from the posterior of each own device. Collective."""
    task = population.task
    count = float(task.world.sum(population.design.used.sum()))
    if not (task.model.linear_predictor and task.scaling.intercept and count > 1):
        return {}
    average, level, error = departures(population, means, covariances)
    observed, expected, chance = _outcomes(population.fit, task.everywhere(average))
    figures = [observed, expected, level, error, chance]
    return {"levels": level_table(task, figures, freedom, confidence)}


def departures(
    population: Population, means: Floats, covariances: Floats
) -> tuple[Floats, Floats, Floats]:
    """The average coefficients, and each own device's level and its error. Collective.

    The average is that of these devices, and not of a population. A device's rows count by their
    weights, trials or exposures. One without rows is judged at the predictors' means.
    """
    task, design = population.task, population.design
    world, used = task.world, design.used
    count = float(world.sum(used.sum()))
    sums = design.null.scores(None).information[:, 0]
    typical = np.where(sums[:, :1] > 0, sums / (sums[:, :1] + 1e-300), np.eye(1, task.p))
    average = world.sum(used @ means) / count
    # The average has an error too, part of which is the device's own.
    of_average = world.sum(covariances[used].sum(axis=0)) / count**2
    covariances = (1 - 2 * used / count)[:, None, None] * covariances + of_average
    error = np.sqrt(np.maximum(inner(typical, apply(covariances, typical)), 0))
    return average, inner(typical, means - average), error


def _outcomes(fit: Posterior, average: Floats) -> tuple[Floats, Floats, Floats]:
    """Observed, expected and their difference by chance: totals of events, or means of numbers."""
    task = fit.likelihood.task
    risk, model, unknown = task.risk, task.model, np.full(task.count, np.nan)
    if not isinstance(risk, LossRisks):  # a summary holds no rows to predict
        return unknown, unknown, unknown
    rows, eta = risk.rows, risk.predictors(average)
    weight = 1.0 if rows.weight is None else rows.weight
    outcomes = rows.y, model.predictions(eta), model.predictions(eta + _STEP)
    totals = np.array([rows.sums(weight * one) for one in outcomes])
    if model.binary or model.counts:
        totals[0] = totals[0].round(9)  # successes were held as shares
    else:
        totals = totals / np.where(risk.mass > 0, risk.mass, np.nan)
    observed, expected, raised = totals
    if model.robust:  # it does not predict the mean
        return unknown, expected, unknown
    likelihood = fit.likelihood if risk.quadratic else fit.likelihood.at(average)
    error = np.sqrt(fit.scale / (likelihood.hessians[:, 0, 0] + 1e-300))
    slope = np.where(risk.mass > 0, 1 if risk.quadratic else (raised - expected) / _STEP, np.nan)
    return observed, expected, slope * error
