"""Going on from an earlier fit. Its θ alone tells much of α, and what ρ suits each edge."""

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.admm.problem import Problem
from fedadmm.admm.rho import Adapter, EdgeAdapter
from fedadmm.admm.state import State
from fedadmm.arrays import Floats
from fedadmm.errors import InputError, some
from fedadmm.model.side_inputs import Reference

_STIFF = 1e6  # times ρ: the edge step then leaves θ where it is, and α is the penalty's slope there
_FUSED = 2.0  # times the first ρ, as adaptation would soon make it


def earlier_theta(problem: Problem, earlier: Reference, cold: Floats) -> Floats | None:
    """In the solver's basis, with 0 for a new column. None if it fits the rows worse than `cold`,
    as after a change of units. Collective.
    """
    task, at = problem.task, {name: j for j, name in enumerate(earlier.columns or ())}
    source = np.array([at.get(name, -1) for name in task.columns])
    if not (source[task.slopes | ~task.slopes.any()] >= 0).any():
        raise InputError(
            f"--start has {some(at)}, but this fit has {some(task.columns)}. Start from a fit of "
            "the same model."
        )
    theta = problem.inward(task.scaling.standardized(earlier.values[:, source] * (source >= 0)))
    with np.errstate(over="ignore", invalid="ignore"):
        gain = problem.smooth.evaluate(cold)[0].sum() - problem.smooth.evaluate(theta)[0].sum()
    return theta if task.world.sum(gain) >= 0 else None


def go_on(links: Links, adapter: Adapter | None, theta: Floats) -> None:
    """Begin the links at θ. Collective.

    ADMM is fastest where ρ is the geometric mean of the two curvatures that it balances: the rows',
    which the first ρ stands for, and the penalty's, which is |α| over the gap.
    """
    edges, start, rho = links.edges, State({"theta": theta}), links.edges.rho.copy()
    edges.rho *= _STIFF
    Links.begin(links, theta, start)
    variables = links.variables()
    variables[:, 2, np.isinf(links.problem.stiffness)] = 0  # a shared column has no slope
    edges.rho[:] = rho
    if isinstance(adapter, EdgeAdapter) and not links.joint:
        gap, alpha = variables[:, 1] ** 2 @ edges.metric, variables[:, 2] ** 2 @ (1 / edges.metric)
        curvature = np.sqrt(np.divide(alpha, gap, np.full_like(gap, np.inf), where=gap > 1e-200))
        suited = np.clip(np.sqrt(adapter.first_rho * curvature), adapter.lowest, _FUSED * rho)
        links.set_rho(suited)
        adapter.seen, adapter.due = variables.copy(), 8
    start.per_edge["variables"] = links.exported(variables)
    start.common["lam"] = np.array([links.problem.objective.lam])
    links.begin(theta, start)
