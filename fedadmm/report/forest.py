"""Forest, caterpillar and funnel plots: estimates with their intervals, in the user's units."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation
from scipy.special import ndtri, pdtrik

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError
from fedadmm.report import wording
from fedadmm.report.findings import Findings, evenly
from fedadmm.report.style import BLUE, INK, MUTED, RED, log_scale, short
from fedadmm.report.wording import label_of, level, noun, ratio_of, rounded

MOST_NAMED, _MOST_DRAWN, _MOST_MARKED = 65, 300, 8
_ENDS = ("estimate", "lower", "upper")


def forest(ax: Axes, found: Findings, term: str | None = None) -> None:
    """The average device's effects with their intervals or, for one `term`, each device's."""
    if term is not None:
        return _of_devices(ax, found, found.column(term))
    columns = estimated_slopes(found)
    if not len(columns):
        raise InputError(
            "This run has no intervals for the average device's slopes. Fit with --lam auto, or "
            "name a term= to see each device's estimate."
        )
    values = np.array([found.by_term(name)[columns] for name in ("mean", "lower", "upper")])
    rows = _Rows(ax, bool(found.ratio_name), values, [short(found.columns[j]) for j in columns])
    rows.draw(values)
    rows.write("", rows.texts(values, alike=False))
    ax.set_xlabel(f"{found.ratio_name or 'coefficient'} per unit, with its {level(found)} interval")
    return None


def estimated_slopes(found: Findings) -> Ints:
    known = found.is_slope & np.isfinite(found.by_term("mean"))
    return np.sort([j for j in wording.leading(found) if known[j]][:MOST_NAMED])


def _of_devices(ax: Axes, found: Findings, j: int) -> None:
    at_zero = bool(found.slopes.size) and not found.is_slope[j]  # so its intervals do not apply
    if at_zero and found.has("levels"):
        return caterpillar(ax, found)
    shown, names = _ranked(ax, found, found.comparable[:, j])
    values = np.array([found.comparable[shown, j], *(end[shown, j] for end in found.intervals)])
    values[1:] = np.nan if at_zero else values[1:]
    pooled = {
        "Average": wording.with_ends(found, j, "mean"),
        "Common": wording.with_ends(found, j, "common"),
        f"A new {noun(found, 1)}": wording.with_ends(found, j, "new"),
    }
    pooled = {name: ends for name, ends in pooled.items() if np.isfinite(ends[1]) and not at_zero}
    own, sizes = (one[..., shown] for one in _own(found, j))
    summaries = np.reshape(list(pooled.values()), (-1, 3)).T
    both = np.hstack([values, summaries])
    rows = _Rows(ax, bool(ratio_of(found, j)), np.hstack([both, own]), names, len(shown), [*pooled])
    has_own = bool(names) and bool(np.isfinite(sizes).any())
    rows.draw(values, 0.2 * has_own, label="after borrowing")
    rows.diamonds(summaries)
    if has_own:
        precisions = np.nan_to_num((own[2] - own[1]) ** -2.0)
        areas = 8 + 70 * precisions / (precisions.max() or 1)
        rows.draw(own, -0.15, INK, areas, label="from its own rows")
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2)
        lacks = np.where(found.by_level("observed")[shown] == 0, "no events", "no estimate")
        rows.write("size", [f"{size:,.0f}" for size in sizes], 45)
        rows.write("own", [a or b for a, b in zip(rows.texts(own), lacks, strict=True)], 115)
    if names:
        rows.write("after borrowing" * has_own, rows.texts(both))
    interval = f", with its {level(found)} interval" * bool(np.isfinite(values[1]).any())
    ax.set_xlabel(label_of(found, j) + interval)
    return None


def _own(found: Findings, j: int) -> tuple[Floats, Floats]:
    """From effect.csv, each device's own estimate with its interval, and its size. Or else NaN."""
    own = np.full((4, len(found.clusters)), np.nan)
    if found.has("effect") and j in found.effect:
        rows = np.array(found["effect"].text("term")) == found.columns[j]
        own[:] = [found["effect"].numbers(name)[rows] for name in (*_ENDS, "size")]
    return own[:3], own[3]


def caterpillar(ax: Axes, found: Findings) -> None:
    """Each device's level against the average device, with its interval, from the highest down."""
    values = np.array([found["levels"].numbers(name) for name in ("level", "lower", "upper")])
    shown, names = _ranked(ax, found, -values[0])
    rows = _Rows(ax, bool(found.ratio_name), values[:, shown], names)
    rows.draw(values[:, shown])
    if names:
        rows.write("", rows.texts(values[:, shown]))
    ax.set_xlabel(f"{wording.level_label(found)}, with its {level(found)} interval")


def funnel(ax: Axes, found: Findings) -> None:
    """Each device's observed outcome against that expected, within the limits of chance.

    Spiegelhalter, Funnel plots for comparing institutional performance, 2005.
    """
    if not len(shown := in_funnel(found)):
        raise InputError("This run has no observed and expected outcomes. Fit with --lam auto.")
    observed, expected, sd = (
        found.by_level(name)[shown] for name in ("observed", "expected", "chance_sd")
    )
    is_ratio = bool(found.ratio_name)
    y = observed / expected if is_ratio else observed - expected
    x = (expected / sd if is_ratio else 1 / sd) ** 2
    grid = np.geomspace(0.9 * x.min(), 1.1 * x.max(), 100)

    def limits(at: Floats, share: float) -> Floats:
        """A ratio is a count over its mean, and has Poisson's limits."""
        tails = np.array([[1 - share], [1 + share]]) / 2
        return np.asarray(
            (pdtrik(tails, at) + (tails > 0.5)) / at if is_ratio else ndtri(tails) / np.sqrt(at)
        )

    for share, style in ((0.95, ":"), (0.998, "--")):
        lines = ax.plot(grid, limits(grid, share).T, style, color=MUTED, linewidth=1)
        lines[0].set_label(f"{100 * share:g}% limits")
    low, high = limits(x, 0.998)
    excess = np.maximum(low - y, y - high) * np.sqrt(x)
    ax.axhline(float(is_ratio), color=MUTED, linewidth=0.8)
    ax.scatter(x, y, 16, np.where(excess > 0, RED, BLUE), linewidths=0, rasterized=len(x) > 1500)
    for k in np.argsort(-excess)[: min(_MOST_MARKED, (excess > 0).sum())]:
        name = short(found.name(shown[k]))
        ax.annotate(name, (x[k], y[k]), (4, 2), textcoords="offset points", size=8)
    if x.max() > 20 * x.min():
        log_scale(ax, "x")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2)
    ax.set_xlabel("precision" + " (for rare events, the number expected)" * is_ratio)
    ax.set_ylabel(f"observed {'/' if is_ratio else '−'} expected")


def in_funnel(found: Findings) -> Ints:
    shown = np.flatnonzero((found.by_level("chance_sd") > 0) & found.regular)
    return shown[evenly(len(shown), 20_000)]


def _ranked(ax: Axes, found: Findings, values: Floats) -> tuple[Ints, list[str]]:
    """The devices to draw, in ascending order, and their names if there is room for those."""
    order = np.argsort(values, kind="stable")
    order = order[found.regular[order]]
    shown = order[evenly(len(order), _MOST_DRAWN)]
    if len(shown) <= MOST_NAMED:
        return shown, [short(found.name(u), 26) for u in shown]
    part = f"{len(shown):,} of " * (len(shown) < len(order))
    ax.set_ylabel(f"{part}{len(order):,} {noun(found)}, in order")
    return shown, []


class _Rows:
    """An axis with a row for each estimate, and the `pooled` rows below.

    Values are (3, rows): estimates, lower and upper ends. Those of a ratio are its logarithms.
    """

    def __init__(
        self,
        ax: Axes,
        is_ratio: bool,
        every: Floats,
        names: list[str],
        count: int = 0,
        pooled: Any = (),
    ) -> None:
        self.ax, self.is_ratio, self.named, self._offset = ax, is_ratio, bool(names), 4.0
        count = count or every.shape[1]
        self.step = 1.0 if names else count / 16
        self.below = count - 1 + self.step * (1.5 + np.arange(len(pooled)))
        self.ticks = [*range(len(names)), *self.below]
        # One hopeless interval must not squeeze the others into a corner.
        widths = (every[2] - every[1])[np.isfinite(every[2] - every[1])]
        reach = max(10 * np.median(widths) if len(widths) else 0.0, 3.0 * is_ratio)
        reach = reach if is_ratio or not names else np.inf
        self.limits = np.nanmin(every[0]) - reach, np.nanmax(every[0]) + reach
        ends = np.clip([np.nanmin(every), np.nanmax(every)], *self.limits)
        if np.abs(ends).min() <= np.ptp(ends):  # "no effect" is within reach
            ax.axvline(float(is_ratio), color=MUTED, linewidth=0.8)
        ax.set_yticks(self.ticks, [*names, *pooled])
        ax.set_ylim(max([count - 1, *self.below]) + 0.7 * self.step, -0.7 * self.step)
        ax.grid(False, axis="y")
        ax.spines["left"].set_visible(False)
        ax.tick_params(axis="y", length=0)

    def draw(
        self,
        values: Floats,
        shift: float = 0.0,
        colour: str = BLUE,
        areas: Any = None,
        label: str = "",
    ) -> None:
        """With `areas`, the estimates are squares."""
        (middle, low, high), rows = self._placed(values), np.arange(values.shape[1]) + shift
        width = (1.5 if areas is None else 0.9) if self.named else 0.7
        self.ax.hlines(rows, low, high, colour, linewidth=width, alpha=1 if self.named else 0.5)
        marker, areas = ("o", 18 if self.named else 4) if areas is None else ("s", areas)
        self.ax.scatter(middle, rows, areas, colour, marker=marker, linewidths=0, label=label)
        if self.is_ratio:
            log_scale(self.ax, "x")

    def diamonds(self, values: Floats) -> None:
        """A row without an estimate is a bar."""
        for row, (middle, low, high) in zip(self.below, self._placed(values).T, strict=True):
            if np.isnan(middle):
                self.ax.plot([low, high], [row, row], color=RED, linewidth=2.5)
            else:
                heights = row + 0.35 * self.step * np.array([0, 1, 0, -1])
                self.ax.fill([low, middle, high, middle], heights, color=INK, linewidth=0.5)

    def texts(self, values: Floats, alike: bool = True) -> list[str]:
        """Rows in `alike` units get the same digits."""
        read = np.exp(np.minimum(values, 700)) if self.is_ratio else values
        widths = (read[2] - read[1])[np.isfinite(read[2] - read[1])]
        gap = float(np.median(widths)) / 2 if alike and len(widths) else 0.0
        gap = min(gap, 0.5) if self.is_ratio else gap  # two decimals at least
        cells = [rounded(*three, gap=gap) for three in read.T]
        spans = [f"{low} to {high}" * bool(low and high) for _, low, high in cells]
        return [
            f"{a} ({b})" if a and b else a or b for (a, *_), b in zip(cells, spans, strict=True)
        ]

    def write(self, head: str, texts: list[str], width: float = 0.0) -> None:
        """A further column on the right, so many points wide."""
        at = self.ax.get_yaxis_transform() + ScaledTranslation(
            self._offset / 72, 0, self.ax.figure.dpi_scale_trans
        )
        look: dict[str, Any] = {"transform": at, "size": 8, "va": "center_baseline"}
        self.ax.text(1, -1.2 * self.step, head, **look)
        for row, text in zip(self.ticks, texts, strict=False):
            self.ax.text(1, row, text, color=MUTED, **look)
        self._offset += width

    def _placed(self, values: Floats) -> Floats:
        values = np.clip(values, *self.limits)
        return np.exp(np.clip(values, -50, 50)) if self.is_ratio else values
