"""Whether and how far each coefficient varies between devices: a random-effects meta-analysis.

A device's estimate of the coefficient has the others integrated out under their own spreads. Only
sums over devices cross ranks. The test and the limits come from a generalized Q statistic
(Viechtbauer, Confidence intervals for the amount of heterogeneity in meta-analysis, 2007).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedadmm.arrays import Flags, Floats, inner
from fedadmm.kernels.dense import apply, invert
from fedadmm.posterior import constants
from fedadmm.posterior.gaussian import Posterior, evaluate
from fedadmm.posterior.mode import at_mode
from fedadmm.posterior.moments import moments_of
from fedadmm.posterior.population import Population

_STEPS = np.sinh(np.linspace(-4, 4, 41))  # of the grid about the estimate, in its standard errors
_FEWER_STEPS = np.array([-6, -3, -2, -1, 0, 1, 2, 3, 6, 20])  # where its error is all but normal
_CHUNK = 2**15  # numbers at a time


@dataclass(frozen=True, eq=False)
class Spreads:
    """Each array has a row for each variance of a rising grid, and a column for each contrast."""

    variances: Floats
    """They begin at 0."""
    ratios: Floats
    """Q over its mean."""
    freedom: Floats
    noise_shares: Floats
    """Of the variance of a device's estimate, the part that is sampling error."""
    likelihoods: Floats
    places: Floats
    """log(1 + variance/s²), where s is a typical device's sampling error."""

    def quantiles(self, chance: float, power: float) -> Floats:
        """Of each variance's posterior, under a prior that is flat in this `power` of its place."""
        heights = self.likelihoods[1:] + self.likelihoods[:-1]
        masses = np.diff(self.places**power, axis=0) * heights
        below = np.cumsum(masses, axis=0) / (masses.sum(axis=0) + 1e-300)
        return _crossings(self.variances, np.vstack([0 * below[0], below]), chance)

    def estimates(self) -> Floats:
        """Paule and Mandel's, of the standard deviations."""
        ratios = np.where(self.freedom > 0.5, self.ratios, np.nan)
        return np.sqrt(_crossings(self.variances, -ratios, -1.0))

    def p_values(self, noise_freedom: Floats) -> Floats:
        """Of each variance of the grid, against larger ones."""
        from scipy.special import fdtrc

        noise = np.minimum(np.resize(noise_freedom, self.ratios.shape[1]), 1e9)
        noise = np.minimum(noise / np.maximum(self.noise_shares, 1e-9) ** 2, 1e9)
        return np.where(self.freedom > 0.5, fdtrc(self.freedom, noise, self.ratios), np.nan)

    def limits(self, noise_freedom: Floats, tail: float) -> Floats:
        p_values = self.p_values(noise_freedom)
        return np.sqrt([_crossings(self.variances, p_values, level) for level in (tail, 1 - tail)])


def spreads_of(fit: Posterior, contrasts: Floats, whole: bool = True) -> Spreads:
    """For the combinations of coefficients in the rows of `contrasts`. Collective.

    Unless the `whole` profile is wanted, it is taken at 0 alone, which is enough for the test.
    """
    world, prior = fit.likelihood.task.world, fit.prior
    used = fit.likelihood.used & prior.regular
    # The direction in which a device's coefficients go when the contrast does.
    own = prior.own + 1e-12 * prior.units
    present = contrasts**2 @ own
    directions = contrasts * own / present[:, None]
    precisions = np.einsum("ujk,jk->uj", directions @ fit.precisions[used], directions)
    telling = precisions * (contrasts**2 @ prior.units + present) > 1e-9
    precisions = np.where(telling, precisions, 1e-300)
    estimates = telling * (fit.forces[used] @ directions.T) / precisions
    information = telling / np.maximum(1 / precisions - present, 1e-12 * present) / fit.scale
    # A meta-analysis fits one mean. Other coefficients may be fitted between devices too.
    leverages = telling * np.square(directions @ fit.loadings[used]).sum(axis=2) / precisions
    sums = [part.sum(axis=0) for part in (precisions, telling, information, leverages)]
    total, count, informed, spent = world.sum(sums)
    estimates *= np.sqrt(np.maximum(1 - precisions / total, 0) / np.maximum(1 - leverages, 0.01))
    unit = np.where(count > 0, count / (informed + 1e-300), 1.0)
    if (departures := fit.likelihood.departures) is not None:
        # One design effect for all devices leaves an error of the order of one row in each, which
        # many devices would add up to a finding. The sandwich of this very estimate removes it.
        hessians, covariances = fit.likelihood.hessians[used], fit.own_covariances[used]
        paths = directions - directions @ hessians @ covariances
        paths *= (telling / precisions)[..., None]
        excess = np.einsum("ujk,ujk->uj", paths @ departures[used], paths) * information
        weights = information / (information + 1 / unit)
        above, whole_weight = world.sum([(weights * excess).sum(axis=0), weights.sum(axis=0)])
        information /= 1 + np.maximum(above, 0) / (whole_weight + 1e-300)
    estimates, information = estimates.T.copy(), information.T.copy()

    def profile(variances: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        chunks = min(1 + len(variances) * estimates.size // _CHUNK, len(variances))
        parts = np.array_split(variances, chunks)
        sums = world.sum(np.hstack([_sums(estimates, information, unit, part) for part in parts]))
        return _statistics(sums, np.maximum(spent - 1, 0), unit)

    centre, variances = np.log1p(present * fit.scale / unit), np.zeros((1, len(unit)))
    if whole:
        for _ in range(2):
            ratios, freedom, *_ = profile(unit * np.expm1(centre[None]))
            centre = np.maximum(centre + np.log(np.maximum(ratios[0], 1e-3)), 0)
        steps = _STEPS if count.max() < constants.MANY_DEVICES else _FEWER_STEPS
        grid = np.clip(np.outer(steps, np.sqrt(2 / np.maximum(freedom[0], 1))), -centre, 25)
        variances = np.vstack([variances, unit * np.expm1(centre + grid)])
    ratios, freedom, precision, log_likelihood = profile(variances)
    # The sampling variances are estimates too, and their error blurs the likelihood.
    shares, noise = precision / precision[0], fit.likelihood.noise
    likeliest = log_likelihood.argmax(axis=0), np.arange(len(unit))
    blur = 1 + (freedom * shares**2)[likeliest] / np.resize(noise.joint_freedom, len(unit))
    density = np.exp((log_likelihood - log_likelihood[likeliest]) / blur)
    places = np.log1p(variances / unit)
    freedom *= 2 / (np.resize(noise.kurtosis, len(unit)) - 1)
    return Spreads(variances * (count > 1), ratios, freedom, shares, density, places)


def _sums(estimates: Floats, information: Floats, unit: Floats, variance: Floats) -> Floats:
    """Over own devices, at each variance between them. A device that tells little counts little.

    The devices are along the last axis.
    """
    widening = information * variance[:, :, None]
    precision = information / (1 + widening)
    weight = precision / (precision + 1 / (unit + variance)[:, :, None])
    both, powers = weight * precision, np.stack([estimates**0, estimates, estimates**2])[:, None]
    for_likelihood = *np.vecdot(precision, powers), np.log1p(widening).sum(axis=2)
    of_weights = weight.sum(axis=2), np.vecdot(weight, weight), np.vecdot(weight, both)
    return np.array([*for_likelihood, *of_weights, *np.vecdot(both, powers)])


def _statistics(sums: Floats, spent: Floats, unit: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Q over its mean, its degrees of freedom, the total precision, and the REML log-likelihood."""
    total, moment, squares, logs, weight, weight2, both2, both, first, second = sums
    total = total + 1e-300
    mean, expected = moment / total, np.maximum(weight - both / total, 1e-300)
    q = np.maximum(second - 2 * mean * first + mean**2 * both, 0)
    variance = np.maximum(weight2 - 2 * both2 / total + (both / total) ** 2, 1e-12)
    freedom = np.maximum(expected**2 / variance, 1e-9)
    kept = np.clip(1 - spent / freedom, 0, 1)
    log_likelihood = -kept * (logs + np.log(total * unit) + squares - moment * mean) / 2
    return q / expected * (freedom > 1e-9), kept * freedom, total, log_likelihood


def _crossings(grids: Floats, rising: Floats, level: float) -> Floats:
    """For each column, where on its grid a rising function reaches `level`."""
    known, roots = ~np.isnan(rising[-1]), np.sqrt(grids)
    rising = np.maximum.accumulate(np.nan_to_num(rising), axis=0)
    found = [np.interp(level, values, grid) for grid, values in zip(roots.T, rising.T, strict=True)]
    return np.where(known, np.square(found), np.nan)


class Variation:
    """Every method is collective."""

    def __init__(self, population: Population) -> None:
        self.population, self.task, self.fit = population, population.task, population.fit
        design, model, noise = population.design, self.task.model, self.fit.likelihood.noise
        known = noise.residual_freedom > 0 or not model.free_dispersion or model.kinked
        self.tested: Flags = (design.estimated | design.free) & (known | ~self.task.slopes)
        """The columns whose spread the rows can tell from their noise."""

    @cached_property
    def spreads(self) -> Spreads:
        """Of each coefficient in standardized units, and then in the user's."""
        task, fit = self.task, self.fit
        contrasts = np.vstack([np.eye(task.p), task.scaling.to_user_units(task.p)])
        within = spreads_of(fit, contrasts)
        if not fit.prior.case_mix.shape[2]:
            return within
        # The levels differ by what the case mix explains, too.
        explained = np.square(fit.prior.case_mix @ fit.beta[task.p :]).sum(axis=0)
        own = fit.prior.own + task.world.sum(explained) / task.filled / fit.scale
        whole = evaluate(fit.likelihood, replace(fit.prior.without_case_mix(), own=own))
        both = zip(vars(within).values(), vars(spreads_of(whole, contrasts)).values(), strict=True)
        return Spreads(*(np.where(np.tile(task.slopes, 2), *pair) for pair in both))

    @cached_property
    def p_values(self) -> Floats:
        """For each of the user's coefficients; an intercept is taken at the predictors' means."""
        task, fit, p = self.task, self.fit, self._p_values(self.fit)
        doubtful = self.population.design.estimated & ~(fit.wide & (p < constants.CLEAR_DIFFERENCE))
        if task.risk.quadratic or not fit.prior.own[doubtful].any():
            return p
        # A test must take the likelihood where nothing varies. At a fit that has followed the
        # noise, or a device without events, it is misjudged (Hauck and Donner, 1977).
        prior = replace(fit.prior, own=fit.prior.own * ~doubtful)
        prior = prior.without_case_mix() if doubtful[~task.slopes].any() else prior
        moments = moments_of(task.risk, at_mode(evaluate(fit.likelihood, prior)).mean)
        null = self.population.likelihood(moments, fit.likelihood.noise.dependence)
        return np.where(doubtful, self._p_values(evaluate(null, fit.prior)), p)

    def is_detected(self) -> bool:
        """Whether any coefficient that could be alike is found to differ, after Bonferroni."""
        p = self.p_values * np.isfinite(self.p_values).sum()
        return bool((p[~self.population.design.free] < constants.DIFFERS_LEVEL).any())

    def _p_values(self, fit: Posterior) -> Floats:
        task, levels = self.task, ~self.task.slopes
        contrasts = task.scaling.to_user_units(task.p)
        contrasts[levels] *= levels
        slopes = level = spreads_of(fit, contrasts, whole=False)
        prior = replace(fit.prior, own=fit.prior.own * task.slopes)
        freedom = fit.likelihood.noise.freedom
        if levels.any():
            level = spreads_of(evaluate(fit.likelihood, prior.without_case_mix()), contrasts, False)
        mixed = evaluate(fit.likelihood, prior) if prior.case_mix.shape[2] else None

        def tested() -> Floats:
            from scipy.special import fdtrc

            of_levels = level.p_values(freedom)[0]
            if mixed:  # levels that go with the case mix show in γ long before they do in Q
                (wald, count), share = mixed.case_mix_test(), constants.CASE_MIX_SHARE
                of_gamma = fdtrc(max(count, 1), min(freedom[0], 1e9), wald / max(count, 1))
                of_levels = np.minimum(of_levels / (1 - share), min(of_gamma / share, 1))
            found = np.where(levels, of_levels, slopes.p_values(freedom)[0])
            return np.where(self.tested, found, np.nan)

        return task.world.from_root(tested)


def outlying(fit: Posterior, slopes: Flags) -> Flags:
    """The devices whose `slopes` lie far beyond what all others suggest, and no neighbour's do."""
    task, k = fit.likelihood.task, int(slopes.sum())
    tested = fit.likelihood.used & (task.sizes > task.p) & (k > 0)
    if (count := float(task.world.sum(tested.sum()))) < 3:
        return np.zeros(task.count, bool)
    forces, loadings = fit.forces[:, slopes], fit.loadings[:, slopes]
    precisions = (fit.precisions[:, slopes][:, :, slopes] - loadings @ loadings.mT).copy()
    jitter = 1e-6 * np.abs(np.einsum("ujj->uj", precisions)) + 1e-14 / fit.prior.units[slopes]
    squares = tested * inner(forces, apply(invert(precisions, jitter), forces)) / fit.scale
    # An outlier would hide behind the spread that it causes. So each device is judged by the others
    # alone, and brought to the scale of a χ², whose tail is bounded as by Chernoff.
    share = np.minimum(squares / (task.world.sum(squares.sum()) + 1e-300), 1 - 1e-16)
    ratios = np.maximum(-(count - 2) * np.log1p(-share), 1)
    rare = k * (ratios - 1 - np.log(ratios)) / 2 > np.log(count / constants.APART_LEVEL)
    flagged = rare & (squares > 2 * k)
    if (found := task.world.sum(flagged.sum())) > 1 and task.graph.is_complete:
        flagged[:] = False
    elif found > 1:
        flagged &= task.block.neighbour_sums(flagged[:, None].astype(float))[:, 0] == 0
    return np.asarray(flagged)
