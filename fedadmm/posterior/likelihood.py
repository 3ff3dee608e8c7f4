"""Each device's likelihood as a Gaussian in its coefficients, as wide as its noise makes it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedadmm.arrays import Flags, Floats, inner
from fedadmm.kernels.dense import apply, inverse_roots
from fedadmm.posterior.moments import Moments, moments_of
from fedadmm.posterior.noise import Noise
from fedadmm.problem.task import Task


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Minus the log-likelihood of each own device, by its Taylor terms at `point`."""

    task: Task
    noise: Noise
    used: Flags
    """The devices that have rows, and are not on another scale than the rest."""
    point: Floats
    values: Floats
    gradients: Floats
    hessians: Floats
    weights: Floats
    """Roughly, the multiple of the device's summed loss that this is."""
    departures: Floats | None = None
    """By how much the covariance of the device's gradient exceeds its Hessian, by its own rows.
    Each is far too noisy to use, but their sums are not."""
    correction: Floats | None = None
    """For a robust loss, the matrix that turns its gradient into this one at any point."""
    skew: Floats | float = 0.0
    """The part of the `gradients` that takes the posterior from its mode to its mean."""

    @classmethod
    def of(cls, task: Task, noise: Noise, used: Flags, moments: Moments) -> "Likelihood":
        gradients, information, variances = moments.scores(noise.dependence)
        weights, given = noise.curvatures / noise.dispersions, (task, noise, used, moments.point)
        if noise.basis is None:
            hessians = (weights * noise.curvatures)[:, None, None] * information
            values = weights * moments.losses[0]
            return cls(*given, values, weights[:, None] * gradients, hessians, weights)
        # The device is a regression of its standardized gradient on its coefficients.
        standardizers = noise.basis.standardizers(variances)
        response, design = standardizers @ gradients[:, :, None], standardizers @ information
        if noise.curvature_effects is not None:
            design = np.reshape(noise.curvatures, (-1, 1, 1)) * noise.curvature_effects @ design
        whitening = np.eye(task.p)
        if (effects := noise.design_effects) is not None:
            unit = np.diag(effects) ** -0.5
            whitening = inverse_roots(effects * np.outer(unit, unit), 0.0) * unit
        deviations = np.sqrt(noise.dispersions)[:, None, None]
        response, design = whitening @ response / deviations, whitening @ design / deviations
        back, values = design.mT @ whitening, np.square(response).sum(axis=(1, 2)) / 2
        departures = None if noise.departures is None else back @ noise.departures @ back.mT
        correction = None
        if task.model.robust:
            correction = back / deviations @ standardizers
            factors = np.einsum("ujj->uj", correction).max(axis=1)
            weights = np.where(factors > 0, factors, weights)
        taylor = values, (design.mT @ response)[:, :, 0], design.mT @ design
        return cls(*given, *taylor, weights, departures, correction)

    def majorized(self, point: Floats) -> "Likelihood":
        """Of a robust loss, elsewhere, with Hessians under which no step overshoots a kink."""
        moments = moments_of(self.task.risk, point)
        gradients = moments.scores(None).gradients[:, :, None]
        weights = self.weights[:, None, None]
        gradients = weights * gradients if self.correction is None else self.correction @ gradients
        hessians = weights * moments.majorants()
        return replace(self, point=point, gradients=gradients[:, :, 0], hessians=hessians)

    def at(self, point: Floats) -> "Likelihood":
        """Expanded elsewhere."""
        if self.task.risk.quadratic:
            values, gradients = self.evaluate(point)
            return replace(self, point=point, values=values, gradients=gradients)
        moved = Likelihood.of(self.task, self.noise, self.used, moments_of(self.task.risk, point))
        if self.profiled or not self.noise.basis:
            return moved
        # A corrected gradient has no loss of its own, so the value is its integral along the step.
        step = point - self.point
        slopes = (self.gradients - self.skew + moved.gradients) / 2
        slopes += apply(self.hessians - moved.hessians, step) / 12
        return replace(moved, values=self.values + inner(step, slopes))

    def uncorrected(self) -> "Likelihood":
        """Of the loss itself, with each device's dispersion."""
        noise = Noise(self.noise.dispersions, self.noise.freedom)
        return Likelihood.of(self.task, noise, self.used, moments_of(self.task.risk, self.point))

    def averaged(self, covariances: Floats) -> "Likelihood":
        """With gradients and Hessians that are averaged over a posterior of these covariances.

        Without that, few rows of classes give slopes and spreads that are too small (Breslow and
        Lin, Bias correction in generalised linear mixed models, 1995).
        """
        moments = moments_of(self.task.risk.tempered(covariances), self.point)
        found = Likelihood.of(self.task, self.noise, self.used, moments)
        # The variational bound has a term of fourth order, which Laplace's method lacks.
        flattening = np.einsum("ujk,ujk->u", self.hessians - found.hessians, covariances)
        values = self.values + (self.noise.basis is None) * flattening / 4
        return replace(found, values=values, skew=found.gradients - self.gradients)

    def widened(self, factors: Floats) -> "Likelihood":
        """With each device's dispersion so many times larger."""
        return replace(
            self,
            noise=replace(self.noise, dispersions=self.noise.dispersions * factors),
            values=self.values / factors,
            gradients=self.gradients / factors[:, None],
            hessians=self.hessians / factors[:, None, None],
            weights=self.weights / factors,
            departures=None,
        )

    def evaluate(self, theta: Floats) -> tuple[Floats, Floats]:
        step = theta - self.point
        gradients = self.gradients + apply(self.hessians, step)
        return self.values + inner(step, gradients + self.gradients) / 2, gradients

    @property
    def profiled(self) -> bool:
        """Whether each prior estimates a common factor on the dispersions for itself."""
        model = self.task.model
        return model.free_dispersion and not model.kinked and self.noise.basis is not None

    @cached_property
    def rows(self) -> float:
        """Of the `used` devices. Collective."""
        return float(self.task.world.sum(self.task.sizes @ self.used))

    @cached_property
    def origin(self) -> Floats:
        """The mean of the points, from which sums are taken to keep their precision. Collective."""
        return self.task.world.sum((self.task.sizes * self.used) @ self.point) / self.rows

    @cached_property
    def at_origin(self) -> tuple[Floats, Floats]:
        return self.evaluate(self.task.everywhere(self.origin))
