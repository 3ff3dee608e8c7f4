"""Simulated problems whose truth is known, in memory and as the files that a user would bring.

The defaults are the published simulation: five equal clusters, x ~ N(0, I), noise N(0, 1) and
cluster coefficients N(0, p^(−1/2)·I), on cliques with a tenth of the pairs flipped.
"""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, counted
from fedadmm.model.base import Model
from fedadmm.model.catalog import model_of
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.options.declare import checked
from fedadmm.options.studies import Scenario
from fedadmm.store.write import write_graph, write_table
from fedadmm.studies.simulation import graphs

_OUTLIER_FACTOR = 10.0
_OCTAVES = 30  # of a rough curve: finer than any number of devices can resolve
_LARGEST_LOG_COUNT = 36.0  # larger counts are not whole numbers in float64


@dataclass(frozen=True, eq=False)
class Simulation:
    scenario: Scenario
    graph: Graph
    rows: Rows
    """The rows of all devices."""
    features: tuple[str, ...]
    truth: Floats  # (V, p)
    intercepts: Floats  # (V,) zero unless asked for
    clusters: Ints  # (V,) unless the pattern is clustered, each device is its own

    @property
    def model(self) -> Model:
        return model_of(self.scenario.model)

    def bounds(self) -> dict[str, tuple[float, float]]:
        """Four standard deviations either side of each column's mean; no count is below 0."""
        columns = dict(zip(self.features, self.rows.x.T, strict=True)) | {"y": self.rows.y}
        limits = {n: (c.mean() - 4 * c.std(), c.mean() + 4 * c.std()) for n, c in columns.items()}
        if self.model.vector_target:
            del limits["y"]
        return limits | ({"y": (0, limits["y"][1])} if self.model.counts else {})

    def federation(self, world: World) -> Federation:
        """The problem spread over the ranks of `world`, each of which made the same draw."""
        return Federation.partitioned(world, self.graph, self.rows, self.features)


def simulate(graph: Graph | None = None, **settings: Any) -> Simulation:
    """Draw a problem on `graph`, or on a generated one. `settings` are the fields of `Scenario`.

    The draw depends on the settings alone, so every rank that makes it gets the same problem.
    The truth does not change with the number of rows.
    """
    scenario = checked(Scenario, settings)
    size = scenario.devices if graph is None else graph.size
    hubs = scenario.centres if graph is None and scenario.topology == "centres" else 0
    count = scenario.clusters or hubs or min(size, 2 if scenario.topology == "bridge" else 5)
    _check(scenario, size, count, hubs)
    for_truth, for_rows = np.random.default_rng(scenario.seed).spawn(2)

    planted = graph is None and scenario.topology == "cliques"
    graph = _generated(scenario, count) if graph is None else graph
    p, served, size = scenario.predictors, size, graph.size
    centres = for_truth.normal(0, scenario.signal * p**-0.25, (count, 1 + p))
    clusters = np.arange(size)
    if scenario.pattern == "smooth":
        theta = graphs.drifting_weights(graph, count) @ centres
    elif scenario.pattern == "trend":
        theta = np.linspace(np.zeros(1 + p), scenario.signal, size)
    elif scenario.pattern == "rough":
        curves = [rough_curve(size, scenario.roughness, for_truth) for _ in range(1 + p)]
        theta = scenario.signal * p**-0.25 * np.column_stack(curves)
    elif hubs:
        clusters = graphs.blocks(hubs, count)[np.r_[graphs.blocks(served, hubs), np.arange(hubs)]]
        theta = centres[clusters]
    else:
        clusters = graphs.blocks(size, count) if planted else graphs.regions(graph, count)
        theta = centres[clusters]
    intercepts = theta[:, 0].copy() if scenario.intercept else np.zeros(size)
    truth = theta[:, 1:].copy()

    rows = _drawn_rows(scenario, truth[:served], intercepts, for_rows)
    rows = replace(rows, starts=np.pad(rows.starts, (0, hubs), "edge"))
    letter = "z" if model_of(scenario.model).vector_target else "x"
    features = tuple(f"{letter}{j + 1}" for j in range(p))
    return Simulation(scenario, graph, rows, features, truth, intercepts, clusters)


def rough_curve(size: int, beta: float, rng: np.random.Generator) -> Floats:
    """A Weierstrass function with standard deviation 1, at a point in each of `size` steps.

    Values h apart differ by about h^β everywhere, and no less. So FedKNN's published bound is tight
    for the average device, which it is not for a smooth curve.
    """
    frequencies = 2.0 ** np.arange(_OCTAVES)
    places, heights = (np.arange(size) + rng.random(size)) / size, frequencies**-beta
    waves = np.cos(2 * np.pi * (np.outer(places, frequencies) + rng.random(_OCTAVES)))
    return np.asarray(waves @ heights / np.sqrt(heights @ heights / 2))


def _check(scenario: Scenario, size: int, count: int, hubs: int) -> None:
    if size == 0:
        raise InputError("The graph has no devices to simulate. Give one with at least one node.")
    if hubs and not count <= hubs <= size:
        raise InputError(f"--centres is {hubs}; give at least --clusters, and at most --devices.")
    if count > size:
        raise InputError(f"--clusters is {count}, more than the {counted(size, 'device')}.")
    if scenario.offsets and not model_of(scenario.model).counts:
        raise InputError("--offsets are exposures of counts. Add --model poisson, or drop it.")
    if scenario.intercept and model_of(scenario.model).vector_target:
        raise InputError("--model mean has no intercept. Drop --intercept.")


def _generated(scenario: Scenario, count: int) -> Graph:
    size, seed = scenario.devices, scenario.seed
    makers: dict[str, Callable[[int], Graph]] = {
        "cliques": lambda n: graphs.cliques(graphs.blocks(n, count), scenario.corruption, seed),
        "centres": lambda n: graphs.centres(n, scenario.centres, scenario.centre_weight),
        "hubs": lambda n: graphs.hubs(n, seed=seed),
        "ring": graphs.ring,
        "chain": graphs.chain,
        "grid": graphs.grid,
        "bridge": graphs.two_cliques,
        "complete": lambda n: Graph.complete(graphs.numbered(n)),
    }
    return makers[scenario.topology](size)


def _drawn_rows(
    scenario: Scenario, truth: Floats, intercepts: Floats, rng: np.random.Generator
) -> Rows:
    size, p = truth.shape
    share = np.exp(scenario.size_spread * rng.standard_normal(size))
    sizes = np.maximum(1, np.rint(scenario.rows * share / share.mean())).astype(np.int64)
    starts, device = np.r_[0, np.cumsum(sizes)], np.repeat(np.arange(size), sizes)
    noise = scenario.noise * np.exp(scenario.noise_spread * rng.standard_normal(size))[device]

    x = rng.standard_normal((len(device), p))
    if scenario.correlation:
        x *= np.sqrt(1 - scenario.correlation)
        x += np.sqrt(scenario.correlation) * rng.standard_normal((len(device), 1))
    if model_of(scenario.model).vector_target:
        return Rows(starts, truth[device] + noise[:, None] * x, np.zeros(len(device)))
    offset = np.log(rng.uniform(0.5, 5, len(device))) if scenario.offsets else None
    eta = intercepts[device] + (0 if offset is None else offset)
    for j in range(p):  # column by column, to need no second array as large as x
        eta += x[:, j] * truth[device, j]
    return Rows(starts, x, _responses(scenario, eta, noise, rng), offset)


def _responses(scenario: Scenario, eta: Floats, noise: Floats, rng: np.random.Generator) -> Floats:
    if model_of(scenario.model).binary:
        return (rng.logistic(size=len(eta)) < eta).astype(np.float64)
    if model_of(scenario.model).counts:
        if eta.max() > _LARGEST_LOG_COUNT:
            raise InputError(f"The counts would reach e^{eta.max():.0f}. Give a smaller --signal.")
        return rng.poisson(np.exp(eta)).astype(np.float64)
    errors = noise * rng.standard_normal(len(eta))
    if scenario.model == "huber":
        errors[rng.random(len(eta)) < scenario.outliers] *= _OUTLIER_FACTOR
    return eta + errors


class Files(NamedTuple):
    data: Path
    graph: Path
    truth: Path


def write_simulation(
    drawn: Simulation, out: str, per_device: bool = False, overwrite: bool = False
) -> Files:
    """Write the data, the graph and the truth into the folder `out`."""
    folder, names = Path(out), np.array(drawn.graph.names, dtype=object)
    data = folder / ("data" if per_device else "data.csv")
    files = Files(data, folder / "graph.edgelist", folder / "truth.csv")
    for name in names if per_device else ():
        if "/" in name or "\0" in name or name.startswith("."):
            raise InputError(f"No table can be named after the device {name!r}. Drop --per-device.")
    _make_room(files, overwrite)
    intercepts = {"intercept": drawn.intercepts} if drawn.scenario.intercept else {}
    slopes = dict(zip(drawn.features, drawn.truth.T, strict=True))
    write_table(files.truth, {"device": names, "cluster": drawn.clusters, **intercepts, **slopes})
    write_graph(files.graph, drawn.graph)
    rows = drawn.rows
    columns = {} if drawn.model.vector_target else {"y": rows.y}
    columns |= {} if rows.offset is None else {"log_exposure": rows.offset}
    columns |= zip(drawn.features, rows.x.T, strict=True)
    if per_device:
        for u in np.flatnonzero(rows.sizes).tolist():
            write_table(data / f"{names[u]}.csv", {n: c[rows.of(u)] for n, c in columns.items()})
    else:
        write_table(data, {"device": names[rows.device], **columns})
    return files


def _make_room(files: Files, overwrite: bool) -> None:
    """Remove an earlier simulation's data if allowed; never a user's own files of those names."""
    folder = files.truth.parent
    present = [p for p in (folder / "data", folder / "data.csv", *files) if os.path.lexists(p)]
    try:
        head = files.truth.read_bytes()[:15] if files.truth.is_file() else b""
        if present and head != b"device,cluster,":
            raise InputError(f"{present[0]} exists and is no simulation. Name another --out.")
        if present and not overwrite:
            raise InputError(f"{folder} holds a simulation. Give --overwrite, or another --out.")
        (folder / "data.csv").unlink(missing_ok=True)
        if (folder / "data").exists():
            shutil.rmtree(folder / "data")
        (folder if files.data.suffix else files.data).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}. Change --out.") from None
