"""How fast the solvers converge when devices drop out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fedadmm.options.studies import DropoutOptions
from fedadmm.report import style
from fedadmm.report.style import log_scale
from fedadmm.studies.design import Cell, Settings
from fedadmm.studies.drawing import (
    AXES,
    BANDS,
    DISTANCE,
    Look,
    Part,
    Picture,
    Tabulation,
    band,
    finished,
    look,
    panels,
)
from fedadmm.studies.results import Results, arrival, final, log_slope, with_all_bytes
from fedadmm.studies.solvers import SolverStudy, draw_courses, frame

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Dropout(SolverStudy[DropoutOptions]):
    """Distance from the minimiser when devices are absent, by round and by bytes sent."""

    title = "Convergence when devices drop out"
    group = DropoutOptions
    keys = ("availability", "method", "round")
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"replicates": 2, "rounds": 100, "devices": 10, "predictors": 3},
        "quick": {"replicates": 20},
        "published": {"replicates": 100, "rounds": 10_000, "availability": (0.1, 0.2, 0.5)},
    }

    def grid(self) -> dict[str, list[Any]]:
        """Full attendance is always among the levels, as the yardstick."""
        return {"availability": sorted({*self.options.availability, 1.0})}

    def arm(self, settings: Settings) -> Settings:
        return super().arm(settings) | (
            {"burst": self.options.burst} if "burst" in settings else {}
        )

    def equivalent(self, cell: Cell) -> Cell:
        """With all present, the ways of handling absence coincide."""
        if cell.fit["availability"] < 1:
            return cell
        fit = {k: v for k, v in cell.fit.items() if k not in ("ipw", "burst", "uneven")}
        return replace(cell, fit=fit | {"absence": "offline"})

    def page(self, results: Results) -> Iterator[Part]:
        yield self.description
        yield (
            "The devices' chances π of being present run evenly from π_min to 1. An absent device "
            "is idle (it computes no gradient) unless marked offline (it also sends and receives "
            "nothing). sgd divides an idle device's gradients by its π, known or estimated, "
            f"unless unweighted. Bursts of absence last {self.options.burst:g} rounds on average."
        )
        yield self.accounting()
        caption = (
            "The dotted line is the published rate log T/(π_min·T), with one constant throughout."
        )
        yield _courses(results, "round", "rounds", f"Distance by round. {caption} {BANDS}")
        yield _slopes(results)
        caption = "Only edges with both ends online carry messages, so offline curves move left."
        yield _courses(results, "bytes", "bytes", f"Distance by bytes sent along edges. {caption}")
        if self.format > 1:
            caption = "The same by all bytes: those along edges, and those of set-up and control."
            yield _courses(with_all_bytes(results, "bytes"), "all_bytes", "all-bytes", caption)
        if len(results.levels("availability")) > 1:
            yield _price(results)
        yield _arrivals(results)


_SGD = {
    "sgd, known π": look(style.BLUE),
    "sgd, estimated π": look(style.SKY, (0, (3, 2))),
    "sgd, unweighted": look(style.RED),
    "sgd, bursts": look(style.ORANGE),
    "sgd, offline": look(style.PINK, "-."),
}
_ALIKE = {"sgd, all at π_min": look(style.SAND)}
_LINEAR = {
    "saga": look(style.GREEN),
    "saga, bursts": look(style.GREEN, (0, (1, 1))),
    "saga, offline": look(style.GREEN, "-."),
    "exact, offline": look(style.INDIGO, "-."),
}
_GUIDE: Look = {"color": style.INK, "linestyle": ":", "linewidth": 1.1}


def _courses(results: Results, by: str, name: str, caption: str) -> Picture:
    levels = results.levels("availability")
    levels = levels[-2::-1] or levels
    count = len(levels)
    axes = panels(2 * count, count, 2.8, sharex=True, sharey="row")
    present = results.where(availability=1)
    for looks, row in ((_SGD, axes[:count]), (_LINEAR, axes[count:])):
        first = next(iter(looks))
        for ax, level in zip(row, levels, strict=True):
            draw_courses(ax, present, {first: look(style.FAINT)}, by)
            ax.lines[-1].set_label("sgd or saga, all present")
            draw_courses(ax, results.where(availability=level), looks, by)
            ax.set_title(f"{'sgd' if looks is _SGD else 'saga and exact'}, π_min = {level:g}")
    yardstick = present.where(method="sgd, known π")
    for ax, level in zip(axes, levels if by == "round" else (), strict=False):
        _published_rate(ax, yardstick, level)
    frame(axes[:count], results, by, final(yardstick).mean("distance").value / 2)
    frame(axes[count:], results, by, 1e-12)
    x = AXES[by]
    return Picture(name, finished(axes, x, DISTANCE), caption)


def _published_rate(ax: Axes, yardstick: Results, level: float) -> None:
    """Its constant is such that, with all present, it meets the last distance."""
    rounds, distances = yardstick.curves("round", "distance")
    rate = (np.log(rounds) / rounds)[rounds >= 5]
    scale = distances[:, -1].mean() / rate[-1] / level
    ax.plot(rounds[rounds >= 5], scale * rate, label="log T/(π_min·T)", **_GUIDE)


def _price(results: Results) -> Picture:
    left, right = axes = panels(2, height=3.2)
    last, levels = final(results), np.array(results.levels("availability"))
    for method, how in (_SGD | _ALIKE).items():
        curves = last.where(method=method).curves("availability", "distance")
        band(left, *curves, method, how | {"marker": "o"})
    present = last.where(availability=1, method="sgd, known π").mean("distance").value
    left.plot(levels, present / levels, label="1/π_min", **_GUIDE)
    left.set(title=f"sgd after {last.levels('round')[0]:,} rounds", ylabel=DISTANCE)
    for method, how in _LINEAR.items():
        rounds = [arrival(results.where(method=method, availability=x))[0] for x in levels]
        right.plot(levels, rounds, "o", label=method, color=how["color"], ls=how["linestyle"])
    right.set(title="Rounds to a distance of 10⁻¹⁰", ylabel="rounds")
    right.set_ylim(10, 1.2 * max(results.levels("round")))
    for ax in axes:
        log_scale(ax, "y")
        log_scale(ax, "x")
        ax.set_xticks(levels)
    caption = "The price of absence. On the right, a solver that did not get there has no point."
    return Picture("availability", finished(axes, "π_min", columns=5), caption)


def _slopes(results: Results) -> Tabulation:
    levels, rounds = results.levels("availability")[::-1], np.array(results.levels("round"))
    late = rounds[rounds >= rounds[-1] / 10].clip(2)
    rows = []
    for method in _SGD | _ALIKE:
        own = results.where(method=method)
        slopes = [own.where(availability=x).slope("round", "distance", late[0]) for x in levels]
        slopes.append(final(own).slope("availability", "distance"))
        rows.append([method, *(slope.text(".2f") for slope in slopes)])
    published = f"{log_slope(late, np.log(late) / late):.2f}".replace("-", "−")
    rows.append(["log T/(π_min·T)", *[published] * len(levels), "−1"])
    return Tabulation(
        f"Fitted exponents of the distance: of T over rounds {late[0]:,} to {late[-1]:,}, and of "
        "π_min at the end (± one standard error)",
        ["", *(f"T, at π_min = {x:g}" for x in levels), "π_min"],
        rows,
    )


def _arrivals(results: Results) -> Tabulation:
    levels = results.levels("availability")[::-1]
    kinds = [name for name in ("bytes", "control_bytes") if results.levels(name)]

    def cell(method: str, level: float) -> str:
        own = results.where(method=method, availability=level)
        rounds, sent, *control = arrival(own, *kinds)
        if np.isnan(rounds):
            return f"{final(own).mean('distance').value:.1e}"
        return f"round {rounds:,.0f}, {' + '.join(f'{x / 1e6:.3g}' for x in (sent, *control))} MB"

    return Tabulation(
        "When the distance fell below 1e-10, with the bytes along edges"
        + " + those of set-up and control" * (len(kinds) > 1)
        + ", or else the distance at the end",
        ["", *(f"π_min = {x:g}" for x in levels)],
        [[method, *(cell(method, x) for x in levels)] for method in results.levels("method")],
    )
