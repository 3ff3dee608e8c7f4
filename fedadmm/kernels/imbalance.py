"""The second optimality condition, ∇f_u = Σ_v α_uv, in each device's own units."""

from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Floats, inner
from fedadmm.kernels import backend

ALIKE = 10.0  # a device within this factor of the pooled scale is like the rest
_ROUNDING = 1e-13  # of a sum, relative to its terms


class Units(NamedTuple):
    """What stays the same throughout a solve."""

    norm: Floats  # (p,) the pooled curvature
    curvature: Floats  # (V, p) the diagonal of f_u's Hessian, roughly
    leverage: Floats  # (V, p) the gradient that one unit of noise makes
    natural: Floats  # (V,) the length of a step that changes η by 1, or 0 if that means nothing
    faintest: Floats  # (V,) the least weight of the device's edges
    linear: Floats  # (p,) an edge of weight 1 has |α| up to linear + quadratic·length
    quadratic: Floats  # (p,)
    l1: Floats | None  # (V, p) the weights of the l1 term; infinite where it has none


class Imbalances(NamedTuple):
    """Squared lengths, per device."""

    relative: Floats  # in the device's own units
    absolute: Floats  # in the pooled curvature's
    blur: Floats  # of what α's rounding errors, divided by ρ, do to β


def gradient_units(
    units: Units, theta: Floats, lengths: Floats, duals: Floats, rho: Floats
) -> tuple[Floats, Floats]:
    """The unit of ∇f_u − Σ_v α_uv, and what rounding alone may leave of it.

    Both are per device and column, as are `duals` = Σ_v |α_uv| and `rho` = Σ_v ρ_uv. Faint edges
    may be all that decides a coefficient, so the residual must be small beside their α, and not
    only beside the noise in the device's gradient.
    """
    norm, natural, squares = units.norm, ALIKE * units.natural, np.square(theta)
    weakest = (units.linear + lengths[:, None] * units.quadratic) * units.faintest[:, None]
    if units.l1 is not None:
        np.minimum(weakest, units.l1, out=weakest)
    noise = np.where(natural > 0, np.minimum(lengths, natural), lengths)[:, None] * units.leverage
    size = np.sqrt(inner(units.curvature, squares)) + lengths + natural
    # α is ρ times a difference of messages. That excuses no ρ so large that θ stands still.
    messages = np.sqrt((squares @ norm)[:, None] / norm) * np.minimum(rho, norm)
    rounding = _ROUNDING * (np.sqrt(units.curvature) * size[:, None] + duals)
    rounding += np.minimum(_ROUNDING * messages, 1e-3 * weakest)
    return np.minimum(noise, np.maximum(duals, weakest)), rounding


def imbalances(
    units: Units,
    imbalance: Floats,
    theta: Floats,
    lengths: Floats,
    duals: Floats,
    load: Floats,
    metric: Floats,
    tol: float,
) -> Imbalances:
    """Measure each `imbalance`, so that what rounding could explain comes out below `tol`.

    Σ_v ρ_uv is ``load[u] * metric``.
    """
    if backend.core:
        out = np.empty((3, len(theta)))
        given = imbalance, np.ascontiguousarray(theta), lengths, duals, load, metric
        backend.core.measure_imbalances(units, *given, tol, out)
        return Imbalances(*out)
    rho = np.outer(load, metric)
    unit, rounding = gradient_units(units, theta, lengths, duals, rho)
    relative = imbalance / (unit + rounding / tol)
    blur = np.square(1e-2 * rounding / tol / np.where(rho > 0, rho, np.inf)) @ units.norm
    return Imbalances(inner(relative, relative), np.square(imbalance) @ (1 / units.norm), blur)
