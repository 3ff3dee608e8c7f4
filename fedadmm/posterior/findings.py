"""Everything that is read off the posterior, added to an estimate."""

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.errors import Notes, some
from fedadmm.model.cox import CoxRisks
from fedadmm.model.estimate import Estimate
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.posterior.constants import COLLINEAR
from fedadmm.posterior.gaussian import Posterior
from fedadmm.posterior.intervals import interval_table, squared_errors, squares
from fedadmm.posterior.levels import hazard_levels, levels_of
from fedadmm.posterior.population import Population
from fedadmm.posterior.terms import common_effects, own_effects, terms_of, unidentified
from fedadmm.posterior.variation import Variation
from fedadmm.problem.objective import effect_columns

_DEPENDENCE = {
    "subject": "The rows of one subject have a correlation of {:.2f}, which the fit allows for.",
    "period": "Rows in successive periods have a correlation of {:.2f}, which the fit allows for.",
    "order": "Rows that follow each other in the file are alike beyond what the predictors explain "
    "(correlation {:.2f}), so they count for less than independent ones. If they are a subject's "
    "visits or a series in time, --subject or --period gives a more precise fit.",
}


def add_findings(
    variation: Variation,
    chosen: Posterior,
    answers: list[tuple[float, Posterior, Floats]],
    estimate: Estimate,
    options: NetworkFusionOptions,
    notes: Notes,
) -> None:
    """`answers` are the posteriors that the intervals mix. Collective.

    Each has its probability before it, and after it the squared errors of misplaced devices.
    """
    task, theta, population = variation.task, estimate.theta, variation.population
    noise, units = population.fit.likelihood.noise, task.scaling.to_user_units(task.p)
    confidence, effect = options.confidence, effect_columns(task, options.effect)
    biases, errors = np.zeros(theta.shape), np.zeros((task.count, task.p, task.p))
    total = sum(chance for chance, *_ in answers)
    for chance, fit, misplaced in answers:
        bias, error = squared_errors(variation, population.cautious(fit), theta)
        biases += chance / total * bias
        errors += chance / total * (error + misplaced)
    freedom = noise.joint_freedom
    posterior = theta - biases, errors - squares(biases)
    estimate.tables |= levels_of(population, *posterior, freedom[0], confidence)
    if isinstance(task.risk, CoxRisks) and task.filled > 1:
        levels = hazard_levels(population, confidence)
        estimate.tables["levels"], estimate.details["levels_p_value"] = levels
    errors = task.federation.gather(units @ errors @ units.T)
    blank = unidentified(population)
    terms, joint, new_device = terms_of(variation, chosen, theta, confidence, ~blank)
    terms |= common_effects(population, confidence)
    if effect.any():
        estimate.tables["effect"] = own_effects(population, effect, confidence)
    theta = task.scaling.user_units(task.federation.gather(theta))
    if not task.world.is_root:
        return
    error = np.sqrt(np.einsum("ujj->uj", errors))
    table = interval_table(task, theta, error, freedom, confidence, np.ones(task.p, bool))
    covariances = {name: table[name] for name in ("device", "term")}
    covariances |= {f"c{j}": column for j, column in enumerate(errors.reshape(-1, task.p).T, 1)}
    tables = {"intervals": table, "covariances": covariances, "terms": terms}
    for name, numbers in (("terms", 1), ("intervals", 2)):
        for column, values in list(tables[name].items())[numbers:]:
            tables[name][column] = np.where(np.resize(blank, len(values)), np.nan, values)
    _name_unidentified(population, blank, notes)
    estimate.tables |= tables | ({"joint_tests": joint} if joint else {})
    estimate.details["intervals"] = {
        "confidence": confidence,
        "freedom": float(freedom.min()) if freedom.min() < 1e8 else None,
        "new_device": new_device.tolist(),
    }
    if blank.any():
        estimate.details["unidentified"] = np.array(task.columns)[blank].tolist()


def describe(
    population: Population, fits: list[Posterior], estimate: Estimate, notes: Notes
) -> None:
    """Say what the first fit allowed for, and which iterations failed in any. Collective."""
    task, dependence = population.task, population.fit.likelihood.noise.dependence
    used = fits[0].likelihood.used
    if apart := task.names_where(~fits[0].prior.regular):
        estimate.details["left_out"] = apart
        estimate.details["outliers"] = task.names_where(~fits[0].prior.regular & used)
    if len(fits[0].beta) > task.p and not fits[0].prior.shared:
        shift = _case_mix_shift(fits[0]).tolist()
        estimate.details["case_mix_shift"] = dict(zip(task.columns, shift, strict=True))
    if dependence:
        estimate.details["dependence"] = dependence._asdict()
        notes.say(_DEPENDENCE[dependence.kind].format(dependence.share * dependence.decay))
    if population.drifting:
        notes.say(
            "That noise outlasts the series, so each device's coefficients follow it. "
            "Tests and intervals allow for it."
        )
    if failures := sorted({failure for fit in fits for failure in fit.failures}):
        estimate.stopped_short = True
        notes.warn(
            f"Not converged: the search for {' and '.join(failures)} ended short, so the fit and "
            "its intervals may be off. Look for columns that are nearly collinear or that all but "
            "separate the responses, or give a number for --lam."
        )


def _case_mix_shift(fit: Posterior) -> Floats:
    """What a new device's rows say of its level: the pooled regression of the case mix's effect."""
    task, hessians = fit.likelihood.task, fit.likelihood.hessians[fit.likelihood.used]
    effects = (fit.prior.case_mix @ fit.beta[task.p :])[fit.likelihood.used]
    effects -= task.world.sum(effects.sum(axis=0)) / task.filled
    information = task.world.sum(hessians.sum(axis=0))
    scores = task.world.sum(np.einsum("ujk,uk->j", hessians, effects))
    return np.asarray(np.linalg.pinv(information, COLLINEAR, hermitian=True) @ scores)


def _name_unidentified(population: Population, blank: Flags, notes: Notes) -> None:
    task, null = population.task, population.design.null_space
    collinear, empty = np.diag(null) > 0, np.diag(null) > 1 - 1e-9
    constant = "constant over all rows"
    if task.model.censored:
        constant = "constant within every device, whose own baseline hazard absorbs it"
    causes = (
        (empty, f"is {constant}. Drop it"),
        (collinear & ~empty, "is a combination of the others. Drop one"),
        (~collinear & task.slopes, "separates the responses. Drop it, or merge its rare levels"),
    )
    for columns, cause in causes:
        if names := dict.fromkeys(np.array(task.terms)[columns & blank].tolist()):
            who, listed = "It" if len(names) == 1 else "Each", some(map(repr, names), 8)
            notes.warn(f"Cannot be estimated, and so left blank: {listed}. {who} {cause}.")
