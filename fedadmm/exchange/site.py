"""At a site: from its rows to its summary, unless that would give rows away."""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.data.predictors import formula_matrix, values_in
from fedadmm.data.responses import class_key
from fedadmm.data.schema import Predictor
from fedadmm.data.terms import centred
from fedadmm.errors import InputError, Notes, some
from fedadmm.exchange.design import Placement, Setup, distinct_classes
from fedadmm.exchange.files import NUMBERS, Request, Summary, Sums, as_modelled
from fedadmm.exchange.guard import exposed, guarded_hessian, releasable, trusted_point
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.world import Solo
from fedadmm.posterior.dependence import Dependence
from fedadmm.posterior.moments import Moments
from fedadmm.problem.fits import null_fit
from fedadmm.problem.newton import minimize
from fedadmm.problem.scaling import Scaling
from fedadmm.problem.smooth import Regularized
from fedadmm.problem.task import Task
from fedadmm.read.names import loose_column, match_names, shown

_FIRST = 4.0  # the precision of a prior that keeps the first point where the loss still curves
_WEAK = 1e-8  # a pull that keeps a fit finite, and hardly moves one that is


def summarize(
    site: str,
    rows: Rows,
    setup: Setup,
    request: Request | None,
    least: int,
    withheld: int,
    notes: Notes,
) -> Summary:
    """Around the coefficients that `request` has for the site, or else around its own fit.

    `least` is --min-count, and so many rows have been `withheld` already for their labels.
    """
    setup.check()
    if reason := setup.built.objection(rows.y):
        raise InputError(f"Device {site}: {reason}. Correct the target or change --model.")
    if common := request.setup if request else None:
        _check_request(setup, common)
    withheld += len(rows.y)
    if setup.formula:
        rows, setup = _with_terms(site, rows, setup, common, least, notes)
    else:
        rows = releasable(site, rows, setup, least, notes)
    if common and setup.built.multiclass:
        rows, setup = _with_classes(rows, setup, common.classes or ())
    task, means, spreads = _standardized(site, rows, setup)
    asked = _asked_point(site, setup, means, spreads, request, notes) if request else None
    point = _own_fit(task, _WEAK if task.risk.quadratic else _FIRST / len(rows.y))
    dispersion = Moments(task.risk, point).scatter(None).ratio[0]  # whatever the request
    if asked is not None:
        point = trusted_point(site, task, point, asked[None], least)
    with np.errstate(over="ignore", invalid="ignore"):
        (loss,), (gradient,) = task.risk.evaluate(point)
        hessian = guarded_hessian(task, point, least)
    if not np.isfinite(np.r_[loss, gradient, hessian.ravel(), spreads]).all():
        raise InputError(
            f"The loss of {site} overflows. Check the units of its columns, and of any offset."
        )
    dependence = request.exchange.dependence if request else None
    moments = Moments(task.risk, point, exposed(rows, setup, least))
    return Summary(
        site=site,
        setup=setup,
        answers=request.exchange if request else None,
        rows=len(rows.y),
        withheld=withheld - len(rows.y),
        weight=task.mass,
        means=means,
        spreads=spreads,
        dispersion=max(2 * float(loss) if task.risk.quadratic else float(dispersion), 0.0),
        point=point[0],
        loss=float(loss),
        gradient=gradient,
        hessian=(hessian + hessian.T) / 2,
        moments=_sums(moments, Moments(task.risk, null_fit(task)[None]), dependence),
    )


def _sums(moments: Moments, null: Moments, dependence: Dependence | None) -> Sums:
    """Of one site. A matrix that could show single rows gives way to the model's."""
    model, both = moments.risk.model, (moments.scores(dependence), moments.scatter(dependence))
    sums = {
        name: np.ravel(one)[0] if name in NUMBERS else one[0]
        for part in both
        for name, one in part._asdict().items()
    }
    sums["null"] = null.scores(None).information[0]
    if dependence:
        if sums["blocks"] < moments.risk.p:  # or two matrices would give each block's gradient
            sums["influence"] *= 0
    elif model.vector_target:
        sums |= {name: np.diag(np.diag(sums[name])) for name in ("observed", "influence")}
    elif not (model.linear_predictor and np.allclose(sums["expected"], sums["variances"])):
        sums |= as_modelled(sums["variances"], sums["ratio"], sums["freedom"])
    return {name: (one + one.T) / 2 for name, one in sums.items()} | {
        "serial": moments.serial_correlation()[0].round(3),
        "profile": moments.profile(moments.kind or "order")[0].round(3),
        # The counts of steps up and down would give the first and last rows of a binary column.
        "sorted": np.array(1.0 * moments.is_sorted(np.asarray)),
    }


def _with_terms(
    site: str, rows: Rows, setup: Setup, asked: Setup | None, least: int, notes: Notes
) -> tuple[Rows, Setup]:
    """The releasable rows with a formula's columns: at the `asked` levels and knots, or their own.

    Own moments are taken anew once a row is withheld, since they would show it.
    """
    values = values_in(rows.x, setup.predictors)
    if asked:
        own = {loose_column(one.column): one for one in setup.predictors}
        found, values, predictors = values, {}, []
        for one in asked.predictors:
            local = own[loose_column(one.column)]
            levels = tuple(dict.fromkeys((one.levels or ()) + (local.levels or ())))
            places, column = list(map(levels.index, local.levels or ())), found[local.column]
            values[one.column] = np.take(places, column.astype(int)) if levels else column
            predictors.append(Predictor(one.column, levels or None))
        setup = replace(setup, predictors=tuple(predictors), formula=asked.formula)
    while True:
        if not asked:
            setup = replace(setup, formula=centred(Solo(), setup.formula, values))
        rows = replace(rows, x=formula_matrix(setup.schema, values), group=np.arange(len(rows.y)))
        left = releasable(site, rows, setup, least, notes)
        if len(left.y) == len(rows.y):
            return replace(rows, group=None), setup
        rows, values = left, {name: column[left.group] for name, column in values.items()}


def _with_classes(rows: Rows, setup: Setup, others: tuple[str, ...]) -> tuple[Rows, Setup]:
    """The same rows, as choices among the classes of all sites."""
    own, classes = setup.class_keys, distinct_classes([*others, *(setup.classes or ())])
    lacking = tuple(label for label in classes if class_key(label) not in own)
    setup = replace(setup, classes=classes, lacking=lacking or None)
    y = np.array(list(map(setup.class_keys.index, own)), np.float64)[rows.y.astype(np.int64)]
    return replace(rows, y=y, classes=classes), setup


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
    alone = Federation.partitioned(Solo(), Graph.from_pairs([site]), rows, setup.features)
    return Task(alone, setup.built, scaling), means, np.where(constant, 0.0, found.scale)


def _own_fit(task: Task, pull: float) -> Floats:
    start = null_fit(task)
    pulled = Regularized(task.risk, np.ones(1), np.zeros(task.p), pull, start)
    theta = minimize(pulled, start[None]).theta
    if task.risk.quadratic:  # again, from nearby: a response far from 0 would keep some pull
        theta = minimize(replace(pulled, centre=theta[0]), theta).theta
    return theta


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
    matrix = Placement(common, setup, means, spreads).matrix(units)
    return matrix @ request.coefficients[names[at]]


def _check_request(setup: Setup, asked: Setup) -> None:
    if difference := setup.difference(asked, "the request"):
        raise InputError(f"This site {difference}. Correct the table or the flags.")
    for label in setup.classes or ():
        if setup.built.binary and label and class_key(label) not in asked.class_keys:
            raise InputError(
                f"The target holds {shown(label)}, but the other sites have "
                f"{some(map(shown, asked.classes or ()))}. Use their labels."
            )
