"""Mean estimation with a known truth: the trade-off of aggregation, and FedKNN's rate."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, Notes
from fedadmm.methods.knn.choice import fit_knn
from fedadmm.methods.knn.neighborhoods import counts_up_to, knn_path
from fedadmm.methods.knn.ranking import ranking_by_points
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.world import Solo
from fedadmm.options.fit import FitOptions
from fedadmm.options.studies import RatesOptions, TradeoffOptions
from fedadmm.problem.objective import Objective
from fedadmm.studies.base import Row, Study, fitted, grid, plain_task
from fedadmm.studies.simulation.graphs import numbered


class Means:
    """Device k observes ``truth[k]`` plus N(0, 1) noise. Fits are given as their deviations."""

    def __init__(self, truth: Floats, rows: int, rng: np.random.Generator) -> None:
        z = np.repeat(truth, rows) + rng.standard_normal(len(truth) * rows)
        data = Rows(rows * np.arange(len(truth) + 1), z[:, None], np.zeros_like(z))
        graph = Graph.from_pairs(numbered(len(truth)))
        self.truth, self.task = (
            truth,
            plain_task(Federation.partitioned(Solo(), graph, data, ("z",)), "mean"),
        )

    def by(self, method: str) -> Floats:
        return fitted(self.task, method=method, model="mean").theta[:, 0] - self.truth

    def fixed(self, ranking: Ints, counts: Iterable[int]) -> Floats:
        """FedKNN with each m of `counts`: (counts, devices)."""
        fits = knn_path(self.task, ranking, counts, Objective())
        return np.array([theta[:, 0] - self.truth for theta in fits])

    def chosen(self, ranking: Ints, rule: str, seed: int) -> tuple[Floats, Floats]:
        """FedKNN with m chosen from the data by `rule`, and each device's m."""
        options = FitOptions(method="knn", model="mean", neighbors=rule, seed=seed)
        fit = fit_knn(self.task, options, lambda _: ranking, Notes())
        return fit.theta[:, 0] - self.truth, np.array(fit.device_columns["neighbors"], dtype=float)


RULES = ("auto", "lepski")
_MOST_DEVICES = 5000  # every m is fitted on every device


class Tradeoff(Study[TradeoffOptions]):
    """Bias, variance and error of FedKNN against the number of devices pooled."""

    group = TradeoffOptions
    keys = ("method", "neighbors")
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"replicates": 4, "devices": 21},
        "quick": {"replicates": 200},
        "published": {"replicates": 500},
    }

    def __init__(self, options: TradeoffOptions, seed: int, notes: Notes) -> None:
        super().__init__(options, seed, notes)
        if options.devices > _MOST_DEVICES:
            raise InputError(f"This study tries every m. Give at most {_MOST_DEVICES} --devices.")
        k = np.arange(options.devices)
        self.truth, self.counts = options.spacing * k.astype(float), k + 1
        self.ranking = np.argsort(np.abs(k - k[:, None]), kind="stable")

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        means = Means(self.truth, self.options.rows, np.random.default_rng(seed))
        fits = means.fixed(self.ranking, self.counts)
        for m, deviations in zip(self.counts.tolist(), fits, strict=True):
            yield {"method": "fixed", "neighbors": m, **_errors(deviations)}
        for rule in RULES:
            deviations, used = means.chosen(self.ranking, rule, seed)
            yield {"method": rule, **_errors(deviations), "mean_neighbors": used.mean()}

    def closed_form(self) -> tuple[Floats, Floats]:
        """The squared bias by device and m, and the variance 1/(mn) by m."""
        bias = np.cumsum(self.truth[self.ranking], axis=1) / self.counts - self.truth[:, None]
        return bias**2, 1 / (self.counts * self.options.rows)


def _errors(deviations: Floats) -> Row:
    first = float(deviations[0])
    return {"deviation_0": first, "error_0": first**2, "error": float(np.mean(deviations**2))}


_OCTAVES, _SPREAD = 30, 0.5


def rough_curve(places: Floats, smoothness: float, rng: np.random.Generator) -> Floats:
    """A Weierstrass function, with standard deviation `_SPREAD` over [0, 1].

    Values h apart differ by about h^β everywhere, and no less. So the published bound is tight
    for the average device, which it is not for a smooth curve.
    """
    frequencies = 2.0 ** np.arange(_OCTAVES)
    heights = frequencies**-smoothness
    waves = np.cos(2 * np.pi * (np.outer(places, frequencies) + rng.random(_OCTAVES)))
    return np.asarray(waves @ heights * _SPREAD / np.sqrt(heights @ heights / 2))


class Rates(Study[RatesOptions]):
    """FedKNN's error against the total number of rows, beside the minimax rate."""

    group = RatesOptions
    keys = ("smoothness", "devices", "method")
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"replicates": 2, "devices": (16, 64), "smoothness": (0.5,)},
        "quick": {"replicates": 20},
        "published": {"replicates": 100, "devices": (64, 256, 1024, 4096)},
    }

    def cells(self) -> list[Row]:
        return grid(smoothness=self.options.smoothness, devices=self.options.devices)

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        rng, size = np.random.default_rng(seed), cell["devices"]
        places = (np.arange(size) + rng.random(size)) / size
        means = Means(rough_curve(places, cell["smoothness"], rng), self.options.rows, rng)
        local, depth = means.by("local"), min(size, round(4 * size**0.5))
        blurred = places + self.options.ranking_noise * rng.standard_normal(size)
        known, noisy, estimated = (
            ranking_by_points(points[:, None], depth)
            for points in (places, blurred, means.truth + local)
        )

        def best(ranking: Ints) -> Floats:
            fits = means.fixed(ranking, counts_up_to(depth, 1.3))
            return np.asarray(fits[np.square(fits).sum(axis=1).argmin()])

        deviations = {
            "FedKNN, best m": best(known),
            "FedKNN, auto": means.chosen(known, "auto", seed)[0],
            "noisy ranking": best(noisy),
            "estimated ranking": best(estimated),
            "Local": local,
            "FedAvg": means.by("fedavg"),
        }
        for method, deviation in deviations.items():
            yield {"method": method, "error": float(np.mean(deviation**2))}
