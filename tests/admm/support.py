"""Fits of simulated problems, without the estimator's imports."""

from functools import cache

import numpy as np

from fedadmm.errors import Notes
from fedadmm.methods.dispatch import fit
from fedadmm.network.world import World
from fedadmm.options.declare import checked
from fedadmm.options.fit import FitOptions
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.studies.simulation.simulate import simulate

MODELS = ["linear", "logistic", "poisson", "huber", "mean"]
PENALTIES = ["l2", "l1", "squared"]


@cache
def small(model="linear", **changes):
    """Six devices of unequal sizes in two clusters."""
    settings = {"devices": 6, "clusters": 2, "rows": 40, "predictors": 3, "corruption": 0.2}
    settings |= {"size_spread": 0.4, "correlation": 0.3, "offsets": model == "poisson", "seed": 1}
    return simulate(model=model, **settings | changes)


def fitted(problem, observers=(), world=None, **options):
    options = checked(FitOptions, {"model": problem.scenario.model} | options)
    federation = problem.federation(world or World())
    side = read_side_inputs(federation, options, Notes())
    return fit(federation, options, Notes(), observers, side=side)


def distance(result, other):
    """The mean over devices of the squared distance between two fits."""
    return np.square(result.coefficients - other.coefficients).sum(axis=1).mean()
