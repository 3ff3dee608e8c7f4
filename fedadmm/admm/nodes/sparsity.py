"""The l1 term as one more link of each device: to a copy of θ_u that is soft-thresholded.

Node steps then stay smooth, and the copy has exact zeros.
"""

import numpy as np

from fedadmm.admm.problem import Problem
from fedadmm.admm.rho import balancing_factor
from fedadmm.arrays import Flags, Floats
from fedadmm.model.penalties import soft_threshold


class Sparsity:
    def __init__(self, problem: Problem, l1: Floats, theta: Floats) -> None:
        share = np.maximum(problem.terms.share, 1e-6)
        self.rho = np.outer(share, problem.norm * problem.task.slopes)
        self.first_rho, self.scale = self.rho.copy(), np.ones(theta.shape)
        self.threshold = l1 / np.where(self.rho > 0, self.rho, 1)
        self.state = theta + self.threshold * np.sign(theta)
        self.problem = problem
        self.seen: tuple[Floats, Floats] | None = None

    def copy(self) -> Floats:
        return soft_threshold(self.state, self.threshold)

    def rhs(self) -> Floats:
        return self.rho * (2 * self.copy() - self.state)

    def step(self, theta: Floats, relax: float, moving: Flags | None) -> None:
        change = relax * (theta - self.copy())
        self.state += change if moving is None else change * moving[:, None]

    def balance(self) -> None:
        """Adapt each slope's ρ as an edge's is: it rises on zeros, and falls on the others."""
        copy = self.copy()
        dual = (self.state - copy) * self.scale
        if self.seen is not None:
            beta_moved = (copy - self.seen[0]) ** 2
            alpha_moved = ((dual - self.seen[1]) / self.scale) ** 2
            lengths = self.problem.lengths(copy)[:, None] + self.problem.least_scale
            size = lengths / np.sqrt(self.problem.norm)
            noise = np.square(1e-14 * size)
            ratio = (alpha_moved + noise) / (beta_moved + noise)
            # A threshold far above θ would round θ away.
            lowest = np.clip(1e-2 * self.threshold * self.scale / size, 1e-30, 1)
            scale = np.clip(self.scale * balancing_factor(ratio), lowest, 1e4)
            self.threshold *= self.scale / scale
            self.rho[:], self.state[:] = self.first_rho * scale, copy + dual / scale
            self.scale = scale
        self.seen = copy, dual

    def place(self, copy: Floats, dual: Floats) -> None:
        """Set the state that stands for this copy and this subgradient of the l1 term."""
        self.state[:] = copy + dual / np.where(self.rho > 0, self.rho, 1)

    def saved(self) -> Floats:
        """The state as it would be under the first ρ."""
        return self.state + (self.state - self.copy()) * (self.scale - 1)

    def sparse(self, theta: Floats) -> Floats:
        """θ with the copy's slopes."""
        return np.where(self.rho > 0, self.copy(), theta)
