"""The figures and tables that any study's results have. The first key is the arm, and names a line.

Every rank imports the studies, so matplotlib is loaded only once something is drawn.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.report.findings import evenly
from fedadmm.report.style import INDIGO, INK, PALETTE, SKY, log_scale, new_figure, short
from fedadmm.studies.results import ARRIVED, FLOOR, Average, Results, rates, standard_errors

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS = 12
_LEVEL = "An arm without that grid is one fit, shown at every level."
Lines = dict[str, Results]
Look = dict[str, Any]
_GUIDE: Look = {"color": INK, "linestyle": ":", "linewidth": 1.1}
BANDS = "Bands are two standard errors of the mean either side."
LABELS = {
    "round": "round T",
    "edge_bytes": "bytes along edges",
    "all_bytes": "all bytes, with set-up and control",
    "distance": "distance ‖Θ − Θ̂‖²/V",
    "error": "error ‖Θ − Θ*‖²/V",
    "fidelity": "graph fidelity",
    "test_loss": "held-out loss",
    "log_loss": "log-loss",
}


class Picture(NamedTuple):
    """Becomes NAME.png and NAME.pdf."""

    name: str
    figure: Figure
    caption: str


class Tabulation(NamedTuple):
    """A table, which is printed too."""

    caption: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]


Part = Picture | Tabulation | str


def grids(results: Results) -> Counter[str]:
    """The keys that vary within an arm, each with the number of arms in which it does."""
    return Counter(key for own in results.split(results.keys[0]).values() for key in own.varying())


def lines(results: Results, along: str = "round") -> Lines:
    """Each arm, and each point of its grid apart from the axis `along`, under its name."""
    named = {}
    for (name,), own in results.split(results.keys[0]).items():
        keys = [key for key in own.varying() if key != along]
        for at, line in own.split(*keys).items():
            named[", ".join([name, *_equations(keys, at)])] = line
    return named


def _equations(keys: Sequence[str], values: Sequence[Any]) -> list[str]:
    return [
        f"{key} = {value}" for key, value in zip(keys, values, strict=True) if value is not None
    ]


def _panelled(results: Results, along: str) -> dict[str, Lines]:
    """A panel for each point of the grid that arms share, or else for each arm, unless few lines
    are drawn by round. An arm that lacks the grid stands in every panel.
    """
    every, arms = lines(results, along), results.split(results.keys[0])
    keys = [key for key, count in grids(results).items() if count > 1 and key != along]
    few = len(every) <= len(PALETTE) * (1 if along == "round" else 2)
    if few and (along == "round" or not keys):
        return {"": every}
    gridded = [row for own in arms.values() if {*keys} <= {*own.varying()} for row in own.rows]
    points = Results(gridded, results.keys).split(*keys)
    if not (keys and 0 < len(points) <= _MOST_PANELS):
        return {name: lines(own, along) for (name,), own in arms.items()}
    found: dict[str, Lines] = {}
    for own in arms.values():
        varying = own.varying()
        for at in points:
            here = own.where(**{k: x for k, x in zip(keys, at, strict=True) if k in varying})
            found.setdefault(", ".join(_equations(keys, at)), {}).update(lines(here, along))
    return found


def _placed(groups: dict[str, Lines], axes: list[Axes]) -> Iterator[tuple[Axes, Results, str, Any]]:
    """Each line with its panel, its label, and the look that it has in all panels."""
    shown = list(dict.fromkeys(name for named in groups.values() for name in named))
    for ax, (title, named) in zip(axes, groups.items(), strict=True):
        ax.set_title(short(title, 36))
        for name, line in named.items():
            yield ax, line, short(name, 60), _look(shown.index(name))


def courses(results: Results, measure: str, by: str, name: str, sgd: Sequence[str] = ()) -> Picture:
    """By round or by bytes, up to where each solver stops or diverges.

    An answer without rounds stands at round 1. The arms `sgd` get a guide for the theory's rate.
    """
    from matplotlib.ticker import EngFormatter

    groups, log = _panelled(results, "round"), measure != "test_loss"
    axes = _panels(len(groups), sharex=True, sharey=True)
    for ax, line, label, how in _placed(groups, axes):
        rounds, values = line.curves("round", measure)
        if not (len(rounds) and line.levels(by)):
            continue
        x = rounds.clip(1) if by == "round" else line.curves("round", by)[1].mean(axis=0)
        mean = values.mean(axis=0)
        changing = np.flatnonzero(np.r_[True, np.diff(mean) != 0])[-1]
        if (kept := (x > 0) & (mean < 1e100) & (np.arange(len(x)) <= changing)).any():
            _band(ax, x[kept], values[:, kept], label, how, log)
    curves = [np.asarray(line.get_ydata(), float) for ax in axes for line in ax.lines]
    for ax, named in zip(axes, groups.values(), strict=True):
        chosen = [line for line in named.values() if {*line.levels("arm")} & {*sgd}]
        own = [line.curves("round", measure) for line in chosen]
        guided = [(t[t >= 10], values.mean(axis=0)[t >= 10]) for t, values in own if t[-1] > 10]
        _guide(ax, guided, lambda t: np.log(t) / t, "the theory for sgd, log T/T")
    for ax in axes if curves else ():
        if log:
            ax.set(yscale="log", ylim=_range(curves))
            log_scale(ax, "y")
        log_scale(ax, "x")
        if by != "round":
            ax.xaxis.set_major_formatter(EngFormatter(unit="B"))
    caption = f"The {LABELS[measure]}, by {LABELS[by]}. {BANDS if curves else 'There is none.'}"
    return Picture(name, _finished(axes, by, measure), caption)


def _guide(ax: Axes, curves: list[Any], law: Callable[[Floats], Floats], label: str) -> None:
    """The `law`, through the end of the curve (x, y) whose last points follow it best."""
    ratios = [np.log(y / law(x))[-11:] for x, y in curves]
    if np.isfinite(misfits := [np.ptp(ratio) for ratio in ratios]).any():
        x, y = curves[int(np.nanargmin(misfits))]
        ax.plot(x, law(x) * y[-1] / law(x[-1]), label=label, **_GUIDE)


def _range(curves: list[Any]) -> tuple[float, float]:
    """A curve that diverges leaves through the top, and one that outruns the slow ones, which fall
    less than a thousandfold in their last decade, through the floor.
    """
    low, first = min(y.min() for y in curves), np.median([y[0] for y in curves])
    ends = (y[0] for y in curves if y[-1] <= y[0])
    high = min(max(y.max() for y in curves), max([100 * abs(first), *ends]))
    ends = (y[-1] for y in curves if y[-1] > max(y[-11:][0] / 1000, ARRIVED))
    slow = min(ends, default=0) / 30
    return min(max(low / 2, FLOOR, slow), high / 2), 2 * high


def rates_table(results: Results) -> Tabulation:
    forms = {"factor": ".4g"} | dict.fromkeys(
        ["arrival_round", "arrival_edge_bytes", "arrival_control_bytes"], ",.0f"
    )
    rows = []
    for name, line in lines(results).items():
        found = rates(line)
        exponent = Average(found["exponent"], found["exponent_se"]).text("z.2f")
        exponent = exponent if found["settled"] or math.isnan(found["distance"]) else "not settled"
        cells = ["" if math.isnan(found[k]) else f"{found[k]:{f}}" for k, f in forms.items()]
        last = "diverged" if math.isnan(found["distance"]) else f"{found['distance']:.1e}"
        rows.append([name, last, exponent, *cells])
    return Tabulation(
        "The distance at the end; its fitted exponent of T (± one standard error) or factor "
        f"per round, where the curve has settled; and the cost of getting below {ARRIVED:g}",
        ["", "distance", "exponent", "factor", "round", "edge bytes", "control bytes"],
        rows,
    )


def profile(results: Results, measure: str, along: str, slope: float | None = None) -> Picture:
    """`measure` against the setting `along`, with a guide of the theory's log–log `slope`."""
    groups = _panelled(results, along)
    axes, levels = _panels(len(groups), sharex=True, sharey=True), axis(results, along)
    for ax, line, label, how in _placed(groups, axes):
        values = [[row[measure]] * 2 for row in line.rows if measure in row]
        if values and along in line.varying():
            _band(ax, *line.curves(along, measure), label, how | {"marker": "o"})
        elif values:
            _band(ax, np.array(levels)[[0, -1]], np.array(values), label, how)
    for ax in axes if any(ax.lines for ax in axes) else ():
        log_scale(ax, "y")
        if slope is not None and levels[0] > 0:
            curves = [np.array(line.get_data(), float) for line in ax.lines]
            _guide(ax, curves, lambda x: x**slope, f"the theory, slope {slope:g}".replace("-", "−"))
        if levels[-1] >= 10 * levels[0] > 0:
            log_scale(ax, "x")
        ax.set_xticks([levels[k] for k in evenly(len(levels), 5)])
    caption = f"The {LABELS[measure]} of each fit's answer, by {along}. {_LEVEL} {BANDS}"
    return Picture(measure, _finished(axes, along, measure), caption)


def profile_table(results: Results, measure: str, along: str) -> Tabulation:
    """At five levels at most, with the exponent of a power law through all levels, if one fits."""
    levels = axis(results, along)
    shown, rows = [levels[k] for k in evenly(len(levels), 5)], []
    for name, line in lines(results, along).items():
        varies = along in line.varying()
        means = [(line.where(**{along: x}) if varies else line).mean(measure) for x in shown]
        fitted = varies and _is_power_law(*line.curves(along, measure))
        exponent = line.slope(along, measure).text("z.2f") if fitted else ""
        rows.append([name, *(mean.text() for mean in means), exponent])
    caption = f"The {measure} by {along} (± one standard error), and its log–log slope"
    if any(along not in line.varying() for line in lines(results, along).values()):
        caption += f". {_LEVEL[:-1]}"
    return Tabulation(caption, ["", *(f"{x:g}" for x in shown), "slope"], rows)


def _is_power_law(x: Floats, values: Floats) -> bool:
    """Whether the mean stays within a tenth, and two standard errors, of a line on log–log axes."""
    mean = values.mean(axis=0)
    if len(x) < 3 or x[0] <= 0 or not (np.isfinite(mean) & (mean > ARRIVED)).all():
        return False
    line = np.polyval(np.polyfit(np.log(x), np.log(mean), 1), np.log(x))
    noise = np.nan_to_num(standard_errors(values)) / mean
    return bool((np.abs(np.log(mean) - line) < 0.1 + 2 * noise).all())


def axis(results: Results, along: str) -> list[Any]:
    """The levels of a setting, in the arms in which it varies."""
    varied = (own for own in results.split(results.keys[0]).values() if along in own.varying())
    return sorted(
        {"" if x is None else x for own in varied for x in own.levels(along)},
        key=lambda x: (isinstance(x, str), x),
    )


def scores(results: Results, measure: str) -> Picture:
    """For results without an axis: every replicate, and each line's mean."""
    named, (ax,) = lines(results), _panels(1)
    for k, line in enumerate(named.values()):
        values, mean = [row[measure] for row in line.rows if measure in row], line.mean(measure)
        ax.plot(values, [k] * len(values), ".", alpha=0.4, label="a replicate", c=SKY)
        ax.errorbar(mean.value, k, xerr=2 * np.nan_to_num(mean.error), fmt="o", c=INDIGO)
    ax.set_yticks(range(len(named)), [short(name, 60) for name in named])
    ax.invert_yaxis()
    caption = f"The {LABELS.get(measure, measure)}: means, with two standard errors either side."
    return Picture(measure, _finished([ax], measure), caption)


def scores_table(results: Results, measures: Sequence[str]) -> Tabulation:
    named = lines(results).items()
    rows = [[name, *(line.mean(one).text() for one in measures)] for name, line in named]
    return Tabulation("Means over the replicates (± one standard error)", ["", *measures], rows)


def _look(number: int) -> Look:
    """Of a figure's line: the colours in turn, and then again with dashes."""
    turn, colour = divmod(number, len(PALETTE))
    return {"color": PALETTE[colour], "linestyle": ("-", "--", "-.", ":")[turn % 4]}


def _panels(count: int, **shared: Any) -> list[Axes]:
    """In rows, with room for a legend beneath."""
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    figure = new_figure(9.0, 0.7 + rows * (3.1 if count > 1 else 3.7))
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).ravel())
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def _band(ax: Axes, x: Floats, values: Floats, label: str, look: Look, log: bool = True) -> None:
    """The mean of the (replicates, x) `values`. For a `log` axis, the band is that of its log."""
    values = np.maximum(values, 1e-30) if log else values
    mean, margin = values.mean(axis=0), 2 * standard_errors(values)
    low, high = mean - margin, mean + margin
    if log:
        factor = np.exp(margin / mean)
        low, high = mean / factor, mean * factor
    ax.plot(x, mean, label=label, **look)
    if len(x) == 1:
        ax.errorbar(x, mean, np.nan_to_num([mean - low, high - mean]), fmt="o", c=look["color"])
    ax.fill_between(x, low, high, color=look["color"], alpha=0.16, linewidth=0)


def _finished(axes: list[Axes], x: str = "", y: str = "") -> Figure:
    """Label the outer axes, and put one legend under all."""
    figure = cast("Figure", axes[0].figure)
    entries: dict[str, Any] = {}
    for ax in axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        place = ax.get_subplotspec()
        if x and place and place.is_last_row():
            ax.set_xlabel(LABELS.get(x, x))
        if y and place and place.is_first_col():
            ax.set_ylabel(LABELS.get(y, y))
    how: Look = {"loc": "outside lower center", "handlelength": 2.8, "fontsize": 8.5}
    if entries:
        columns = min(5, 115 // (max(map(len, entries)) + 9))
        figure.legend(entries.values(), entries, ncols=columns, **how)
    return figure
