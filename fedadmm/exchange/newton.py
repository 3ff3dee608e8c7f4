"""Fit the summaries, and say where the sites are to summarize next: a proximal Newton method."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import numpy as np

from fedadmm.admm.plan import Observer
from fedadmm.arrays import Floats
from fedadmm.errors import InputError, Notes, some
from fedadmm.exchange.design import SETTINGS, Placement, Setup
from fedadmm.exchange.files import MATRICES, Exchange, Request, Structure, Summary, Sums, shapes_of
from fedadmm.exchange.inbox import Inbox
from fedadmm.methods.dispatch import Result, fit
from fedadmm.methods.nuisance import reference_row
from fedadmm.model.estimate import Status
from fedadmm.model.graph import Graph
from fedadmm.model.quadratic import Expansions, QuadraticRisks, no_rows
from fedadmm.network.federation import Federation, partition
from fedadmm.network.world import World
from fedadmm.options.declare import flag
from fedadmm.options.fit import FitOptions
from fedadmm.posterior.dependence import Dependence
from fedadmm.problem.prepare import ClassScaling
from fedadmm.problem.scaling import Scaling
from fedadmm.problem.task import Task
from fedadmm.read.limits import check_memory
from fedadmm.side_inputs.read import read_side_inputs

# Steps are lengths in a site's standardized coefficients. One leaves an error of about its square.
_SETTLED = 1e-3
_SETTLED_CHOICE = 0.02  # with --lam auto, whose own choice is no finer
_LONGEST_STEP = 4.0
_PATIENCE = 10  # exchanges, after which the steps must shrink
_MOST_EXCHANGES = 15


class _Site(NamedTuple):
    """A summary as a function of the common θ, whose own coefficients are ``matrix @ θ``."""

    summary: Summary
    placement: Placement
    matrix: Floats

    def step(self, theta: Floats) -> Floats:
        return self.matrix @ theta - self.summary.point

    def expansion(self) -> tuple[Any, ...]:
        """An entry of `Expansions` and its moments, at the θ nearest to the summary's point."""
        one, matrix = self.summary, self.matrix
        point = np.zeros(matrix.shape[1])
        if matrix[0, 0] == 1:  # or a large intercept would leak into slopes that the site lacks
            point[0] = one.point[0]
        point -= _least_squares(matrix, self.step(point))
        step = self.step(point)
        gradient = one.gradient + one.hessian @ step
        value = one.loss + step @ (gradient + one.gradient) / 2
        hessian = matrix.T @ one.hessian @ matrix
        hessian, common = (hessian + hessian.T) / 2, self.placement.common
        terms = point, value, gradient @ matrix, hessian, _anchored(hessian, common)
        moments = _placed(one.moments, common, matrix, step)
        return one.rows, one.weight, one.dispersion, *terms, *map(moments.get, sorted(moments))

    def distance(self, theta: Floats) -> float:
        one = self.summary
        model, unit = one.setup.built, 1.0
        if model.free_dispersion:  # then the coefficients have the response's units
            unit = max([np.sqrt(one.dispersion), *model.settings.values()])
        return float(np.linalg.norm(self.step(theta)) / unit)

    def next_point(self, theta: Floats) -> Floats:
        """θ or, if that is further than the quadratic model can be trusted, a point on the way."""
        excess = 1 - _LONGEST_STEP / max(self.distance(theta), _LONGEST_STEP)
        return theta - excess * _least_squares(self.matrix, self.step(theta))


def _anchored(matrix: Floats, setup: Setup) -> Floats:
    """With the slight curvature that `MultinomialRisks.hessians` adds where classes shift alike."""
    if not setup.built.multiclass:
        return matrix
    count = len(setup.classes or ())
    typical = np.diag(matrix).reshape(count, -1).mean(axis=0)
    return matrix + np.kron(np.full((count, count), 1e-4 / count), np.diag(typical))


def _placed(sums: Sums, setup: Setup, matrix: Floats, step: Floats) -> Sums:
    """For the common θ, at a `step` from the site's point; its coefficients are ``matrix @ θ``."""
    moved = {name: matrix.T @ sums[name] @ matrix for name in MATRICES}
    moved |= {name: _anchored(moved[name], setup) for name in MATRICES[:4]}
    if setup.built.multiclass:  # as `Moments.scatter` does
        moved["observed"] += moved["expected"] - matrix.T @ sums["expected"] @ matrix
    moved["gradients"] = (sums["gradients"] + sums["information"] @ step) @ matrix
    if not setup.built.linear_predictor:  # a column of residuals for each coefficient
        shares = matrix**2 / np.maximum(np.square(matrix).sum(axis=0), 1e-300)
        moved |= {name: sums[name] @ shares for name in ("serial", "profile")}
    return sums | moved


def _least_squares(matrix: Floats, target: Floats) -> Floats:
    return np.asarray(np.linalg.lstsq(matrix, target, rcond=1e-10)[0])


def fit_summaries(
    world: World,
    inbox: Inbox,
    graph: Graph,
    options: FitOptions,
    notes: Notes,
    observers: Sequence[Observer] = (),
) -> tuple[Result, Request | None]:
    """Collective; every rank has all summaries. With the request, if another exchange is needed."""
    last = inbox.exchange
    options = _without_cycle(_for_summaries(options, inbox), last.choices, notes)
    with world.together():
        sites, scaling = _sites(inbox, graph, options)
    if empty := [name for u, name in enumerate(graph.names) if u not in sites]:
        notes.warn(
            f"Without a summary, and so given their neighbours' coefficients: {some(empty)}."
        )
    task = _task(world, inbox, graph, sites, scaling)
    side = read_side_inputs(task.federation, options, notes)
    try:
        result = fit(task, options, notes, observers, side=side)
    except np.linalg.LinAlgError:  # raised on sums, and so on all ranks alike
        largest = max(sites, key=lambda u: np.abs(sites[u].summary.hessian).max())
        raise InputError(
            "The summaries' numbers differ too much in size to be fitted together; the largest "
            f"are those of {graph.names[largest]}. Check the sites' units, and summarize again."
        ) from None
    estimate = result.estimate
    estimate.details["exchange"] = last.number
    if task.model.censored:
        sums = sum(site.summary.weight * site.placement.means for site in sites.values())
        reference_row(task, estimate, np.divide(sums, task.mass), notes)
    found = estimate.details.get("dependence")
    dependence = Dependence(**found) if found else last.dependence
    allowed = (one.answers and one.answers.dependence for one in inbox.summaries.values())
    complete = not found or all(one == dependence for one in allowed)
    complete &= all(site.placement.is_complete for site in sites.values())
    if task.risk.quadratic and complete:
        return result, None
    theta = task.federation.allgather(estimate.theta)
    steps = {graph.names[u]: site.distance(theta[u]) for u, site in sites.items()}
    estimate.details["exchange_step"] = step = max(steps.values())
    if complete and _is_settled(last, step, options, notes):
        return result, None
    if last.number >= (_PATIENCE + 1 if step > 0.9 * last.step else _MOST_EXCHANGES):
        moving = (name for name, own in steps.items() if own >= step / 2)
        notes.warn(
            f"Not converged: after {last.number} exchanges, the coefficients of {some(moving)} "
            "still move, and no more are asked for. There may be no finite minimiser, as when "
            "predictors separate the responses. Start again with a --ridge, such as 0.01.",
            unconverged=True,
        )
        estimate.status, estimate.stopped_short = Status.ROUND_LIMIT, True
        return result, None
    estimate.status = Status.EXCHANGE_NEEDED
    notes.say(
        f"This fit is provisional: it rests on the sites' summaries of exchange {last.number}, "
        "and they have yet to answer its request."
    )
    for u, site in sites.items():
        theta[u] = site.next_point(theta[u])
    choices, choice = last.choices, not options.structure and estimate.chosen.get("structure")
    if choice and choices[-1:] != (choice,):
        choices += (choice,)
    points = scaling.user_units(theta)
    if inbox.setup.intercept and not scaling.intercept:
        points = np.insert(points, np.arange(0, points.shape[1], len(scaling.scale)), 0, axis=1)
    digest = hashlib.blake2b(points.tobytes(), digest_size=6).hexdigest()
    exchange = Exchange(digest, last.number + 1, tuple(inbox.summaries), step, choices, dependence)
    return result, Request(inbox.setup, exchange, dict(zip(graph.names, points, strict=True)))


def _without_cycle(options: FitOptions, choices: tuple[str, ...], notes: Notes) -> FitOptions:
    """Summaries around one structure's fit may favour another, and those the first again."""
    left_open = options.method == "fusion" and options.lam == "auto" and not options.structure
    if not left_open or len(set(choices)) == len(choices):
        return options
    kept = max(choices[-2:], key=get_args(Structure).index)
    notes.say(
        f"The choice went back and forth between the structures {' and '.join(choices[-2:])}, so "
        f"it now stays at --structure {kept}, under which the sites may differ more."
    )
    return replace(options, structure=kept)


def _is_settled(last: Exchange, step: float, options: FitOptions, notes: Notes) -> bool:
    if options.method != "fusion" or not (options.lam == "auto" or options.structure):
        return step <= _SETTLED
    if last.number >= _PATIENCE and _SETTLED_CHOICE < step < 0.5:  # as when clusters alternate
        notes.warn(
            "The choice of --lam auto changes from one exchange to the next, so the last was "
            f"kept. Its coefficients may be about {step**2:.1g} standardized units from those that "
            "the rows would give for that choice."
        )
        return True
    return step <= _SETTLED_CHOICE


def _for_summaries(options: FitOptions, inbox: Inbox) -> FitOptions:
    """With the sites' model, and without whatever needs rows."""
    setup = inbox.setup
    made: dict[str, object] = {"model": setup.model} | dict.fromkeys(SETTINGS) | setup.settings
    for name, value in made.items():
        if (given := getattr(options, name)) not in (None, value):
            raise InputError(
                f"The summaries of {some(inbox.summaries)} were made with {flag(name)} {value}, "
                f"not {given}. Say the same, or have the sites summarize again."
            )
    if setup.built.censored and options.intercept not in (None, "none"):
        raise InputError(f"The model {setup.model} has no intercept. Drop --intercept.")
    absent = options.availability is not None or options.schedule is not None
    sampled = options.batch_size or (options.solver != "exact" if options.solver else absent)
    row_wise = ("select_edges", "refit", "baseline_hazard", "quantile", "diagnostics")
    needs = {flag(name): getattr(options, name) for name in row_wise} | {
        "--test-data": options.test_data is not None,
        f"--method {options.method}": options.method not in ("fusion", "local", "global"),
        "A stochastic solver, as with --batch-size or absent devices,": sampled,
    }
    for name in filter(needs.get, needs):
        raise InputError(f"{name} needs single rows, and summaries hold none. Leave it out.")
    return replace(options, **made)  # type: ignore[arg-type]


def _sites(inbox: Inbox, graph: Graph, options: FitOptions) -> tuple[dict[int, _Site], Scaling]:
    """By device, in the units that the rows of all sites would have given."""
    setup, summaries = inbox.setup, inbox.summaries
    remedy = "Have the sites leave columns out, above all those with many levels."
    check_memory(100 * graph.size * setup.size**2, f"A fit of {setup.size:,} coefficients", remedy)
    places = [Placement(setup, one.setup, one.means, one.spreads) for one in summaries.values()]
    intercept = setup.intercept and options.intercept != "none"
    if not (intercept or setup.features):
        raise InputError("The model has no predictor and no intercept. Drop --intercept none.")
    scaling = Scaling.identity(len(setup.features), intercept)
    if options.standardize and not setup.built.vector_target:
        shares = np.array([one.weight * (name not in inbox.odd) for name, one in summaries.items()])
        shares, means = shares / shares.sum(), np.array([at.means for at in places])
        centre = means[0] + shares @ (means - means[0])
        scale = np.sqrt(shares @ ([at.variances for at in places] + (means - centre) ** 2))
        scale[scale <= 1e-15 * np.abs(centre)] = 1.0
        scaling = Scaling(centre * intercept, scale, intercept)
    if setup.built.multiclass:
        scaling = ClassScaling(scaling.centre, scaling.scale, intercept)
    both = zip(summaries.items(), places, strict=True)
    sites = {graph.index[name]: _Site(one, at, at.matrix(scaling)) for (name, one), at in both}
    return sites, scaling


def _task(
    world: World, inbox: Inbox, graph: Graph, sites: dict[int, _Site], scaling: Scaling
) -> Task:
    owner = world.from_root(lambda: partition(graph, world.size))
    own, setup = np.flatnonzero(owner == world.rank).tolist(), inbox.setup
    count, p = len(own), next(iter(sites.values())).matrix.shape[1]
    moments = dict(sorted(shapes_of(setup, p).items()))
    shapes = (), (), (p,), (), (p,), (p, p), (p, p), *moments.values()
    columns: list[Any] = [np.zeros(count, np.int64), *(np.zeros((count, *one)) for one in shapes)]
    with world.together(), np.errstate(over="ignore", invalid="ignore"):
        for k, u in enumerate(own):
            values = sites[u].expansion() if u in sites else ()
            for column, value in zip(columns, values, strict=False):
                column[k] = value
                if not (np.abs(column[k]) < 1e150).all():
                    raise InputError(
                        f"The numbers in the summary of {graph.names[u]} are too large to fit. "
                        "Ask the site to check its units, and to summarize again."
                    )
    rows = no_rows(count, len(scaling.scale))
    federation = Federation(world, graph, owner, rows, setup.features, terms=setup.schema.terms)
    sums = dict(zip(moments, columns[-len(moments) :], strict=True))
    sums["odd"] = np.array([graph.names[u] in inbox.odd for u in own], bool)
    terms = Expansions._make([*columns[: -len(moments)], sums])
    risks = QuadraticRisks(terms, setup.built, setup.kind, inbox.exchange.dependence)
    return Task(federation, setup.built, scaling, risks)
