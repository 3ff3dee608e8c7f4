"""How each device does: its departure from the average device for the same rows, in η."""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Columns, Floats, Ints, inner
from fedadmm.kernels.dense import apply
from fedadmm.model.losses import Poisson
from fedadmm.model.risk import LossRisks
from fedadmm.model.rows import Rows
from fedadmm.posterior.gaussian import Posterior
from fedadmm.posterior.intervals import limits, squared_errors, squares
from fedadmm.posterior.population import Population
from fedadmm.posterior.terms import unidentified
from fedadmm.posterior.variation import Variation
from fedadmm.problem.objective import Objective
from fedadmm.problem.scaling import Scaling
from fedadmm.problem.task import Task

_STEP = 1e-6  # in η, for the derivative of a prediction
_EVENTS_EACH = 10  # the fewest that an interval is meant to hold
_CELLS = 4  # in an interval. Times are rounded to them, so that no sum holds an exact one
_SWEEPS = 10  # between the baseline and the frailties


def level_table(task: Task, figures: list[Floats], freedom: float, confidence: float) -> Columns:
    """On the root, levels.csv from an entry for each own device. Collective.

    The last of the `figures` is the standard deviation of the observed one at the average device.
    """
    gathered = task.federation.gather(np.column_stack(figures))
    if not task.world.is_root:
        return {}
    from scipy.special import stdtr

    observed, expected, level, error, chance = gathered.T
    return {
        "device": np.array(task.graph.names, dtype=object),
        "observed": observed,
        "expected": expected,
        "level": level,
        **limits(level, error, freedom, confidence),
        "p_above": stdtr(freedom, level / (error + 1e-300)),
        "chance_sd": chance,
    }


def levels_of(
    population: Population, means: Floats, covariances: Floats, freedom: float, confidence: float
) -> dict[str, Columns]:
    """The table, if the model has levels, from the posterior of each own device. Collective."""
    task = population.task
    several = task.world.sum(population.design.used.sum()) > 1
    if not (task.model.linear_predictor and task.scaling.intercept and several):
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
    error = np.sqrt(fit.scale / (fit.likelihood.at(average).hessians[:, 0, 0] + 1e-300))
    slope = np.where(risk.mass > 0, 1 if risk.quadratic else (raised - expected) / _STEP, np.nan)
    return observed, expected, slope * error


def hazard_levels(population: Population, confidence: float) -> tuple[Columns, float]:
    """For Cox's model: levels.csv on the root, and the p-value of equal levels. Collective.

    The devices' own baseline hazards say nothing of their levels. So all get one baseline, constant
    within coarse intervals, times e^level. A device's events are then a Poisson count about those
    expected of its rows (Holford, The analysis of rates and of survivorship using log-linear
    models, 1980). Only sums over devices cross ranks.
    """
    task, fit = population.task, population.fit
    world, rows, known = task.world, task.rows, ~unidentified(population)
    assert rows.event is not None
    weight = np.ones(len(rows.y)) if rows.weight is None else rows.weight
    eta = rows.x @ (fit.beta * known) + (0.0 if rows.offset is None else rows.offset)
    eta = np.clip(eta - world.sum(weight @ eta) / task.mass, -100, 100)
    events = weight * rows.event
    due = _expected_events(task, events, weight * np.exp(eta))
    observed, expected = rows.sums(events), rows.sums(due)
    ratios = observed / (expected + 1e-300)

    worth = 1 / _dispersion(task, events - due * ratios[rows.device], observed)
    exposed = np.flatnonzero(expected > 0)
    y, offset = worth * observed[exposed], np.log(worth * expected[exposed])
    counts = Rows.grouped(exposed, task.count, x=np.ones((len(y), 1)), y=y, offset=offset)
    federation = replace(task.federation, rows=counts, features=())
    counted = Population(Task(federation, Poisson(), Scaling.identity(0, True)), Objective())
    variation, mean = Variation(counted), counted.fit.mean
    biases, errors = squared_errors(variation, counted.fit, mean)
    average, level, error = departures(counted, mean - biases, errors - squares(biases))

    # An error in the slopes moves a level as far as the device's case mix is unusual.
    mix = rows.sums(due[:, None] * rows.x) / (expected[:, None] + 1e-300)
    mix -= world.sum(mix[exposed].sum(axis=0)) / counted.task.filled
    moves = (mix * known * (expected > 0)[:, None]) @ fit.beta_root
    followed = np.minimum(error**2 * worth * observed, 1)  # the share that is not shrunk away
    error = np.sqrt(error**2 + followed**2 * fit.scale * inner(moves, moves))
    expected *= np.exp(average[0])
    figures = [observed, expected, level, error, np.sqrt(expected / worth)]
    return level_table(task, figures, np.inf, confidence), float(np.fmin(variation.p_values[0], 1))


def _expected_events(task: Task, events: Floats, hazard: Floats) -> Floats:
    """Each row's, under the baseline that is fitted jointly with a gamma frailty of each device."""
    world, rows = task.world, task.rows
    count, begin, end = _on_grid(task)
    ended = world.sum(np.bincount(end // _CELLS, events, count))
    frailties, observed, size = np.ones(task.count), rows.sums(events), count * _CELLS
    for _ in range(_SWEEPS):
        weight = hazard * frailties[rows.device]
        steps = np.bincount(begin, weight, size) - np.bincount(end, weight, size)
        at_risk = world.sum((np.cumsum(steps) - steps / 2).reshape(count, _CELLS).sum(axis=1))
        at_risk = np.where(at_risk > 1e-12 * at_risk.max(), at_risk, np.inf)
        rates = np.repeat(ended / at_risk, _CELLS)
        cumulative = np.cumsum(rates) - rates / 2
        due: Floats = hazard * (cumulative[end] - cumulative[begin])
        expected = rows.sums(due)
        excess = np.square(observed - expected) - observed
        excess, squared = world.sum([excess.sum(), expected @ expected])
        variance = max(excess, 0) / (squared + 1e-300)
        frailties = (1 + variance * observed) / (1 + variance * expected)
    return due


def _on_grid(task: Task) -> tuple[int, Ints, Ints]:
    """The number of intervals, and the cells in whose middles each row enters and leaves.

    The mean and spread of the event times' cube roots place the intervals, whose number grows as
    the root of that of the events. A device with too few events to hide one has no say in that.
    """
    world, rows = task.world, task.rows
    assert rows.event is not None
    telling = rows.event * (rows.sums(rows.event) >= task.federation.min_count)[rows.device]
    roots, total = np.cbrt(rows.y), max(float(world.sum(telling.sum())), 1)
    mean = world.sum(telling @ roots) / total
    spread = np.sqrt(world.sum(telling @ (roots - mean) ** 2) / total) + 1e-6 * mean + 1e-150
    count = int(max(min(total / _EVENTS_EACH, np.sqrt(total)), 1))

    def cells(times: Floats) -> Ints:
        shares = (1 + np.tanh((np.cbrt(times) - mean) / spread / 2)) / 2
        return np.asarray((times > 0) * (1 + shares * (count * _CELLS - 1 - 1e-6)), np.int64)

    return count, cells(0 * roots if rows.entry is None else rows.entry), cells(rows.y)


def _dispersion(task: Task, residuals: Floats, observed: Floats) -> float:
    """How much more than Poisson's the counts vary about what is expected.

    Of n rows, early events also cut the time at risk short, which adds about 1/n. More is added if
    a subject may have several events.
    """
    rows, scatter = task.rows, observed.sum()
    if rows.subject is not None:
        codes = np.unique([rows.device, rows.subject], axis=1, return_inverse=True)[1]
        scatter = np.square(np.bincount(codes.ravel(), residuals)).sum()
    sums = task.world.sum([scatter, observed @ (1 / np.maximum(rows.sizes, 1)), observed.sum()])
    return float((max(sums[0], sums[2]) + sums[1]) / sums[2])
