"""Whether and how far each coefficient varies between devices. Everything is collective."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from fedadmm.arrays import Flags, Floats, inner
from fedadmm.kernels.dense import apply, invert
from fedadmm.posterior import constants
from fedadmm.posterior.gaussian import Posterior, evaluate
from fedadmm.posterior.mode import at_mode
from fedadmm.posterior.population import Population
from fedadmm.posterior.spreads import Spreads, spreads_of
from fedadmm.posterior.summarized import moments_of


class Variation:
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
        doubtful = self.population.design.estimated & ~(p < constants.CLEAR_DIFFERENCE)
        if task.risk.quadratic or not fit.prior.own[doubtful].any():
            return p
        # A test must take the likelihood where nothing varies. At a fit that has followed the
        # noise, or a device without events, it is misjudged (Hauck and Donner, 1977).
        prior = replace(fit.prior, own=fit.prior.own * ~doubtful)
        prior = prior.without_case_mix() if doubtful[~task.slopes].any() else prior
        moments = moments_of(task.risk, at_mode(evaluate(fit.likelihood, prior)).mean)
        null = evaluate(
            self.population.likelihood(moments, fit.likelihood.noise.dependence), fit.prior
        )
        return np.where(doubtful, self._p_values(null), p)

    def is_detected(self) -> bool:
        """Whether any coefficient that could be alike is found to differ, after Bonferroni."""
        p = self.p_values * np.isfinite(self.p_values).sum()
        return bool((p[~self.population.design.free] < constants.DIFFERS_LEVEL).any())

    def _p_values(self, fit: Posterior) -> Floats:
        task, levels = self.task, ~self.task.slopes
        contrasts = task.scaling.to_user_units(task.p)
        contrasts[levels] *= levels
        slopes = level = spreads_of(fit, contrasts, whole=False)
        prior, freedom = (
            replace(fit.prior, own=fit.prior.own * task.slopes),
            fit.likelihood.noise.freedom,
        )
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
    precisions = fit.precisions - fit.loadings @ fit.loadings.mT
    forces, precisions = fit.forces[:, slopes], precisions[:, slopes][:, :, slopes].copy()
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
