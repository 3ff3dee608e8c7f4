"""How much each device's rows tell, from the moments of all devices. Everything is collective.

The gradient of device u has the covariance φ_u·F_uᵀ·K·F_u, where F_uᵀ·F_u is what the working model
says. φ_u is the device's dispersion. K is one matrix of design effects for all devices: it is the
identity for plain noise, and takes up noise that varies with the predictors, overdispersion and
whatever dependence ρ has missed. A loss that is no likelihood has the curvature a_u·F_uᵀ·B·F_u.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.kernels.dense import inverse_roots
from fedadmm.posterior import constants
from fedadmm.posterior.dependence import Dependence, most_likely
from fedadmm.posterior.moments import Moments, Scatter
from fedadmm.problem.task import Task

_LEAST_NOISE = 1e-8  # of the pooled fit's misfit; less would be lost to rounding


@dataclass(frozen=True, eq=False)
class Basis:
    """Coordinates in which design effects can be pooled, whatever the units and the case mix."""

    level: int
    """1 if the first coefficient is the only intercept, and otherwise 0."""
    whitening: Floats
    """It turns the devices' total information within themselves into the identity."""

    @classmethod
    def of(cls, task: Task, variances: Floats, used: Flags) -> "Basis":
        level = int(not task.slopes[0] and task.slopes[1:].all())
        within = task.world.sum(_centred(variances[used], level)[1].sum(axis=0))
        total = task.world.sum(np.einsum("ujj->j", variances[used]))[level:]
        unit = np.where(total > 0, total, 1.0) ** -0.5
        root = inverse_roots(within * np.outer(unit, unit), constants.COLLINEAR)
        return cls(level, root * unit * np.sqrt(task.filled))

    def standardizers(self, variances: Floats) -> Floats:
        """F_u⁻ᵀ: the level first, and then the symmetric root of what is left."""
        means, within = _centred(variances, self.level)
        slopes = inverse_roots(self.whitening @ within @ self.whitening.T, 1e-9) @ self.whitening
        if not self.level:
            return slopes
        result = np.zeros(variances.shape)
        result[:, 0, 0] = inverse_roots(variances[:, :1, :1], 1e-300)[:, 0, 0]
        result[:, 1:, 1:], result[:, 1:, :1] = slopes, -slopes @ means
        return result


@dataclass(frozen=True, eq=False)
class Noise:
    dispersions: Floats
    """φ_u."""
    freedom: Floats
    """(p,): the degrees of freedom behind each coefficient's sampling variance."""
    residual_freedom: float = 0.0
    """Those that the devices' own fits leave in all."""
    own_freedom: Floats | float = np.inf
    """Those behind each φ_u, where devices differ in it."""
    kurtosis: Floats | float = 3.0
    """Of a device's standardized error. It is above 3 with heavy tails, or an estimated φ_u."""
    dependence: Dependence | None = None
    basis: Basis | None = None
    """None if the working model needs no correction but φ_u."""
    design_effects: Floats | None = None
    """K."""
    departures: Floats | None = None
    """How each device's own sandwich departs from K, in the columns where K is believed."""
    curvatures: Floats | float = 1.0
    """a_u."""
    curvature_effects: Floats | None = None
    """B."""
    curvature_freedom: Floats | float = np.inf

    @property
    def joint_freedom(self) -> Floats:
        """With the error of the curvatures, which a test of no difference does not need."""
        return np.asarray(1 / (1 / self.freedom + 1 / self.curvature_freedom + 1e-9))


def noise_of(task: Task, moments: Moments, used: Flags, dependence: Dependence | None) -> Noise:
    """Only the `used` devices speak for the others."""
    model = task.model
    rows, mass = task.world.sum([task.sizes @ used, task.risk.mass @ used])
    least = model.score_variance * min(float(mass / rows), 1.0)
    noise = Noise(np.full(task.count, least), np.full(task.p, np.inf), dependence=dependence)
    # The variance of a class, an event or a residual's sign follows from the model.
    known = (model.kinked or not (model.free_dispersion or model.counts)) and mass == rows
    exact = (known and dependence is None) or not moments.has_residuals
    if exact and not model.robust:
        return noise
    scores = moments.scores(dependence)
    basis = Basis.of(task, scores.variances, used)
    noise, roots = replace(noise, basis=basis), basis.standardizers(scores.variances)
    if model.robust:
        noise = _with_curvature(task, noise, moments.curvature(), roots, used)
    if exact:
        return noise

    meat = moments.scatter(dependence)
    if model.vector_target and not dependence:  # columns count alike, whatever their units
        observed, expected = (np.einsum("ujj->uj", one) for one in (meat.observed, meat.expected))
        found, wanted = task.world.sum([used @ observed, used @ expected]) + 1e-150
        ratios = observed * wanted / found / np.maximum(expected, 1e-150)
        meat = meat._replace(ratio=ratios.mean(axis=1) * (meat.freedom > 0))
    dispersions, shares, freedom, total = _moderated(task, meat, used, known)
    # An estimated dispersion makes errors t, and not normal. And no row may be judged by a
    # dispersion that it has raised itself, or noisy rows would hide their own effect.
    freedom = np.maximum(freedom, constants.LEAST_FREEDOM)
    dispersions = dispersions / (1 - 2 / freedom)
    meat = meat._replace(observed=meat.observed + shares[:, None, None] * meat.influence)
    if model.free_dispersion and not model.kinked:
        misfit = task.world.sum(np.square(roots @ scores.gradients[:, :, None])[used].sum())
        share = _LEAST_NOISE if total else 1.0  # without residuals, each prior finds its own scale
        dispersions, floor = np.maximum(dispersions, max(share * misfit / rows, 1e-100)), 0.0
    else:  # counts may vary more than the model says, but are not trusted to vary less
        typical = float(task.world.sum(dispersions[used] @ meat.freedom[used])) / (total + 1e-150)
        excess = max(float(_garrote(np.array(typical / least - 1), 2 / (total + 1e-150))), 0)
        dispersions = least * np.maximum(dispersions * (1 + excess) / (typical + 1e-150), 1)
        floor, total = 1 / (1 + excess), total if excess else np.inf
    # A working model is only a guess where the rows are counts that have already left the model.
    guessed = (dependence and dependence.kind == "order") or 0 < floor < 1
    trusted = not (model.vector_target or guessed or (dependence and not model.free_dispersion))
    floor *= dependence is None or model.linear_predictor  # else one column has set the dependence
    found = _effects(task, meat, roots, used / dispersions, trusted, floor)
    effects, variances, departures, of_tails = found
    of_dispersions = float(task.world.sum(used @ (6 / (freedom - 4)))) / task.filled
    return replace(
        noise,
        dispersions=dispersions,
        freedom=1 / (variances / 2 + 1 / (total or rows) + 1e-300),
        residual_freedom=total,
        own_freedom=freedom,
        kurtosis=3 + of_dispersions + of_tails * model.free_dispersion,
        design_effects=effects,
        departures=departures,
    )


def _with_curvature(task: Task, noise: Noise, bread: Scatter, roots: Floats, used: Flags) -> Noise:
    ratios, _, _, total = _moderated(task, bread, used)
    ratios = ratios if total else np.full(task.count, task.model.typical_sparsity)
    # The few residuals at a kink are too weak a test of whether the curvature is even.
    matrix, variances, *_ = _effects(task, bread, roots, used * ratios, not task.model.kinked, None)
    noise = replace(noise, curvatures=1 / ratios, curvature_effects=matrix)
    return replace(noise, curvature_freedom=1 / (2 * variances + 4 / max(total, 4)))


def uniform(task: Task, noise: Noise, weights: Floats) -> Noise:
    """With each device's loss counting by its weight, and all together about as under `noise`."""
    own = np.stack([noise.dispersions, np.broadcast_to(noise.curvatures, task.count)])
    dispersion, curvature = task.world.sum(own @ task.risk.mass) / task.mass
    effect = 1.0 if noise.design_effects is None else np.diag(noise.design_effects).mean()
    dispersions = dispersion * effect / weights
    return Noise(dispersions, noise.freedom, noise.residual_freedom, curvatures=curvature)


def dependence_of(task: Task, moments: Moments, used: Flags) -> Dependence | None:
    world, kind = task.world, moments.kind
    if moments.settled or not moments.has_residuals:
        return moments.settled
    if kind is None:
        score, variance = world.sum(moments.serial_correlation()[used].sum(axis=0))
        threshold = constants.CLEAR_DEPENDENCE**2 + 2 * np.log(len(score))  # for any of the columns
        if not (score > np.sqrt(threshold * variance)).any() or moments.is_sorted(world.sum):
            return None
    kind = kind or "order"
    return most_likely(kind, world.sum(moments.profile(kind)[used].sum(axis=0)))


def _centred(variances: Floats, level: int) -> tuple[Floats, Floats]:
    """The predictors' weighted means on each device, and their products about those."""
    if not level:
        return variances[:, :, :0], variances
    means = variances[:, 1:, :1] / np.maximum(variances[:, :1, :1], 1e-300)
    return means, variances[:, 1:, 1:] - means * variances[:, :1, 1:]


def _moderated(
    task: Task, scatter: Scatter, used: Flags, alike: bool = False
) -> tuple[Floats, Floats, Floats, float]:
    """Each device's ratio, drawn toward the others'.

    With it come the share that its own rows have in it, its degrees of freedom, and those of all.

    Smyth, Linear models and empirical Bayes methods for assessing differential expression in
    microarray experiments, 2004.
    """
    ratios, freedom, unbounded = scatter.ratio, scatter.freedom, np.full(task.count, np.inf)
    total, pooled = task.world.sum([used @ freedom, used @ (freedom * ratios)])
    pooled /= max(total, 1e-300)
    telling = used & (freedom >= 2) & (ratios > 1e-16 * pooled)
    # Ratios vary more by chance where the noise has heavy tails, or differs from row to row.
    tails, count = task.world.sum([(telling * scatter.tails).sum(), telling.sum()])
    freedom = freedom / max(tails / max(count, 1), 1)
    half = np.maximum(freedom[telling] / 2, 1)
    logs = np.log(ratios[telling] / pooled) + 1 / (2 * half) + 1 / (12 * half**2)
    weight = 1 / (1 / half + 1 / (2 * half**2) + 1 / (6 * half**3))  # of such a log
    weights, first, second = task.world.sum([weight.sum(), weight @ logs, weight @ logs**2])
    others = max(count - 1, 0)
    excess = _garrote(second - first**2 / max(weights, 1e-300) - others, 2 * others)
    own = ~used & (freedom > 0) & (ratios > 0)
    if alike or not (others and excess > 0):
        return np.where(own, ratios, pooled), 0 * freedom, unbounded, float(total)
    prior = 2 * weights * others / count / excess + 1
    typical = pooled * np.exp(first / weights - 1 / prior)
    moderated = (prior * typical + freedom * ratios) / (prior + freedom)
    shares = freedom * ratios / (prior + freedom) / moderated
    return np.where(own, ratios, moderated), shares, prior + freedom, float(total)


def _effects(
    task: Task, scatter: Scatter, roots: Floats, weights: Floats, trusted: bool, floor: float | None
) -> tuple[Floats, Floats, Floats | None, Floats]:
    """The pooled ratio of observed to expected matrices, with its diagonal's relative variances,
    the devices' departures from it, and the kurtosis that heavy tails add to a device's gradient.

    Entries that chance explains are dropped, but on the diagonal only if the working model is
    `trusted`. Otherwise the cautious value is taken: the larger one above a variance's `floor`, or
    the smaller of a curvature, which has none. The `roots` are F_u⁻ᵀ.
    """
    world, eye = task.world, np.eye(task.p)
    observed = weights[:, None, None] * roots @ scatter.observed @ roots.mT
    expected = (weights > 0)[:, None, None] * roots @ scatter.expected @ roots.mT
    found, wanted = world.sum([observed.sum(axis=0), expected.sum(axis=0)])
    unit = np.where(np.diag(wanted) > 1e-3, np.diag(wanted), np.inf) ** -0.5
    excess = (found - wanted) * np.outer(unit, unit)
    raw = np.maximum(np.abs(1 + np.diag(excess)), 1e-200 if task.model.vector_target else 0.01)
    sizes = np.sqrt(np.outer(raw, raw))
    # Chance is judged from how the devices differ, and is no less than under normal noise.
    gaps = observed / sizes - expected - (found / sizes - wanted) / task.filled
    between = world.sum(np.square(gaps).sum(axis=0)) * np.outer(unit, unit) ** 2
    blocks = max(float(world.sum(scatter.blocks @ (weights > 0))), 1e-300)
    variances = np.maximum(between * task.filled / max(task.filled - 1, 1), (1 + eye) / blocks)
    # Among many pairs of columns, some would look related by chance.
    correlations = _garrote(excess / sizes, variances * (1 + np.log(task.p))) * (1 - eye)
    variances = np.diag(variances) * (unit > 0)
    shrunk = 1 + _garrote(raw - 1, variances)
    believed = np.divide(shrunk - 1, raw - 1, out=0 * raw, where=raw != 1) if trusted else raw**0
    cautious = np.minimum(raw, shrunk) if floor is None else np.maximum(raw, shrunk)
    diagonal = shrunk if trusted else raw if task.model.vector_target else cautious
    diagonal = np.maximum(diagonal, floor or 0.0)
    correlations /= max(-np.linalg.eigvalsh(correlations)[0] / 0.95, 1)  # positive definite
    effects = (eye + correlations) * np.sqrt(np.outer(diagonal, diagonal))
    bias = constants.SANDWICH_BIAS**2 * task.filled / max(blocks, task.filled)
    root, departures = np.linalg.cholesky(effects), None
    if believed.any():
        departures = (observed - root @ expected @ root.T) * np.maximum.outer(believed, believed)
    # Normal predictors and noise alone would give variances of 6/blocks.
    kurtosis = np.maximum(variances - 6 / blocks, 0) * task.filled * (1 - believed)
    return effects, (variances + bias) * believed, departures, kurtosis


def _garrote(estimates: Floats, variances: Floats | float) -> Floats:
    """Breiman's nonnegative garrote: 0 where chance explains an estimate, and nearly it far out."""
    squares = np.maximum(np.square(estimates), 1e-150)
    return np.asarray(estimates * np.maximum(squares - constants.GARROTE * variances, 0) / squares)
