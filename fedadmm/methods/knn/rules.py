"""Two rules for the number of neighbours that need no folds. Everything here is collective."""

import math

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, some
from fedadmm.inference.diagnostics import optimal_neighbors
from fedadmm.inference.sandwich import meat
from fedadmm.methods.baselines import l1_terms, undetermined_alone
from fedadmm.methods.knn.weighted import Neighborhoods, Weighted
from fedadmm.problem.existence import runaway_devices
from fedadmm.problem.fits import device_terms, local_fits
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

_BETAS = np.arange(1, 61) / 20
_LEVEL = 0.1
"""Stopping at m by mistake multiplies the variance by M/m, so it gets the chance LEVEL·m/M."""


def counts_up_to(most: int, ratio: float) -> list[int]:
    """1, 2, 3, ... and then steps of about `ratio`, ending at `most`."""
    counts = [1]
    while counts[-1] < most:
        counts.append(min(max(round(counts[-1] * ratio), counts[-1] + 1), most))
    return counts


def lepski(neighborhoods: Neighborhoods, objective: Objective) -> Ints:
    """Lepski's method: each own device grows its neighbourhood until a smaller one objects.

    The neighbourhood of size m objects to the fit θ of a larger one if its own risk says that θ is
    implausible: 2·n_m·(L_m(θ) − min L_m)/φ exceeds a quantile of χ²_p. Here n_m = 1/Σ_j (w_j²/n_j)
    is its effective number of rows, and φ the dispersion.
    """
    from scipy.special import chdtri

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


def formula_neighbors(
    task: Task, objective: Objective, ranking: Ints, beta: float | None, constant: float | None
) -> tuple[int, float, float]:
    """m*, and the β and C behind it: as given, or fitted to the distances between local fits.

    σ²/n is the mean sandwich variance of a local fit, and is also taken off the squared distances.
    """
    if names := task.names_where(runaway_devices(task, objective)):
        raise InputError(
            "--neighbors formula needs each device's own fit, which has no finite minimiser on "
            f"{some(names)}. Add --ridge 0.01 and --pull 0.001, or use --neighbors auto."
        )
    theta = local_fits(task, objective).theta
    hessians = device_terms(task, objective, np.ones(task.count)).hessians(theta)
    bread = np.linalg.pinv(hessians, 1e-10, hermitian=True)
    squares = np.einsum("ujk,ujk->u", bread @ bread, meat(task, theta, task.rows.weight))
    freedom = task.sizes - (1 if task.model.vector_target else task.p)
    ample = (freedom > 0) & ~undetermined_alone(task, objective)
    variances = task.federation.allgather(
        squares / np.where(ample, task.risk.mass * freedom, np.nan)
    )
    if np.isnan(variances).all():
        raise InputError(
            "--neighbors formula measures the noise of the devices' own fits, but every device has "
            "too few rows for one, or a predictor that does not vary. Use --neighbors auto."
        )
    if beta is None or constant is None:
        gaps = _squared_gaps(task.federation.allgather(theta), variances, ranking)
        beta, constant = _power_law(gaps, len(variances), beta, constant)
    noise = float(np.nanmean(variances))
    m = optimal_neighbors(len(variances), 1, beta=beta, noise=noise, constant=constant)
    return task.world.broadcast((m, beta, constant))


def _squared_gaps(theta: Floats, variances: Floats, ranking: Ints) -> Floats:
    """For each rank j, the mean of ‖θ_k − θ_π(k,j)‖² less its noise; NaN if no pair has one."""
    gaps = np.full(ranking.shape[1], np.nan)
    for j, other in enumerate(ranking.T[1:], 1):
        excess = np.square(theta - theta[other]).sum(axis=1) - variances - variances[other]
        if len(excess := excess[(other >= 0) & ~np.isnan(excess)]):
            gaps[j] = excess.mean()
    return gaps


def _power_law(
    gaps: Floats, size: int, beta: float | None, constant: float | None
) -> tuple[float, float]:
    """Least squares of `gaps` on C²·(j/K)^(2β), with each doubling of j counting alike."""
    j = np.flatnonzero(~np.isnan(gaps)) + 1
    if not len(j):
        return beta or 1.0, constant or 0.0
    betas = _BETAS if beta is None else np.array([beta])
    shapes, target = (j / size) ** (2 * betas[:, None]) / np.sqrt(j), gaps[j - 1] / np.sqrt(j)
    squares = np.maximum(shapes @ target, 0) / np.square(shapes).sum(axis=1)
    squares = squares if constant is None else np.full(len(betas), constant**2)
    best = np.square(squares[:, None] * shapes - target).sum(axis=1).argmin()
    return float(betas[best]), math.sqrt(squares[best])
