"""What the local fits say about how far devices differ. Everything here is collective."""

import math
from dataclasses import replace

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, Notes, some
from fedadmm.inference import diagnostics
from fedadmm.methods import extremes
from fedadmm.methods.baselines import determining
from fedadmm.methods.knn.ranking import ranking_of
from fedadmm.model.estimate import Estimate
from fedadmm.model.side_inputs import SideInputs, ranking_depth
from fedadmm.options.fit import FitOptions
from fedadmm.problem.existence import runaway_devices
from fedadmm.problem.fits import device_terms, local_fits
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

_BETAS = np.arange(1, 61) / 20


def diagnose(
    task: Task, options: FitOptions, notes: Notes, side: SideInputs, estimate: Estimate
) -> dict[str, float | None]:
    """The heterogeneity of the local fits, under the ridge and pull that were in force."""
    ridge, pull = (estimate.chosen.get(name) or 0.0 for name in ("ridge", "pull"))
    given = Objective(ridge=ridge, l1=Objective.of(options).l1, pull=pull)
    if (objective := determining(task, given)) is not given:
        notes.warn(
            "Some devices have no finite, unique fit of their own, so the diagnostics are those of "
            f"local fits with a ridge of {objective.ridge:g} and a pull of {objective.pull:g}."
        )
    ranking = None
    if options.method == "knn" or len(task.graph.edges):
        ranking = ranking_of(task, options, Notes(), side, ranking_depth(task.graph.size))
    return heterogeneity(task, objective, ranking)


def heterogeneity(
    task: Task, objective: Objective, ranking: Ints | None
) -> dict[str, float | None]:
    """Γ and R, and with a ranking β and C, of the local fits in standardized units.

    Γ = min Σ_u M_u(θ)/V − Σ_u min M_u/V is what one shared model loses on the training rows.
    """
    objective = replace(objective, weighting="device")
    theta, terms = local_fits(task, objective).theta, device_terms(task, objective)
    shared, alone = (
        terms.evaluate(at)[0].sum() + terms.share @ extremes.l1_terms(task, objective, at)
        for at in (extremes.global_theta(task, objective), theta)
    )
    theta, filled = task.federation.allgather(theta), task.federation.allgather(task.sizes > 0)
    found: dict[str, float | None] = {
        "gamma": max(float(task.world.sum(shared - alone)), 0.0),
        "r": diagnostics.parameter_variance(theta[filled]),
    }
    if ranking is not None:
        among = np.where((ranking >= 0) & filled[ranking] & filled[:, None], ranking, -1)
        among[:, 0] = ranking[:, 0]
        beta, constant = diagnostics.smoothness(theta, among)
        found |= {"beta": beta if beta < math.inf else None, "constant": constant}
    return found


def formula_neighbors(
    task: Task, objective: Objective, ranking: Ints, beta: float | None, constant: float | None
) -> tuple[int, float, float]:
    """m*, and the β and C behind it: as given, or fitted to the distances between local fits.

    σ²/n is the mean variance of a local fit, which is also taken off the squared distances.
    """
    if names := task.names_where(runaway_devices(task, objective)):
        raise InputError(
            "--neighbors formula needs each device's own fit, which has no finite minimiser on "
            f"{some(names)}. Add --ridge 0.01 and --pull 0.001, or use --neighbors auto."
        )
    federation, theta = task.federation, local_fits(task, objective).theta
    ample = (task.sizes > _spent(task)) & ~extremes.undetermined_alone(task, objective)
    variances = federation.allgather(np.where(ample, _variances(task, objective, theta), np.nan))
    if np.isnan(variances).all():
        raise InputError(
            "--neighbors formula measures the noise of the devices' own fits, but every device has "
            "too few rows for one, or a predictor that does not vary. Use --neighbors auto."
        )
    if beta is None or constant is None:
        gaps = _squared_gaps(federation.allgather(theta), variances, ranking)
        beta, constant = _power_law(gaps, len(variances), beta, constant)
    noise = float(np.nanmean(variances))
    m = diagnostics.optimal_neighbors(len(variances), 1, beta=beta, noise=noise, constant=constant)
    return task.world.broadcast((m, beta, constant))


def _spent(task: Task) -> int:
    """The rows that a local fit uses up."""
    return 1 if task.model.vector_target else task.p


def _variances(task: Task, objective: Objective, theta: Floats) -> Floats:
    """The trace of the sandwich covariance of each own local fit."""
    rows, risk = task.rows, task.by_row
    if task.model.vector_target:
        spread = 2 * risk.means(risk.row_losses(risk.means(rows.x)))
        spread /= (1 + objective.ridge + objective.pull) ** 2
    else:
        hessians = device_terms(task, objective, np.ones(rows.count)).hessians(theta)
        inverses, squares = np.linalg.pinv(hessians, 1e-10, hermitian=True), np.zeros(len(rows.y))
        for j in range(task.p):
            squares += np.einsum("ij,ij->i", rows.x, inverses[:, j][rows.device]) ** 2
        spread = risk.means(squares * risk.loss.derivative(risk.predictors(theta), rows.y) ** 2)
    return np.asarray(spread / np.maximum(rows.sizes - _spent(task), 1))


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
