"""Intervals for the coefficients that are reported, whichever way they were chosen.

Each structure has a posterior, which allows for the doubt in its variances. The structures are
mixed by their probabilities, and the squared error is taken about the reported value. That devices
are exactly alike, within a cluster or overall, can never be shown, and is not assumed.
"""

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.errors import Notes
from fedadmm.inference.terms import terms_of
from fedadmm.kernels.dense import invert
from fedadmm.kernels.sparse import sparse_product
from fedadmm.model.estimate import Estimate
from fedadmm.tuning.evidence.clusters import ClusterSearch
from fedadmm.tuning.evidence.effects import SHARED, Beliefs, Effects
from fedadmm.tuning.evidence.likelihood import local_dispersions
from fedadmm.tuning.evidence.structures import Structures

_NEGLIGIBLE = 0.01  # a structure's probability


def add_intervals(
    structures: Structures,
    answers: list[tuple[Effects, float]],
    estimate: Estimate,
    confidence: float,
    notes: Notes,
) -> None:
    """Give the estimate its tables. `answers` are fits with their log-odds. Collective."""
    task, theta = structures.task, estimate.theta
    odds = np.array([log_odds for _, log_odds in answers])
    chances = task.world.broadcast(np.exp(odds - np.logaddexp.reduce(odds)))
    chances *= chances > _NEGLIGIBLE
    errors = np.zeros((task.count, task.p, task.p))
    for (fit, _), chance in zip(answers, chances / chances.sum(), strict=True):
        if chance:
            mean, covariances = _posterior(structures, fit)
            errors += chance * (covariances + _squares(mean - theta))
    noise = structures.independent.likelihood.noise
    errors *= noise.inflation
    if left_out := task.names_where(structures.left_out):
        errors[structures.left_out] = _alone(structures, theta)[structures.left_out]
        estimate.details["left_out"] = left_out
    units = task.scaling.to_user_units(task.p)
    errors = task.federation.gather(units @ errors @ units.T)
    theta = task.scaling.user_units(task.federation.gather(theta))
    terms, between = terms_of(structures, confidence)
    if task.world.max(task.rows.group is not None):
        notes.warn(
            "The intervals take rows as independent. If the rows with one value of --fold-by "
            "are not, the intervals are too short."
        )
    if not task.world.is_root:
        return
    from scipy.special import stdtrit

    freedom = max(noise.freedom, 1) if noise.freedom else max(noise.observations - task.p, 1)
    error = np.sqrt(np.einsum("ujj->uj", errors)).ravel()
    reach = stdtrit(freedom, (1 + confidence) / 2) * error
    keys = {
        "device": np.repeat(np.array(task.graph.names, dtype=object), task.p),
        "term": np.tile(np.array(task.columns, dtype=object), task.graph.size),
    }
    values = theta.ravel()
    columns = errors.reshape(-1, task.p).T
    estimate.tables |= {
        "intervals": {
            **keys,
            "estimate": values,
            "std_error": error,
            "lower": values - reach,
            "upper": values + reach,
        },
        "terms": terms,
        "covariances": {**keys, **{f"c{j}": column for j, column in enumerate(columns, 1)}},
    }
    estimate.details["intervals"] = {
        "confidence": confidence,
        "freedom": freedom if freedom < np.inf else None,
        "new_device": between.tolist(),
    }


def _posterior(structures: Structures, fit: Effects) -> tuple[Floats, Floats]:
    """Each own device's mode, and its expected squared distance from the truth."""
    mean, covariances = fit.mean(), fit.covariances()
    if fit.labels is None:
        return mean, covariances
    # Devices may differ a little within their clusters.
    pinned = np.where(np.isnan(fit.beliefs.pinned) & (fit.own == 0), np.nan, SHARED)
    rest = fit.seen.shifted(mean)
    within = Effects(rest, Beliefs(0.0, pinned), np.zeros(fit.task.p)).climb()
    covariances += within.covariances(with_centre=False) + _squares(within.mean())
    return mean, covariances + _misplacement(structures, fit, mean)


def _misplacement(structures: Structures, fit: Effects, mean: Floats) -> Floats:
    """The squared error from the chance that a device belongs to an adjacent cluster."""
    task, block, labels = fit.task, fit.task.block, fit.labels
    assert labels is not None
    search = ClusterSearch(fit, fit.own, structures.potts)
    search.relabel(labels)
    offers, log_odds = search.offers()
    mine = search.position[offers.source] >= 0
    device, odds = search.position[offers.source[mine]], np.exp(np.minimum(log_odds[mine], 5))
    chance = odds / (1 + np.bincount(device, odds)[device])
    centres = np.zeros((len(search.row), task.p))
    centres[labels[block.pairs[block.cut, 1]]] = block.from_neighbours(
        mean[block.ends[block.cut, 0]]
    )
    centres[labels[block.devices]] = mean
    gaps = (centres[offers.cluster[mine]] - mean[device]) * (fit.own == 0)
    return sparse_product(task.count, device, np.arange(len(device)), chance, _squares(gaps))


def _alone(structures: Structures, theta: Floats) -> Floats:
    """The covariances of the devices' own fits; NaN where the rows leave no residual."""
    task = structures.task
    dispersion, left = local_dispersions(task) if task.model.free_dispersion else (1.0, 1)
    hessians = task.risk.mass[:, None, None] * task.risk.hessians(theta)
    inverses = invert(hessians, 1e-12 * np.einsum("ujj->uj", hessians) + 1e-300)
    return np.asarray((inverses.T * np.where(np.greater(left, 0), dispersion, np.nan)).T)


def _squares(vectors: Floats) -> Floats:
    return vectors[:, :, None] * vectors[:, None, :]
