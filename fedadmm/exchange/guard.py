"""Which rows a summary may cover, and at which coefficients, so that none can be worked out."""

from collections.abc import Collection, Iterator

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.data.disclosure import LIFT
from fedadmm.data.responses import class_key
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.exchange.design import Setup
from fedadmm.model.risk import LossRisks
from fedadmm.model.rows import Rows
from fedadmm.problem.task import Task
from fedadmm.read.names import loose_column, shown

_ALL_BUT = 0.99  # a share of a sum at which the sum is as good as its parts
_FADING = 5  # the curvature falls from 0.9 to 0.1 within about a fifth of δ on either side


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
