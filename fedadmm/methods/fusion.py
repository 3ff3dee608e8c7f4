"""Network fusion from options: settle what the user left open, solve, and say how sure that is.

Every rank loads this module, so each optional step is imported only when it is asked for.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fedadmm.admm.asynchronous import final_estimate
from fedadmm.admm.plan import Plan
from fedadmm.admm.state import State
from fedadmm.errors import InputError, Notes, RunError
from fedadmm.model.estimate import Estimate
from fedadmm.model.sparse import Sparse
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.problem.existence import require_minimiser
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.tuning import Choice

if TYPE_CHECKING:
    from fedadmm.methods.structure import Evidence
    from fedadmm.methods.validation import Validation

_LISTED = 500  # devices of a complete graph, up to which edges.csv has all pairs


def fit_fusion(
    task: Task,
    options: NetworkFusionOptions,
    plan: Plan,
    notes: Notes,
    start: State | None = None,
    *,
    path: bool = True,
    evidence: "Evidence | None" = None,
) -> Estimate:
    """`plan` and `start` belong to the final solve. Collective.

    Without `path`, the same coefficients come sooner, and lack the path and the intervals. The
    `evidence` for this task may be at hand already.
    """
    tuned = (options.lam == "auto" or options.structure) and not (options.folds or options.lam_path)
    if options.l1 == "auto" or (options.l1 is None and tuned):
        from fedadmm.methods.sparse import chosen_columns, widen

        if found := chosen_columns(task, options, plan, notes):
            (chosen, known), plain = found, replace(options, l1=0.0)
            estimate = fit_fusion(known.task, plain, plan, notes, start, path=path, evidence=known)
            widen(estimate, task, chosen, notes)
            return estimate
    if task.world.max(isinstance(task.rows.x, Sparse)) and _needs_hessians(task, options, plan):
        task = task.with_rows(replace(task.rows, x=np.asarray(task.rows.x)))
    if not task.graph.edge_count and options.lam != "auto":
        notes.warn("The graph has no edges, so every device gets its local fit. Give a --graph.")
    selection, tested = None, task
    if options.select_edges:
        from fedadmm.inference.edge_selection import select_edges

        selection = select_edges(task, options, notes)
        tested = task.with_graph(task.graph.keeping_edges(selection.kept))
    evidence = evidence if tested is task else None
    choice, evidence, validation = _tuned(task, tested, options, evidence, plan, notes)
    if choice.tuning and (plan.node_step.stochastic or plan.attendance is not None):
        notes.say("The search used all rows, with every device present.")
    solved, objective = choice.task or tested, choice.objective
    if start is None and not plan.is_experiment:
        start = choice.start
    estimate = final_estimate(solved, objective, plan, start, notes)
    estimate.chosen |= vars(objective) | {"structure": choice.structure, "select_edges": False}
    del estimate.chosen["prior"]
    estimate.tables |= choice.tables
    estimate.details |= {"tuning": choice.tuning} if choice.tuning else {}
    if objective.prior:
        estimate.device_columns["share"] = task.federation.gather(objective.prior.shares)
    if choice.kept is not None:
        estimate.widen_edges(choice.kept)
    elif choice.task:
        estimate.edge_columns, estimate.lists_edges = {}, task.graph.size <= _LISTED
    if selection:
        selection.annotate(estimate, options)
    if options.refit:
        from fedadmm.inference.refit import add_refit

        add_refit(task, objective, estimate, options.confidence, notes)
    if choice.kept is not None and not selection:
        estimate.edge_columns["kept"] = choice.kept.astype(np.int64)
    if path and (options.lam_path or (options.lam == "auto" and choice.tuning and validation)):
        from fedadmm.methods.validation import given_path

        with optional("the path along λ", notes):
            if options.lam_path:
                estimate.tables |= given_path(solved, objective, options, notes)
            elif validation:
                estimate.tables |= validation.path(solved, choice, estimate)
    if evidence:
        evidence.describe(estimate, notes)
        if path:
            _show(plan, 0.99, "intervals")
            with optional("the intervals", notes):
                evidence.add_findings(estimate, notes)
    if validation and choice.tuning:  # the path may have scored more candidates
        estimate.tables |= validation.tables()
    return estimate


def _needs_hessians(task: Task, options: NetworkFusionOptions, plan: Plan) -> bool:
    """Or minibatches: whether the fit is anything but one solve of a wide problem."""
    searches = options.structure or options.lam_path or "auto" in (options.lam, options.ridge)
    more = options.pull or options.select_edges or options.refit or plan.reference is not None
    exact = plan.completed_for(task).node_step.exact
    return bool(searches or more or not (exact and Objective.of(options).is_wide(task)))


def _tuned(
    task: Task,
    tested: Task,
    options: NetworkFusionOptions,
    known: "Evidence | None",
    plan: Plan,
    notes: Notes,
) -> "tuple[Choice, Evidence | None, Validation | None]":
    """By marginal likelihood, or by folds if the user or the model wants. Collective."""
    if not options.structure and "auto" not in (options.lam, options.ridge):
        return Choice(Objective.of(options)), None, None
    from fedadmm.methods.structure import Evidence
    from fedadmm.methods.validation import Validation
    from fedadmm.posterior.design import has_posterior

    show = partial(_show, plan)
    own_penalty, evidence = not isinstance(options.penalty, str | None), None
    if options.structure:
        task.model.require(has_posterior(task), "--structure", "a likelihood")
        if options.folds or own_penalty:
            other = "--folds" if options.folds else "your own penalty"
            raise InputError(f"--structure chooses what {other} would set. Drop one.")
    if options.structure or (options.lam == "auto" and has_posterior(task)):
        require_minimiser(task, Objective(pull=1.0, ridge=float(options.ridge != 0)))
        evidence = known or Evidence(tested, options, show)
        grouped = task.world.max(task.rows.group is not None)
        if options.structure or not (options.folds or grouped or options.lam_path or own_penalty):
            thin = options.lam == "auto" and not (plan.is_experiment or options.refit)
            return evidence.choice(notes, thin), evidence, None
    validation = Validation(task, tested, options, show)
    rival = None if options.lam_path or options.penalty else evidence
    return validation.choice(rival, notes), evidence, validation


@contextmanager
def optional(what: str, notes: Notes) -> Iterator[None]:
    """A table that fails costs a warning, and not the fit. These errors reach all ranks alike."""
    try:
        yield
    except (InputError, RunError, np.linalg.LinAlgError) as error:
        notes.warn(f"The fit stands, but {what} could not be worked out: {error}")


def _show(plan: Plan, done: float, text: str) -> None:
    """Tell those observers that can ``show`` progress outside the round loop."""
    for observer in plan.observers:
        if show := getattr(observer, "show", None):
            show(done, text)
