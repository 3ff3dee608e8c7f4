"""Run every method on every split."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedadmm.admm.plan import Plan
from fedadmm.errors import InputError, Notes, RunError, counted, some
from fedadmm.methods.compare.outcome import Outcome, label_of
from fedadmm.methods.compare.trial import Trial, blind_split, options_for, run_trial
from fedadmm.methods.knn.ranking import is_estimated, ranking_of, ranks_nothing
from fedadmm.model.graph import Graph
from fedadmm.model.side_inputs import NO_SIDE_INPUTS, SideInputs
from fedadmm.network.federation import Federation
from fedadmm.options.declare import changed, declarations, flag
from fedadmm.options.fit import METHODS, OPTIONS_OF, CompareOptions, check_method
from fedadmm.options.solver import AbsenceOptions
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import prepare
from fedadmm.problem.task import Task
from fedadmm.tuning.folds import split


def compare(
    federation: Federation,
    options: CompareOptions,
    notes: Notes,
    show: Callable[[float, str], None] = lambda done, text: None,
    *,
    side: SideInputs = NO_SIDE_INPUTS,
) -> Outcome:
    """Collective. `show` hears of progress, from 0 to 1. The notes are whole on the root."""
    began, task = time.perf_counter(), prepare(federation, options, Notes())
    trials: dict[str, list[Trial]] = {name: [] for name in _entrants(task.graph, options, notes)}
    options = _checked(task, options, list(trials), notes, side)
    warnings: dict[str, list[str]] = {name: [] for name in trials}
    scored, held_share = np.zeros(task.graph.size, dtype=bool), 0.0
    for number in range(options.splits):
        rows = blind_split(federation, options, split(task, number, options.seed).held)
        scored |= federation.allgather((rows.train.rows.sizes > 0) & (rows.test.rows.sizes > 0))
        held_share += rows.test.mass / task.mass / options.splits
        for place, method in enumerate(names := list(trials)):
            said, label = Notes(), label_of(method, task.model)
            done = (number + place / len(names)) / options.splits
            show(done, f"split {number + 1} of {options.splits}: {label}")
            try:
                trials[method].append(run_trial(method, rows, options, said, side))
            except (InputError, RunError) as error:
                if method == "local":
                    raise type(error)(
                        f"On the training rows of split {number + 1}: {error}"
                    ) from None
                notes.warn(f"{label} is left out, as it failed on split {number + 1}. {error}")
                del trials[method]
            warnings[method] += said.warnings
    for method in trials:
        _tell_once(warnings[method], label_of(method, task.model), notes)
    sizes = federation.allgather(task.sizes)
    if lone := int(((sizes > 0) & ~scored).sum()):
        notes.say(
            f"{counted(lone, 'device')} never had both training and held-out rows. Without "
            "training rows, Local predicts by the pooled fit."
        )
    return Outcome(
        task.graph,
        sizes,
        task.model,
        task.model.measure.name,
        trials,
        scored,
        held_share,
        options,
        notes,
        task.world.size,
        time.perf_counter() - began,
    )


def _entrants(graph: Graph, options: CompareOptions, notes: Notes) -> list[str]:
    names = [name for name in METHODS if name in (options.methods or METHODS) or name == "local"]
    if len(graph.edges) or not any(name.startswith("fusion") for name in names):
        return names
    notes.warn(
        "FedADMM is left out, since there are no edges. Give a --graph, or --graph complete."
    )
    return [name for name in names if not name.startswith("fusion")]


def _checked(
    task: Task, options: CompareOptions, names: list[str], notes: Notes, side: SideInputs
) -> CompareOptions:
    """Refuse now what no split could mend, and give FedKNN a ranking if it has none."""
    if "fusion" in names or "fusion-es" in names:
        Objective.of(options).ties(task)
    _check_absence(options, names, notes, side)
    if "knn" not in names:
        return options
    knn = options_for("knn", options)
    check_method(knn, notes)
    if options.ranking is None and options.coordinates is None and ranks_nothing(task.graph):
        notes.say(
            "FedKNN ranks devices by their local fits: there is no --ranking or --coordinates, and "
            "no graph on which some are nearer than others."
        )
        return replace(options, ranking="estimated")
    if not is_estimated(options):
        ranking_of(task, knn, Notes(), side, 2)
    return options


def _check_absence(
    options: CompareOptions, names: list[str], notes: Notes, side: SideInputs
) -> None:
    """Only the methods that work in rounds can miss any."""
    fusion = options_for("fusion", options)
    Plan.of(fusion, side.attendance)
    given = [name for name in changed(fusion) if name in declarations(AbsenceOptions)]
    for name in given:
        users = [one for one in names if name in OPTIONS_OF.get(one.removesuffix("-es"), ())]
        if not users:
            raise InputError(f"{flag(name)} bears on none of these methods. Add fusion to them.")
        notes.say(f"{flag(name)} applies to the final fits of {some(users)}, and to no other.")


def _tell_once(warnings: list[str], label: str, notes: Notes) -> None:
    """Warnings that differ between splits only in their numbers and names are one warning."""
    first: dict[str, str] = {}
    for text in warnings:
        first.setdefault("".join(filter(str.isalpha, text))[:20], text)
    for text in first.values():
        notes.warn(f"{label}: {text.partition(' The edge table')[0]}")  # none is saved here
