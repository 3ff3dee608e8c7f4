"""Lepski's method: each device grows its neighbourhood until a smaller one objects.

The neighbourhood of size m objects to the fit θ of a larger one if its own risk says that θ is
implausible: 2·n_m·(L_m(θ) − min L_m)/φ exceeds a quantile of χ²_p. Here n_m = 1/Σ_j (w_j²/n_j)
is its effective number of rows, and φ the dispersion. Everything here is collective.
"""

import numpy as np
from scipy.special import chdtri

from fedadmm.arrays import Floats, Ints
from fedadmm.methods.extremes import l1_terms
from fedadmm.methods.knn.neighborhoods import Neighborhoods, counts_up_to
from fedadmm.methods.knn.weighted import Weighted
from fedadmm.problem.objective import Objective

_LEVEL = 0.1
"""Stopping at m by mistake multiplies the variance by M/m, so it gets the chance LEVEL·m/M."""


def lepski(neighborhoods: Neighborhoods, objective: Objective) -> Ints:
    """The neighbour count of each own device."""
    task, depth = neighborhoods.task, neighborhoods.ranking.shape[1]
    counts, sizes = counts_up_to(depth, 2**0.5), task.federation.allgather(task.sizes)
    fits: list[Floats] = []
    dispersion = None
    for m in counts:
        problems = neighborhoods.at(m)
        fits.append(problems.solve(objective, quick=True).theta)
        dispersion = dispersion or _dispersion(problems, fits[-1], m == depth)
    last = np.full(task.count, len(counts) - 1)
    for i, m in enumerate(counts[:-1]):
        problems = neighborhoods.at(m)
        inverse_rows = problems.weights.power(2) @ (1 / np.maximum(sizes, 1))
        allowed = chdtri(task.p, _LEVEL * m / depth) * (dispersion or 0.0) * inverse_rows / 2
        with problems.functions(objective) as smooth, np.errstate(over="ignore", invalid="ignore"):
            least = smooth.evaluate(fits[i])[0] + l1_terms(task, objective, fits[i])
            for j in range(i + 1, len(counts)):
                who = np.flatnonzero((last >= j) & problems.fed)
                theta = fits[j][who]
                excess = smooth.evaluate(theta, who)[0] + l1_terms(task, objective, theta)
                last[who[~(excess - least[who] <= allowed[who])]] = j - 1
    return np.take(counts, last)


def _dispersion(problems: Weighted, theta: Floats, final: bool) -> float | None:
    """φ = Σℓ′²/Σℓ″ at these fits, or None while they use up half the degrees of freedom."""
    task, rows = problems.task, problems.task.rows
    if task.model.binary:
        return 1.0
    loss, eta, y = task.by_row.loss, task.by_row.predictors(theta), task.by_row.targets
    own = problems.weights[:, task.federation.devices].diagonal()
    spent = np.minimum(own * task.p, rows.sizes * y[:1].size).sum()
    weight = 1.0 if task.risk.weight is None else task.risk.weight
    squares = (loss.derivative(eta, y).T ** 2 * weight).sum()
    curvature = (loss.curvature(eta, y).T * weight).sum()
    squares, curvature, spent, count = task.world.sum([squares, curvature, spent, y.size])
    if not curvature or (2 * spent > count and not final):
        return None
    return float(squares / curvature * count / max(count - spent, 1))
