"""Each device's own scale, beside which its residuals are judged.

Pooled scales serve a device that is like the rest. One that is far quieter is held to its own.
"""

import numpy as np

from fedadmm.admm.problem import Problem
from fedadmm.arrays import Floats
from fedadmm.kernels.imbalance import ALIKE, Units
from fedadmm.model.risk import LossRisks
from fedadmm.problem.smooth import Quadratic


class Scales:
    """Takes no communication, and does not depend on the partition."""

    def __init__(self, problem: Problem) -> None:
        self.problem, task, block = problem, problem.task, problem.block
        self.ample = task.sizes > 2 * task.p
        """Devices with enough rows to show their own noise."""
        curvature, natural = _curvatures(problem)
        known = self.ample[:, None] & (curvature > 1e-16 * problem.norm)
        least = np.minimum(ALIKE**2 * curvature, problem.norm)
        leverage = np.sqrt(np.where(known, least, problem.norm))
        faintest = np.full(task.count, np.inf)  # the least weight of each own device's edges
        for side, part in enumerate((slice(None), block.interior)):
            np.minimum.at(faintest, block.ends[part, side], block.weights[part])
        linear, quadratic = problem.strengths()
        self.units = Units(
            problem.norm,
            np.ascontiguousarray(curvature),
            np.ascontiguousarray(leverage),
            natural,
            faintest,
            np.where(linear + quadratic > 0, linear, np.inf),
            quadratic / np.sqrt(problem.norm),
            None if problem.l1 is None else np.where(problem.l1 > 0, problem.l1, np.inf),
        )
        self._per_value = 2 / np.maximum(problem.terms.share, 1e-300)

    def lengths(self, theta: Floats, values: Floats) -> Floats:
        """The unit of each own device's θ, in the norm of `Problem`. `values` are f_u(θ_u).

        It is the pooled residual standard deviation, unless the device's own is far smaller. One
        that shows no noise level goes by the length of its θ.
        """
        problem = self.problem
        size = np.sqrt(np.square(theta) @ problem.norm)
        own = size + problem.least_scale
        if problem.task.risk.quadratic:
            noise = np.sqrt(np.abs(values) * self._per_value)
            own = np.where(self.ample, noise + 1e-5 * own, own)
        return np.asarray(np.minimum(ALIKE * own, problem.scale) + 1e-5 * size)


def _curvatures(problem: Problem) -> tuple[Floats, Floats]:
    """The diagonal of each f_u's Hessian near its own fit, roughly.

    Also the length of a step that changes η by 1, if that is the loss's natural unit, or else 0.
    """
    terms, risk, nothing = problem.terms, problem.terms.risk, np.zeros(problem.task.count)
    if isinstance(problem.smooth, Quadratic):
        return np.abs(np.einsum("ujj->uj", problem.smooth.curvatures)), nothing
    if not isinstance(risk, LossRisks) or risk.loss.kinked or problem.task.model.smoothness:
        return np.outer(terms.share, problem.norm), nothing
    bounds = risk.loss.curvature_bound(risk.rows.y)
    diagonal = risk.means(bounds[:, None] * np.square(risk.rows.x)) + terms.stiffness()
    natural = np.sqrt(terms.share * risk.means(bounds)) if risk.loss.self_concordant else nothing
    return terms.share[:, None] * diagonal, natural
