"""Each device's likelihood as a Gaussian in its coefficients, and the noise that scales it."""

from dataclasses import dataclass, replace

import numpy as np

from fedadmm.arrays import Flags, Floats, inner
from fedadmm.kernels.dense import apply, invert, pivots
from fedadmm.model.quadratic import QuadraticRisks
from fedadmm.model.risk import LossRisks
from fedadmm.problem.fits import local_fits, null_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

_FEWEST_RESIDUALS = 5  # from which overdispersion is judged


@dataclass(frozen=True, eq=False)
class Noise:
    """How much a row of each device counts."""

    precision: Floats
    """Per own device, one over its dispersion. It is 0 where the rows are left out."""
    information: Floats
    """(p,): what a typical row tells about each coefficient, which sets the priors' units."""
    observations: float
    freedom: float
    """The degrees of freedom behind a typical device's dispersion."""
    profiled: bool
    """Whether each model estimates a common factor on the dispersions for itself."""
    columns: Floats | None = None
    """For a vector of means whose noises differ, one over each one's variance."""
    inflation: float = 1.0
    """On squared errors. Overdispersion is greatest in the coefficients that move the mean most."""


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Minus the log-likelihood of each own device, by its Taylor terms at `point`."""

    task: Task
    noise: Noise
    point: Floats
    values: Floats
    gradients: Floats
    hessians: Floats

    @classmethod
    def at(cls, task: Task, noise: Noise, point: Floats) -> "Likelihood":
        weight = noise.precision * task.risk.mass
        values, gradients = task.risk.evaluate(point)
        hessians = weight[:, None, None] * task.risk.hessians(point)
        if noise.columns is not None:
            values = gradients**2 @ noise.columns / 2
            gradients, hessians = gradients * noise.columns, hessians * noise.columns
        return cls(task, noise, point, weight * values, weight[:, None] * gradients, hessians)

    def evaluate(self, theta: Floats) -> tuple[Floats, Floats]:
        step = theta - self.point
        gradients = self.gradients + apply(self.hessians, step)
        return self.values + inner(step, gradients + self.gradients) / 2, gradients

    def toward(self, theta: Floats, reach: float) -> tuple["Likelihood", float]:
        """Expanded at θ, or on the way if η would move beyond `reach`; and how far θ was."""
        step, risk = theta - self.point, self.task.risk
        length = risk.step_lengths(step)
        step /= np.maximum(length / reach, 1)[:, None]
        farthest = float(self.task.world.max(length[self.noise.precision > 0].max(initial=0)))
        return Likelihood.at(self.task, self.noise, self.point + step), farthest

    def shifted(self, theta: Floats) -> "Likelihood":
        """As a function of the departure from θ."""
        return replace(self, point=self.point - theta)

    def integrated(self, variances: Floats) -> tuple["Likelihood", Floats, float]:
        """With a normal deviation of each device's own integrated out. Collective.

        Also gives the deviations' posterior covariances, and the log of the integral's constant.
        """
        own = np.flatnonzero(variances)
        covariances = np.zeros_like(self.hessians)
        if not len(own):
            return self, covariances, 0.0
        among = np.ix_(np.arange(len(self.point)), own, own)
        block = np.ascontiguousarray(self.hessians[among])
        precision = np.tile(1 / variances[own], (len(block), 1))
        covariances[among] = invert(block, precision)
        move = apply(covariances, self.gradients)
        hessians = self.hessians - self.hessians @ covariances @ self.hessians
        integrated = replace(
            self,
            values=self.values - inner(move, self.gradients) / 2,
            gradients=self.gradients - apply(self.hessians, move),
            hessians=(hessians + hessians.mT) / 2,
        )
        constant = self.task.world.sum(log_determinants(block, precision).sum())
        return integrated, covariances, -float(constant) / 2


def log_determinants(hessians: Floats, precision: Floats) -> Floats:
    """log det(I + H_u·diag(precision_u)⁻¹) for each u."""
    root = precision**-0.5
    scaled = hessians * root[:, :, None] * root[:, None, :]
    diagonal = np.einsum("ujj->uj", scaled)
    diagonal += 1 + 1e-13 * diagonal
    return np.asarray(np.log(pivots(scaled, 1.0)).sum(axis=1))


def noise_of(task: Task, pooled: Floats, used: Flags) -> Noise:
    """Judge the noise within the `used` devices, where no difference between them can add to it."""
    world, risk, model = task.world, task.risk, task.model
    # Where a pooled fit is nearly certain of its classes, rows would seem to tell nothing.
    typical = pooled if model.free_dispersion or model.counts else null_fit(task)
    used, hessians = used & (task.sizes > 0), risk.hessians(task.everywhere(typical))
    per_row = task.p if model.vector_target else 1
    rows, mass = world.sum([task.sizes @ used, risk.mass @ used])
    dispersion, freedom = np.ones(task.count), np.inf
    if model.free_dispersion or model.counts or mass != rows:
        estimates, left = local_dispersions(task)
        dispersion, freedom = _moderated(task, estimates, left * used * per_row)
        if not model.free_dispersion:
            least = min(float(mass / rows), 1.0)  # no less than the model's own
            dispersion = np.maximum(dispersion * (freedom >= _FEWEST_RESIDUALS), least)
            if float(world.max(dispersion.max(initial=0))) < 1.2 * least:
                freedom = np.inf
    if model.vector_target and (columns := _column_precisions(task, used)) is not None:
        return Noise(
            used.astype(float), columns * mass / rows, float(rows), freedom / task.p, False, columns
        )
    precision = used / dispersion
    information = world.sum((precision * risk.mass) @ np.einsum("ujj->uj", hessians)) / rows
    information[information <= 0] = information.max() or 1.0
    inflation = 1.25 if freedom < np.inf and not model.free_dispersion else 1.0
    profiled = model.free_dispersion and risk.quadratic
    return Noise(precision, information, float(rows) * per_row, freedom, profiled, None, inflation)


def _column_precisions(task: Task, used: Flags) -> Floats | None:
    """One over the variance within devices of each column of a mean, unless they are much alike."""
    if isinstance(risk := task.risk, QuadraticRisks):
        variances = risk.terms.variances
    elif isinstance(risk, LossRisks):
        variances = risk.means((risk.targets - risk.means(risk.targets)[task.rows.device]) ** 2)
    else:
        return None
    own = np.append((risk.mass * used) @ variances, (task.sizes - 1) @ used)
    *squares, freedom = task.world.sum(own)
    if not 0 < min(squares) < max(squares) / (1 + 8 / np.sqrt(max(freedom, 1))):
        return None
    return np.asarray(freedom / np.array(squares))


def local_dispersions(task: Task) -> tuple[Floats, Floats]:
    """From each device's own fit: its dispersion, and the rows that the fit leaves over."""
    risk = task.risk
    theta = local_fits(task, Objective(pull=0.0 if risk.quadratic else 1e-4)).theta
    hessians = risk.hessians(theta)
    diagonal = np.einsum("ujj->uj", hessians)
    inverses = invert(hessians, np.where(diagonal > 0, 1e-9 * diagonal, 1.0))
    spent = 1 if task.model.vector_target else np.rint(np.einsum("ujk,ujk->u", inverses, hessians))
    left = np.maximum(task.sizes - spent, 0)
    if not risk.quadratic:
        return risk.dispersions(theta, inverses), left
    per_row = task.p if task.model.vector_target else 1
    return 2 * risk.mass * risk.evaluate(theta)[0] / np.maximum(left * per_row, 1), left


def _moderated(task: Task, estimates: Floats, freedom: Floats) -> tuple[Floats, float]:
    """Smyth's moderated variances, and their degrees of freedom; one for all unless they vary."""
    estimates = np.maximum(estimates, 0)
    total, pooled = task.world.sum([freedom.sum(), freedom @ estimates])
    if not pooled > 0:
        return np.ones(task.count), float(total)
    pooled /= total
    telling = (freedom >= 3) & (estimates > 1e-16 * pooled)
    half = freedom[telling] / 2
    logs = np.log(estimates[telling] / pooled) + 1 / (2 * half) + 1 / (12 * half**2)
    chance = 1 / half + 1 / (2 * half**2) + 1 / (6 * half**3)  # the variance of such a log
    count, weight, first, second = task.world.sum(
        [len(logs), (1 / chance).sum(), (logs / chance).sum(), (logs**2 / chance).sum()]
    )
    excess = second - first**2 / max(weight, 1e-300) - (count - 1)
    if count < 2 or excess < 3 * np.sqrt(2 * (count - 1)):
        return np.full(task.count, pooled), float(total)
    prior = 2 * weight * (count - 1) / count / excess + 1
    typical = pooled * np.exp(first / weight - 1 / prior)
    return (prior * typical + freedom * estimates) / (prior + freedom), float(prior + total / count)
