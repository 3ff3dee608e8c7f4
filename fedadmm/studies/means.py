"""Mean estimation with a known truth: the trade-off of aggregation, and FedKNN's rate."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

import fedadmm
from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, Notes
from fedadmm.methods.knn.neighborhoods import counts_up_to
from fedadmm.methods.knn.ranking import ranking_by_points
from fedadmm.options.studies import RatesOptions, TradeoffOptions
from fedadmm.report.style import INK, log_scale
from fedadmm.studies import figures
from fedadmm.studies.base import CodedStudy, grid
from fedadmm.studies.drawing import BANDS, Part, Picture, Tabulation, band, finished, look, panels
from fedadmm.studies.results import Results, Row


class Means:
    """Device k observes ``truth[k]`` plus N(0, 1) noise. Fits are given as their deviations."""

    def __init__(self, truth: Floats, rows: int, rng: np.random.Generator) -> None:
        self.truth, self.devices = truth, np.repeat(np.arange(len(truth)), rows)
        self.z = truth[self.devices] + rng.standard_normal(len(self.devices))
        self.local = self.z.reshape(-1, rows).mean(axis=1)

    def fixed(self, ranking: Ints) -> Floats:
        """FedKNN with each m, which for means is a running mean of the local fits: (m, devices)."""
        pooled = self.local[ranking].cumsum(axis=1) / np.arange(1, ranking.shape[1] + 1)
        return np.asarray(pooled.T - self.truth)

    def chosen(self, ranking: Ints, rule: str, seed: int) -> tuple[Floats, Ints]:
        """FedKNN with m chosen from the data by `rule`, and each device's m."""
        knn = fedadmm.FedKNN(
            model="mean", ranking=ranking, neighbors=rule, standardize=False, seed=seed
        )
        knn.fit(self.z, devices=self.devices)
        return knn.coef_[:, 0] - self.truth, knn.neighbors_


RULES = ("auto", "lepski")
_MOST_DEVICES = 5000  # every m is fitted on every device


class Tradeoff(CodedStudy[TradeoffOptions]):
    """Bias, variance and error of FedKNN against the number of devices pooled."""

    name, title = "tradeoff", "The trade-off between aggregation and heterogeneity"
    group = TradeoffOptions
    keys = ("method", "neighbors")
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"replicates": 4, "devices": 21},
        "quick": {"replicates": 200},
        "published": {"replicates": 500},
    }

    def __init__(self, options: TradeoffOptions, notes: Notes) -> None:
        super().__init__(options, notes)
        if options.devices > _MOST_DEVICES:
            raise InputError(f"This study tries every m. Give at most {_MOST_DEVICES} --devices.")
        k = np.arange(options.devices)
        self.truth, self.counts = options.spacing * k.astype(float), k + 1
        self.ranking = np.argsort(np.abs(k - k[:, None]), kind="stable")

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        means = Means(self.truth, self.options.rows, np.random.default_rng(seed))
        for m, deviations in enumerate(means.fixed(self.ranking), 1):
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
        (bias, variance), fixed = self.closed_form(), results.where(method="fixed")
        biases = {"error_0": bias[0], "error": bias.mean(axis=0)}
        axes, rows = panels(2, sharey=True), []
        for ax, title, name in zip(axes, ("device 0", "all devices"), biases, strict=True):
            exact = biases[name] + variance
            band(ax, *fixed.curves("neighbors", name), "error", look(0))
            ax.plot(self.counts, exact, ":", color=INK, label="closed form")
            ax.plot(self.counts[1:], biases[name][1:], label="squared bias", **look(1))
            ax.plot(self.counts, variance, label="variance", **look(2))
            ax.set(
                title=title, yscale="log", ylim=(variance[-1] / 2, 3 * (bias.max() + variance[0]))
            )
            log_scale(ax, "x")
            log_scale(ax, "y")
            for m in (1, int(exact.argmin()) + 1, options.devices):
                measured = fixed.where(neighbors=m).mean(name).text(".5f")
                rows.append([title, str(m), measured, f"{exact[m - 1]:.5f}"])
            rows += [[title, r, results.where(method=r).mean(name).text(".5f"), ""] for r in RULES]
        figure = finished(axes, "devices pooled, m", "mean squared error")
        yield Picture("tradeoff", figure, f"Pooling trades variance for bias. {BANDS}")
        caption = "Alone, at the best m, with all, and with m chosen (± one standard error)"
        yield Tabulation(caption, ["", "m", "mean squared error", "closed form"], rows)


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


class Rates(CodedStudy[RatesOptions]):
    """FedKNN's error against the total number of rows, beside the minimax rate."""

    name, title = "rates", "The rate of FedKNN"
    group = RatesOptions
    keys = ("smoothness", "devices", "method")
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"replicates": 2, "devices": (16, 64), "smoothness": (0.5,)},
        "quick": {"replicates": 20},
        "published": {"replicates": 100, "devices": (64, 256, 1024, 4096)},
    }

    def __init__(self, options: RatesOptions, notes: Notes) -> None:
        super().__init__(options, notes)
        self.cells = grid(smoothness=options.smoothness, devices=options.devices)

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        rng, size = np.random.default_rng(seed), cell["devices"]
        places = (np.arange(size) + rng.random(size)) / size
        means = Means(rough_curve(places, cell["smoothness"], rng), self.options.rows, rng)
        depth = min(size, round(4 * size**0.5))
        blurred = places + self.options.ranking_noise * rng.standard_normal(size)
        known, noisy, estimated = (
            ranking_by_points(points[:, None], depth) for points in (places, blurred, means.local)
        )

        def best(ranking: Ints) -> Floats:
            fits = means.fixed(ranking)[np.array(counts_up_to(depth, 1.3)) - 1]
            return np.asarray(fits[np.square(fits).sum(axis=1).argmin()])

        deviations = {
            "FedKNN, best m": best(known),
            "FedKNN, auto": means.chosen(known, "auto", seed)[0],
            "noisy ranking": best(noisy),
            "estimated ranking": best(estimated),
            "Local": means.local - means.truth,
            "FedAvg": means.local.mean() - means.truth,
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
        slopes = (f"{-2 * b / (2 * b + 1):.2f} at β = {b:g}" for b in options.smoothness)
        yield f"The theory's slope, −2β/(2β+1), is {', '.join(slopes).replace('-', '−')}."
        yield figures.profile(results, "error", "devices", "method")._replace(name="rates")
        yield figures.profile_table(results, "error", "devices", "method")
