"""Prepare the rows, run the method that the options name, and gather its tables and record."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from fedadmm.admm.plan import Observer, Plan
from fedadmm.admm.state import State
from fedadmm.arrays import Columns, Floats, Ints
from fedadmm.errors import InputError, Notes
from fedadmm.kernels import backend
from fedadmm.methods import baselines
from fedadmm.methods.fusion import fit_fusion
from fedadmm.methods.knn.ranking import ranking_of
from fedadmm.methods.nuisance import add_baselines, with_dispersion
from fedadmm.model.base import Model, Risk
from fedadmm.model.estimate import Estimate
from fedadmm.model.graph import Graph, places
from fedadmm.model.losses import Loss
from fedadmm.model.quantile import Quantile
from fedadmm.model.side_inputs import NO_SIDE_INPUTS, SideInputs, ranking_depth
from fedadmm.network.federation import Federation
from fedadmm.options.declare import changed, settings
from fedadmm.options.fit import FitOptions, check_method, check_privacy, without_objects
from fedadmm.privacy import PrivateTask, fit_private
from fedadmm.problem.objective import Objective, effect_columns
from fedadmm.problem.prepare import prepare
from fedadmm.problem.scaling import Scaling
from fedadmm.problem.task import Task


@dataclass(frozen=True, eq=False)
class Result:
    """A fit, whole on the root. Elsewhere only the estimate's status can be relied on."""

    graph: Graph
    columns: tuple[str, ...]
    coefficients: Floats
    """(V, columns), in the user's units."""
    sizes: Ints
    loss: Model
    scaling: Scaling
    estimate: Estimate
    options: FitOptions
    notes: Notes
    ranks: int
    bytes_sent: int
    seconds: float

    def clusters(self) -> Ints:
        """The method's own clusters, or else the groups of devices with equal coefficients."""
        if self.estimate.clusters is not None:
            return self.estimate.clusters
        theta = self.coefficients
        _, first, label = np.unique(theta, axis=0, return_index=True, return_inverse=True)
        return np.unique(first[label.ravel()], return_inverse=True)[1]

    def tables(self) -> dict[str, Columns]:
        graph, estimate, clusters = self.graph, self.estimate, self.clusters()
        names = np.array(graph.names, dtype=object)
        listed = graph if estimate.lists_edges else Graph.from_pairs(graph.names)
        u, v = listed.edges.T
        return {
            "coefficients": {"device": names}
            | dict(zip(self.columns, self.coefficients.T, strict=True)),
            "devices": {
                "device": names,
                "rows": self.sizes,
                "degree": graph.degrees,
                "cluster": clusters,
                **estimate.device_columns,
            },
            "edges": {
                "source": names[u],
                "target": names[v],
                "weight": listed.weights,
                "kept": np.ones_like(u),
                "fused": (clusters[u] == clusters[v]) * 1,
                **estimate.edge_columns,
            },
            "trace": {"round": [estimate.rounds], "objective": [estimate.objective]},
            **({"outlines": graph.outlines} if graph.outlines else {}),
            **estimate.tables,
        }

    def settings(self) -> dict[str, Any]:
        """Every option, with the value that was in force."""
        return settings(self.options, self.estimate.chosen)

    def record(self) -> dict[str, Any]:
        """The content of run.json. `rounds` are those run; the limit is among the `settings`."""
        estimate, in_force, asked = self.estimate, self.settings(), settings(self.options)
        return {
            "status": str(estimate.status),
            "objective": estimate.objective,
            "rounds": estimate.rounds,
            **{name: in_force[name] for name in ("method", "model", "lam", "ridge")},
            "devices": self.graph.size,
            "edges": self.graph.edge_count,
            "rows": int(self.sizes.sum()),
            "clusters": int(self.clusters().max()) + 1,
            "ranks": self.ranks,
            "bytes_sent": self.bytes_sent,
            "seconds": round(self.seconds, 4),
            "backend": backend.name(),
            "given": {name: asked[name] for name in changed(self.options)},
            **estimate.details,
            "warnings": self.notes.warnings,
            "notes": self.notes.facts,
            "settings": in_force,
            "scaling": {
                "centre": self.scaling.centre.tolist(),
                "spread": self.scaling.scale.tolist(),
            },
        }


def fit(
    data: Federation | Task,
    options: FitOptions,
    notes: Notes,
    observers: Sequence[Observer] = (),
    start: State | None = None,
    *,
    side: SideInputs = NO_SIDE_INPUTS,
) -> Result:
    """Collective. `observers` and `start` belong to the final ADMM solve, if there is one."""
    world, began = data.world, time.perf_counter()
    if not backend.core:
        notes.warn(
            "The compiled core is not in use, so this runs on NumPy, several times slower. "
            "To build it, install a C compiler and reinstall fedadmm."
        )
    task = data if isinstance(data, Task) else task_of(data, options, notes, side)
    federation, effect = task.federation, effect_columns(task, options.effect)
    estimate = estimate_of(task, options, notes, observers, start, side=side)
    estimate.chosen |= task.model.settings
    if effect.any():
        estimate.details["effect"] = list(compress(task.columns, effect))
    add_baselines(task, estimate, options.baseline_hazard, notes)
    if not task.scaling.intercept:
        estimate.chosen["intercept"] = "none"
    estimate.tables |= places(task.graph.names, side.coordinates, options.coordinates)
    coefficients = task.scaling.user_units(federation.gather(estimate.theta))
    sizes, sent = federation.gather(task.sizes), int(world.sum(world.bytes_sent))
    return Result(
        task.graph,
        task.columns,
        coefficients,
        sizes,
        task.model,
        task.scaling,
        estimate,
        without_objects(options),
        notes,
        world.size,
        sent,
        time.perf_counter() - began,
    )


def task_of(data: Federation, options: FitOptions, notes: Notes, side: SideInputs) -> Task:
    """The rows made ready for `fit`. Collective."""
    if options.epsilon:
        return PrivateTask(data, options, side.bounds)
    return with_dispersion(prepare(data, options, notes), options, notes)


def estimate_of(
    task: Task,
    options: FitOptions,
    notes: Notes,
    observers: Sequence[Observer] = (),
    start: State | None = None,
    *,
    side: SideInputs = NO_SIDE_INPUTS,
    path: bool = True,
) -> Estimate:
    """Run the method that the options name. Without `path`, a tuned fusion saves no λ path."""
    check_privacy(options)
    if options.epsilon:
        if not isinstance(task, PrivateTask):
            raise InputError("Summaries hold exact sums, which --epsilon cannot protect. Drop it.")
        return fit_private(task, options, side, notes)
    options = task.model.adapted(options)
    check_method(options, notes)
    if isinstance(task.model, Quantile) and options.method in ("fedavg", "knn", "weighted"):
        notes.say(
            f"--method {options.method} rounds the loss's kink, over 5% of a residual's size."
        )
        task = task.with_model(task.model.rounded(0.05))
    if options.method == "fusion":
        plan = Plan.of(options, side.attendance, observers, side)
        _check_model(task.model, options, plan.solver)
        estimate = fit_fusion(task, options, plan, notes, start, path=path)
    else:
        _check_model(task.model, options)
        estimate = _other_estimate(task, options, notes, side, path)
        plain = vars(baselines.plain_objective(options)) | {"lam": None}
        for name in ("lam", "ridge", "pull", "weighting"):
            estimate.chosen.setdefault(name, plain[name])
    if options.diagnostics:
        ridge, pull = estimate.chosen["ridge"], estimate.chosen["pull"]
        given, ranking = Objective(ridge=ridge, l1=Objective.of(options).l1, pull=pull), None
        if options.method == "knn" or len(task.graph.edges):
            ranking = ranking_of(task, options, Notes(), side, ranking_depth(task.graph.size))
        found = baselines.heterogeneity(task, given, ranking, notes)
        estimate.details["heterogeneity"] = found
        estimate.tables["heterogeneity"] = {name: [value] for name, value in found.items()}
    return estimate


def _other_estimate(
    task: Task, options: FitOptions, notes: Notes, side: SideInputs, path: bool
) -> Estimate:
    """The larger methods are imported when they are asked for, since every rank loads this."""
    if options.method == "mixed":
        from fedadmm.methods.mixed import fit_mixed

        return fit_mixed(task, options, notes, path)
    if options.method in ("knn", "weighted"):
        from fedadmm.methods.knn.choice import fit_knn, fit_weighted

        return (fit_knn if options.method == "knn" else fit_weighted)(task, options, notes, side)
    search = baselines.ridge_search(task, options) if options.ridge == "auto" else None
    objective = replace(baselines.plain_objective(options), **search.best if search else {})
    if task.model.smoothness:
        estimate = baselines.fit_network(task, objective, options, side)
    elif options.method == "fedavg":
        estimate = baselines.fit_fedavg(task, objective, options, side, notes)
    elif options.method == "local":
        estimate = baselines.fit_local(task, objective, notes)
    else:
        estimate = baselines.fit_global(task, objective, notes)
    if search:
        search.record(estimate, notes)
    return estimate


def _check_model(model: Model, options: FitOptions, solver: object = None) -> None:
    """Refuse what needs more than the value and gradient of a device's risk."""
    own = isinstance(model, Risk)
    by_row = {
        "The solver saga, which is the default with absent devices or batches,": solver == "saga"
        and not model.regression,
        "--select-edges": solver and options.select_edges,
        "--refit": solver and options.refit,
        f"--neighbors {options.neighbors}": options.neighbors in ("lepski", "formula"),
    }
    for name in filter(by_row.__getitem__, by_row):
        remedy = "Choose otherwise" + ", or write the model as a fedadmm.Loss" * own
        model.require(isinstance(model, Loss), name, "a loss for each row", remedy)
    if solver and options.refit:
        model.require(not model.kinked, "--refit", "a smooth loss", "Use --lam auto for intervals")
    if solver == "sgd" or ((solver or options.method == "fedavg") and options.batch_size):
        remedy = "If its risk is a mean over rows, set minibatches = True on it"
        remedy = remedy if own else "Its rows depend on each other: drop --solver and --batch-size"
        model.require(model.minibatches, "A stochastic step", "minibatches", remedy)


__all__ = ["Result", "estimate_of", "fit"]
