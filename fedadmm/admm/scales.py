"""Each device's own scale, beside which its residuals are judged.

Pooled scales serve a device that is like the rest. One that is far quieter is held to its own.
"""

import numpy as np

from fedadmm.admm.problem import Problem
from fedadmm.arrays import Floats, inner
from fedadmm.model.risk import LossRisks
from fedadmm.problem.smooth import Quadratic

_ALIKE = 10.0  # a device within this factor of the pooled scale is like the rest
_ROUNDING = 1e-13  # of a sum, relative to its terms


class Scales:
    """Takes no communication, and does not depend on the partition."""

    def __init__(self, problem: Problem) -> None:
        self.problem, task, block = problem, problem.task, problem.block
        self.ample = task.sizes > 2 * task.p
        """Devices with enough rows to show their own noise."""
        curvature, natural = _curvatures(problem)
        self.curvature, self.natural = curvature, _ALIKE * natural
        self._root_curvature = np.sqrt(curvature).T.copy()
        self.norm, self.l1 = problem.norm, None
        if problem.l1 is not None:
            self.l1 = np.where(problem.l1 > 0, problem.l1, np.inf)
        known = self.ample[:, None] & (self.curvature > 1e-16 * problem.norm)
        least = np.minimum(_ALIKE**2 * self.curvature, problem.norm)
        self._leverage = np.sqrt(np.where(known, least, problem.norm)).T.copy()
        """The gradient that one unit of noise makes."""
        self.faintest = np.full(task.count, np.inf)
        """The least weight of each own device's edges."""
        for side, part in enumerate((slice(None), block.interior)):
            np.minimum.at(self.faintest, block.ends[part, side], block.weights[part])
        linear, quadratic = problem.strengths()
        self.linear = np.where(linear + quadratic > 0, linear, np.inf)
        self.quadratic = quadratic / np.sqrt(problem.norm)
        self._per_value = 2 / np.maximum(problem.terms.share, 1e-300)

    def lengths(self, theta: Floats, values: Floats) -> Floats:
        """The unit of each own device's θ, in the norm of `Problem`. `values` are f_u(θ_u).

        It is the pooled residual standard deviation, unless the device's own is far smaller. One
        that shows no noise level goes by the length of its θ.
        """
        problem = self.problem
        size = problem.lengths(theta)
        own = size + problem.least_scale
        if problem.task.risk.quadratic:
            noise = np.sqrt(np.abs(values) * self._per_value)
            own = np.where(self.ample, noise + 1e-5 * own, own)
        return np.asarray(np.minimum(_ALIKE * own, problem.scale) + 1e-5 * size)

    def gradient_units(
        self, theta: Floats, lengths: Floats, duals: Floats, rho: Floats
    ) -> tuple[Floats, Floats]:
        """The unit of ∇f_u − Σ_v α_uv, and what rounding alone may leave of it.

        Both are per device and column, as are `duals` = Σ_v |α_uv| and `rho` = Σ_v ρ_uv. Faint
        edges may be all that decides a coefficient, so the residual must be small beside their α,
        and not only beside the noise in the device's gradient.
        """
        # With the devices along the last axis, NumPy's loops are long.
        norm, natural, squares = self.norm[:, None], self.natural, np.square(theta)
        duals, rho = duals.T.copy(), rho.T.copy()
        weakest = (self.linear[:, None] + self.quadratic[:, None] * lengths) * self.faintest
        if self.l1 is not None:
            np.minimum(weakest, self.l1.T, out=weakest)
        noise = np.where(natural > 0, np.minimum(lengths, natural), lengths)
        size = np.sqrt(inner(self.curvature, squares)) + lengths + natural
        # α is ρ times a difference of messages. That excuses no ρ so large that θ stands still.
        messages = np.sqrt(squares @ self.norm) * (np.minimum(rho, norm) / np.sqrt(norm))
        rounding = _ROUNDING * (self._root_curvature * size + duals)
        rounding += np.minimum(_ROUNDING * messages, 1e-3 * weakest)
        return np.minimum(noise * self._leverage, np.maximum(duals, weakest)).T, rounding.T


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
    diagonal = risk.weighted_means(bounds, np.square(risk.rows.x)) + terms.stiffness()
    natural = np.sqrt(terms.share * risk.means(bounds)) if risk.loss.self_concordant else nothing
    return terms.share[:, None] * diagonal, natural
