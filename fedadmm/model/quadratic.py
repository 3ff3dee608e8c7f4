"""Risks that are known only by their Taylor terms at one point, as summaries give them."""

from typing import Any, NamedTuple, NoReturn

import numpy as np

from fedadmm.arrays import Floats, Ints, inner
from fedadmm.errors import InputError
from fedadmm.kernels.dense import apply
from fedadmm.model.base import Model
from fedadmm.model.risk import Risks, tempering
from fedadmm.model.rows import Rows


class Expansions(NamedTuple):
    """One entry per device. All are 0 for a device without rows."""

    sizes: Ints
    mass: Floats
    dispersions: Floats
    points: Floats
    values: Floats
    gradients: Floats
    hessians: Floats
    steering: Floats
    """The Hessians for solvers, which may curve where the risk is flat. It moves no minimiser."""
    moments: dict[str, Floats]
    """The sums that the posterior needs, by their names in exchange/files.py."""


def no_rows(devices: int, columns: int) -> Rows:
    return Rows(np.zeros(devices + 1, np.int64), np.zeros((0, columns)), np.zeros(0))


class QuadraticRisks(Risks):
    """M_u(θ) = value + gᵀd + ½dᵀHd, where d = θ − point. For a squared loss, that is exact.

    `quadratic` stays the model's trait, since it also says that the value measures the noise.
    """

    def __init__(
        self, terms: Expansions, model: Model, kind: Any = None, dependence: Any = None
    ) -> None:
        """The sites' columns declare a `kind` of dependence, and the moments allow for one."""
        self.kind, self.dependence = kind, dependence
        count, p = terms.points.shape
        super().__init__(no_rows(count, p), model, p)
        self.terms, self.sizes, self.mass = terms, terms.sizes, terms.mass

    def evaluate(self, theta: Floats, devices: Ints | None = None) -> tuple[Floats, Floats]:
        terms, at = self.terms, slice(None) if devices is None else devices
        step = theta - terms.points[at]
        gradients = terms.gradients[at] + apply(terms.hessians[at], step)
        values = terms.values[at] + inner(step, gradients + terms.gradients[at]) / 2
        return np.maximum(values, 0) if self.quadratic else values, gradients

    def hessians(self, theta: Floats, devices: Ints | None = None) -> Floats:
        return self.terms.steering if devices is None else self.terms.steering[devices]

    def dispersion_terms(self, theta: Floats) -> Floats:
        variances = self.terms.dispersions if self.model.free_dispersion else 1.0
        return np.array([(self.mass * variances).sum(), self.mass.sum()])

    def tempered(self, covariances: Floats) -> Risks:
        """As if all rows had the same variance of η: the mean, weighted by their curvatures."""
        terms, sent = self.terms, dict(self.terms.moments)
        hessians, step = terms.hessians, self.p // len(getattr(self.model, "classes", [1]))
        curvatures = np.einsum("ujj->uj", hessians)[:, ::step].sum(axis=1) + 1e-300
        variances = np.einsum("ujk,ujk->u", covariances, hessians) / curvatures
        factors = tempering(variances * (1 + self.model.multiclass))[:, None]
        shift = (factors - 1) * apply(sent["information"], terms.points)
        sent["gradients"] = sent["gradients"] + shift
        sent |= {name: factors[:, None] * sent[name] for name in ("information", "variances")}
        terms = terms._replace(
            gradients=terms.gradients + (factors - 1) * apply(hessians, terms.points),
            hessians=factors[:, None] * hessians,
            steering=factors[:, None] * terms.steering,
            moments=sent,
        )
        return QuadraticRisks(terms, self.model, self.kind, self.dependence)

    def step_lengths(self, steps: Floats) -> Floats:
        """No step changes the curvature."""
        return np.zeros(len(steps))

    def _needs_rows(self, *args: Any, **keywords: Any) -> NoReturn:
        raise InputError(
            "Minibatches and held-out losses need rows, and summaries hold none. Use --solver "
            "exact, and give numbers for the strengths."
        )

    batch_gradients = row_bounds = excess = means = _needs_rows
