"""The noise, and the fit in which devices differ independently. Every other fit starts from it."""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Flags, Floats, inner
from fedadmm.kernels.dense import apply, invert
from fedadmm.posterior import constants
from fedadmm.posterior.dependence import Dependence
from fedadmm.posterior.design import Design
from fedadmm.posterior.gaussian import Posterior, Prior, evaluate
from fedadmm.posterior.likelihood import Likelihood
from fedadmm.posterior.mode import NEAR, at_mode
from fedadmm.posterior.moments import Moments, moments_of
from fedadmm.posterior.noise import Noise, dependence_of, noise_of, uniform
from fedadmm.posterior.variances import Ties, Unknowns, estimate, ridge_of
from fedadmm.problem.fits import device_terms, minimize_terms, pooled_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

_MOST_SWEEPS = 5
_ROUGH = 0.2  # in η. The step after it leaves an error of about its square
_SETTLED = 0.1  # of a device's standard error, by which a sweep moves the typical device


class Population:
    """Every method is collective.

    `objective` says which columns are free or shared. `ridge` is None where the data are to decide
    whether the average slopes have one. `shrinkage` fixes own variances, as the strengths of a pull
    on a device's summed loss, and is NaN elsewhere. With it, the objective's ridge acts on the
    average slopes; and if it fixes all, the rows count as the objective's weighting says.
    """

    def __init__(
        self,
        task: Task,
        objective: Objective,
        ridge: bool | None = None,
        shrinkage: Floats | None = None,
    ) -> None:
        self.task, self._weighting, model = task, objective.weighting, task.model
        self._shrinkage = np.full(task.p, np.nan) if shrinkage is None else shrinkage
        self._given_ridge = 0.0 if shrinkage is None else objective.ridge * task.mass
        self.fixed = ~np.isnan(self._shrinkage)
        self.design = Design.of(task, objective, self.fixed)
        ridge = self.design.scarce and not self.fixed.all() if ridge is None else ridge
        self._ridged = ridge and task.slopes.sum() > constants.UNSHRUNK and not model.vector_target
        self._ridge = 0.0
        self._separable = not (task.risk.quadratic or model.robust)
        moments = moments_of(task.risk, self._first_point())
        dependence = dependence_of(task, moments, self.design.used)
        self.drifting = bool(dependence and dependence.drifts(task.mass / task.filled))
        self.fit = self.start = self._fitted(moments, dependence)
        """Tests and intervals come from `fit`, which allows for all that could mislead. The
        coefficients come from `start`, which leaves out what would only blur them."""
        if self.drifting:  # such noise is as much the device's own as its coefficients are
            self.start = self._fitted(moments, None)
        wald, freedom = self.start.case_mix_test()
        likelihood, prior = without_strays(self.start), self.start.prior
        if wald / 2 < constants.LEAST_GAIN * freedom:  # Hausman's test: the means do not mislead
            prior = prior.without_case_mix()
        if likelihood is not self.start.likelihood or prior is not self.start.prior:
            self.start = self._estimated(likelihood, prior)

    def likelihood(self, moments: Moments, dependence: Dependence | None) -> Likelihood:
        """With the noise that these moments show."""
        task, used = self.task, self.design.used
        noise = noise_of(task, moments, used, dependence)
        noise = replace(noise, kurtosis=noise.kurtosis + self.design.kurtosis)
        if self.drifting and not dependence:  # a sandwich by rows would take the drift for noise
            noise = replace(noise, design_effects=None, departures=None)
        if self.fixed.all():
            shares = task.shares(self._weighting, task.mass)
            noise = uniform(task, noise, (shares + 1e-150) / (task.risk.mass + 1e-150))
        return Likelihood.of(task, noise, used, moments)

    def weak(self, units: Floats) -> Floats:
        """The part of μ's prior precision that only makes the problem well posed."""
        task, unbounded = self.task, self._separable or self.task.mass <= self.task.p
        ridge = unbounded * task.slopes / self.widest(units) * ~self.fixed.all()
        return np.asarray(self.design.null_space / np.sqrt(np.outer(units, units)) + np.diag(ridge))

    def cautious(self, fit: Posterior) -> Posterior:
        """For intervals: a fit that began at `start`, with what that has left out."""
        if self.drifting:
            return self.fit
        whole = self.fit.prior
        if fit.prior.clusters is not None or len(fit.beta) == len(whole.ridge):
            return fit
        prior = replace(fit.prior, ridge=whole.ridge, case_mix=whole.case_mix)
        return evaluate(fit.likelihood, prior)

    def setting_apart(self, devices: Flags) -> Posterior:
        """The fit in which these too are apart, each with as wide a prior as its slopes ask for."""
        fit, slopes = self.start, self.task.slopes
        likelihood, prior, units = fit.likelihood, fit.prior, fit.prior.units * slopes
        excess = (fit.forces**2 / fit.scale - np.einsum("ujj->uj", fit.reduced)) @ units
        step = np.abs(excess) / (fit.reduced**2 @ units @ units + 1e-300)  # of Fisher's scoring
        apart = self._apart(likelihood, prior.units, devices)
        wanted = np.minimum(prior.own + np.outer(step, units), apart)
        prior = replace(prior, apart=np.where(np.outer(devices, slopes), wanted, apart))
        return self._estimated(at_mode(self._estimated(likelihood, prior, True)).likelihood, prior)

    def _first_point(self) -> Floats:
        """Where the noise is first judged."""
        task = self.task
        weak = 0.1 * task.p / task.mass * self._separable  # a tenth of a row for each coefficient
        point = task.everywhere(pooled_fit(task, Objective(ridge=weak, weighting="sample"), True))
        # Far from a device's own fit, a count's residuals would pass for overdispersion, and a
        # robust loss has no curvature from which to judge its noise.
        if task.model.counts and not self.fixed.all():
            noise = Noise(np.ones(task.count), np.full(task.p, np.inf))
            plain = Likelihood.of(task, noise, self.design.used, moments_of(task.risk, point))
            return at_mode(evaluate(plain, self._prior(plain, None)), _ROUGH, self._scored).mean
        if not task.model.robust:
            return point
        terms = device_terms(task, Objective(), (task.sizes > 2 * task.p).astype(float))
        return minimize_terms(terms, point, np.zeros(task.p), digits=3).theta

    def _fitted(self, moments: Moments, dependence: Dependence | None) -> Posterior:
        """The noise, the variances and the mode depend on each other, and are estimated in turn."""
        task, before, failures = self.task, None, tuple[str, ...]()
        for sweep in range(_MOST_SWEEPS):
            likelihood = self.likelihood(moments, dependence)
            prior = self._prior(likelihood, before)
            for _ in range(2 * (task.model.robust + self._ridged * (1 + task.risk.quadratic))):
                prior = self._scored(evaluate(likelihood, prior))
            if task.risk.quadratic:
                break
            fit = evaluate(likelihood, prior)
            fit = at_mode(fit, NEAR if task.model.robust else _ROUGH, self._scored)
            likelihood, step, failures = fit.likelihood, fit.mean - moments.point, fit.failures
            moved = task.world.sum(np.einsum("uj,ujk,uk->", step, likelihood.hessians, step))
            prior = before = fit.prior
            if not likelihood.noise.basis or (sweep and moved < _SETTLED**2 * task.filled * task.p):
                break
            moments = moments_of(task.risk, likelihood.point)
        found = self._estimated(likelihood, prior)
        return replace(found, failures=found.failures + failures)

    def _prior(self, likelihood: Likelihood, before: Prior | None) -> Prior:
        task, design, typical = self.task, self.design, likelihood
        # Where a fit is nearly certain of its classes, rows would seem to tell nothing.
        if not (task.model.free_dispersion or task.model.counts):
            typical = Likelihood.of(task, likelihood.noise, design.used, design.null)
        information = task.world.sum(np.einsum("ujj->j", typical.hessians[design.used]))
        units = likelihood.rows / np.where(information > 0, information, information.max() or 1.0)
        weight = float(task.world.sum(likelihood.weights @ task.risk.mass)) / task.mass
        own = np.where(self.fixed, 1 / self._shrinkage / weight, design.free * self.widest(units))
        shares = before.own / before.units if before else np.where(task.slopes, 1 / task.p, 1)
        own = np.where(design.estimated, shares * units, own)
        row = units[0] if task.model.free_dispersion else max(units[0], 1)
        ridge = np.eye(task.p + design.case_mix.shape[2]) * constants.CASE_MIX_ROWS / row
        if self._ridged and not before:
            self._ridge = float(np.mean(1 / units[task.slopes]))
        given = np.diag((weight * self._given_ridge + self._ridge) * task.slopes)
        ridge[: task.p, : task.p] = self.weak(units) + given
        return Prior(units, own, ridge, design.case_mix, self._apart(likelihood, units, design.odd))

    def _scored(self, fit: Posterior, share: float = 1.0) -> Prior:
        """One step toward the likeliest variances, and toward the ridge if there is one."""
        ties = Ties.families(self._unknowns(fit.likelihood, fit.prior), self.task.slopes)
        prior = ties.scored(fit, share)
        if not self._ridged:
            return prior
        slopes, before = np.pad(self.task.slopes, (0, len(prior.ridge) - self.task.p)), self._ridge
        self._ridge = ridge_of(fit, slopes, before)
        return replace(prior, ridge=prior.ridge + np.diag((self._ridge - before) * slopes))

    def _estimated(self, likelihood: Likelihood, prior: Prior, rough: bool = False) -> Posterior:
        return estimate(evaluate(likelihood, prior), self._unknowns(likelihood, prior), rough)

    def _unknowns(self, likelihood: Likelihood, prior: Prior) -> Unknowns:
        return Unknowns(self.design.estimated, prior.units * self.task.filled / likelihood.rows)

    def widest(self, units: Floats) -> Floats:
        """Variances that leave coefficients to the rows."""
        rows = constants.WEAK_ROWS if self._separable else constants.NEGLIGIBLE_ROWS
        # A row of large counts, or of many trials, is no yardstick for what is weak.
        return (units if self.task.model.free_dispersion else np.maximum(units, 1.0)) / rows

    def _apart(self, likelihood: Likelihood, units: Floats, devices: Flags) -> Floats:
        """For these devices and the odd ones, such variances in whatever units their rows have."""
        task, information = self.task, np.einsum("ujj->uj", likelihood.hessians)
        own = task.sizes[:, None] / np.where(information > 0, information, np.inf)
        widest = self.widest(np.maximum(own * task.model.free_dispersion, units))
        return np.asarray((devices | self.design.odd)[:, None] * widest)


def without_strays(fit: Posterior) -> Likelihood:
    """With more noise on the devices that lie far from the fit, for the few rows that they have.

    This is a step of EM for Student's t (Lange, Little and Taylor, Robust statistical modeling
    using the t distribution, 1989). Without it, one stray row would pass for a slope that varies.
    """
    likelihood, task, noise = fit.likelihood, fit.likelihood.task, fit.likelihood.noise
    if not (noise.basis and (task.model.free_dispersion or task.model.counts)) or task.model.robust:
        return likelihood
    hessians, gradients = likelihood.hessians, likelihood.evaluate(fit.mean)[1]
    inverses = invert(hessians, 1e-9 * np.einsum("ujj->uj", hessians) + 1e-12 / fit.prior.units)
    misfit = inner(gradients, apply(inverses, gradients)) / fit.scale
    expected = np.abs(np.einsum("ujk,ujk->u", inverses - fit.own_covariances, hessians))
    left = np.maximum(task.sizes - task.p, 0)
    freedom = np.minimum(noise.own_freedom, constants.STRAY_FREEDOM + left)
    excess = np.maximum(misfit - expected - constants.STRAY_Z * np.sqrt(2 * expected), 0)
    excess *= task.sizes > 1  # a single row is all that there is to know of its device
    factors = 1 + excess / (freedom + expected)
    beyond, largest = task.world.max([excess.max(initial=0), factors.max(initial=0)])
    # Where the devices' own fits leave next to no residuals, nothing vouches for a count's noise.
    vouched = task.model.free_dispersion or likelihood.rows > task.filled * task.p
    by_chance = beyond < vouched * constants.STRAY_TAIL * np.log(task.filled)
    harmless = largest < constants.STRAY_FACTOR
    return likelihood if by_chance or harmless else likelihood.widened(factors)
