"""The methods other than fusion: read what each one needs, then run it. All of it is collective."""

from functools import partial
from typing import Any

import numpy as np

from fedadmm.arrays import Flags, Ints
from fedadmm.errors import InputError, Notes, some
from fedadmm.methods import baselines
from fedadmm.methods.fedavg import fit_fedavg
from fedadmm.methods.knn.neighborhoods import ranking_by_graph, ranking_by_points
from fedadmm.model.attendance import Attendance
from fedadmm.model.estimate import Estimate
from fedadmm.model.graph import Graph
from fedadmm.options.fit import FitOptions
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

_RANKED_PAIRS = 5_000_000  # about so many are ranked when m is still to be chosen


def run_method(
    task: Task, options: FitOptions, attendance: Attendance | None, notes: Notes
) -> Estimate:
    if options.method == "fedavg":
        fedavg = partial(fit_fedavg, options=options, attendance=attendance)
        return baselines.fit_global(task, options, notes, fedavg)
    return {
        "local": baselines.fit_local,
        "global": baselines.fit_global,
        "mixed": baselines.fit_mixed,
        "knn": _knn,
        "weighted": _weighted,
    }[options.method](task, options, notes)


def diagnose(
    task: Task, options: FitOptions, estimate: Estimate, notes: Notes
) -> dict[str, float | None]:
    """The heterogeneity of the local fits, under the ridge and pull that were in force."""
    from fedadmm.methods.heterogeneity import heterogeneity

    ridge, pull = (estimate.chosen.get(name) or 0.0 for name in ("ridge", "pull"))
    given = Objective(ridge=ridge, l1=options.l1, pull=pull)
    if (objective := baselines.determining(task, given)) is not given:
        notes.warn(
            "Some devices have no finite, unique fit of their own, so the diagnostics are those of "
            f"local fits with a ridge of {objective.ridge:g} and a pull of {objective.pull:g}."
        )
    ranking = None
    if options.method == "knn" or len(task.graph.edges):
        ranking = ranking_of(task, options, _depth(task.graph.size), Notes())
    return heterogeneity(task, objective, ranking)


def ranking_of(task: Task, options: FitOptions, depth: int, notes: Notes) -> Ints:
    if _named(options) == "estimated":
        from fedadmm.methods.knn.choice import estimated_ranking

        return estimated_ranking(task, depth)
    filled = task.federation.gather(task.sizes > 0)
    return task.world.from_root(lambda: _known_ranking(task.graph, filled, options, depth, notes))


def ranks_nothing(graph: Graph) -> bool:
    """Whether all devices are equally far apart on the graph."""
    complete = 2 * len(graph.edges) == graph.size * (graph.size - 1)
    return not len(graph.edges) or (complete and not np.ptp(graph.weights))


def _knn(task: Task, options: FitOptions, notes: Notes) -> Estimate:
    from fedadmm.methods.knn.choice import fit_knn

    size, m = task.graph.size, options.neighbors
    if isinstance(m, int) and m > size:
        raise InputError(f"--neighbors is {m:,}, but there are only {size:,} devices. Lower it.")
    depth = m if isinstance(m, int) else _depth(size)
    if _named(options) != "estimated":
        ranking = ranking_of(task, options, depth, notes)
        return fit_knn(task, options, lambda rows: ranking, notes)
    notes.warn(
        "The ranking is estimated from the local fits. In the worst case such a ranking cannot "
        "beat the local rate σ²/n, however many devices there are. Prefer one from prior knowledge."
    )
    return fit_knn(task, options, lambda rows: ranking_of(rows, options, depth, notes), notes)


def _weighted(task: Task, options: FitOptions, notes: Notes) -> Estimate:
    from fedadmm.io.pairs import read_weights
    from fedadmm.methods.knn.weighted import fit_weighted

    if options.weights is None:
        raise InputError("--method weighted needs --weights: a table device,neighbor,weight.")
    if options.ridge == "auto":
        raise InputError("--method weighted tunes nothing. Give --ridge a number.")
    filled = task.federation.gather(task.sizes > 0)
    weights: Any = None  # a sparse matrix, on the root
    with task.world.together():
        if task.world.is_root:
            weights = read_weights(options.weights, task.graph.names, filled, notes)
    objective = baselines.plain_objective(options, "device")
    own: Any = task.federation.scatter(weights)
    estimate = fit_weighted(task, own, objective, notes)
    return baselines.in_force(estimate, objective)


def _depth(size: int) -> int:
    return min(size, 512, max(64, _RANKED_PAIRS // size))


def _named(options: FitOptions) -> str | None:
    return options.ranking if isinstance(options.ranking, str) else None


def _known_ranking(
    graph: Graph, filled: Flags, options: FitOptions, depth: int, notes: Notes
) -> Ints:
    from fedadmm.io.ranking import read_coordinates, read_ranking

    required = options.neighbors if isinstance(options.neighbors, int) else 1
    if options.coordinates is not None:
        return ranking_by_points(read_coordinates(options, graph.names, notes), depth)
    if options.ranking is not None and _named(options) != "graph":
        return read_ranking(options.ranking, graph.names, filled, depth, required, notes)
    if not len(graph.edges) and min(depth, graph.size) > 1:
        raise InputError(
            "FedKNN needs to know which devices are near each other. Give a --ranking, "
            "--coordinates or a --graph; or else try --ranking estimated."
        )
    if ranks_nothing(graph) and depth > 1 and 2 < graph.size != required:
        notes.warn(
            "On a complete graph all devices are equally near, so they are ranked by name. Give "
            "a --ranking or --coordinates."
        )
    ranking = ranking_by_graph(graph, depth)
    if len(short := np.flatnonzero(ranking[:, min(required, depth) - 1] < 0)):
        notes.warn(
            f"These devices reach fewer than {required:,} on the graph, and pool all that they "
            f"reach: {some(graph.named(short))}."
        )
    return ranking[:, : (ranking >= 0).sum(axis=1).max()]
