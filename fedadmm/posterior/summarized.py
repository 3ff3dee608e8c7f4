"""The moments of devices that are known by their summaries."""

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.model.quadratic import QuadraticRisks
from fedadmm.model.risk import Risks
from fedadmm.posterior.dependence import Dependence
from fedadmm.posterior.moments import Moments, Scatter, Scores


def moments_of(risk: Risks, point: Floats) -> Moments:
    return (Summarized if isinstance(risk, QuadraticRisks) else Moments)(risk, point)


class Summarized(Moments):
    """From a Hessian and a dispersion alone, which show no design effect and no dependence."""

    risk: QuadraticRisks

    def scores(self, dependence: Dependence | None) -> Scores:
        risk = self.risk
        information = risk.mass[:, None, None] * risk.hessians(self.point)
        return Scores(risk.mass[:, None] * risk.evaluate(self.point)[1], information, information)

    def scatter(self, dependence: Dependence | None) -> Scatter:
        risk, information = self.risk, self.scores(None).information
        fitted = (
            1 if risk.model.vector_target else np.linalg.matrix_rank(information, hermitian=True)
        )
        left = np.maximum(risk.sizes - fitted, 0.0)
        ratio = risk.terms.dispersions * (left > 0)
        if risk.quadratic:  # a summary holds the mean square
            ratio = ratio * risk.mass / np.maximum(left, 1)
        observed = ratio[:, None, None] * information
        if risk.model.vector_target:
            ratio, left = ratio / risk.p, left * risk.p
            observed = (
                information
                * (risk.terms.variances * (risk.mass / np.maximum(left / risk.p, 1))[:, None])[
                    :, None
                ]
            )
        return Scatter(ratio, left, observed, information * (left > 0)[:, None, None], left)

    def curvature(self) -> Scatter:
        information, rows = self.scores(None).information, self.risk.sizes.astype(float)
        return Scatter(np.ones(len(rows)), rows, information, information, rows)

    def serial_correlation(self) -> Floats:
        return np.zeros((self.risk.count, 2, 1))
