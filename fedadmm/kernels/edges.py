"""The edge step and the dual step.

Edge (u, v) keeps only its two messages, a = θ_u − α_uv/ρ and b = θ_v − α_vu/ρ. They determine the
rest: β is their prox, and α_uv = ρ(β_uv − a). Edge e's ρ in column j is ``rho[e] * metric[j]``.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.kernels import backend


@dataclass
class Edges:
    """One rank's edges."""

    ends: Ints  # (E, 2) own devices' positions; -1 in column 1 for a device on another rank
    state: Floats  # (E, 2, p) the messages a and b
    rho: Floats  # (E,)
    weights: Floats  # (E,)
    proximal: Flags  # (E,) whether ρ also ties θ_u + θ_v to its past, as it does in plain ADMM
    metric: Floats  # (p,)
    inside: Flags  # (p,) the columns under φ
    stiffness: Floats  # (p,) the others bear (stiffness/2)·w·difference²; infinite if shared
    lam: float
    penalty: Any
    joined: Floats | None = None  # (E, p) under l1, a factor on the weight in each column

    def __post_init__(self) -> None:
        """What the compiled core reads besides; prox.h describes it."""
        self.code, (self.count, _, self.p) = backend.code_of(self.penalty), self.state.shape
        self.compiled, self.mask = self.code is not None, self.inside.astype(float)
        self.kept, self.slack = np.zeros(self.count), np.zeros(self.p)


class Residuals(NamedTuple):
    differences: Floats  # (E, p) β_uv − β_vu
    dual_sum: Floats  # (V, p) Σ_v α_uv, which equals ∇f_u at the minimiser
    primal_residual: Floats  # (V,) the largest ‖θ_u − β_uv‖², less its messages' rounding
    dual_size: Floats  # (V, p) Σ_v |α_uv|


class Movement(NamedTuple):
    """Squared distances moved by β (row 0) and by α (row 1), in the norm that ADMM contracts."""

    by_edge: Floats  # (2, E)
    by_column: Floats  # (2, p) a cut edge counts half
    sizes: Floats  # (3, E) the squared lengths of the variables, in that norm at ρ = 1


def edge_step(edges: Edges, part: slice) -> Floats:
    """β_uv, β_vu = (a + b ± d)/2, where d is the prox of (2λw/ρ)·φ at a − b. Shape (E, 2, p)."""
    a, b = edges.state[part, 0], edges.state[part, 1]
    reach = 2 * (edges.weights[part] / edges.rho[part])[:, None] / edges.metric
    d = (a - b) / (1 + edges.stiffness * reach)
    inside = edges.inside
    reach = reach if edges.joined is None else reach * edges.joined[part]
    d[:, inside] = edges.penalty.prox((a - b)[:, inside], edges.lam * reach[:, inside])
    return np.stack([a + b + d, a + b - d], axis=1) / 2


def sweep(
    edges: Edges,
    part: slice,
    theta: Floats | None = None,
    relax: float = 1.0,
    live: Flags | None = None,
    rhs: Floats | None = None,
    measured: bool = False,
) -> None:
    """One pass over a range of edges, which does either or both of two things.

    With `theta`, own ends of `live` edges form their new message θ_u − α_uv/ρ, which also is the
    dual step. With `rhs`, each edge then adds rho·(β_uv + α_uv/ρ) to its own ends' rows.

    `measured` promises that these edges have not changed since a pass with `rhs`, whose prox
    the compiled form can then use again.
    """
    if edges.compiled:
        backend.core.sweep(vars(edges), part.start, part.stop, theta, relax, live, rhs, measured)
        return
    ends, state = edges.ends[part], edges.state[part]
    own = ends >= 0
    if theta is not None:
        moving = own if live is None else own & live[part, None]
        state[moving] += relax * (theta[ends[moving]] - edge_step(edges, part)[moving])
    if rhs is not None:
        released = ~edges.proximal[part, None, None] * state.mean(axis=1, keepdims=True)
        terms = edges.rho[part, None, None] * (2 * edge_step(edges, part) - state - released)
        np.add.at(rhs, ends[own], terms[own])


def residuals(edges: Edges, theta: Floats, norm: Floats) -> Residuals:
    """What the optimality conditions need from the edges, under ‖x‖² = Σ_j norm_j·x_j²."""
    sums = np.zeros((2, *theta.shape))
    found = Residuals(np.empty((edges.count, edges.p)), sums[0], np.zeros(len(theta)), sums[1])
    if edges.compiled:
        # The next round's prox starts from `kept`, which a check must therefore leave alone.
        backend.core.residuals(vars(edges) | {"kept": edges.kept.copy()}, theta, norm, *found)
        return found
    beta, own = edge_step(edges, slice(None)), edges.ends >= 0
    alpha = edges.rho[:, None, None] * edges.metric * (beta - edges.state)
    edge, device = np.nonzero(own)[0], edges.ends[own]
    found.differences[:] = beta[:, 0] - beta[:, 1]
    np.add.at(found.dual_sum, device, alpha[own])
    rounding = 1e-30 * np.square(edges.state).sum(axis=1)[edge]
    gaps = ((theta[device] - beta[own]) ** 2 - rounding) @ norm
    np.maximum.at(found.primal_residual, device, gaps)
    np.add.at(found.dual_size, device, np.abs(alpha[own]))
    return found


def update_variables(edges: Edges, variables: Floats) -> Movement:
    """Bring `variables` up to date, and say how far that moved them.

    They have the shape (E, 3, p) and hold (β_uv + β_vu)/2, β_uv − β_vu and α_uv = −α_vu.
    """
    if edges.compiled:
        count, p = edges.count, edges.p
        movement = Movement(np.empty((2, count)), np.zeros((2, p)), np.empty((3, count)))
        backend.core.update_variables(vars(edges), variables, *movement)
        return movement
    beta, rho = edge_step(edges, slice(None)), edges.rho[:, None] * edges.metric
    alpha = rho * (beta - edges.state)[:, 0]
    now = np.stack([edges.state.mean(axis=1), beta[:, 0] - beta[:, 1], alpha], axis=1)
    drift, gap, dual = np.square(now - variables).swapaxes(0, 1)
    moved = np.stack([rho * (edges.proximal[:, None] * drift + gap / 4), dual / rho])
    variables[:] = now
    sizes = np.einsum("ekj,kj->ke", np.square(now), edges.metric ** np.array([[1], [1], [-1]]))
    return Movement(moved.sum(axis=2), np.where(edges.ends[:, 1] < 0, 0.5, 1.0) @ moved, sizes)


def place(edges: Edges, variables: Floats) -> None:
    """Set the messages that stand for `variables`, (E, 3, p), under the current ρ."""
    if edges.compiled:
        backend.core.place(vars(edges), variables)
        return
    middle, difference, alpha = variables.swapaxes(0, 1)
    half = difference / 2 - alpha / (edges.rho[:, None] * edges.metric)
    edges.state[:] = np.stack([middle + half, middle - half], axis=1)
