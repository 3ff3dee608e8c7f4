"""Network fusion from options: settle what the user left open, select edges, solve and refit.

Every rank loads this module, so each optional step is imported only when it is asked for.
"""

from dataclasses import replace
from functools import partial

from fedadmm.admm.finish import finish
from fedadmm.admm.loop import solve
from fedadmm.admm.plan import Plan
from fedadmm.admm.state import State
from fedadmm.errors import Notes
from fedadmm.model.estimate import Estimate
from fedadmm.model.losses import Loss
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.problem.task import Task
from fedadmm.tuning.candidate import Candidate


def fit_fusion(
    task: Task,
    options: NetworkFusionOptions,
    plan: Plan,
    notes: Notes,
    start: State | None = None,
    *,
    path: bool = True,
) -> Estimate:
    """`plan` and `start` belong to the final solve. Collective.

    That solve takes nothing from the search but its choice, so the printed flags repeat it exactly.
    Without `path`, the same fit comes sooner, and lacks the tables of the path.
    """
    if not len(task.graph.edges):
        notes.warn("The graph has no edges, so every device gets its local fit. Give a --graph.")
    if not isinstance(task.model, Loss):  # then no edge can be tested
        options = replace(options, select_edges=False)
    choice, tuned = Candidate.given(options), None
    if "auto" in (options.lam, options.ridge):
        from fedadmm.methods.search.tuning import tune

        tuned = tune(task, options, notes, partial(_show, plan), path)
        choice = tuned.choice
        if tuned.details and (plan.node_step.stochastic or plan.attendance is not None):
            notes.say("The search used the exact solver, with every device present.")
    estimate = _solved(task, choice, options, plan, notes, start)
    estimate.chosen |= vars(choice.objective) | plan.chosen()
    if tuned:
        estimate.tables |= tuned.tables
        estimate.details |= tuned.details
    if options.refit:
        from fedadmm.inference.refit import add_refit

        add_refit(task, choice.objective, estimate, options.confidence, notes)
    if options.lam_path and path:
        from fedadmm.methods.search.tuning import given_path

        estimate.tables |= given_path(task, options, choice, notes)
    return estimate


def _solved(
    task: Task,
    choice: Candidate,
    options: NetworkFusionOptions,
    plan: Plan,
    notes: Notes,
    start: State | None,
) -> Estimate:
    objective = choice.objective
    if objective.mixed_pull:
        from fedadmm.methods.search.validation import centred

        objective = centred(task, objective)
    if not choice.select:
        estimate = finish(solve(task, objective, plan, start), notes)
        estimate.chosen["select_edges"] = False
        return estimate
    from fedadmm.inference.edge_tests import select_edges

    selection = select_edges(task, objective, options, notes)
    estimate = finish(solve(task.with_graph(selection.graph), objective, plan, start), notes)
    selection.annotate(estimate)
    return estimate


def _show(plan: Plan, done: float, text: str) -> None:
    """Tell those observers that can ``show`` progress outside the round loop."""
    for observer in plan.observers:
        if show := getattr(observer, "show", None):
            show(done, text)
