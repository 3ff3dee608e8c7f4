"""A study's figures and its report.html. The first key, the arm, names a line.

Only the root imports this, since it loads matplotlib.
"""

import math
import textwrap
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from fedadmm.arrays import Floats
from fedadmm.errors import Notes, counted, some
from fedadmm.options.studies import FolderOptions
from fedadmm.report import markup, style
from fedadmm.report.findings import evenly, short
from fedadmm.report.markup import Html, tag
from fedadmm.report.style import GUIDE, INDIGO, PALETTE, SKY, log_scale
from fedadmm.report.summary import aligned
from fedadmm.store.run_folder import REPORT
from fedadmm.store.write import atomic
from fedadmm.studies.results import ARRIVED, FLOOR, Average, Results, power_law, rates, std_errors
from fedadmm.studies.runner import Study

_MOST_PANELS = 12
_DASHES = ("-", "--", "-.", ":")  # for each turn through the colours
_LEVEL = "An arm without that grid is one fit, shown at every level"
_BANDS = "Bands are two standard errors of the mean either side."
_LABELS = {
    "round": "round T",
    "edge_bytes": "bytes along edges",
    "all_bytes": "all bytes, with set-up and control",
    "distance": "distance ‖Θ − Θ̂‖²/V",
    "error": "error ‖Θ − Θ*‖²/V",
    "fidelity": "graph fidelity",
    "test_loss": "held-out loss",
    "log_loss": "log-loss",
}
_KEY_BELOW: dict[str, Any] = {"loc": "outside lower center", "handlelength": 2.8, "fontsize": 8.5}
Curve = tuple[Floats, Floats]
"""The x, and the (replicates, x) values."""


class Page:
    """The folder fills as the page grows."""

    def __init__(self, folder: Path, about: list[str]) -> None:
        self.folder, self.about = folder, list(about)
        self.sections: list[Html] = []
        self.printed: list[str] = []

    def table(self, caption: str, lines: list[list[str]]) -> None:
        self.sections.append(tag("section", tag("p", caption), markup.table(lines)))
        self.printed.append(f"{textwrap.fill(caption, 100)}:\n\n{aligned(lines)}\n")

    def figure(self, name: str, axes: list[Axes], x: str, y: str, caption: str) -> None:
        """Label the outer axes, put one legend under all, and write NAME.png and NAME.pdf too."""
        figure, entries = axes[0].figure.figure, dict[object, Any]()
        for ax in axes:
            entries |= {line.get_label(): line for line in ax.get_legend_handles_labels()[0]}
            ax.set(xlabel=_LABELS.get(x, x), ylabel=_LABELS.get(y, y))
            ax.label_outer()
        if entries:
            columns = min(5, 115 // (max(len(str(label)) for label in entries) + 9))
            figure.legend(handles=entries.values(), ncols=columns, **_KEY_BELOW)
        self.sections.append(tag("section", markup.figure(style.rendered(figure, "svg"), caption)))
        for form in ("png", "pdf"):
            with atomic(self.folder / f"{name}.{form}") as file:
                file.write(style.rendered(figure, form))


def write_page(study: Study, results: Results, run: FolderOptions, notes: Notes) -> list[str]:
    """Returns the page's tables as text."""
    page = Page(Path(str(run.out)), study.about)
    with style.styled(), rc_context({"pdf.fonttype": 42}):  # slow, but publishers ask for it
        _rounds(page, results, study.sgd)
        if results.has("accuracy"):
            scores(page, results, results.measured())
        _answers(page, results.final(), study.slope)
    command = f"fedadmm study · {counted(run.replicates, 'replicate')}"
    files = "results.csv has every measurement, and summary.csv their means and standard errors."
    values = {"replicates": run.replicates, "seed": run.seed} | study.settings
    foot = tag("section", markup.aside(files), markup.listing("Settings in force", values))
    head = markup.header(command, study.title, page.about, notes)
    markup.write_page(page.folder / REPORT, study.name, [head, *page.sections, foot])
    return page.printed


def _rounds(page: Page, results: Results, sgd: tuple[str, ...]) -> None:
    if results.has("distance"):
        if broken := sorted({row["arm"] for row in results.rows if not row["distance"] < np.inf}):
            page.about.append(f"Some fits diverged, and their curves end there: {some(broken)}.")
        for row in (row for row in results.rows if "control_bytes" in row):
            row["all_bytes"] = row["edge_bytes"] + row["control_bytes"]
        courses(page, "rounds", results, "distance", "round", sgd)
        rates_table(page, results)
        courses(page, "bytes", results, "distance", "edge_bytes")
        courses(page, "all-bytes", results, "distance", "all_bytes")
    if results.levels("test_loss"):
        courses(page, "test-loss", results, "test_loss", "round")


def _answers(page: Page, final: Results, slope: float | None) -> None:
    """Where the fits end, along the first grid of numbers if there is one."""
    along = next((key for key in _grids(final) if _axis(final, key)), None)
    if along and final.has("distance"):
        slow = final.without_arms(lambda row: row["distance"] < ARRIVED)
        profile(page, slow if along in _grids(slow) else final, "distance", along, slope)
        profile_table(page, final, "distance", along)
    if not (final := final.without_arms(lambda row: "error" not in row)).rows:
        return
    page.about.append("Error is ‖Θ − Θ*‖²/V, from the coefficients Θ* of the simulation.")
    if not along:
        scores(page, final, ["error"])
        return
    profile(page, final, "error", along, None if final.has("distance") else slope)
    profile_table(page, final, "error", along)
    if final.levels("fidelity"):
        page.about.append(
            "Fidelity is that of the graph which a fit fuses on: the number of true clusters, "
            "divided by the graph's components plus its wrong edges. The best is 1."
        )
        profile(page, final, "fidelity", along)


def _grids(results: Results) -> Counter[str]:
    """The keys that vary within an arm, each with the number of arms in which it does."""
    return Counter(key for own in results.arms().values() for key in own.varying())


def _axis(results: Results, key: str) -> list[float]:
    """A setting's levels in the arms in which it varies; none unless all are numbers."""
    levels = {x for own in results.arms().values() if key in own.varying() for x in own.levels(key)}
    return sorted(levels) if all(isinstance(x, int | float) for x in levels) else []


def _lines(results: Results, along: str = "round") -> dict[str, Results]:
    """Each arm, and each point of its grid apart from the axis `along`, under its name."""
    named: dict[str, Results] = {}
    for name, own in results.arms().items():
        keys = [key for key in own.varying() if key != along]
        named |= {_named(keys, at, name): line for at, line in own.split(*keys).items()}
    return named


def _named(keys: list[str], values: tuple[Any, ...], *arm: str) -> str:
    settings = (f"{key} = {x}" for key, x in zip(keys, values, strict=True) if x is not None)
    return ", ".join([*arm, *settings])


def _panels(results: Results, along: str) -> dict[str, dict[str, Results]]:
    """One for each point of the grid that arms share, or else for each arm, unless few lines are
    drawn by round. An arm that lacks the grid stands in every panel.
    """
    every, arms = _lines(results, along), results.arms()
    keys = [key for key, count in _grids(results).items() if count > 1 and key != along]
    few = len(every) <= len(PALETTE) * (1 if along == "round" else 2)
    if few and (along == "round" or not keys):
        return {"": every}
    gridded = [own for own in arms.values() if {*keys} <= {*own.varying()}]
    points = dict.fromkeys(at for own in gridded for at in own.split(*keys))
    if not (keys and 0 < len(points) <= _MOST_PANELS):
        return {name: _lines(own, along) for name, own in arms.items()}
    panels: dict[str, dict[str, Results]] = {_named(keys, at): {} for at in points}
    for own in arms.values():
        varying = own.varying()
        for at in points:
            here = own.where(**{k: x for k, x in zip(keys, at, strict=True) if k in varying})
            panels[_named(keys, at)] |= _lines(here, along)
    return panels


def _bands(
    panels: dict[str, dict[str, Results]], curve_of: Callable[[Results], Curve], log: bool = True
) -> list[Axes]:
    """Each line's mean, with one look in all panels. A band on a `log` axis is that of the log."""
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    names = list(dict.fromkeys(name for own in panels.values() for name in own))
    rows = math.ceil(len(panels) / columns)
    figure = Figure((9.0, 0.7 + rows * (3.1 if columns > 1 else 3.7)), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True).flat)
    while len(axes) > len(panels):
        axes.pop().remove()
    for ax, (title, named) in zip(axes, panels.items(), strict=True):
        ax.set_title(short(title, 36))
        for name, line in named.items():
            x, values = curve_of(line)
            if not values.size:
                continue
            turn, colour = divmod(names.index(name), len(PALETTE))
            values = np.maximum(values, 1e-30) if log else values
            mean, margin = values.mean(axis=0), np.outer([-2, 2], std_errors(values))
            low, high = mean * np.exp(margin / mean) if log else mean + margin
            marked = len(x) == 1 or bool("round" not in line.keys and line.varying())
            form = _DASHES[turn % 4] + "o" * marked
            ax.plot(x, mean, form, color=PALETTE[colour], label=short(name, 60))
            ax.fill_between(x, low, high, color=PALETTE[colour], alpha=0.16, lw=3 * (len(x) == 1))
    return axes


def _guide(ax: Axes, curves: list[Any], law: Callable[[Floats], Floats], label: str) -> None:
    """The `law`, through the end of the curve (x, y) whose last points follow it best."""
    if np.isfinite(misfits := [np.ptp(np.log(y / law(x))[-11:]) for x, y in curves]).any():
        x, y = curves[int(np.nanargmin(misfits))]
        ax.plot(x, law(x) * y[-1] / law(x[-1]), label=label, **GUIDE)


def courses(page: Page, name: str, results: Results, measure: str, by: str, sgd: Any = ()) -> None:
    """By round or by bytes, up to where each solver stops or diverges.

    An answer without rounds stands at round 1. The arms `sgd` get a guide for the theory's rate.
    """

    def curve_of(line: Results) -> Curve:
        rounds, values = line.curves("round", measure)
        if not (len(rounds) and line.levels(by)):
            return rounds[:0], values[:, :0]
        x = rounds.clip(1) if by == "round" else line.curves("round", by)[1].mean(axis=0)
        mean = values.mean(axis=0)
        changing = np.flatnonzero(np.r_[True, np.diff(mean) != 0])[-1]
        kept = (x > 0) & (mean < 1e100) & (np.arange(len(x)) <= changing)
        return x[kept], values[:, kept]

    panels, log = _panels(results, "round"), measure != "test_loss"
    axes = _bands(panels, curve_of, log)
    means = [np.asarray(line.get_ydata(), float) for ax in axes for line in ax.lines]
    for ax, named in zip(axes, panels.values() if means else (), strict=False):
        own = [curve_of(line) for line in named.values() if {*line.arms()} & {*sgd}]
        late = [(t[t >= 10], values.mean(axis=0)[t >= 10]) for t, values in own if (t > 10).any()]
        _guide(ax, late, lambda t: np.log(t) / t, "the theory for sgd, log T/T")
        if log:
            ax.set(yscale="log", ylim=_range(means))
            log_scale(ax, "y")
        log_scale(ax, "x")
        if by != "round":
            ax.xaxis.set_major_formatter(EngFormatter(unit="B"))
    caption = f"The {_LABELS[measure]}, by {_LABELS[by]}. {_BANDS if means else 'There is none.'}"
    page.figure(name, axes, by, measure, caption)


def _range(curves: list[Any]) -> tuple[float, float]:
    """A curve that diverges leaves through the top, and one that outruns the slow ones, which fall
    less than a thousandfold in their last decade, through the floor.
    """
    low, first = min(y.min() for y in curves), np.median([y[0] for y in curves])
    starts = (y[0] for y in curves if y[-1] <= y[0])
    high = min(max(y.max() for y in curves), max([100 * abs(first), *starts]))
    slow = (y[-1] for y in curves if y[-1] > max(y[-11:][0] / 1000, ARRIVED))
    return min(max(low / 2, FLOOR, min(slow, default=0) / 30), high / 2), 2 * high


def profile(page: Page, results: Results, measure: str, along: str, slope: Any = None) -> None:
    """`measure` against the setting `along`, with a guide of the theory's log–log `slope`."""

    def curve_of(line: Results) -> Curve:
        flat = np.array([[row[measure]] * 2 for row in line.rows if measure in row])
        return line.curves(along, measure) if along in line.varying() else (levels[[0, -1]], flat)

    levels = np.array(_axis(results, along), float)
    axes = _bands(_panels(results, along), curve_of)
    for ax in axes if any(ax.lines for ax in axes) else ():
        log_scale(ax, "y")
        if slope is not None and levels[0] > 0:
            curves = [np.array(line.get_data(), float) for line in ax.lines]
            _guide(ax, curves, lambda x: x**slope, f"the theory, slope {slope:g}".replace("-", "−"))
        if levels[-1] >= 10 * levels[0] > 0:
            log_scale(ax, "x")
        ax.set_xticks(evenly(levels, 5))
    caption = f"The {_LABELS[measure]} of each fit's answer, by {along}. {_LEVEL}. {_BANDS}"
    page.figure(measure, axes, along, measure, caption)


def scores(page: Page, results: Results, measures: list[str]) -> None:
    """For results without an axis: each line's means, and a figure of every replicate."""
    named = _lines(results)
    rows = ([name, *(line.mean(one).text() for one in measures)] for name, line in named.items())
    page.table("Means over the replicates (± one standard error)", [["", *measures], *rows])
    for measure in filter(results.has, measures):
        ax = Figure((9.0, 4.4), layout="constrained").add_subplot()
        for k, line in enumerate(named.values()):
            values, mean = [row[measure] for row in line.rows], line.mean(measure)
            ax.plot(values, [k] * len(values), ".", alpha=0.4, label="a replicate", c=SKY)
            ax.errorbar(mean.value, k, xerr=2 * np.nan_to_num(mean.error), fmt="o", c=INDIGO)
        style.name_rows(ax, [short(name, 60) for name in named])
        text = f"The {_LABELS.get(measure, measure)}: means, with two standard errors either side."
        page.figure(measure, [ax], measure, "", text)


def rates_table(page: Page, results: Results) -> None:
    lines = [["", "distance", "exponent", "factor", "round", "edge bytes", "control bytes"]]
    for name, line in _lines(results).items():
        found = rates(line)
        diverged = math.isnan(found["distance"])
        exponent = Average(found["exponent"], found["exponent_se"]).text("z.2f")
        costs = (f"{cost:,.0f}" for key, cost in found.items() if key.startswith("arrival"))
        cells = [cell.replace("nan", "") for cell in (f"{found['factor']:.4g}", *costs)]
        last = "diverged" if diverged else f"{found['distance']:.1e}"
        exponent = exponent if found["settled"] or diverged else "not settled"
        lines.append([name, last, exponent, *cells])
    caption = "The distance at the end; its fitted exponent of T (± one standard error) or factor "
    caption += f"per round, where the curve has settled; and the cost of getting below {ARRIVED:g}"
    page.table(caption, lines)


def profile_table(page: Page, results: Results, measure: str, along: str) -> None:
    """At five levels at most, with the exponent of a power law through all levels, if one fits."""
    shown, named = evenly(np.array(_axis(results, along)), 5), _lines(results, along)
    lines = [["", *(f"{x:g}" for x in shown), "slope"]]
    for name, line in named.items():
        varies = along in line.varying()
        means = [(line.where(**{along: x}) if varies else line).mean(measure).text() for x in shown]
        slope = power_law(*line.curves(along, measure)) if varies else Average()
        lines.append([name, *means, slope.text("z.2f")])
    caption = f"The {measure} by {along} (± one standard error), and its log–log slope"
    flat = any(along not in line.varying() for line in named.values())
    page.table(caption + f". {_LEVEL}" * flat, lines)
