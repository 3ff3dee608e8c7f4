"""Arms that are tuned with hindsight: subgradient descent, and FedADMM given the same favour."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedadmm.admm.loop import Run, solve
from fedadmm.admm.plan import Plan
from fedadmm.errors import InputError
from fedadmm.model.rivals import Subgradient
from fedadmm.model.side_inputs import Reference, SideInputs
from fedadmm.options.fit import FitOptions
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.studies.course import distance, follow
from fedadmm.studies.results import Row

BATCH = 10  # as for sgd
DECAYS, SCALES = (0.5, 1.0), 6
"""Of subgradient descent: its step falls like c/t^decay, for so many values of c."""
STEPS, RHOS = (None, 2.0, 8.0, 32.0), (0.1, 0.5, 2.5)
"""Of sgd, in units of 1/μ and of μ over the mean degree. None is the default step rule."""


def untuned(which: str, options: FitOptions) -> FitOptions:
    """The arm at its default steps. What the grid sets itself is refused."""
    for name in ("solver", "algorithm", "step", "rho", "select_edges", "test_data"):
        if getattr(options, name):
            raise InputError(f"tuned = {which!r} cannot be combined with this {name}. Drop one.")
    if "auto" in (options.lam, options.ridge) or options.method != "fusion":
        raise InputError("A tuned arm is fusion at fixed strengths. Give a number as lam.")
    if which == "sgd":
        return replace(options, solver="sgd")
    return replace(options, algorithm="subgradient", batch_size=options.batch_size or BATCH)


def tuned(which: str, task: Task, options: FitOptions, side: SideInputs) -> Iterator[Row]:
    """At each mark, the best that a grid of settings reaches, with or without averaging."""
    options, exact = untuned(which, options), solve(task, Objective.of(options), Plan(tol=1e-11))
    minimiser = Reference(None, task.scaling.user_units(exact.theta()))
    side = replace(side, reference=side.reference or minimiser)
    curvatures = task.world.broadcast(np.linalg.eigvalsh(exact.problem.hessian))
    steepest, convexity = curvatures[-1], curvatures[curvatures > 1e-10 * curvatures[-1]][0]
    if which == "sgd":
        unit = convexity * task.graph.size / (2 * len(task.graph.edges))
        pairs = itertools.product(STEPS, RHOS)
        grid = [replace(options, step=step and step / convexity, rho=r * unit) for step, r in pairs]
    else:
        rounds = Plan.of(options, side.attendance).rounds
        grid = [
            replace(options, algorithm=Subgradient(c, decay))
            for decay in DECAYS
            for c in np.geomspace(0.5 / steepest / rounds ** (1 - decay), 8 / convexity, SCALES)
        ]

    def latest(run: Run) -> Row:
        assert run.trace.reference is not None
        iterate = run.problem.outward(run.nodes.current())
        return {"latest": distance(task, iterate, run.trace.reference)}

    for rows in zip(*[follow(task, tried, side, latest) for tried in grid], strict=True):
        least = np.fmin.reduce([row[name] for row in rows for name in ("distance", "latest")])
        sent = np.fmax.reduce([row["edge_bytes"] for row in rows])
        yield {"round": rows[0]["round"], "distance": least, "edge_bytes": sent}
