"""The devices' levels under Cox's model, whose own baseline hazards say nothing of them.

To compare them, all devices get one baseline, constant within a few intervals, times e^level. A
device's events are then a Poisson count about those expected of its rows (Holford, The analysis of
rates and of survivorship using log-linear models, 1980). Only sums over devices cross ranks.
"""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Columns, Floats, Ints, inner
from fedadmm.model.losses import Poisson
from fedadmm.model.rows import Rows
from fedadmm.posterior.intervals import squared_errors, squares
from fedadmm.posterior.levels import departures, level_table
from fedadmm.posterior.population import Population
from fedadmm.posterior.terms import unidentified
from fedadmm.posterior.variation import Variation
from fedadmm.problem.objective import Objective
from fedadmm.problem.scaling import Scaling
from fedadmm.problem.task import Task

_MOST_INTERVALS = 12  # more change no level by a visible share of its error
_EVENTS_EACH = 10  # the fewest that an interval is meant to hold
_CELLS = 4  # in an interval. Times are rounded to them, so that no sum holds an exact one
_SWEEPS = 20  # between the baseline and the levels, which are all but orthogonal


def hazard_levels(population: Population, confidence: float) -> tuple[Columns, float]:
    """levels.csv on the root, and the p-value of equal levels. Collective."""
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
    biases, errors = squared_errors(variation, counted.fit, mean, None)
    average, level, error = departures(counted, mean - biases, errors - squares(biases))

    # An error in the slopes moves a level as far as the device's case mix is unusual.
    mix = rows.sums(due[:, None] * rows.x) / (expected[:, None] + 1e-300)
    mix -= world.sum(mix[exposed].sum(axis=0)) / counted.task.filled
    moves = (mix * known * (expected > 0)[:, None]) @ fit.beta_root
    followed = np.minimum(error**2 * worth * observed, 1)  # the share that is not shrunk away
    error = np.sqrt(error**2 + followed**2 * fit.scale * inner(moves, moves))
    expected *= np.exp(average[0])
    chance = np.sqrt(expected / worth)
    table = level_table(task, observed, expected, level, error, np.inf, confidence, chance)
    return table, float(np.fmin(variation.p_values[0], 1))


def _expected_events(task: Task, events: Floats, hazard: Floats) -> Floats:
    """Each row's, under the baseline that is fitted jointly with a level for each device."""
    world, rows = task.world, task.rows
    count, begin, end = _on_grid(task)
    ended = world.sum(np.bincount(end.astype(np.int64), events, count))
    spans = (np.clip(end - k, 0, 1) - np.clip(begin - k, 0, 1) for k in range(count))
    exposures = np.column_stack([rows.sums(hazard * span) for span in spans])
    ratios, observed = np.ones(task.count), rows.sums(events)
    half = world.sum(events.sum()) / world.sum(np.count_nonzero(events)) / 2  # of an event
    for _ in range(_SWEEPS):
        at_risk = world.sum(ratios @ exposures)
        rates = ended / np.where(at_risk > 0, at_risk, np.inf)
        ratios = (observed + half) / (exposures @ rates + half)
    edges, cumulative = np.arange(count + 1), np.append(0, np.cumsum(rates))
    return hazard * (np.interp(end, edges, cumulative) - np.interp(begin, edges, cumulative))


def _on_grid(task: Task) -> tuple[int, Floats, Floats]:
    """The number of intervals, and each row's entry and exit in units of them.

    The cube roots of event times are roughly normal, so their mean and spread give intervals with
    similar numbers of events. A device with too few to hide one has no say in that.
    """
    from scipy.special import ndtr

    world, rows = task.world, task.rows
    assert rows.event is not None
    telling = rows.event * (rows.sums(rows.event) >= task.federation.min_count)[rows.device]
    roots, total = np.cbrt(rows.y), max(float(world.sum(telling.sum())), 1)
    mean = world.sum(telling @ roots) / total
    spread = np.sqrt(world.sum(telling @ (roots - mean) ** 2) / total) + 1e-6 * mean + 1e-150
    count = int(np.clip(total // _EVENTS_EACH, 1, _MOST_INTERVALS))

    def place(times: Floats) -> Floats:
        cells = np.floor(ndtr((np.cbrt(times) - mean) / spread) * count * _CELLS * (1 - 1e-12))
        return np.where(times > 0, (cells + 0.5) / _CELLS, 0.0)

    return count, place(0 * roots if rows.entry is None else rows.entry), place(rows.y)


def _dispersion(task: Task, residuals: Floats, observed: Floats) -> float:
    """How much more than Poisson's the counts vary, where a subject may have several events."""
    if (subject := task.rows.subject) is None:
        return 1.0
    codes: Ints = np.unique([task.rows.device, subject], axis=1, return_inverse=True)[1].ravel()
    sums = task.world.sum([np.square(np.bincount(codes, residuals)).sum(), observed.sum()])
    return max(float(sums[0] / sums[1]), 1.0)
