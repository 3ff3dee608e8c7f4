"""At a site: from its rows to its summary, and the guards by which no row can be worked out."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.data.disclosure import LIFT
from fedadmm.data.predictors import formula_matrix, values_in
from fedadmm.data.responses import class_key
from fedadmm.data.schema import Predictor, centred
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.exchange.design import Placement, Setup, distinct_classes
from fedadmm.exchange.files import NUMBERS, Request, Summary, Sums, as_modelled
from fedadmm.model.graph import Graph
from fedadmm.model.risk import LossRisks
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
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
_ALL_BUT = 0.99  # a share of a sum at which the sum is as good as its parts
_FADING = 5  # the curvature falls from 0.9 to 0.1 within about a fifth of δ on either side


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
    model = moments.risk.model
    fields = moments.scores(dependence)._asdict() | moments.scatter(dependence)._asdict()
    sums = {name: np.ravel(one)[0] if name in NUMBERS else one[0] for name, one in fields.items()}
    sums["null"] = null.scores(None).information[0]
    if dependence:
        if sums["blocks"] < moments.risk.p:  # or two matrices would give each block's gradient
            sums["influence"] *= 0
    elif model.vector_target:
        sums |= {name: np.diag(np.diag(sums[name])) for name in ("observed", "influence")}
    elif not (model.linear_predictor and np.allclose(sums["expected"], sums["variances"])):
        sums |= as_modelled(sums["variances"], sums["ratio"], sums["freedom"])
    width = 1 if model.linear_predictor else moments.risk.p  # a column for each coefficient
    found = moments.serial_correlation(), moments.profile(moments.kind or "order")
    serial, profile = (one[0].round(3).repeat(width // one.shape[2], axis=1) for one in found)
    return {name: (one + one.T) / 2 for name, one in sums.items()} | {
        "serial": serial,
        "profile": profile,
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
            setup = replace(setup, formula=centred(World(), setup.formula, values))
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
        found = Scaling.pooled(World(), rows, intercept=True)
    for j in np.flatnonzero(~np.isfinite(found.scale)):
        raise InputError(f"Column {setup.features[j]!r} is too large to square. Use larger units.")
    means = np.where(constant, rows.x[0], found.centre)
    scaling = Scaling(means, found.scale, setup.intercept)
    if setup.built.regression:
        design = replace(scaling, intercept=True).design(rows.x)
        rows = replace(rows, x=np.ascontiguousarray(design[:, 0 if setup.intercept else 1 :]))
    alone = Federation.partitioned(World(), Graph.from_pairs([site]), rows, setup.features)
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


def releasable(site: str, rows: Rows, setup: Setup, least: int, notes: Notes) -> Rows:
    """Without the rows that a sum would single out. Refuses a site that is too small."""
    count, causes = len(rows.y), list[str]()
    while least > 1:  # since withholding a row can single out another
        rare = {name: so for name, so in _rare(rows, setup) if 0 < so.sum() < least}
        leverages = _leverages(rows, setup)
        varying = max(round(leverages.sum()) - 2, 0)  # but for the intercept and the response
        left = len(rows.y) - int(np.any([*rare.values(), leverages < 0], axis=0).sum())
        if left < least + varying * (not rare):
            raise InputError(
                f"A summary could give away rows of {site}, which has {counted(count, 'row')}"
                f"{f', of which {count - left:,} stand out' * (left < count)}. It needs {least} "
                "that do not, and one more for each predictor that varies among them. Use fewer "
                f"columns, at all sites; or, {LIFT}."
            )
        if not rare and leverages.max() <= _ALL_BUT:
            break
        rare = rare or {"a combination of columns": np.arange(left) == leverages.argmax()}
        rows, causes = rows.keeping_rows(~np.any([*rare.values()], axis=0)), [*causes, *rare]
    if causes:
        notes.warn(
            f"Withheld {count - len(rows.y):,} of {counted(count, 'row')}, which stand out in "
            f"{some(dict.fromkeys(causes))}. To keep them, {LIFT}."
        )
    return rows


def _rare(rows: Rows, setup: Setup) -> Iterator[tuple[str, Flags]]:
    """Sets of rows over which the summary holds sums, or differences of sums, by their column."""
    target, middle = shown(setup.target[0]), len(rows.y) // 2
    yield target, rows.y != np.sort(rows.y)[middle]
    for k in range(len(rows.classes)):
        yield target, rows.y == k
    if rows.event is not None:
        yield shown(setup.roles["event"]), rows.event > 0
    for name, column in _columns(rows, setup):
        yield name, column != np.sort(column)[middle]
    if rows.subject is not None:  # a subject's weight in the sums depends on its number of rows
        _, first, visits = np.unique(rows.subject, return_index=True, return_counts=True)
        for odd in (first, first[visits != np.sort(visits)[len(visits) // 2]]):
            yield shown(setup.roles["subject"]), np.isin(np.arange(len(rows.y)), odd)


def _columns(rows: Rows, setup: Setup) -> Iterator[tuple[str, Floats]]:
    """The columns of x, and for the baseline of each predictor their sum."""
    for predictor, span in setup.spans():
        own = rows.x[:, span]
        for column in (*own.T, *[own.sum(axis=1)] * (own.shape[1] > 1)):
            yield shown(predictor.column), column


def exposed(rows: Rows, setup: Setup, least: int) -> Flags:
    """The rows of rare pairs of levels, whose own residuals a product of two columns would show.

    Others join them, if they are too few to hide among themselves.
    """
    values = [(column, np.unique(column)) for _, column in _columns(rows, setup)]
    levels = [column == one for column, found in values if len(found) <= 3 for one in found]
    indicators = np.reshape(levels, (-1, len(rows.y))) * 1.0
    rare = ((indicators @ indicators.T < least) @ indicators * indicators).sum(axis=0) > 0
    if 0 < rare.sum() < least:
        rare[np.flatnonzero(~rare)[: least - rare.sum()]] = True
    return np.asarray(rare)


def guarded_hessian(task: Task, point: Floats, least: int) -> Floats:
    """Huber's curvature is 0 or 1, so a row that crosses δ between two summaries would be their
    difference. Here it fades instead, and evenly if too few rows lie beyond δ.
    """
    if not (isinstance(task.risk, LossRisks) and task.model.robust and least > 1):
        return np.asarray(task.risk.hessians(point)[0])
    sizes = np.abs(task.risk.predictors(point) - task.rows.y) / task.model.settings["huber_delta"]
    weights = (1 - np.tanh(_FADING * (sizes - 1))) / 2
    if min((sizes > 1).sum(), (sizes <= 1).sum()) < least:
        weights[:] = weights.mean()
    return np.asarray(task.risk.bounding_hessians(weights)[0])


def _leverages(rows: Rows, setup: Setup) -> Floats:
    """Near 1, some combination of the columns and the response is all but that row's alone."""
    if setup.built.vector_target:  # its summary has no products of columns
        return np.zeros(len(rows.y))
    table = np.column_stack([rows.x, rows.y])
    table = table / np.maximum(np.abs(table).max(axis=0), 1e-300)
    table = np.column_stack([np.ones(len(table)), table - np.median(table, axis=0)])
    table *= 1.0 if rows.weight is None else np.sqrt(rows.weight)[:, None]
    table /= np.maximum(np.linalg.norm(table, axis=0), 1e-300)
    vectors, values, _ = np.linalg.svd(table, full_matrices=False)
    return np.asarray(np.square(vectors[:, values > 1e-9]).sum(axis=1))


def trusted_point(site: str, task: Task, own: Floats, asked: Floats, least: int) -> Floats:
    """The `asked` coefficients, or some on the way there from the site's `own`.

    Extreme ones can put all the curvature on one row, which the Hessian then shows.
    """
    for share in (1, 1 / 2, 1 / 4, 1 / 8):
        point = asked + (1 - share) * (own - asked)
        with np.errstate(all="ignore"):
            weights = _curvatures(task, point)
            if least < 2 or not np.sort(weights)[1 - least :].sum() > _ALL_BUT * weights.sum():
                return point
    raise InputError(
        f"At the coefficients that the request asks about, fewer than {least} rows of {site} "
        f"would make up its summary, which could give them away. Ask whoever fits for a --ridge; "
        f"or, {LIFT}."
    )


def _curvatures(task: Task, point: Floats) -> Floats:
    """Each row's weight in the Hessian, roughly."""
    risk, rows = task.risk, task.rows
    if isinstance(risk, LossRisks) and not risk.quadratic:
        return risk.loss.curvature(risk.predictors(point), rows.y)
    if task.model.censored:
        return np.asarray(np.exp((eta := rows.x @ point[0]) - eta.max()))
    if not task.model.multiclass:
        return np.ones(len(rows.y))
    etas = np.sort(rows.x @ point.reshape(-1, rows.x.shape[1]).T, axis=1)
    return np.exp(etas[:, -2] - etas[:, -1])


def check_asked_labels(setup: Setup, asked: Setup, named: Collection[str]) -> None:
    """Someone else chose a request's columns, so only the labels that it knows may answer it."""

    def labels(one: Setup) -> Iterator[tuple[str, str]]:
        for column, levels in ((p.column, p.levels) for p in one.predictors):
            yield from ((column, level) for level in levels or ())
        yield from ((one.target[0], class_key(label)) for label in one.classes or () if label)

    known = {(loose_column(column), label) for column, label in labels(asked)}
    new = {column for column, label in labels(setup) if (loose_column(column), label) not in known}
    if new := {column for column in new if loose_column(column) not in map(loose_column, named)}:
        raise InputError(
            f"The request asks for {some(map(shown, sorted(new)), 50)}, where this site has labels "
            "that it does not know. If they may leave the site, name the column yourself, in "
            "--categorical or --target."
        )
