"""The pages of the convergence and dropout studies: distances from the minimiser."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from fedadmm.report import style
from fedadmm.report.style import log_scale
from fedadmm.studies.convergence import DECAYS, RHOS, SCALES, STEPS, Convergence
from fedadmm.studies.pages.parts import (
    BANDS,
    Look,
    Part,
    Picture,
    Tabulation,
    band,
    figure_of,
    finished,
    look,
    panels,
)
from fedadmm.studies.results import Results, log_slope
from fedadmm.studies.solvers import Dropout

DISTANCE = "distance ‖Θ − Θ̂‖²/V"
ARRIVED = 1e-10


def draw_courses(ax: Axes, results: Results, looks: dict[str, Look], by: str) -> None:
    """Each method's distance, `by` round or bytes."""
    for method, how in looks.items():
        own = results.where(method=method)
        rounds, distances = own.curves("round", "distance")
        x = rounds if by == "round" else own.curves("round", by)[1].mean(axis=0)
        band(ax, x[x > 0], np.maximum(distances[:, x > 0], 1e-30), method, how)


def frame(axes: list[Axes], results: Results, by: str, floor: float) -> None:
    """Logarithmic axes that end at `floor`, which linearly converging solvers leave far behind."""
    top = results.where(round=1).mean("distance").value
    for ax in axes:
        ax.set_yscale("log")
        ax.set_ylim(max(floor, 1e-30), max(4 * top, 100 * floor, 1e-28))
        log_scale(ax, "y")
        log_scale(ax, "x")
        if by == "bytes":
            ax.xaxis.set_major_formatter(EngFormatter(unit="B"))


def final(results: Results) -> Results:
    return results.where(round=max(results.levels("round")))


def arrival(results: Results) -> tuple[float, float]:
    """The round from which the mean distance stays below ARRIVED, and the bytes sent by then.

    Between marks, the distance is taken to fall geometrically. Both are NaN if it never arrives.
    """
    rounds, distances = results.curves("round", "distance")
    logs = np.log(np.maximum(distances.mean(axis=0), 1e-30) / ARRIVED)
    first = np.flatnonzero(np.r_[True, logs > 0])[-1]
    if first == len(rounds):
        return np.nan, np.nan
    span = slice(max(first - 1, 0), first + 1)
    at = float(np.interp(0, -logs[span], rounds[span]))
    return at, float(np.interp(at, rounds, results.curves("round", "bytes")[1].mean(axis=0)))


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


def convergence(study: Convergence, results: Results) -> Iterator[Part]:
    yield study.description
    yield (
        "Tuned means with hindsight: each point is the best of a grid of settings "
        f"({len(DECAYS) * SCALES} for GD and SGD, {len(STEPS) * len(RHOS)} for FedADMM), with or "
        "without averaging, for that problem and that round. The others run at their defaults. "
        "FedADMM is --solver sgd. All send the same bytes in a round, and all start without "
        "slopes except exact, which starts at the pooled fit."
    )
    axes = panels(2, height=3.6, sharey=True)
    titles = ("All rows in every round", f"Minibatches of {study.options.batch_size}")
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


def dropout(study: Dropout, results: Results) -> Iterator[Part]:
    yield study.description
    yield (
        "The devices' chances π of being present run evenly from π_min to 1. An absent device is "
        "idle (it computes no gradient) unless marked offline (it also sends and receives "
        "nothing). sgd divides an idle device's gradients by its π, known or estimated, unless "
        f"unweighted. Bursts of absence last {study.options.burst:g} rounds on average."
    )
    caption = "The dotted line is the published rate log T/(π_min·T), with one constant throughout."
    yield _courses(results, "round", "rounds", f"Distance by round. {caption} {BANDS}")
    yield _slopes(results)
    caption = "Only edges with both ends online carry messages, so offline curves move left."
    yield _courses(results, "bytes", "bytes", f"Distance by bytes sent along edges. {caption}")
    if len(results.levels("availability")) > 1:
        yield _price(results)
    yield _arrivals(results)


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
    x = "round T" if by == "round" else "bytes sent"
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

    def cell(method: str, level: float) -> str:
        own = results.where(method=method, availability=level)
        rounds, sent = arrival(own)
        if np.isnan(rounds):
            return f"{final(own).mean('distance').value:.1e}"
        return f"round {rounds:,.0f}, {sent / 1e6:.3g} MB"

    return Tabulation(
        "When the distance fell below 1e-10, or else the distance at the end",
        ["", *(f"π_min = {x:g}" for x in levels)],
        [[method, *(cell(method, x) for x in levels)] for method in results.levels("method")],
    )
