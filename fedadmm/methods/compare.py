"""Every method on the same splits: is federation worth it here, and which kind? Collective."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from fedadmm.admm.plan import Plan
from fedadmm.arrays import Columns, Flags
from fedadmm.errors import InputError, Notes, RunError, counted, some
from fedadmm.methods.baselines import global_theta
from fedadmm.methods.dispatch import estimate_of
from fedadmm.methods.knn.ranking import is_estimated, ranking_of
from fedadmm.methods.outcome import Outcome, Trial, label_of
from fedadmm.model.catalog import model_of
from fedadmm.model.estimate import Estimate
from fedadmm.model.side_inputs import SideInputs
from fedadmm.network.federation import Federation
from fedadmm.options.declare import changed, declarations, flag, settings
from fedadmm.options.fit import (
    DEFAULT_LEVEL,
    METHODS,
    OPTIONS_OF,
    AbsenceOptions,
    CompareOptions,
    FitOptions,
    check_method,
)
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import prepare
from fedadmm.problem.scaling import Scaling
from fedadmm.problem.task import Task
from fedadmm.tuning import Show, Split, third

_TOL = 1e-6  # of fusion's last solve: a tighter one changes no printed digit


def compare(
    data: Federation, options: CompareOptions, notes: Notes, show: Show, side: SideInputs
) -> tuple[dict[str, Any], dict[str, Columns]]:
    """The content of run.json, and the tables. The notes are whole on the root."""
    began, task = time.perf_counter(), prepare(data, options, Notes())
    trials: dict[str, list[Trial]] = {name: [] for name in _entrants(task, options, notes, side)}
    if "knn" in trials:
        options = _with_ranking(task, options, notes, side)
    said = {name: Notes() for name in trials}
    scored, held_share = np.zeros(task.graph.size, dtype=bool), 0.0
    for number in range(1, options.splits + 1):
        split = blind_split(data, options, third(task, number - 1, options.seed))
        scored |= data.allgather((split.train.sizes > 0) & (split.test.sizes > 0))
        held_share += split.test.mass / task.mass / options.splits
        for place, method in enumerate(names := list(trials)):
            label, done = label_of(method, task.model), number - 1 + place / len(names)
            show(done / options.splits, f"split {number} of {options.splits}: {label}")
            try:
                trials[method].append(run_trial(method, split, options, said[method], side))
            except (InputError, RunError) as error:
                if method == "local":
                    raise type(error)(f"On the training rows of split {number}: {error}") from None
                notes.warn(f"{label} is left out, as it failed on split {number}. {error}")
                del trials[method]
    for method in trials:
        _tell_once(said[method].warnings, label_of(method, task.model), notes)
    sizes = data.allgather(task.sizes)
    if lone := int(((sizes > 0) & ~scored).sum()):
        notes.say(
            f"{counted(lone, 'device')} never had both training and held-out rows. Without "
            "training rows, Local predicts by the pooled fit."
        )
    outcome = Outcome(task.model, trials, task.graph.names, sizes, scored, held_share)
    in_force = settings(options, {"methods": tuple(trials)})
    record = {"kind": "comparison", "model": in_force["model"], **outcome.record()}
    record |= {"edges": len(task.graph.edges), "ranks": task.world.size}
    record |= {"seconds": round(time.perf_counter() - began, 4), "settings": in_force}
    return record | {"warnings": notes.warnings, "notes": notes.facts}, outcome.tables()


def _entrants(task: Task, options: CompareOptions, notes: Notes, side: SideInputs) -> list[str]:
    """The methods to run. What no split could mend is refused now."""
    names = [name for name in METHODS if name in (options.methods or METHODS) or name == "local"]
    if names[-1].startswith("fusion") and len(task.graph.edges):
        Objective.of(options).ties(task)
    elif names[-1].startswith("fusion"):
        notes.warn(
            "FedADMM is left out, since there are no edges. Give a --graph, or --graph complete."
        )
        names = [name for name in names if not name.startswith("fusion")]
    Plan.of(fusion := _options_for("fusion", options), side.attendance)
    # Only the methods that work in rounds can miss any.
    for name in filter(declarations(AbsenceOptions).__contains__, changed(fusion)):
        users = [one for one in names if name in OPTIONS_OF.get(one.removesuffix("-es"), ())]
        if not users:
            raise InputError(f"{flag(name)} bears on none of these methods. Add fusion to them.")
        notes.say(f"{flag(name)} applies to the final fits of {some(users)}, and to no other.")
    return names


def _with_ranking(
    task: Task, options: CompareOptions, notes: Notes, side: SideInputs
) -> CompareOptions:
    """Check FedKNN's options, and give it a ranking if it has none."""
    check_method(knn := _options_for("knn", options), notes)
    equally_near = task.graph.is_complete or not len(task.graph.edges)
    if options.ranking is None and options.coordinates is None and equally_near:
        notes.say(
            "FedKNN ranks devices by their local fits: there is no --ranking or --coordinates, and "
            "no graph on which some are nearer than others."
        )
        return replace(options, ranking="estimated")
    if not is_estimated(options):
        ranking_of(task, knn, Notes(), side, 2)
    return options


def _tell_once(warnings: list[str], label: str, notes: Notes) -> None:
    """Warnings that differ between splits only in their numbers and names are one warning."""
    first: dict[str, str] = {}
    for text in warnings:
        first.setdefault("".join(filter(str.isalpha, text))[:20], text)
    for text in first.values():
        notes.warn(f"{label}: {text.partition(' The edge table')[0]}")  # none is saved here


def blind_split(federation: Federation, options: CompareOptions, held: Flags) -> Split:
    """The split in which even the standardization and the noise's scale see training rows only."""
    rows = federation.rows
    train = prepare(replace(federation, rows=rows.keeping_rows(~held)), options, Notes())
    whole = replace(federation, rows=replace(rows, x=train.scaling.design(rows.x)))
    return Split(Task(whole, train.model, train.scaling), held)


def _options_for(method: str, options: CompareOptions) -> FitOptions:
    """The user's options that bear on `method`. An unset ridge is tuned."""
    name = method.removesuffix("-es")
    given: dict[str, Any] = {k: v for k, v in vars(options).items() if k in OPTIONS_OF[name]}
    if options.ridge is None and not model_of(options.model).vector_target:
        by_rule = name == "knn" and options.neighbors in ("lepski", "formula")
        given["ridge"] = None if by_rule else "auto"
    if name == "fusion":
        given |= {"select_edges": method != name and DEFAULT_LEVEL, "tol": _TOL}
        given["local_steps"] = None  # in a comparison they are FedAvg's
    return FitOptions(method=name, **given)


def run_trial(
    method: str, split: Split, options: CompareOptions, notes: Notes, side: SideInputs
) -> Trial:
    world, model = split.task.world, split.task.model
    began, sent = time.perf_counter(), world.bytes_sent
    if method == "constant":
        split = split if model.vector_target else Split(_constant(split.task), split.held)
        fit = Estimate(global_theta(split.train, Objective(weighting="sample")))
    else:
        fit = estimate_of(split.train, _options_for(method, options), notes, side=side, path=False)
    seconds, sent, test = time.perf_counter() - began, world.bytes_sent - sent, split.test
    losses = np.where(test.sizes > 0, model.measure.factor * test.risk.excess(fit.theta), np.nan)
    right, total = world.sum(test.risk.score_terms(fit.theta)) if model.score_name else (0, 0)
    return Trial(
        model.measure.factor * split.loss(fit.theta),
        float(right / total) if total else np.nan,
        test.federation.allgather(losses),
        float(world.max(seconds)),
        int(world.sum(sent)),
        str(fit.status),
        fit.details.get("tuning", {}).get("flags", ""),
    )


def _constant(task: Task) -> Task:
    """With an intercept, and no predictors."""
    model, rows = task.model, replace(task.rows, x=np.ones((len(task.rows.y), 1)))
    model.require(model.regression, "A constant prediction", "an intercept", "Make it a Loss")
    return Task(replace(task.federation, rows=rows, features=()), model, Scaling.identity(0, True))
