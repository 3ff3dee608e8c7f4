"""FedADMM against decentralized subgradient descent, the rival that it was published against."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fedadmm.admm.plan import Plan
from fedadmm.arrays import Floats
from fedadmm.errors import RunError
from fedadmm.kernels.streams import stream_keys
from fedadmm.options.studies import SolvedProblem
from fedadmm.problem.fits import device_terms, null_fit
from fedadmm.report import style
from fedadmm.studies.drawing import (
    BANDS,
    Part,
    Picture,
    Tabulation,
    figure_of,
    look,
    panels,
)
from fedadmm.studies.results import Results, Row
from fedadmm.studies.solvers import DISTANCE, Course, SolverStudy, draw_courses, frame

DECAYS, SCALES = (0.5, 1.0), 6


class Subgradient:
    """θ_u ← θ_u − η_t·[g_u + λ·Σ_v w_uv·∂φ(θ_u − θ_v)], with F multiplied through by V.

    It has the start, the minibatches and the traffic per round of the `sgd` solver.
    """

    def __init__(self, course: Course, batch: int, seed: int) -> None:
        from scipy.sparse import csr_array

        task, objective = course.task, course.objective
        self.course, self.batch, graph = course, batch, task.graph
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

    def tuned(self) -> Iterator[Row]:
        """At each mark, the least distance that any step rule reaches, with or without averaging.

        That is tuning with hindsight, for each problem and each number of rounds anew.
        """
        course = self.course
        least = np.fmin.reduce([self.distances(rule) for rule in self.step_rules()])
        per_round = course.edge_bytes * len(course.task.graph.edges)
        for mark, distance in zip(course.marks, least.tolist(), strict=True):
            yield {"round": mark, "distance": distance, "bytes": mark * per_round}

    def step_rules(self) -> Iterator[Callable[[int], float]]:
        """η_t = 1/(L + t^a/c): stable at first, then falling like c/√t or c/t."""
        hessians = self.hessians
        noisy = self.batch < self.course.task.sizes
        noise = noisy * np.trace(hessians, axis1=1, axis2=2) / self.batch
        stable = float((np.linalg.eigvalsh(hessians)[:, -1] + noise).max())
        for a in DECAYS:
            reach = self.course.marks[-1] ** (1 - a)
            for c in np.geomspace(0.5 / self.steepest / reach, 8 / self.convexity, SCALES).tolist():
                yield lambda t, a=a, c=c: 1 / (stable + t**a / c)  # type: ignore[misc]

    def distances(self, step: Callable[[int], float]) -> Floats:
        """At each mark, the better of the iterate and its average with weights like t³."""
        course, theta, average = self.course, self.start.copy(), self.start.copy()
        found, marks = [], set(course.marks)
        with np.errstate(over="ignore", invalid="ignore"):
            for t in range(1, course.marks[-1] + 1):
                theta -= step(t) * self.direction(theta, t)
                average += 4 / (t + 3) * (theta - average)
                if t in marks:
                    found.append(min(course.distance(theta), course.distance(average)))
        return np.array(found)

    def direction(self, theta: Floats, t: int) -> Floats:
        terms, (u, v) = self.terms, self.course.task.graph.edges.T
        gradient = terms.risk.batch_gradients(theta, self.keys, t, self.batch, self.everyone)
        gaps = theta.take(u, axis=0) - theta.take(v, axis=0)
        if self.course.objective.penalty == "l1":
            slopes = np.sign(gaps)
        else:
            slopes = gaps / np.maximum(self.course.objective.phi.value(gaps), 1e-300)[:, None]
        pull: Floats = self.incidence @ slopes
        return terms.share[:, None] * (gradient + terms.shrinkage(theta)) + pull


STEPS, RHOS = (None, 2.0, 8.0, 32.0), (0.1, 0.5, 2.5)
"""In units of 1/μ and of μ over the mean degree. None is the default step rule."""


class Convergence(SolverStudy[SolvedProblem]):
    """FedADMM and our other solvers against tuned subgradient descent."""

    title = "FedADMM against subgradient descent"
    group = SolvedProblem
    keys = ("method", "round")
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"replicates": 2, "rounds": 100, "devices": 10, "predictors": 3},
        "quick": {"replicates": 20, "rounds": 1000},
        "published": {
            "replicates": 100,
            "devices": 40,
            "predictors": 20,
            "penalty": "l1",
            "rounds": 1000,
        },
    }

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        course = self.course(seed)
        batch, whole = self.options.batch_size, int(course.task.sizes.max())
        methods = {}
        for rival, kind, size in (("GD", "full batch", whole), ("SGD", "minibatch", batch)):
            descent, plan = Subgradient(course, size, seed), self.plan("sgd", seed, batch_size=size)
            methods[f"{rival}, tuned"] = descent.tuned()
            methods[f"FedADMM, {kind}"] = course.follow(plan)
            methods[f"FedADMM, {kind}, tuned"] = _tuned(course, plan, descent.convexity)
        methods |= {solver: course.follow(self.plan(solver, seed)) for solver in ("saga", "exact")}
        for method, rows in methods.items():
            yield from ({"method": method, **row} for row in rows)

    def page(self, results: Results) -> Iterator[Part]:
        yield self.description
        yield (
            "Tuned means with hindsight: each point is the best of a grid of settings "
            f"({len(DECAYS) * SCALES} for GD and SGD, {len(STEPS) * len(RHOS)} for FedADMM), with "
            "or without averaging, for that problem and that round. The others run at their "
            "defaults. FedADMM is --solver sgd. All send the same bytes in a round, and all start "
            "without slopes except exact, which starts at the pooled fit."
        )
        axes = panels(2, height=3.6, sharey=True)
        titles = ("All rows in every round", f"Minibatches of {self.options.batch_size}")
        for ax, looks, title in zip(axes, (_FULL, _MINIBATCH), titles, strict=True):
            draw_courses(ax, results, looks, "round")
            ax.set(title=title, xlabel="round T")
            ax.legend(loc="lower left")
        frame(axes, results, "round", 1e-11)
        axes[0].set_ylabel(DISTANCE)
        yield Picture("convergence", figure_of(axes[0]), f"Distance by round. {BANDS}")

        rounds = results.levels("round")
        shown = sorted({*(t for t in rounds if t > 1 and str(t).rstrip("0") == "1"), rounds[-1]})
        rows = []
        for method in _FULL | _MINIBATCH:
            own = results.where(method=method)
            distances = [own.where(round=t).mean("distance").value for t in shown]
            slope = own.slope("round", "distance", rounds[-1] / 10).text(".2f")
            cells = [f"{x:.1e}" if x > 1e-18 else "< 1e-18" for x in distances]
            rows.append([method, *cells, slope if distances[-1] > 1e-18 else ""])
        yield Tabulation(
            "The distance, and its exponent of T over the last nine tenths of the rounds",
            ["", *(f"round {t:,}" for t in shown), "exponent"],
            rows,
        )


def _tuned(course: Course, plan: Plan, convexity: float) -> Iterator[Row]:
    """At each mark, the best of a grid of steps and ρ: the hindsight that the rivals get."""
    graph, runs = course.task.graph, []
    unit = convexity * graph.size / (2 * len(graph.edges))
    for step, rho in itertools.product(STEPS, RHOS):
        tried = replace(plan, step=step and step / convexity, rho=rho * unit)
        with suppress(RunError):  # it diverged
            runs.append(list(course.follow(tried, hindsight=True)))
    for rows in zip(*runs, strict=True):
        yield min(rows, key=lambda row: row["distance"])


_FULL = {
    "GD, tuned": look(style.ORANGE),
    "FedADMM, full batch": look(style.SKY, "--"),
    "FedADMM, full batch, tuned": look(style.BLUE),
    "exact": look(style.INDIGO, "-."),
}
_MINIBATCH = {
    "SGD, tuned": look(style.ORANGE),
    "FedADMM, minibatch": look(style.SKY, "--"),
    "FedADMM, minibatch, tuned": look(style.BLUE),
    "saga": look(style.GREEN, "-."),
}
