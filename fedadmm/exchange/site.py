"""At a site: from its rows to its summary, unless that would give rows away."""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.data.responses import class_key
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.exchange.design import Placement, Setup, distinct_classes
from fedadmm.exchange.files import Request, Summary
from fedadmm.kernels.dense import invert
from fedadmm.model.graph import Graph
from fedadmm.model.risk import LossRisks
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.world import Solo
from fedadmm.problem.fits import null_fit
from fedadmm.problem.newton import minimize
from fedadmm.problem.scaling import Scaling
from fedadmm.problem.smooth import Regularized
from fedadmm.problem.task import Task
from fedadmm.read.names import match_names, shown

_FIRST = 4.0  # the precision of a prior that keeps the first point where the loss still curves
_WEAK = 1e-4  # a pull that keeps a fit finite, and hardly moves one that is


def summarize(
    site: str, rows: Rows, setup: Setup, request: Request | None, min_count: int, notes: Notes
) -> Summary:
    """Around the coefficients that `request` has for the site, or else around its own fit."""
    setup.check()
    if reason := setup.built.objection(rows.y):
        raise InputError(f"Device {site}: {reason}. Correct the target or change --model.")
    if request:
        _check_request(setup, request.setup)
    _check_counts(site, rows, setup, min_count)
    if request and setup.built.multiclass:
        rows, setup = _with_classes(rows, setup, request.setup.classes or ())
    task, means, spreads = _standardized(site, rows, setup)
    asked = _asked_point(site, setup, means, spreads, request, notes) if request else None
    if asked is None:
        point = _own_fit(task, _WEAK**2 if task.risk.quadratic else _FIRST / len(rows.y))
    else:
        point = asked[None]
        _check_influence(site, task, point, min_count)
    with np.errstate(over="ignore", invalid="ignore"):
        (loss,), (gradient,) = task.risk.evaluate(point)
        (hessian,) = task.risk.hessians(point)
    if not np.isfinite(np.r_[loss, gradient, hessian.ravel(), spreads]).all():
        raise InputError(
            f"The loss of {site} overflows. Check the units of its columns, and of any offset."
        )
    return Summary(
        site=site,
        setup=setup,
        answers=request.exchange if request else None,
        rows=len(rows.y),
        weight=task.mass,
        means=means,
        spreads=spreads,
        dispersion=2 * float(loss) if task.risk.quadratic else _dispersion(task),
        point=point[0],
        loss=float(loss),
        gradient=gradient,
        hessian=(hessian + hessian.T) / 2,
    )


def _with_classes(rows: Rows, setup: Setup, others: tuple[str, ...]) -> tuple[Rows, Setup]:
    """The same rows, as choices among the classes of all sites."""
    own = list(map(class_key, setup.classes or ()))
    classes = distinct_classes([*others, *(setup.classes or ())])
    keys = list(map(class_key, classes))
    y = np.array([keys.index(key) for key in own], np.float64)[rows.y.astype(np.int64)]
    lacking = tuple(label for label in classes if class_key(label) not in own)
    return replace(rows, y=y, classes=classes), replace(
        setup, classes=classes, lacking=lacking or None
    )


def _standardized(site: str, rows: Rows, setup: Setup) -> tuple[Task, Floats, Floats]:
    """With the means and spreads. A constant column becomes exactly 0."""
    constant = (rows.x == rows.x[0]).all(axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        found = Scaling.pooled(Solo(), rows, intercept=True)
    for j in np.flatnonzero(~np.isfinite(found.scale)):
        raise InputError(f"Column {setup.features[j]!r} is too large to square. Use larger units.")
    means = np.where(constant, rows.x[0], found.centre)
    scaling = Scaling(means, found.scale, setup.intercept)
    if setup.built.regression:
        design = replace(scaling, intercept=True).design(rows.x)
        rows = replace(rows, x=np.ascontiguousarray(design[:, 0 if setup.intercept else 1 :]))
    alone = Federation(
        Solo(), Graph.from_pairs([site]), np.zeros(1, np.int64), rows, setup.features
    )
    return Task(alone, setup.built, scaling), means, np.where(constant, 0.0, found.scale)


def _own_fit(task: Task, pull: float) -> Floats:
    start = null_fit(task)
    pulled = Regularized(task.risk, np.ones(1), np.zeros(task.p), pull, start)
    theta = minimize(pulled, start[None]).theta
    if task.risk.quadratic:  # again, from nearby: a response far from 0 would keep some pull
        theta = minimize(replace(pulled, centre=theta[0]), theta).theta
    return theta


def _dispersion(task: Task) -> float:
    """It does not depend on the request, and so cannot unsettle the choice of --lam auto."""
    theta = _own_fit(task, _WEAK)
    hessians = task.risk.hessians(theta)
    diagonal = np.einsum("ujj->uj", hessians)
    inverses = invert(hessians, np.where(diagonal > 1e-20, 1e-9 * diagonal, 1.0))
    return float(task.risk.dispersions(theta, inverses)[0])


def _asked_point(
    site: str, setup: Setup, means: Floats, spreads: Floats, request: Request, notes: Notes
) -> Floats | None:
    names, common = list(request.coefficients), request.setup
    (at,) = match_names([site], names)
    if at < 0:
        notes.warn(
            f"The request knows the sites {some(map(shown, names), 12)}. {shown(site)} joins as a "
            "new one; if it is one of those, name its summary so."
        )
        return None
    units = Scaling.identity(len(common.features), common.intercept)
    matrix = Placement.of(common, setup, means, spreads).matrix(units)
    return matrix @ request.coefficients[names[at]]


def _check_request(setup: Setup, asked: Setup) -> None:
    if difference := setup.difference(asked, "the request"):
        raise InputError(f"This site {difference}. Correct the table or the flags.")
    known = set(map(class_key, asked.classes or ()))
    for label in setup.classes or ():
        if setup.built.binary and label and class_key(label) not in known:
            raise InputError(
                f"The target holds {shown(label)}, but the other sites have "
                f"{some(map(shown, asked.classes or ()))}. Use their labels."
            )


def _check_counts(site: str, rows: Rows, setup: Setup, least: int) -> None:
    """Sums over the rows of a rare label are all but those rows themselves."""
    count, faults = len(rows.y), []
    needed = least * (1 if setup.built.vector_target else setup.size)
    if count < needed:
        faults.append(
            f"{counted(count, 'row')} for {counted(setup.size, 'coefficient')}, which need "
            f"{needed:,}"
        )

    def rare(name: str, labels: tuple[str, ...], counts: Floats | Ints) -> None:
        for label, found in zip(labels, counts.astype(int).tolist(), strict=True):
            if 0 < found < least:
                faults.append(f"{counted(found, 'row')} where {shown(name)} is {shown(label)}")

    def exceptional(name: str, values: Floats) -> None:
        others = int((values != np.partition(values, count // 2)[count // 2]).sum())
        if 0 < others < least and count >= 2 * least:
            faults.append(
                f"only {counted(others, 'row')} where {shown(name)} differs from the rest"
            )

    if rows.event is not None and 0 < (events := int(rows.event.sum())) < least:
        faults.append(f"only {counted(events, 'event')}")
    if setup.classes and not (rows.y % 1).any():
        found = np.bincount(rows.y.astype(int), minlength=len(setup.classes))
        rare(setup.target[0], setup.classes, found)
    else:
        exceptional(setup.target[0], rows.y)
    for predictor, span in setup.spans():
        if predictor.levels:
            counts = rows.x[:, span].sum(axis=0)
            counts = np.append(count - counts.sum(), counts)[-len(predictor.levels) :]
            rare(predictor.column, predictor.levels, counts)
        else:
            exceptional(predictor.column, rows.x[:, span.start])
    if faults:
        raise InputError(
            f"A summary could give away rows of {site}, which has {some(faults)}. Use fewer "
            f"columns or merge rare labels, at all sites; or, if your rules allow it, lower "
            f"--min-count from {least} (0 lifts every limit)."
        )


def _check_influence(site: str, task: Task, point: Floats, least: int) -> None:
    """Extreme coefficients can put all the curvature on one row, which the Hessian then shows."""
    if not (isinstance(task.risk, LossRisks) and least > 1) or task.risk.quadratic:
        return
    with np.errstate(all="ignore"):
        weights = task.risk.loss.curvature(task.risk.predictors(point), task.rows.y)
        largest = np.sort(weights, axis=0)[1 - least :].sum() / weights.sum()
    if largest > 0.99:
        raise InputError(
            f"At the coefficients that the request asks about, fewer than {least} rows of {site} "
            "would make up its summary, which could give them away. Ask whoever fits for a "
            "--ridge; or, if your rules allow it, lower --min-count."
        )
