"""Arms that are tuned with hindsight: subgradient descent, and FedADMM given the same favour."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from fedadmm.admm.loop import Run, solve
from fedadmm.admm.plan import Plan
from fedadmm.arrays import Floats
from fedadmm.errors import InputError
from fedadmm.kernels.streams import stream_keys
from fedadmm.model.side_inputs import Reference, SideInputs
from fedadmm.options.declare import declarations
from fedadmm.options.fit import FitOptions, changed
from fedadmm.options.model import ModelOptions
from fedadmm.problem.fits import device_terms, null_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.studies.course import distance, follow, marks_until
from fedadmm.studies.results import Row

DECAYS, SCALES = (0.5, 1.0), 6


class Subgradient:
    """θ_u ← θ_u − η_t·[g_u + λ·Σ_v w_uv·∂φ(θ_u − θ_v)], with F multiplied through by V.

    It has the start, the minibatches and the traffic per round of the `sgd` solver.
    """

    def __init__(self, task: Task, objective: Objective, batch: int, seed: int) -> None:
        from scipy.sparse import csr_array

        self.task, self.objective, self.batch, graph = task, objective, batch, task.graph
        self.minimiser = task.scaling.user_units(solve(task, objective, Plan(tol=1e-11)).theta())
        self.terms = device_terms(task, objective, task.filled * task.shares(objective.weighting))
        self.keys = stream_keys(seed, "minibatch", np.arange(graph.size))
        self.start = np.tile(null_fit(task), (graph.size, 1))
        pull = np.outer(task.filled * objective.lam * graph.weights, [1, -1])
        ends = graph.edges.ravel(), np.repeat(np.arange(len(pull)), 2)
        self.incidence = csr_array((pull.ravel(), ends), shape=(graph.size, len(pull)))
        self.everyone = np.ones(graph.size, dtype=bool)
        self.hessians = self.terms.hessians(self.start)
        curvatures = np.linalg.eigvalsh(self.hessians.mean(axis=0))
        self.steepest = float(curvatures[-1])
        self.convexity = float(curvatures[curvatures > 1e-10 * self.steepest][0])
        """μ: the least curvature of the pooled loss."""

    def tuned(self, rounds: int) -> Iterator[Row]:
        """At each mark, the least distance that any step rule reaches, with or without averaging.

        That is tuning with hindsight, for each problem and each number of rounds anew.
        """
        marks, per_round = marks_until(rounds), 2 * 8 * self.task.p * len(self.task.graph.edges)
        least = np.fmin.reduce([self.distances(rule, marks) for rule in self.step_rules(rounds)])
        for mark, nearest in zip(marks, least.tolist(), strict=True):
            yield {"round": mark, "distance": nearest, "edge_bytes": mark * per_round}

    def step_rules(self, rounds: int) -> Iterator[Callable[[int], float]]:
        """η_t = 1/(L + t^a/c): stable at first, then falling like c/√t or c/t."""
        hessians = self.hessians
        noisy = self.batch < self.task.sizes
        noise = noisy * np.trace(hessians, axis1=1, axis2=2) / self.batch
        stable = float((np.linalg.eigvalsh(hessians)[:, -1] + noise).max())
        for a in DECAYS:
            reach = rounds ** (1 - a)
            for c in np.geomspace(0.5 / self.steepest / reach, 8 / self.convexity, SCALES).tolist():
                yield lambda t, a=a, c=c: 1 / (stable + t**a / c)  # type: ignore[misc]

    def distances(self, step: Callable[[int], float], marks: list[int]) -> Floats:
        """At each mark, the better of the iterate and its average with weights like t³."""
        theta, average, found, due = self.start.copy(), self.start.copy(), [], set(marks)
        with np.errstate(over="ignore", invalid="ignore"):
            for t in range(1, marks[-1] + 1):
                theta -= step(t) * self.direction(theta, t)
                average += 4 / (t + 3) * (theta - average)
                if t in due:
                    found.append(min(self.distance(theta), self.distance(average)))
        return np.array(found)

    def distance(self, theta: Floats) -> float:
        return distance(self.task, theta, self.minimiser)

    def direction(self, theta: Floats, t: int) -> Floats:
        terms, (u, v) = self.terms, self.task.graph.edges.T
        gradient = terms.risk.batch_gradients(theta, self.keys, t, self.batch, self.everyone)
        gaps = theta.take(u, axis=0) - theta.take(v, axis=0)
        if self.objective.penalty == "l1":
            slopes = np.sign(gaps)
        else:
            slopes = gaps / np.maximum(self.objective.phi.value(gaps), 1e-300)[:, None]
        pull: Floats = self.incidence @ slopes
        return terms.share[:, None] * (gradient + terms.shrinkage(theta)) + pull


STEPS, RHOS = (None, 2.0, 8.0, 32.0), (0.1, 0.5, 2.5)
"""In units of 1/μ and of μ over the mean degree. None is the default step rule."""


def tuned(which: str, task: Task, options: FitOptions, side: SideInputs) -> Iterator[Row]:
    """At each mark, the best that a grid of settings reaches. It runs in one process."""
    plan, objective = (
        Plan.of(replace(options, solver="sgd"), side.attendance),
        Objective.of(options),
    )
    descent = Subgradient(task, objective, plan.sized_for(task).batch_size, options.seed)
    if which == "subgradient":
        yield from descent.tuned(plan.rounds)
        return
    convexity, side = descent.convexity, replace(side, reference=Reference(None, descent.minimiser))
    unit, runs = convexity * task.graph.size / (2 * len(task.graph.edges)), []

    def latest(run: Run) -> Row:
        """The iterate, which counts wherever it is nearer than the solver's average."""
        return {"latest": descent.distance(run.problem.outward(run.nodes.current()))}

    for step, rho in itertools.product(STEPS, RHOS):
        tried = replace(options, solver="sgd", step=step and step / convexity, rho=rho * unit)
        runs.append(list(follow(task, tried, side, latest)))
    for rows in zip(*runs, strict=True):
        least = np.fmin.reduce([row[name] for row in rows for name in ("distance", "latest")])
        sent = np.fmax.reduce([row["edge_bytes"] for row in rows])
        yield {"round": rows[0]["round"], "distance": least, "edge_bytes": sent}


def check_tuned(which: str, options: FitOptions) -> None:
    """Refuse what the grid sets itself, and what subgradient descent knows nothing of."""
    given = set(changed(options))
    stray = given & {"solver", "step", "rho", "method", "select_edges", "test_data"}
    if which == "subgradient":
        understood = "lam", "penalty", "rounds", "tol", "batch_size", "reference", "start"
        stray = given - (declarations(ModelOptions).keys() - {"l1"}) - set(understood)
    plain: dict[str, tuple[str | None, ...]]
    plain = {"penalty": (None, "l2", "l1"), "intercept": (None, "none", "fused")}
    plain |= {"reference": ("exact",), "start": (None, "null")}
    stray |= {name for name, values in plain.items() if getattr(options, name) not in values}
    for name in sorted(stray):
        raise InputError(f"tuned = {which!r} cannot be combined with this {name}. Drop one.")
    if "auto" in (options.lam, options.ridge):
        raise InputError("A tuned arm needs fixed strengths. Give a number as lam.")
