"""The Gaussian mechanism, and a private fit that sees the rows only through it.

A sum of vectors no longer than C, with normal noise of standard deviation C/μ, is μ-GDP, and such
releases compose exactly: their μ² add up, also if each depends on the earlier ones (Dong, Roth and
Su, "Gaussian differential privacy", 2022, corollaries 2.13 and 3.3).
"""

import math
import os
from dataclasses import replace

import numpy as np

from fedadmm.admm.presence import Presence
from fedadmm.admm.state import State
from fedadmm.arrays import Floats, inner
from fedadmm.errors import InputError, Notes
from fedadmm.kernels.edges import Edges, residuals, sweep
from fedadmm.model.catalog import model_of
from fedadmm.model.estimate import Estimate, Status
from fedadmm.model.losses import Huber, Loss, NegativeBinomial
from fedadmm.model.penalties import soft_threshold
from fedadmm.model.quantile import Quantile
from fedadmm.model.side_inputs import Bounds, SideInputs
from fedadmm.network.federation import Federation
from fedadmm.options.fit import FitOptions, check_privacy
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import check_options
from fedadmm.problem.scaling import Scaling
from fedadmm.problem.task import Task

_GRID = 2.0**-10  # in standard deviations of the noise
SET_UP_SHARE = 0.1  # of the budget: half for the columns' means, and half for their spreads
_WIDTH = 8  # standard deviations between a column's bounds, where nothing better is known
_CLIP_AT = 0.7  # standard deviations of the target: less is nearly a median, more is noisier
_NORMAL_SD = 1.2533  # in mean absolute deviations
ROUNDS = 400  # more, with shorter steps, cost time but no accuracy: their noise is averaged
_HORIZON = 20.0  # the sum of the step sizes, times the curvature; more lets θ wander
_DROWNED = 0.35  # noise, against one row's error, that halves the horizon and so shrinks θ
_BURN_IN = 0.15  # of the rounds, by which time all but e⁻³ of the start is forgotten
_LONGEST_STEP = 0.2  # times the curvature; a longer one is unstable on correlated columns
_MARGIN = 2.5  # by which a device's edges outweigh its noise, since some pull the wrong way
_APART = 2.0  # times the noise in a device's own fit: the gap that halves an edge's weight


def delta_of(mu: float, epsilon: float) -> float:
    """The least δ for which μ-GDP is (ε, δ)-private."""
    above, below = (math.erfc((epsilon / mu + half) / 2**0.5) / 2 for half in (-mu / 2, mu / 2))
    return above - math.exp(epsilon) * below


def mu_of(epsilon: float, delta: float) -> float:
    """The largest μ that is (ε, δ)-private, by bisection."""
    low, high = 0.0, 100.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if delta_of(middle, epsilon) <= delta else (low, middle)
    return low


class Mechanism:
    """Each own device's noise and budget. A `seed` makes the noise repeatable, and not secret."""

    def __init__(self, data: Federation, epsilon: float, delta: float, seed: int | None) -> None:
        self.data, self.mu = data, mu_of(epsilon, delta)
        self.spent = np.zeros(data.rows.count)
        """The share of μ² that each device has used."""
        self._seeded = None if seed is None else np.random.default_rng(seed)

    def sums(self, vectors: Floats, clip: float, share: Floats | float) -> Floats:
        """Each device's noisy sum of a vector per row, for a `share` of its budget; 0 for none.

        A vector is shortened to the length `clip`, and left out if it is not finite.
        """
        share = np.broadcast_to(share, self.spent.shape)[:, None]
        self.spent += share[:, 0]
        assert (self.spent <= 1 + 1e-9).all(), "the privacy budget is overdrawn"
        lengths = np.sqrt(inner(vectors, vectors))
        clipped = vectors * (clip / np.maximum(lengths, clip))[:, None]
        clipped[~np.isfinite(lengths)] = 0
        sigma = clip / (self.mu * np.sqrt(np.where(share > 0, share, 1)))
        noisy = self.data.rows.sums(clipped) / sigma + self._normal(vectors.shape[1])
        # Rounding wipes the last bits, in which a float's noise can betray what it was added to.
        return np.where(share > 0, np.rint(noisy / _GRID) * _GRID * sigma, 0)

    def _normal(self, width: int) -> Floats:
        if self._seeded:
            return self._seeded.standard_normal((self.data.graph.size, width))[self.data.devices]
        bits = np.frombuffer(os.urandom(16 * len(self.spent) * width), np.uint64)
        radius, angle = (bits.reshape(2, -1, width) + 1.0) / 2.0**64  # Box and Muller's method
        return np.asarray(np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle))


class PrivateTask(Task):
    """Nothing here depends on the rows but through `mechanism`. Making one is collective."""

    def __init__(
        self, data: Federation, options: FitOptions, bounds: Bounds | None, seed: int | None = None
    ) -> None:
        check_privacy(options)
        assert options.epsilon and bounds
        self.mechanism = Mechanism(data, options.epsilon, options.delta, seed)
        self.bounds, rows = bounds, data.rows
        spread = float(np.sqrt(np.mean(np.diff(bounds.target) ** 2))) / _WIDTH
        self.loss = loss = _loss(options, spread)
        intercept = loss.regression and options.intercept != "none"
        limits = np.vstack([bounds.x, bounds.target[: int(loss.regression)]]).T
        columns = np.clip(np.column_stack([rows.x, rows.y])[:, : limits.shape[1]], *limits)
        middle, half = limits.mean(axis=0), np.ptp(limits, axis=0) / 2
        shifts, shift_noise = self._means((columns - middle) / half)
        means = np.clip(middle + half * shifts, *limits)
        centre = np.append(means[:-1] * intercept, means[-1]) if loss.regression else means
        reach = np.abs(limits - centre).max(axis=0)
        # Noise disturbs mean absolute deviations less than it does variances.
        sizes, noise = self._means(np.abs(columns - centre) / reach)
        scale = reach * np.clip(_NORMAL_SD * sizes, min(2 * noise, 2 / _WIDTH), 1)
        if loss.vector_target:
            scaling, self.start, self.curvature = Scaling.identity(len(means), False), means, 1.0
            rows = replace(rows, x=columns)
        else:
            scaling = Scaling(centre[:-1], scale[:-1], intercept)
            rows = replace(rows, x=scaling.design(columns[:, :-1]), y=columns[:, -1].copy())
            level = loss.link(means[-1:]) - bounds.offset
            self.start = np.append(level[: int(intercept)], np.zeros(len(bounds.x)))
            self.curvature = float(loss.curvature_bound(means[-1:])[0])
        super().__init__(replace(data, rows=rows), loss, scaling)
        # Clipping so early would bias a target that leans on a bound, or fills them.
        leans = abs(shifts[-1]) - 3 * shift_noise > 1 / 2
        fills = (sizes[-1] - 3 * noise) * reach[-1] > half[-1] / 3
        error = spread * (_WIDTH / 2 if loss.counts or leans or fills else _CLIP_AT)
        y = bounds.target.mean() + np.array([0, -error, error])
        slope = 1 if loss.binary else np.abs(loss.derivative(loss.link(y[[0, 0, 0]]), y)).max()
        self.clip = options.clip or float(slope * np.sqrt(self.p))
        """By default, the length of a typical row's gradient at that `error`."""
        # Shortening x, unlike clipping the whole gradient, leaves its expectation 0 at the truth.
        self._short = rows.x / np.sqrt(np.maximum(inner(rows.x, rows.x) / self.p, 1))[:, None]

    def gradient_sums(self, theta: Floats, share: Floats) -> Floats:
        """Σ∇ℓ over each own device's rows, through the mechanism."""
        rows, at = self.rows, theta[self.rows.device]
        if self.loss.vector_target:
            return self.mechanism.sums(at - rows.x, self.clip, share)
        eta = inner(rows.x, at) + (0 if rows.offset is None else rows.offset)
        slopes = np.where(np.isnan(rows.y), np.nan, self.loss.derivative(eta, rows.y))
        return self.mechanism.sums(slopes[:, None] * self._short, self.clip, share)

    def _means(self, values: Floats) -> tuple[Floats, float]:
        """The pooled means of columns between −1 and 1, and the standard deviation of the noise."""
        data, share, clip = self.mechanism.data, SET_UP_SHARE / 2, np.sqrt(values.shape[1])
        sizes = data.rows.sizes
        sums = self.mechanism.sums(values, clip, np.where(sizes, share, 0.0)).sum(axis=0)
        count, filled = data.world.sum([sizes.sum(), np.count_nonzero(sizes)])
        noise = clip * np.sqrt(filled / share) / self.mechanism.mu
        return data.world.sum(sums) / count, float(noise / count)


def _loss(options: FitOptions, spread: float) -> Loss:
    """With the constants that a fit would otherwise take from the rows."""
    model = model_of(options.model)
    check_options(options, model)
    assert isinstance(model, Loss)
    match options.model:
        case "huber":
            return Huber(options.huber_delta or spread)
        case "quantile":
            return Quantile(options.quantile or 0.5, spread)
        case "negbin" if options.dispersion:
            return NegativeBinomial(options.dispersion)
        case "negbin":
            raise InputError("A private fit cannot estimate the dispersion. Give --dispersion.")
    return model


def noise_and_horizon(task: PrivateTask) -> tuple[float, float]:
    """The length of the error in a typical device's mean gradient, and how far it pays to go."""
    rows, clip = task.mass / task.filled, task.clip
    # Unless the mean gives the variance, about two rows in three have gradients of full length.
    variance = 2 / 3 * clip**2 if task.loss.free_dispersion else task.p * task.curvature
    added = task.p * (clip / task.mechanism.mu / rows) ** 2
    horizon = _HORIZON / (1 + added * task.p / variance / _DROWNED**2)
    return float(np.sqrt(variance / rows + added)), horizon


def fit_private(task: PrivateTask, options: FitOptions, side: SideInputs, notes: Notes) -> Estimate:
    """The mean θ of linearized ADMM, whose edge and dual steps read no rows. Collective."""
    (noise, horizon), strength = noise_and_horizon(task), 2 * task.graph.weights.sum() or 1.0
    objective = replace(
        Objective.of(options),
        lam=float(_MARGIN * noise / strength) if isinstance(options.lam, str) else options.lam,
        weighting=options.weighting or "sample",  # under which all devices add the same noise
    )
    rounds, block, count = options.rounds or ROUNDS, task.block, task.filled
    presence = Presence(task, side.attendance, options, options.seed, side.edge_schedule)
    ahead = Presence(task, side.attendance, options, options.seed, side.edge_schedule)
    ahead.restore(State({}, round=rounds))  # so each device spreads its budget over its own rounds
    attended = np.maximum(ahead.attended, 1)
    moves = task.world.sum(attended.sum()) / task.graph.size if presence.offline else rounds
    step = min(horizon / moves, _LONGEST_STEP) / task.curvature
    share = objective.shares(task, count)[:, None]
    gain = share / np.maximum(task.sizes, 1)[:, None]
    gain *= 1 if presence.offline else rounds / attended[:, None]
    steps = step / np.maximum(share, 1)

    rho = 0.5 / (step * task.graph.degrees[block.pairs].max(axis=1))  # a device's sum to ≤ ½/step
    inside, stiffness = objective.ties(task)
    messages, proximal = np.tile(task.start, (len(rho), 2, 1)), np.ones(len(rho), bool)
    penalty = inside, count * stiffness, count * objective.lam, objective.phi
    weights = block.weights.copy()
    edges = Edges(block.ends, messages, rho, weights, proximal, np.ones(task.p), *penalty)
    every, tension, slopes = slice(0, len(rho)), block.at_devices(rho)[:, None], share * task.slopes
    theta, skipped = task.everywhere(task.start), int(_BURN_IN * rounds)
    total, gaps = np.zeros_like(theta), np.zeros((len(rho), task.p))
    for round in range(rounds):
        who, rhs = presence.next(), np.zeros_like(theta)
        sweep(edges, every, rhs=rhs)
        with np.errstate(all="ignore"):  # a warning would tell of a row
            gradient = gain * task.gradient_sums(theta, who.present * (1 - SET_UP_SHARE) / attended)
        moved = theta - steps * (gradient + tension * theta - rhs)
        moved = soft_threshold(moved, steps * objective.l1 * slopes)
        moved /= 1 + steps * objective.ridge * slopes
        theta = moved if who.moving is None else np.where(who.moving[:, None], moved, theta)
        sweep(edges, every, theta, 1.0, who.live)
        block.start_exchange(messages, who.live)()
        total += theta * (round >= skipped)
        if options.lam == "auto":  # edges take hold gradually, and let go of ends that stay apart
            differences = residuals(edges, theta, edges.metric).differences * inside
            gaps += (differences - gaps) / (skipped + 1)
            apart = inner(gaps, gaps) * (task.curvature / (_APART * noise)) ** 2
            weights[:] = block.weights * min(round / (skipped + 1), 1) / (1 + apart**2)

    presence.caution(notes)
    estimate = Estimate(total / (rounds - skipped), Status.ROUND_LIMIT, rounds)
    estimate.chosen = vars(objective) | {"rounds": rounds, "clip": task.clip, "solver": "private"}
    estimate.details["privacy"] = {
        "epsilon": options.epsilon,
        "delta": options.delta,
        "mu": task.mechanism.mu,
        "clip": task.clip,
        "rounds": rounds,
        "bounds": task.bounds.by_name,
    }
    return estimate
