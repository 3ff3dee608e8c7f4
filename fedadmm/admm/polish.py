"""Newton's method on a whole small problem, for when the rounds are slow.

This is the method of multipliers, with a semismooth Newton's method for its inner problems (Li, Sun
and Toh's SSNAL). Collinear columns and faint edges cost it little. The rounds confirm its answer.
Each rank works on its own devices and edges, and the root solves for Newton's steps.
"""

from typing import NamedTuple

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.admm.nodes.exact import ExactStep
from fedadmm.admm.problem import Problem
from fedadmm.arrays import Floats, Ints
from fedadmm.model.penalties import PENALTIES, soft_threshold

LARGEST = 1000  # coefficients in all, since the Hessian is dense
_STEPS, _INNER_STEPS, _CUTS = 300, 25, 50
_GOAL = 1e-10


class Point(NamedTuple):
    """θ, with what minimises the augmented Lagrangian there and the multipliers that follow."""

    theta: Floats
    ends: Floats  # (E, 2, p) θ_u and θ_v
    gaps: Floats  # (E, p) β_uv − β_vu
    alpha: Floats  # (E, p) α_uv
    copy: Floats  # (V, p) θ after the l1 term's threshold
    l1_dual: Floats  # (V, p) the subgradient of that term
    values: Floats
    gradient: Floats


def can_polish(problem: Problem) -> bool:
    task = problem.task
    known = type(problem.objective.phi) in PENALTIES.values()
    small = task.graph.size * task.p <= LARGEST and len(task.graph.edges) * task.p**2 <= LARGEST**2
    # The root would learn each device's Hessian, which sites that keep their rows do not owe it.
    withheld = task.world.size > 1 and task.federation.min_count > 0
    return known and small and not (problem.by_term or withheld)


def polish(nodes: ExactStep) -> bool:
    """Move the nodes and their links to the best point that Newton's method finds, if any."""
    links, edges, method = nodes.links, nodes.links.edges, Polish(nodes.links, nodes.current())
    if (found := method.solution()) is None:
        return False
    # A far smaller ρ than Newton's method has used would magnify the rounding errors in α.
    rho = np.minimum(method.sigma, links.problem.norm)
    edges.metric[:] = links.problem.world.max(rho.max(axis=0, initial=1e-300))
    links.set_rho((rho / edges.metric).min(axis=1))
    links.place(np.stack([found.ends.mean(axis=1), found.gaps, found.alpha], axis=1))
    if nodes.sparsity:
        nodes.sparsity.place(found.copy, found.l1_dual)
    nodes.jump(found.theta)
    return True


class Polish:
    def __init__(self, links: Links, theta: Floats) -> None:
        self.problem = problem = links.problem
        self.scales, self.weights = links.scales, links.edges.weights[:, None]
        self.at_ends = links.at_ends
        self.l1 = np.zeros(theta.shape) if problem.l1 is None else problem.l1
        values, gradients = problem.smooth.evaluate(theta)
        self.alpha = links.variables()[:, 2]
        self.l1_dual = np.clip(self._at_devices(self.alpha, -1) - gradients, -self.l1, self.l1)
        # The penalty parameters start at the rows' curvature, or lower where α can only be small.
        reach = np.outer(self.scales.lengths(theta, values), problem.norm**-0.5)
        linear, quadratic = problem.strengths()
        bend = self.weights * (linear / self.at_ends(reach).min(axis=1) + quadratic)
        self.sigma = np.where(bend > 0, np.minimum(10 * bend, problem.norm), problem.norm)
        self.l1_sigma = np.where(self.l1 > 0, np.minimum(10 * self.l1 / reach, problem.norm), 1.0)
        self.start, self.damping = theta, 1e-6

    def solution(self) -> Point | None:
        """The best point that a bounded number of steps finds, or None if they gain nothing."""
        point, best, steps = self.at(self.start), None, 0
        least, before = self._worst(*self._residuals(point)), [np.array(np.inf)] * 2
        while steps < _STEPS and least > _GOAL:
            for _ in range(_INNER_STEPS):
                point, steps = self._newton_step(point), steps + 1
                imbalance, *violations = self._residuals(point)
                if imbalance <= max(_GOAL, 1e-2 * self._worst(*violations)):
                    break
            if (error := self._worst(imbalance, *violations)) < least:
                least, best = error, point
            sigmas = self.sigma, self.l1_sigma
            for sigma, now, then in zip(sigmas, violations, before, strict=True):
                slow = (now > _GOAL) & (now > 0.1 * then)
                sigma[slow] = np.minimum(10 * sigma[slow], 1e8 * self.problem.norm)
            self.alpha, self.l1_dual, before = point.alpha, point.l1_dual, violations
            point = self.at(point.theta)
        return best

    def at(self, theta: Floats) -> Point:
        problem, inside, ends = self.problem, self.problem.inside, self.at_ends(theta)
        z = ends[:, 0] - ends[:, 1] - self.alpha / self.sigma
        reach = self.weights / self.sigma
        gaps = z / (1 + problem.stiffness * reach)
        gaps[:, inside] = problem.objective.phi.prox(z[:, inside], problem.lam * reach[:, inside])
        alpha = self.sigma * (gaps - z)
        shifted = theta + self.l1_dual / self.l1_sigma
        l1_dual = np.clip(self.l1_sigma * shifted, -self.l1, self.l1)
        values, gradients = problem.smooth.evaluate(theta)
        gradient = gradients + l1_dual - self._at_devices(alpha, -1)
        copy = soft_threshold(shifted, self.l1 / self.l1_sigma)
        return Point(theta, ends, gaps, alpha, copy, l1_dual, values, gradient)

    def _newton_step(self, point: Point) -> Point:
        """Damped as by Levenberg and Marquardt, since F is linear in some directions."""
        problem, block, federation = self.problem, self.problem.block, self.problem.task.federation
        edges, l1_sigma = self._edge_hessians(point.gaps), self.l1_sigma * (self.l1 > 0)
        own = problem.smooth.hessians(point.theta) + self._at_devices(edges, 1)
        ties = self._at_devices(self.sigma * problem.objective.tied(problem.task), 1) + l1_sigma
        diagonal = np.einsum("ujj->uj", own)
        diagonal += l1_sigma * (point.copy == 0)
        diagonal *= 1 + 1e-14
        diagonal += self.damping * np.where(ties > 0, ties, problem.norm)
        parts = problem.world.gather((block.devices, own, block.pairs, edges))
        gradient = federation.gather(point.gradient)
        step = federation.scatter(_solved(parts, -gradient) if parts else gradient)
        # The search reads slopes and no values, so a large constant in those does no harm.
        first = problem.world.sum(np.vdot(point.gradient, step))
        for cuts in range(_CUTS if first < 0 else 0):
            trial = self.at(point.theta + step / 2**cuts)
            if problem.world.sum(np.vdot(trial.gradient, step)) <= -1e-3 * first:
                self.damping = float(np.clip(self.damping * (10 if cuts > 1 else 0.1), 1e-16, 1e-2))
                return trial
        self.damping = min(10 * self.damping, 1e-2)
        return point

    def _edge_hessians(self, gaps: Floats) -> Floats:
        """(E, p, p): the penalty's curvature C and the parameters S in series, C(C + S)⁻¹S."""
        problem, sigma, phi = self.problem, self.sigma, self.problem.objective.phi
        inside, (linear, quadratic) = problem.inside & (problem.lam > 0), problem.strengths()
        kink = (gaps == 0) & (linear > 0)
        with np.errstate(divide="ignore"):
            series = np.where(kink, sigma, 1 / (1 / sigma + 1 / (self.weights * quadratic)))
        hessians = series[:, :, None] * np.eye(len(inside))
        if phi.fuses and not phi.coordinatewise:
            apart = np.flatnonzero(gaps[:, inside].any(axis=1))
            gap, sigma = gaps[apart][:, inside], sigma[apart][:, inside]
            length = np.linalg.norm(gap, axis=1, keepdims=True)
            series = 1 / (1 / sigma + length / (problem.lam * self.weights[apart]))
            along = series * gap  # the norm has no curvature along the gap
            flat = along[:, :, None] * (along / (along * gap).sum(axis=1, keepdims=True))[:, None]
            diagonal = series[:, :, None] * np.eye(inside.sum())
            hessians[np.ix_(apart, inside, inside)] = diagonal - flat
        return np.asarray(hessians)

    def _residuals(self, point: Point) -> tuple[float, Floats, Floats]:
        """The worst relative imbalance, and the violation on each edge and on each device."""
        scales, theta, length = self.scales, point.theta, self.problem.lengths
        lengths = scales.lengths(theta, point.values)
        duals, sigma = self._at_devices(np.abs(point.alpha), 1), self._at_devices(self.sigma, 1)
        unit, rounding = scales.gradient_units(theta, lengths, duals, sigma)
        unit += (rounding / 20 + 1e-15 * sigma * np.abs(theta)) / _GOAL
        apart = length(point.ends[:, 0] - point.ends[:, 1] - point.gaps)
        lengths += 1e-5 * length(theta)
        on_edges = apart / (
            self.at_ends(lengths).min(axis=1) + 1e-5 * length(point.ends).max(axis=1)
        )
        on_devices = length(theta - point.copy) / lengths
        return self._worst(np.abs(point.gradient / unit)), on_edges, on_devices

    def _worst(self, *parts: Floats | float) -> float:
        worst = np.max([np.max(part, initial=0) for part in parts])
        return float(self.problem.world.max(np.nan_to_num(worst, nan=np.inf)))

    def _at_devices(self, values: Floats, sign: int) -> Floats:
        """Sum over each device's edges, with `sign` where it is the second end."""
        block = self.problem.block
        total = np.zeros((len(block.devices), *values.shape[1:]))
        np.add.at(total, block.ends[:, 0], values)
        np.add.at(total, block.ends[block.interior, 1], sign * values[block.interior])
        return total


def _solved(parts: list[tuple[Ints, Floats, Ints, Floats]], b: Floats) -> Floats:
    """H⁻¹b, given each rank's devices and pairs with their blocks of H; or 0 if H is singular."""
    count, p = b.shape
    blocks = np.zeros((count, count, p, p))
    for devices, own, pairs, edges in parts:
        blocks[devices, devices] = own
        blocks[pairs[:, 0], pairs[:, 1]] = blocks[pairs[:, 1], pairs[:, 0]] = -edges
    hessian = blocks.swapaxes(1, 2).reshape(b.size, b.size)
    root = np.sqrt(np.diag(hessian))
    try:
        scaled = np.linalg.solve(hessian / np.outer(root, root), b.ravel() / root)
    except np.linalg.LinAlgError:
        return np.zeros_like(b)
    return np.reshape(scaled / root, b.shape)
