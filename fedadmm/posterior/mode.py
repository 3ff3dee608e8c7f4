"""The posterior mode of a model that is not quadratic, by Gaussian approximations in turn."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np

from fedadmm.arrays import inner
from fedadmm.kernels.dense import apply
from fedadmm.posterior.gaussian import Posterior, Prior, evaluate

NEAR = 0.02
"""A step after which a new expansion would change little: in η, or else in standard errors."""
_MOST_STEPS, _CORRECTED_STEPS, _FIRST_REACH, _LONGEST_REACH = 300, 20, 0.5, 4.0
Renewal = Callable[[Posterior, float], Prior]


def at_mode(fit: Posterior, tolerance: float = NEAR, renewed: Renewal | None = None) -> Posterior:
    """Under the same noise, with the likelihood expanded at the mean. Collective.

    For classes that is the posterior mean, unless a finer `tolerance` asks for the mode itself. The
    prior may be `renewed` on the way, by ever smaller shares of a step, so that it cannot cycle.
    """
    task = fit.likelihood.task
    if task.risk.quadratic:
        return fit
    robust = task.model.robust
    found, converged = _majorized(fit, tolerance) if robust else _newton(fit, tolerance, renewed)
    if fit.likelihood.noise.basis and not (converged or robust):
        # Corrected gradients have no loss, and with few rows they may have no root. One step from
        # the mode of the loss itself is as good in large samples, and always exists.
        plain = evaluate(fit.likelihood.uncorrected(), fit.warm())
        mode, converged = _newton(plain, tolerance, None)
        found = evaluate(fit.likelihood.at(mode.mean), mode.warm())
    failures = {*fit.failures, *found.failures, *["the mode"] * (not converged)}
    return replace(found, price=fit.price, failures=tuple(sorted(failures)))


def reported(fit: Posterior, tolerance: float = NEAR) -> Posterior:
    """`at_mode`; but for classes, each device's own departure is then moved from mean to mode.

    A prediction takes the coefficients as certain, and at their mean it would be too bold.
    """
    fit = at_mode(fit, tolerance)
    if np.isscalar(fit.likelihood.skew):
        return fit
    return replace(fit, mean=fit.mean + apply(fit.own_covariances, np.asarray(fit.likelihood.skew)))


def _newton(fit: Posterior, tolerance: float, renewed: Renewal | None) -> tuple[Posterior, bool]:
    """Each device trusts its expansion only within a reach, which halves if its step turns back."""
    task, last, shares = fit.likelihood.task, 0 * fit.mean, (min(2 / k, 1) for k in count(1))
    averaged = (task.model.binary or task.model.multiclass) and tolerance >= NEAR
    covariances = fit.covariances(True) if averaged else np.zeros(0)
    reach, taken = np.full((2, task.count), _FIRST_REACH)
    for _ in range(_CORRECTED_STEPS if fit.likelihood.noise.basis else _MOST_STEPS):
        step = fit.mean - fit.likelihood.point
        lengths = task.risk.step_lengths(step)
        turned = inner(step, last) < 0
        reach = np.where(turned, taken / 2 + tolerance / 8, np.minimum(2 * reach, _LONGEST_REACH))
        taken, shortening, last = np.minimum(lengths, reach), np.maximum(lengths / reach, 1), step
        moved, held = task.world.max([lengths.max(initial=0), (lengths - taken).max(initial=0)])
        likelihood = fit.likelihood.at(fit.likelihood.point + step / shortening[:, None])
        if averaged:
            likelihood = likelihood.averaged(covariances * fit.prior.regular[:, None, None])
        prior = renewed(fit, next(shares)) if renewed and held < _FIRST_REACH else fit.warm()
        fit = evaluate(likelihood, prior)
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
        fit = evaluate(likelihood.majorized(point), fit.warm())
        step = fit.mean - point
        moved = float(task.world.sum(inner(step, apply(likelihood.hessians, step)).sum()))
        if converged := moved < (tolerance / 2) ** 2 * np.sqrt(task.filled):
            break
    # At a kink, the gradient is that subgradient which the prior balances.
    balanced = replace(likelihood.at(fit.mean), gradients=-fit.forces)
    return evaluate(balanced, fit.warm()), converged
