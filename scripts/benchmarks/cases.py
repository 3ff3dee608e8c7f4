"""The benchmark's problems, as plain arrays that any solver can take."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedadmm.admm.loop import Run
from fedadmm.admm.plan import Plan
from fedadmm.arrays import Floats, Ints
from fedadmm.data.load import load
from fedadmm.errors import Notes
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.options.fit import ModelOptions
from fedadmm.options.reading import ReadingOptions
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import prepare
from fedadmm.studies.simulation import graphs
from fedadmm.studies.simulation.simulate import simulate

ACCURACY = 1e-6


@dataclass(frozen=True, eq=False)
class Case:
    """Group-lasso fusion. Every device has rows, and the predictors are standardized already."""

    name: str
    rows: Rows
    graph: Graph
    model: str = "linear"
    lam: float = 0.0
    ridge: float = 0.0
    intercept: bool = False
    judged_by: str = "objective"
    peers: tuple[str, ...] = field(default=("SCS", "CLARABEL"))

    @property
    def label(self) -> str:
        return f"{self.name}, λ={self.lam:g}" + (f", ridge {self.ridge:g}" if self.ridge else "")

    @property
    def options(self) -> dict[str, Any]:
        plain = {"model": self.model, "lam": self.lam, "ridge": self.ridge}
        return plain if self.intercept or self.model == "mean" else plain | {"intercept": "none"}

    @cached_property
    def design(self) -> Floats:
        x = self.rows.x
        return np.column_stack([np.ones(len(x)), x]) if self.intercept else x

    @cached_property
    def best(self) -> Floats:
        """The minimiser, to far more digits than are asked for. The peers confirm it."""
        return self.fit(tol=1e-11)[0]

    def fit(self, **more: Any) -> tuple[Floats, int]:
        """Coefficients and rounds, by the way that a Python user takes."""
        from fedadmm import NetworkFusion

        rows, estimator = self.rows, NetworkFusion(**self.options, **more)
        y = None if self.model == "mean" else rows.y
        fit = estimator.fit(rows.x, y, devices=rows.device, graph=self.graph.edges)
        theta = np.column_stack([fit.intercept_, fit.coef_]) if self.intercept else fit.coef_
        return theta, fit.n_iter_

    def start(self, **plan: Any) -> Run:
        """The solver before its first round, for benchmarks that look at each one."""
        features = tuple(f"x{j}" for j in range(self.rows.x.shape[1]))
        federation = Federation.partitioned(World(), self.graph, self.rows, features)
        options = ModelOptions(model=self.model, intercept=self.options.get("intercept"))
        objective = Objective(lam=self.lam, ridge=self.ridge)
        return Run(prepare(federation, options, Notes()), objective, Plan(**plan), None)

    @cached_property
    def least(self) -> float:
        return self.objective(self.best)

    def objective(self, theta: Floats) -> float:
        rows, (u, v) = self.rows, self.graph.edges.T
        if self.model == "mean":
            losses = np.square(theta[rows.device] - rows.x).sum(axis=1) / 2
        else:
            eta = np.einsum("ij,ij->i", self.design, theta[rows.device])
            logistic = self.model == "logistic"
            losses = np.logaddexp(0, eta) - rows.y * eta if logistic else (eta - rows.y) ** 2 / 2
        fit = (losses / rows.sizes[rows.device]).sum()
        fit += self.ridge / 2 * np.square(theta[:, int(self.intercept) :]).sum()
        fusion = np.linalg.norm(theta[u] - theta[v], axis=1).sum()
        return float(fit / rows.count + self.lam * fusion)

    def error(self, theta: Floats) -> float:
        """The largest error of a coefficient, or the relative error of the objective."""
        if self.judged_by == "coefficients":
            return float(np.abs(theta - self.best).max())
        return abs(self.objective(theta) / self.least - 1)


def cases(data: Path | None) -> Iterator[Case]:
    """Those on real data need the folder `data`."""
    published = _simulated("simulation", devices=100)
    for lam in (2e-5, 2e-4, 2e-2):
        yield replace(published, lam=lam, judged_by="coefficients")
    if data is not None:
        reading = {"device": "state", "target": ("dem_win",), "ignore": ("fips", "county")}
        files = data / "election/counties.csv", data / "election/states_border.edgelist"
        election = _read("election", "logistic", *files, min_rows=51, **reading)
        for ridge in (0.01, 0.001):
            for lam in (1e-4, 1e-3, 1e-2):
                yield replace(election, lam=lam, ridge=ridge, peers=("CLARABEL",))
    yield total_variation(300)
    chain = _simulated("chain", topology="chain", devices=10_000, rows=5, predictors=3)
    yield replace(chain, lam=0.01, peers=("CLARABEL",))
    if data is not None:
        reading = {"device": "house", "target": ("log_price",), "ignore": ("lat", "lon")}
        files = data / "sacramento/houses.csv", data / "sacramento/knn5.edgelist"
        houses = _read("Sacramento", "linear", *files, **reading)
        yield from (replace(houses, lam=lam) for lam in (1e-4, 1e-3))
    hubs = _simulated("hubs", topology="hubs", devices=2000, rows=10, predictors=5)
    yield from (replace(hubs, lam=lam) for lam in (2.5e-4, 1e-3))


def grids() -> Iterator[Case]:
    """Large fused regions, with gaps of every size. The peers would take minutes."""
    for seed in range(3):
        grid = {"topology": "grid", "devices": 10_000, "rows": 10, "predictors": 5, "seed": seed}
        yield replace(_simulated(f"grid {seed + 1}", **grid), lam=0.5 / 10_000)


def total_variation(side: int) -> Case:
    """36 constant blocks under unit noise, with Vλ = 1."""
    rng, size = np.random.default_rng(0), side * side
    z = rng.normal(0, 2, (36, 1))[squares(side, 6)] + rng.normal(size=(size, 1))
    rows, graph = Rows(np.arange(size + 1), z, np.zeros(size)), graphs.grid(side**2)
    return Case("total variation", rows, graph, "mean", 1 / size, peers=("cut pursuit",))


def regions(side: int, own: slice = slice(None)) -> Rows:
    """Rows for the `own` devices of a square grid with 16 regions: n = 20, p = 10, unit noise."""
    rng, n, p = np.random.default_rng(0), 20, 10
    truth = rng.normal(0, p**-0.25, (16, p))[squares(side, 4)[own]]
    rng = np.random.default_rng(own.start or 1)
    x = rng.standard_normal((len(truth), n, p))
    y = np.einsum("uij,uj->ui", x, truth) + rng.standard_normal((len(truth), n))
    return Rows(n * np.arange(len(truth) + 1), x.reshape(-1, p), y.ravel())


def squares(side: int, across: int) -> Ints:
    """Each device's block, on a square grid with `across` blocks each way."""
    band = graphs.blocks(side, across)
    return (band[:, None] * across + band).ravel()


def _simulated(name: str, **settings: Any) -> Case:
    problem = simulate(**settings)
    return Case(
        name, replace(problem.rows, x=problem.rows.x / problem.rows.x.std(0)), problem.graph
    )


def _read(name: str, model: str, data: Path, graph: Path, **reading: Any) -> Case:
    options = ReadingOptions(data=str(data), graph=str(graph), **reading)
    found = load(World(), options, model, Notes())[0]
    x = found.rows.x
    rows = replace(found.rows, x=(x - x.mean(axis=0)) / x.std(axis=0))
    return Case(name, rows, found.graph, model, intercept=True)
