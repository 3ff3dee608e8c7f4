"""What is settled before any variance is estimated: by the user, and by the predictors alone."""

from dataclasses import dataclass

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.kernels.dense import unit_diagonal
from fedadmm.posterior import constants
from fedadmm.posterior.moments import Moments, moments_of
from fedadmm.problem.fits import null_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.odd import odd_devices
from fedadmm.problem.task import Task

_WIDEST = 1000  # coefficients


def has_posterior(task: Task) -> bool:
    """Whether the rows say how sure a fit is, and a matrix for each device is affordable."""
    return task.p <= _WIDEST and (task.model.likelihood or task.model.linear_predictor)


@dataclass(frozen=True, eq=False)
class Design:
    """What is settled before any variance is estimated: by the user, and by the predictors."""

    odd: Flags
    """The own devices that are on another scale than the rest."""
    used: Flags
    """The others that have rows."""
    null: Moments
    """At the null fit, whose information no response has shaped."""
    free: Flags
    """The columns that are each device's own, without any shrinkage."""
    shareable: Flags
    """Those that may differ between clusters, or smoothly."""
    estimated: Flags
    """Those with an own variance to estimate. A single row's departure is its noise."""
    case_mix: Floats
    null_space: Floats
    """The projection on the combinations of columns that no row tells anything about."""
    scarce: bool
    """Whether the rows, or the events, are too few for the average slopes to go without a ridge."""
    kurtosis: Floats
    """By how much a typical device's score has more than a normal's, where events are rare."""

    @classmethod
    def of(cls, task: Task, objective: Objective, fixed: Flags) -> "Design":
        """The variances of the `fixed` columns are the user's. Collective."""
        world, model = task.world, task.model
        null = moments_of(task.risk, task.everywhere(null_fit(task)), null=True)
        odd = (odd_devices(task) | null.odd) & ~fixed.all()
        used = (task.sizes > 0) & ~odd
        information, (inside, stiffness) = null.scores(None).information, objective.ties(task)
        total = world.sum(information[used].sum(axis=0))
        rows, devices = world.sum([task.sizes @ used, used.sum()])
        case_mix, constant = np.zeros((task.count, task.p, 0)), np.zeros(task.p, bool)
        if task.slopes.any() and not task.slopes.all() and rows >= 2 * devices > 2:
            case_mix, constant = _case_mix(task, information, used, rows, devices)
        shareable = inside & ~constant & ~fixed & (devices > 1)
        estimated = shareable & (rows > devices or not model.free_dispersion)
        events = rows if model.free_dispersion else min(2 * np.trace(total) / task.p, rows)
        weight = 1 if task.rows.weight is None else task.rows.weight
        if model.binary and (ones := world.sum(np.sum(weight * task.rows.y))):
            events = min(ones, task.mass - ones, rows)  # the null fit overrates a rare class
        scarce = bool(events < constants.SCARCE_ROWS * task.p)
        # Slopes that need a ridge cannot be learnt within devices, and γ would double their number.
        if (scarce and task.slopes.sum() > constants.UNSHRUNK) or not estimated[~task.slopes].all():
            case_mix = case_mix[:, :, :0]
        free, null_space = ~inside & ~np.isinf(stiffness), _null_space(total) * (rows > task.p)
        tails = _kurtosis(task, float(np.trace(total)) / task.p / rows) * devices / rows
        return cls(odd, used, null, free, shareable, estimated, case_mix, null_space, scarce, tails)


def _kurtosis(task: Task, information: float) -> Floats:
    """The excess kurtosis of one row's score, by coefficient, if a row has this `information`."""
    model, x = task.model, task.risk.rows.x
    if model.free_dispersion and not model.kinked:
        return np.zeros(task.p)
    variance = max(information * model.score_variance, 1e-9)
    of_residual = 1 if model.counts or model.censored else max(1 - 6 * variance, 0)
    second, fourth = task.world.sum([np.einsum("ij,ij->j", one, one) for one in (x, x**2)])
    rows = task.world.sum(len(x))  # summaries have none, and their predictors are taken as normal
    of_design = np.where(second > 0, rows * fourth / (second**2 + 1e-300), 3)
    return np.asarray(np.resize(of_design, task.p) * of_residual / variance)


def _null_space(information: Floats) -> Floats:
    values, vectors = np.linalg.eigh(unit_diagonal(information[None])[0][0])
    null = vectors[:, values < constants.COLLINEAR]
    null[np.abs(null) < np.sqrt(constants.COLLINEAR)] = 0
    return np.asarray(null @ null.T)


def _case_mix(
    task: Task, information: Floats, used: Flags, rows: float, devices: float
) -> tuple[Floats, Flags]:
    """The design of γ, and the columns that are constant within devices.

    Where the devices' means of a predictor go with their levels, shrinking the levels would bias
    its slope. So those means are predictors of the level, and the slope is learnt within devices
    (Mundlak, On the pooling of time series and cross section data, 1978).
    """
    world, levels = task.world, np.flatnonzero(~task.slopes)
    width, sizes = task.p // len(levels), task.sizes * used
    block = information[:, :width, :width] / np.maximum(information[:, :1, :1], 1e-300)
    means, squares = block[:, 0] * used[:, None], np.einsum("ujj->uj", block)
    within, total = world.sum([sizes @ (squares - means**2), sizes @ squares])
    constant = within <= constants.COLLINEAR * total
    # What the constant columns explain is theirs, as it would be without γ.
    sums = world.sum(means.T @ means)
    fits = np.linalg.pinv(sums[constant][:, constant], constants.COLLINEAR) @ sums[constant]
    means = means - means[:, constant] @ fits
    between = world.sum(sizes @ means**2) / (devices - 1)
    by_chance = within / (rows - devices) * (1 + constants.CASE_MIX_Z * np.sqrt(2 / (devices - 1)))
    chosen = ~constant & (between > by_chance)
    means = means[:, chosen] / np.sqrt(total[chosen] / rows)
    design = np.kron(np.eye(task.p)[:, levels], means[:, None, :])
    return np.asarray(design), np.resize(constant, task.p) & task.slopes
