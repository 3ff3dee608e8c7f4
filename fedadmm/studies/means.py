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
from fedadmm.report import style
from fedadmm.report.findings import evenly
from fedadmm.report.style import log_scale
from fedadmm.studies.base import Study, fitted, grid, plain_task
from fedadmm.studies.drawing import (
    BANDS,
    Look,
    Part,
    Picture,
    Tabulation,
    band,
    finished,
    look,
    panels,
)
from fedadmm.studies.results import Results, Row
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

    title = "The trade-off between aggregation and heterogeneity"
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

    def page(self, results: Results) -> Iterator[Part]:
        options = self.options
        yield (
            f"Device k = 0, …, {options.devices - 1} has {options.rows} observations of its mean "
            f"{options.spacing:g}·k, in N(0, 1) noise, and pools its m nearest devices. So m = 1 "
            f"is the local estimator and m = {options.devices} the global one."
        )
        yield _tradeoff_picture(self, results)
        yield _table(self, results)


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

    title = "The rate of FedKNN"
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

    def page(self, results: Results) -> Iterator[Part]:
        options = self.options
        yield (
            f"K devices stand along [0, 1], each with n = {options.rows} observations of its mean "
            "in N(0, 1) noise. The means lie on a rough curve: devices j places apart differ by "
            "about (j/K)^β. FedKNN ranks by place. The noisy ranking mistakes each place by a "
            f"standard deviation of {options.ranking_noise:g}, and the estimated one ranks by the "
            "local fits. Both get the best m up to 4√K, chosen with hindsight."
        )
        yield _rates_picture(self, results)
        rows = [
            [method]
            + [_exponent(results.where(method=method), beta) for beta in options.smoothness]
            for method in _LOOKS
        ]
        rows.append(["2β/(2β+1)", *(f"{_rate(beta):.2f}" for beta in options.smoothness)])
        head = ["", *(f"β = {beta:g}" for beta in options.smoothness)]
        yield Tabulation(
            "The fitted exponent a in error ∝ (nK)^−a (± one standard error)", head, rows
        )


_EXACT: Look = {"color": style.INK, "linestyle": ":", "linewidth": 1.1, "label": "closed form"}


def _tradeoff_picture(study: Tradeoff, results: Results) -> Picture:
    left, right = axes = panels(2, height=3.3, sharey=True)
    (bias, variance), fixed = study.closed_form(), results.where(method="fixed")
    m, deviations = fixed.curves("neighbors", "deviation_0")
    centre = deviations.mean(axis=0)
    left.plot(m, np.maximum(centre**2, 1e-30), color=style.ORANGE, label="squared bias")
    if len(deviations) > 1:
        squares = (deviations - centre) ** 2 * len(deviations) / (len(deviations) - 1)
        band(left, m, squares, "variance", look(style.GREEN))
    band(left, m, deviations**2, "error", look(style.BLUE))
    left.plot(m, np.column_stack([bias[0] + 1e-30, variance, bias[0] + variance]), **_EXACT)
    band(right, *fixed.curves("neighbors", "error"), "error", look(style.BLUE))
    right.plot(m, bias.mean(axis=0) + variance, **_EXACT)
    for rule, marker, colour in zip(RULES, "D^", (style.RED, style.INDIGO), strict=True):
        at = (results.where(method=rule).mean(name).value for name in ("mean_neighbors", "error"))
        right.plot(*at, marker, color=colour, markersize=6, label=f"--neighbors {rule}")
    for ax, title in zip(axes, ("Device 0", "The mean over all devices"), strict=True):
        ax.set(title=title, yscale="log", ylim=(variance[-1] / 2, 3 * (bias.max() + variance[0])))
        log_scale(ax, "x")
        log_scale(ax, "y")
    figure = finished(axes, "devices pooled, m", "mean squared error", 6)
    return Picture("tradeoff", figure, f"Pooling trades variance for bias. {BANDS}")


def _table(study: Tradeoff, results: Results) -> Tabulation:
    bias, variance = study.closed_form()
    exact = {"error_0": bias[0] + variance, "error": bias.mean(axis=0) + variance}
    best_0, best = (int(curve.argmin()) + 1 for curve in exact.values())
    named = {"local": 1, "best for device 0": best_0, "best on average": best, "global": len(bias)}
    rows = []
    for name, m in named.items():
        rows.append([name, str(m)])
        for measure, curve in exact.items():
            rows[-1] += [
                results.where(neighbors=m).mean(measure).text(".5f"),
                f"{curve[m - 1]:.5f}",
            ]
    for rule in RULES:
        own = results.where(method=rule)
        first, mean = (own.mean(measure).text(".5f") for measure in exact)
        rows.append([rule, f"{own.mean('mean_neighbors').value:.1f}", first, "", mean, ""])
    head = ["", "m", "device 0", "closed form", "all devices", "closed form"]
    return Tabulation("Mean squared error (± one standard error)", head, rows)


_LOOKS = {
    "FedKNN, best m": look(style.BLUE, marker="o"),
    "FedKNN, auto": look(style.SKY, "--"),
    "noisy ranking": look(style.ORANGE, marker="s"),
    "estimated ranking": look(style.RED, marker="^"),
    "Local": look(style.MUTED, "--"),
    "FedAvg": look(style.FAINT, "-."),
}


def _rates_picture(study: Rates, results: Results) -> Picture:
    options = study.options
    axes = panels(len(options.smoothness), sharey=True)
    for ax, beta in zip(axes, options.smoothness, strict=True):
        for method, how in _LOOKS.items():
            sizes, errors = results.where(smoothness=beta, method=method).curves("devices", "error")
            band(ax, options.rows * sizes, errors, method, how)
        law = (sizes / sizes[-1]) ** -_rate(beta) * ax.lines[0].get_xydata()[-1][1]  # type: ignore[index]
        ax.plot(options.rows * sizes, 0.8 * law, ":", color=style.INK, label="slope −2β/(2β+1)")
        ax.set_title(f"β = {beta:g}")
    for ax in axes:
        log_scale(ax, "x")
        log_scale(ax, "y")
        ax.set_xticks(options.rows * sizes[evenly(len(sizes), 4)])
    figure = finished(axes, "rows in all, nK", "mean squared error")
    return Picture("rates", figure, f"The error, averaged over devices. {BANDS}")


def _rate(beta: float) -> float:
    return 2 * beta / (2 * beta + 1)


def _exponent(results: Results, beta: float) -> str:
    slope = results.where(smoothness=beta).slope("devices", "error")
    return slope._replace(value=round(-slope.value, 2) + 0.0).text(".2f")
