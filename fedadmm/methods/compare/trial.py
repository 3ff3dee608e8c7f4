"""One method on one split. Everything here is collective."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.errors import Notes
from fedadmm.methods.dispatch import estimate_of
from fedadmm.methods.extremes import global_theta
from fedadmm.model.catalog import model_of
from fedadmm.model.estimate import Estimate
from fedadmm.model.side_inputs import NO_SIDE_INPUTS, SideInputs
from fedadmm.network.federation import Federation
from fedadmm.options.fit import OPTIONS_OF, CompareOptions, FitOptions
from fedadmm.options.tuning import DEFAULT_LEVEL
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import prepare
from fedadmm.problem.scaling import Scaling
from fedadmm.problem.task import Task
from fedadmm.tuning.folds import Split

_TOL = 1e-6  # of fusion's last solve: a tighter one changes no printed digit


@dataclass(frozen=True, eq=False)
class Trial:
    loss: float
    accuracy: float
    """Or whatever else the model's `score_name` is; NaN if it has none."""
    device_losses: Floats
    """Per device of the graph; NaN where no row was held out."""
    seconds: float
    bytes_sent: int
    status: str
    settings: str


def blind_split(federation: Federation, options: CompareOptions, held: Flags) -> Split:
    """The split in which even the standardization and the noise's scale see training rows only."""
    rows = federation.rows
    train = prepare(replace(federation, rows=rows.keeping_rows(~held)), options, Notes())
    whole = replace(federation, rows=replace(rows, x=train.scaling.design(rows.x)))
    return Split(Task(whole, train.model, train.scaling), held)


def options_for(method: str, options: CompareOptions) -> FitOptions:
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
    method: str,
    split: Split,
    options: CompareOptions,
    notes: Notes,
    side: SideInputs = NO_SIDE_INPUTS,
) -> Trial:
    world = split.task.world
    if method == "constant":
        split = _without_predictors(split)
    began, sent = time.perf_counter(), world.bytes_sent
    if method == "constant":
        estimate = Estimate(global_theta(split.train, Objective(weighting="sample")))
    else:
        estimate = estimate_of(
            split.train, options_for(method, options), notes, side=side, path=False
        )
    seconds, sent = time.perf_counter() - began, world.bytes_sent - sent
    factor, test = split.task.model.measure.factor, split.test
    losses = np.where(test.rows.sizes > 0, factor * split.device_losses(estimate.theta), np.nan)
    return Trial(
        factor * split.loss(estimate.theta),
        _score(test, estimate.theta),
        test.federation.allgather(losses),
        float(world.max(seconds)),
        int(world.sum(sent)),
        str(estimate.status),
        estimate.details.get("tuning", {}).get("flags", ""),
    )


def _without_predictors(split: Split) -> Split:
    task = split.task
    if task.model.vector_target:
        return split
    model = task.model
    model.require(model.regression, "A constant prediction", "an intercept", "Make it a Loss")
    rows = replace(task.rows, x=np.ones((len(task.rows.y), 1)))
    federation = replace(task.federation, rows=rows, features=())
    return Split(Task(federation, task.model, Scaling.identity(0, True)), split.held)


def _score(test: Task, theta: Floats) -> float:
    if not test.model.score_name:
        return np.nan
    right, total = test.world.sum(test.risk.score_terms(theta))
    return float(right / total) if total else np.nan
