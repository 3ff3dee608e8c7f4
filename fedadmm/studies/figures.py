"""The figures and tables that any study's results have. The column `arm` names their lines."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fedadmm.report.findings import evenly
from fedadmm.report.style import INDIGO, PALETTE, SKY, log_scale, short
from fedadmm.studies.drawing import (
    BANDS,
    LABELS,
    Picture,
    Tabulation,
    band,
    finished,
    look,
    panels,
)
from fedadmm.studies.results import ARRIVED, FLOOR, Average, Results, rates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 12
Lines = dict[str, Results]


def grids(results: Results, arm: str) -> Counter[str]:
    """The keys that vary within an arm, each with the number of arms in which it does."""
    return Counter(key for own in results.split(arm).values() for key in own.varying())


def lines(results: Results, arm: str, along: str = "round") -> Lines:
    """Each arm, and each point of its grid apart from the axis `along`, under its name."""
    named = {}
    for (name,), own in results.split(arm).items():
        keys = [key for key in own.varying() if key != along]
        for at, line in own.split(*keys).items():
            named[", ".join([name, *_equations(keys, at)])] = line
    return named


def _equations(keys: Sequence[str], values: Sequence[Any]) -> list[str]:
    return [f"{key} = {value}" for key, value in zip(keys, values, strict=True)]


def _panelled(results: Results, arm: str, along: str) -> dict[str, Lines]:
    """A panel for each point of the grid that arms share, or else for each arm, unless few lines
    are drawn by round. An arm that lacks the grid stands in every panel.
    """
    every, arms = lines(results, arm, along), results.split(arm)
    keys = [key for key, count in grids(results, arm).items() if count > 1 and key != along]
    few = len(every) <= len(PALETTE)
    if few and (along == "round" or not keys):
        return {"": every}
    gridded = [row for own in arms.values() if {*keys} <= {*own.varying()} for row in own.rows]
    points = Results(gridded, results.keys).split(*keys)
    if not (keys and 0 < len(points) <= _MOST_PANELS):
        return {name: lines(own, arm, along) for (name,), own in arms.items()}
    found: dict[str, Lines] = {}
    for own in arms.values():
        varying = own.varying()
        for at in points:
            here = own.where(**{k: x for k, x in zip(keys, at, strict=True) if k in varying})
            found.setdefault(", ".join(_equations(keys, at)), {}).update(lines(here, arm, along))
    return found


def _placed(groups: dict[str, Lines], axes: list[Axes]) -> Iterator[tuple[Axes, Results, str, Any]]:
    """Each line with its panel, its label, and the look that it has in all panels."""
    shown = list(dict.fromkeys(name for named in groups.values() for name in named))
    for ax, (title, named) in zip(axes, groups.items(), strict=True):
        ax.set_title(short(title, 36))
        for name, line in named.items():
            yield ax, line, short(name, 60), look(shown.index(name))


def courses(results: Results, measure: str, by: str, name: str) -> Picture:
    """By round or by bytes, up to where each solver stops or diverges.

    An answer without rounds stands at round 1.
    """
    from matplotlib.ticker import EngFormatter

    groups, log = _panelled(results, "arm", "round"), measure != "test_loss"
    axes = panels(len(groups), sharex=True, sharey=True)
    for ax, line, label, how in _placed(groups, axes):
        rounds, values = line.curves("round", measure)
        if not (len(rounds) and line.levels(by)):
            continue
        x = rounds.clip(1) if by == "round" else line.curves("round", by)[1].mean(axis=0)
        mean = values.mean(axis=0)
        changing = np.flatnonzero(np.r_[True, np.diff(mean) != 0])[-1]
        if (kept := (x > 0) & (mean < 1e100) & (np.arange(len(x)) <= changing)).any():
            band(ax, x[kept], values[:, kept], label, how, log)
    curves = [np.asarray(line.get_ydata(), float) for ax in axes for line in ax.lines]
    for ax in axes if curves else ():
        if log:
            ax.set(yscale="log", ylim=_range(curves))
            log_scale(ax, "y")
        log_scale(ax, "x")
        if by != "round":
            ax.xaxis.set_major_formatter(EngFormatter(unit="B"))
    caption = f"The {LABELS[measure]}, by {LABELS[by]}. {BANDS if curves else 'There is none.'}"
    return Picture(name, finished(axes, by, measure), caption)


def _range(curves: list[Any]) -> tuple[float, float]:
    """A curve that diverges leaves through the top, and one that converges through the floor."""
    low, first = min(y.min() for y in curves), np.median([y[0] for y in curves])
    ends = (y[0] for y in curves if y[-1] <= y[0])
    high = min(max(y.max() for y in curves), max([100 * abs(first), *ends]))
    return min(max(low / 2, FLOOR), high / 2), 2 * high


def rates_table(results: Results) -> Tabulation:
    forms = {"factor": ".4g"} | dict.fromkeys(
        ["arrival_round", "arrival_edge_bytes", "arrival_control_bytes"], ",.0f"
    )
    rows = []
    for name, line in lines(results, "arm").items():
        found = rates(line)
        exponent = Average(found["exponent"], found["exponent_se"]).text(".2f")
        cells = ["" if math.isnan(found[k]) else f"{found[k]:{f}}" for k, f in forms.items()]
        last = "diverged" if math.isnan(found["distance"]) else f"{found['distance']:.1e}"
        rows.append([name, last, exponent, *cells])
    return Tabulation(
        "The distance at the end; its fitted exponent of T (± one standard error) or factor "
        f"per round, whichever fits better; and the cost of getting below {ARRIVED:g}",
        ["", "distance", "exponent", "factor", "round", "edge bytes", "control bytes"],
        rows,
    )


def profile(results: Results, measure: str, along: str, arm: str = "arm") -> Picture:
    """`measure` against the setting `along`. An arm in which that does not vary is level."""
    groups = _panelled(results, arm, along)
    axes, levels = panels(len(groups), sharex=True, sharey=True), _axis(results, along, arm)
    for ax, line, label, how in _placed(groups, axes):
        values = [[row[measure]] * 2 for row in line.rows if measure in row]
        if values and along in line.varying():
            band(ax, *line.curves(along, measure), label, how | {"marker": "o"})
        elif values:
            band(ax, np.array(levels)[[0, -1]], np.array(values), label, how)
    for ax in axes if any(ax.lines for ax in axes) else ():
        log_scale(ax, "y")
        if levels[-1] >= 10 * levels[0] > 0:
            log_scale(ax, "x")
        ax.set_xticks([levels[k] for k in evenly(len(levels), 5)])
    caption = f"The {LABELS[measure]} of each fit's answer, by {along}. {BANDS}"
    return Picture(measure, finished(axes, along, measure), caption)


def profile_table(results: Results, measure: str, along: str, arm: str = "arm") -> Tabulation:
    """At five levels at most, with the exponent of a power law through all levels."""
    levels = _axis(results, along, arm)
    shown, rows = [levels[k] for k in evenly(len(levels), 5)], []
    for name, line in lines(results, arm, along).items():
        varies = along in line.varying()
        means = [(line.where(**{along: x}) if varies else line).mean(measure) for x in shown]
        fitted = varies and levels[0] > 0 and not any(one.value < ARRIVED for one in means)
        exponent = line.slope(along, measure).text(".2f") if fitted else ""
        rows.append([name, *(mean.text() for mean in means), exponent])
    caption = f"The {measure} by {along}, and its slope on log–log axes (± one standard error)"
    return Tabulation(caption, ["", *(f"{x:g}" for x in shown), "slope"], rows)


def _axis(results: Results, along: str, arm: str) -> list[float]:
    varied = (own for own in results.split(arm).values() if along in own.varying())
    return sorted({x for own in varied for x in own.levels(along)} or results.levels(along))


def scores(results: Results, measure: str, arm: str = "arm") -> Picture:
    """For results without an axis: every replicate, and each line's mean."""
    named, (ax,) = lines(results, arm), panels(1)
    for k, line in enumerate(named.values()):
        values, mean = [row[measure] for row in line.rows if measure in row], line.mean(measure)
        ax.plot(values, [k] * len(values), ".", alpha=0.4, label="a replicate", c=SKY)
        ax.errorbar(mean.value, k, xerr=2 * np.nan_to_num(mean.error), fmt="o", c=INDIGO)
    ax.set_yticks(range(len(named)), [short(name, 60) for name in named])
    ax.invert_yaxis()
    caption = f"The {LABELS.get(measure, measure)}: means, with two standard errors either side."
    return Picture(measure, finished([ax], measure), caption)


def scores_table(results: Results, measures: Sequence[str], arm: str = "arm") -> Tabulation:
    named = lines(results, arm).items()
    rows = [[name, *(line.mean(one).text() for one in measures)] for name, line in named]
    return Tabulation("Means over the replicates (± one standard error)", ["", *measures], rows)
