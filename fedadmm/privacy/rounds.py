"""Fusion by linearized ADMM on noisy gradients. The edge and dual steps read no rows."""

from dataclasses import replace

import numpy as np

from fedadmm.admm.presence import Presence
from fedadmm.admm.state import State
from fedadmm.arrays import inner
from fedadmm.errors import Notes
from fedadmm.kernels.edges import Edges, residuals, sweep
from fedadmm.model.estimate import Estimate, Status
from fedadmm.model.penalties import soft_threshold
from fedadmm.model.side_inputs import SideInputs
from fedadmm.options.fit import FitOptions
from fedadmm.privacy.task import SET_UP_SHARE, PrivateTask
from fedadmm.problem.objective import Objective

ROUNDS = 400  # more, with shorter steps, cost time but no accuracy: their noise is averaged
_HORIZON = 20.0  # the sum of the step sizes, times the curvature; more lets θ wander
_DROWNED = 0.35  # noise, against one row's error, that halves the horizon and so shrinks θ
_BURN_IN = 0.15  # of the rounds, by which time all but e⁻³ of the start is forgotten
_LONGEST_STEP = 0.2  # times the curvature; a longer one is unstable on correlated columns
_MARGIN = 2.5  # by which a device's edges outweigh its noise, since some pull the wrong way
_APART = 2.0  # times the noise in a device's own fit: the gap that halves an edge's weight


def noise_and_horizon(task: PrivateTask) -> tuple[float, float]:
    """The length of the error in a typical device's mean gradient, and how far it pays to go."""
    rows, clip = task.mass / task.filled, task.clip
    # Unless the mean gives the variance, about two rows in three have gradients of full length.
    variance = 2 / 3 * clip**2 if task.loss.free_dispersion else task.p * task.curvature
    added = task.p * (clip / task.mechanism.mu / rows) ** 2
    horizon = _HORIZON / (1 + added * task.p / variance / _DROWNED**2)
    return float(np.sqrt(variance / rows + added)), horizon


def fit_private(task: PrivateTask, options: FitOptions, side: SideInputs, notes: Notes) -> Estimate:
    """The average of the rounds' θ. Collective."""
    (noise, horizon), strength = noise_and_horizon(task), 2 * task.graph.weights.sum() or 1.0
    objective = replace(
        Objective.of(options),
        lam=float(_MARGIN * noise / strength) if isinstance(options.lam, str) else options.lam,
        weighting=options.weighting or "sample",  # under which all devices add the same noise
    )
    rounds, block, count = options.rounds or ROUNDS, task.block, task.filled
    presence, ahead = (
        Presence(task, side.attendance, options, options.seed, side.edge_schedule) for _ in range(2)
    )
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
