"""The posterior mode of a model that is not quadratic, by Gaussian approximations in turn."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedadmm.arrays import inner
from fedadmm.kernels.dense import apply
from fedadmm.posterior.gaussian import Posterior, Prior, evaluate

NEAR = 0.02
"""A step after which a new expansion would change little: in η, or else in standard errors."""
_MOST_STEPS, _FIRST_REACH, _LONGEST_REACH = 300, 0.5, 4.0
Renewal = Callable[[Posterior], Prior]


def at_mode(
    fit: Posterior, tolerance: float = NEAR, renewed: Renewal = Posterior.warm
) -> Posterior:
    """Under the same noise, with the likelihood expanded at the mean. Collective.

    For classes that is the posterior mean, unless a finer `tolerance` asks for the mode itself. The
    prior of each step is `renewed` from the last, and by default the same.
    """
    task = fit.likelihood.task
    if task.risk.quadratic:
        return fit
    found, converged = (
        _majorized(fit, tolerance) if task.model.robust else _newton(fit, tolerance, renewed)
    )
    failures = {*fit.failures, *found.failures, *["the mode"] * (not converged)}
    return replace(found, price=fit.price, failures=tuple(sorted(failures)))


def reported(fit: Posterior, tolerance: float = NEAR) -> Posterior:
    """`at_mode`; but for classes, each device's own departure is then moved from mean to mode.

    A prediction takes the coefficients as certain, and at their mean it would be too bold.
    """
    fit = at_mode(fit, tolerance)
    if not fit.likelihood.task.world.max(np.any(fit.likelihood.skew)):
        return fit
    step = apply(fit.own_covariances, np.broadcast_to(fit.likelihood.skew, fit.mean.shape))
    return replace(fit, mean=fit.mean + step)


def _newton(fit: Posterior, tolerance: float, renewed: Renewal) -> tuple[Posterior, bool]:
    """Each device trusts its expansion only within a reach, which grows while the steps shrink."""
    task, reach, before = fit.likelihood.task, _FIRST_REACH, np.inf
    averaged = (task.model.binary or task.model.multiclass) and tolerance >= NEAR
    covariances = fit.covariances(True) if averaged else np.zeros(0)
    for _ in range(_MOST_STEPS):
        step = fit.mean - fit.likelihood.point
        lengths = task.risk.step_lengths(step)
        moved = float(task.world.max(lengths.max(initial=0)))
        reach = min(2 * reach, _LONGEST_REACH) if moved < before else max(reach / 2, _FIRST_REACH)
        point = fit.likelihood.point + step / np.maximum(lengths / reach, 1)[:, None]
        likelihood = fit.likelihood.at(point)
        if averaged:
            likelihood = likelihood.averaged(covariances * fit.prior.regular[:, None, None])
        fit, before = evaluate(likelihood, renewed(fit) if moved < reach else fit.warm()), moved
        if moved < tolerance:
            return fit, True
        if averaged:  # halfway, or the mean and its covariance could chase each other
            covariances = (covariances + fit.covariances(True)) / 2
    return fit, False


def _majorized(fit: Posterior, tolerance: float) -> tuple[Posterior, bool]:
    """Iteratively reweighted least squares, for a loss whose curvature is 0 on most rows."""
    task, likelihood, converged = fit.likelihood.task, fit.likelihood, False
    for _ in range(_MOST_STEPS):
        point = fit.mean
        fit = evaluate(likelihood.at(point, safe=True), fit.warm())
        step = fit.mean - point
        moved = float(task.world.sum(inner(step, apply(likelihood.hessians, step)).sum()))
        if converged := moved < (tolerance / 2) ** 2 * np.sqrt(task.filled):
            break
    # At a kink, the gradient is that subgradient which the prior balances.
    balanced = replace(likelihood.at(fit.mean), gradients=-fit.forces)
    return evaluate(balanced, fit.warm()), converged
