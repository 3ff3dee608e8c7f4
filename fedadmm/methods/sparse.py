"""`--l1 auto`: choose the predictors, so that the fit and its intervals need only those."""

from itertools import compress

import numpy as np

from fedadmm.admm.plan import Plan
from fedadmm.arrays import Flags
from fedadmm.errors import InputError, Notes, some
from fedadmm.methods.structure import Evidence
from fedadmm.model.cox import CoxRisks
from fedadmm.model.estimate import Estimate
from fedadmm.model.risk import LossRisks
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.posterior import constants
from fedadmm.posterior.design import has_posterior
from fedadmm.posterior.gaussian import Posterior
from fedadmm.posterior.population import Population
from fedadmm.posterior.selection import Selection
from fedadmm.problem.objective import Objective, columns_named, effect_columns
from fedadmm.problem.task import Task


def chosen_columns(
    task: Task, options: NetworkFusionOptions, plan: Plan, notes: Notes
) -> tuple[Flags, Evidence] | None:
    """With the structures on those columns; or None if all columns stay. Collective."""
    model, asked, slopes = task.model, options.l1 == "auto", int(task.slopes.sum())
    able = isinstance(task.risk, LossRisks | CoxRisks) and model.regression and not model.multiclass
    watched = (plan.test_data, plan.reference, plan.callback) != (None,) * 3
    if asked and (watched or not able):
        raise InputError(
            "--l1 auto needs the rows of a regression with one linear predictor, and goes with no "
            "--test-data, --reference or callback. Give a number for --l1."
        )
    wide = slopes > task.world.sum(task.sizes.sum())
    if watched or not (able and slopes and (asked or wide or slopes >= constants.MANY_PREDICTORS)):
        return None

    weighed: dict[tuple[str, ...], Evidence] = {}

    def evidence(narrow: Task) -> Evidence:
        if narrow.columns not in weighed:
            weighed[narrow.columns] = Evidence(narrow, options, lambda *_: None)
        return weighed[narrow.columns]

    def best(narrow: Task) -> Posterior:
        return evidence(narrow).final(evidence(narrow).name)

    named = columns_named(task, "free_columns", options.free_columns)
    named |= columns_named(task, "shared_columns", options.shared_columns)
    selection = Selection(task, ~task.slopes | named | effect_columns(task, options.effect))
    insists = wide or not has_posterior(task)
    most = min(constants.MOST_CHOSEN, slopes * (1 if asked else constants.SPARSE_SHARE) + 2)
    selection.settle(lambda narrow: Population(narrow, Objective()).fit, most)
    # Unasked, a close call keeps all predictors, and so an interval for each.
    contested, margin = not (insists or selection.empty), 0.0 if asked else 1.0
    if selection.chosen.sum() > most or (contested and selection.loses_to_ridge(margin)):
        selection.dense = True
    else:
        selection.settle(best, most)
    if selection.dense and insists:
        notes.warn(
            "The predictors that were left out matter together, though none does alone. A number "
            "for --l1, with a --ridge, may predict better."
        )
    elif selection.dense or selection.chosen.all():
        if asked:
            notes.say("All predictors stay, since leaving out the weak ones would lose too much.")
        return None
    if selection.empty and not (asked or insists):
        return None
    return selection.chosen, evidence(task.keeping_columns(selection.chosen))


def widen(estimate: Estimate, task: Task, chosen: Flags, notes: Notes) -> None:
    """Make the estimate on the `chosen` columns one of the whole task."""
    narrow, estimate.theta = estimate.theta, np.zeros((task.count, task.p))
    estimate.theta[:, chosen], estimate.chosen["l1"] = narrow, "auto"
    estimate.details["selected"] = names = list(compress(task.columns, chosen & task.slopes))
    if intervals := estimate.details.get("intervals"):
        intervals["columns"] = np.flatnonzero(chosen).tolist()
    notes.say(
        f"The data chose {len(names):,} of {task.slopes.sum():,} predictors: {some(names, 12)}. "
        "The others are 0, and the intervals do not allow for that choice. --l1 0 keeps all."
    )
