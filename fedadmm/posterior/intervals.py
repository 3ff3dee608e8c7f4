"""Intervals for the coefficients that are reported, whichever way they were chosen.

The posterior is a mixture: over the structures, and over each coefficient's spread. Errors are
taken about the reported values. That devices are exactly alike, within a cluster or overall, can
never be shown, and is not assumed.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedadmm.arrays import Columns, Flags, Floats
from fedadmm.posterior import constants
from fedadmm.posterior.gaussian import Posterior, evaluate
from fedadmm.posterior.variation import Spreads, Variation, spreads_of
from fedadmm.problem.task import Task

# Gauss and Hermite's rule, as the probability below each node and its weight.
_NODES = 0.002139, 0.087609, 0.5, 0.912391, 0.997861
_WEIGHTS = 0.011257, 0.222076, 0.533333, 0.222076, 0.011257
_ONE_NODE = 0.7  # a little above the median, for the doubt that one node leaves out


def over_spreads(
    fit: Posterior, spreads: Spreads, columns: Flags, power: float
) -> Iterator[tuple[float, Posterior]]:
    """Weighted posteriors, in which the own variances of `columns` run through theirs. Collective.

    Each term's spread is judged by itself, so that unrelated columns have no say in its interval.
    """
    task, prior = fit.likelihood.task, fit.warm()
    few = task.filled < constants.MANY_DEVICES and 0 < columns.sum() < constants.MANY_SPREADS
    for chance, weight in zip(_NODES, _WEIGHTS, strict=True) if few else [(_ONE_NODE, 1.0)]:
        own = np.where(columns, spreads.quantiles(chance, power)[: task.p] / fit.scale, prior.own)
        yield weight, replace(evaluate(fit.likelihood, replace(prior, own=own)), scale=fit.scale)


def squared_errors(variation: Variation, fit: Posterior, theta: Floats) -> tuple[Floats, Floats]:
    """For each own device under one structure, θ's expected error and its square. Collective."""
    task, spreads, design = variation.task, variation.spreads, variation.population.design
    if fit.prior.shared or task.world.max((~fit.prior.regular & design.used).any()):
        spreads = spreads_of(fit, np.eye(task.p))
    biases, errors = np.zeros(theta.shape), np.zeros((task.count, task.p, task.p))
    for weight, part in over_spreads(fit, spreads, design.estimated, constants.DEVICE_PRIOR):
        biases += weight * (theta - part.mean)
        errors += weight * (part.covariances() + squares(part.mean - theta))
    return biases, errors


def limits(estimate: Floats, error: Floats, freedom: Floats | float, confidence: float) -> Columns:
    """The columns of a t interval."""
    from scipy.special import stdtrit

    reach = stdtrit(freedom, (1 + confidence) / 2) * error
    return {"std_error": error, "lower": estimate - reach, "upper": estimate + reach}


def interval_table(
    task: Task, theta: Floats, error: Floats, freedom: Floats, confidence: float, columns: Flags
) -> Columns:
    """On the root, from all devices' coefficients in these columns and their standard errors."""
    ends = limits(theta, error, freedom[columns], confidence)
    return {
        "device": np.repeat(np.array(task.graph.names, dtype=object), columns.sum()),
        "term": np.tile(np.array(task.columns, dtype=object)[columns], task.graph.size),
        "estimate": theta.ravel(),
        **{name: np.ravel(values) for name, values in ends.items()},
    }


def squares(vectors: Floats) -> Floats:
    return vectors[:, :, None] * vectors[:, None, :]
