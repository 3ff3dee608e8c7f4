"""How each device does: its departure from the average device for the same rows, in η."""

import numpy as np

from fedadmm.arrays import Columns, Floats, inner
from fedadmm.kernels.dense import apply
from fedadmm.model.risk import LossRisks
from fedadmm.posterior.design import Design
from fedadmm.problem.task import Task


def level_table(
    task: Task,
    observed: Floats,
    expected: Floats,
    level: Floats,
    error: Floats,
    freedom: float,
    confidence: float,
) -> Columns:
    """On the root, levels.csv from an entry for each own device. Collective."""
    gathered = task.federation.gather(np.column_stack([observed, expected, level, error]))
    if not task.world.is_root:
        return {}
    from scipy.special import stdtr, stdtrit

    observed, expected, level, error = gathered.T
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
    }


def levels_of(
    task: Task, design: Design, means: Floats, covariances: Floats
) -> tuple[Floats, Floats, Floats, Floats] | None:
    """The arguments of `level_table`, from the posterior of each own device. Collective.

    The average is that of these devices, and not of a population. A device's rows count by their
    weights, trials or exposures. One without rows is judged at the predictors' means.
    """
    world, used = task.world, design.used
    count = float(world.sum(used.sum()))
    if not (task.model.linear_predictor and task.scaling.intercept and count > 1):
        return None
    sums = design.null.scores(None).information[:, 0]
    typical = np.where(sums[:, :1] > 0, sums / (sums[:, :1] + 1e-300), np.eye(1, task.p))
    average = world.sum(used @ means) / count
    # The average has an error too, part of which is the device's own.
    of_average = world.sum(covariances[used].sum(axis=0)) / count**2
    covariances = (1 - 2 * used / count)[:, None, None] * covariances + of_average
    error = np.sqrt(np.maximum(inner(typical, apply(covariances, typical)), 0))
    return *_outcomes(task, average), inner(typical, means - average), error


def _outcomes(task: Task, average: Floats) -> tuple[Floats, Floats]:
    """Observed and expected: totals of events or counts, and means of other numbers."""
    risk, model, unknown = task.risk, task.model, np.full(task.count, np.nan)
    if not isinstance(risk, LossRisks):  # a summary holds no rows to predict
        return unknown, unknown
    rows, predicted = risk.rows, model.predictions(risk.predictors(task.everywhere(average)))
    weight = 1.0 if rows.weight is None else rows.weight
    observed, expected = rows.sums(weight * rows.y), rows.sums(weight * predicted)
    if model.binary or model.counts:
        return observed.round(9), expected  # successes were held as shares of their trials
    mass = np.where(risk.mass > 0, risk.mass, np.nan)
    return unknown if model.kinked else observed / mass, expected / mass
