"""The moments of devices that are known by their summaries."""

from collections.abc import Callable

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.kernels.dense import apply
from fedadmm.model.quadratic import QuadraticRisks
from fedadmm.model.risk import Risks
from fedadmm.posterior.dependence import Dependence, Kind
from fedadmm.posterior.moments import Moments, Scatter, Scores


def moments_of(risk: Risks, point: Floats, null: bool = False) -> Moments:
    """A `null` point has no slopes. Summaries hold the information there too."""
    return (
        Summarized(risk, point, null) if isinstance(risk, QuadraticRisks) else Moments(risk, point)
    )


class Summarized(Moments):
    """The sites took them at their own points, and only the gradients are moved from there."""

    risk: QuadraticRisks

    def __init__(self, risk: QuadraticRisks, point: Floats, null: bool) -> None:
        super().__init__(risk, point)
        self._null, self.odd = null, risk.terms.moments["odd"] > 0
        self.kind, self.settled, self._sent = risk.kind, risk.dependence, risk.terms.moments

    def scores(self, dependence: Dependence | None) -> Scores:
        risk, sent, mass = self.risk, self._sent, self.risk.mass[:, None, None]
        gradients = mass[:, 0] * risk.evaluate(self.point)[1]
        if self._null and not dependence:
            return Scores(gradients, sent["null"], sent["null"])
        if not risk.model.robust:
            if self.settled and not dependence:
                return Scores(gradients, *[mass * risk.hessians(self.point)] * 2)
            step = self.point - risk.terms.points
            gradients = sent["gradients"] + apply(sent["information"], step)
        return Scores(gradients, sent["information"], sent["variances"])

    def scatter(self, dependence: Dependence | None) -> Scatter:
        return Scatter(*(self._sent[name] for name in Scatter._fields))

    def curvature(self) -> Scatter:
        risk, information = self.risk, self._sent["information"]
        observed = risk.mass[:, None, None] * risk.terms.hessians
        curved, every = (np.einsum("ujj->u", one) + 1e-300 for one in (observed, information))
        freedom = 2 * risk.sizes * curved / every
        return Scatter(every / curved, freedom, observed, information, freedom)

    def majorants(self) -> Floats:
        return self._sent["information"]

    def serial_correlation(self) -> Floats:
        return self._sent["serial"]

    def profile(self, kind: Kind) -> Floats:
        return self._sent["profile"]

    def is_sorted(self, total: Callable[[Floats], Floats]) -> bool:
        return bool(total(self.risk.sizes @ (self._sent["sorted"] - 0.5)) > 0)
