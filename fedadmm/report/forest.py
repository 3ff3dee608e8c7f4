"""Forest, caterpillar and funnel plots: estimates with their intervals, in the user's units."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy
from scipy.special import ndtri, pdtrik

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError
from fedadmm.report.findings import Findings, Term, evenly, short
from fedadmm.report.style import BLUE, CROWD, INK, KEY_ABOVE, MUTED, RED, RULE, log_scale, name_rows
from fedadmm.report.wording import rounded

MOST_NAMED, _MOST_DRAWN, _MOST_MARKED = 65, 300, 8


def forest(ax: Axes, found: Findings, term: str | None = None) -> None:
    """The average device's effects with their intervals or, for one `term`, each device's."""
    if term is not None:
        one = found.term(term)
        by_level = one.at_zero and found.has("levels")
        return caterpillar(ax, found) if by_level else _of_devices(ax, found, one)
    if not (slopes := estimated_slopes(found)):
        raise InputError(
            "This run has no intervals for the average device's slopes. Fit with --lam auto, or "
            "name a term= to see each device's estimate."
        )
    values, ratio = np.transpose([one.with_ends("mean") for one in slopes]), slopes[0].ratio
    _draw(ax, values, [short(one.name) for one in slopes], ratio)
    _write(ax, _texts(values, ratio, alike=False))
    ax.set_xlabel(f"{ratio or 'coefficient'} per unit, with its {found.interval}")
    return None


def estimated_slopes(found: Findings) -> list[Term]:
    shown = [term for term in found.leading if term.is_slope and np.isfinite(term["mean"])]
    return sorted(shown[:MOST_NAMED], key=found.terms.index)


def _of_devices(ax: Axes, found: Findings, term: Term) -> None:
    shown, names = _ranked(ax, found, term.values)
    values = np.vstack([term.values, term.by_device("intervals", "lower", "upper")])[:, shown]
    labels = {"mean": "Average", "common": "Common", "new": f"A new {found.one}"}
    pooled = {labels[k]: ends for k in labels if np.isfinite((ends := term.with_ends(k))[1])}
    if term.at_zero:  # so its intervals do not apply
        values[1:], pooled = np.nan, {}
    own = term.by_device("effect", "estimate", "lower", "upper", "size")[:, shown]
    has_own = bool(names and np.isfinite(own[3]).any())
    _draw(ax, values, names, term.ratio, pooled, own[:3] if has_own else None)
    if has_own:
        events = found["levels"]["observed"][shown] if found.has("levels") else np.ones(len(shown))
        texts = zip(_texts(own[:3], term.ratio), events, strict=True)
        _write(ax, [f"{size:,.0f}" for size in own[3]], "size")
        _write(ax, [text or ("no estimate" if n else "no events") for text, n in texts], "own", 45)
    if names:
        texts_after = _texts(np.column_stack([values, *pooled.values()]), term.ratio)
        _write(ax, texts_after, "after borrowing" * has_own, 160 * has_own)
    ax.set_xlabel(term.label + f", with its {found.interval}" * bool(np.isfinite(values[1]).any()))


def caterpillar(ax: Axes, found: Findings) -> None:
    """Each device's level against the average device, with its interval, from the highest down."""
    shown, names = _ranked(ax, found, -found.levels.values)
    values = np.array([found["levels"][name][shown] for name in ("level", "lower", "upper")])
    _draw(ax, values, names, found.levels.ratio)
    _write(ax, _texts(values, found.levels.ratio))
    ax.set_xlabel(f"{found.levels.label}, with its {found.interval}")


def comparison(ax: Axes, found: Findings) -> None:
    """Each method's held-out loss above the best's, with two paired standard errors."""
    table = found["comparison"]
    order = np.argsort(table["loss"], kind="stable")
    unit = 100 / (abs(table["loss"][order[0]]) or 1.0)
    values = unit * (table["excess"] + np.outer([0, -2, 2], table["excess_se"]))[:, order]
    values[:, 0] = 0, np.nan, np.nan
    # One hopeless method must not squeeze the contest into a corner.
    reach = 5 * np.median(np.fmax(*values[::2])[np.isfinite(values[0])]) or np.inf
    _draw(ax, np.where(values[0] <= reach, values, np.nan), table["label"][order].tolist())
    _write(ax, ["the best", *_texts(values, alike=False)[1:]])
    ax.set_xlabel(f"{found.record['measure']} above the best's, in per cent")


def funnel(ax: Axes, found: Findings) -> None:
    """Each device's observed outcome against that expected, within the limits of chance.

    Spiegelhalter, Funnel plots for comparing institutional performance, 2005.
    """
    if not len(shown := in_funnel(found)):
        raise InputError("This run has no observed and expected outcomes. Fit with --lam auto.")
    table, is_ratio = found["levels"], bool(found.levels.ratio)
    observed, expected, sd = (table[name][shown] for name in ("observed", "expected", "chance_sd"))
    y = observed / expected if is_ratio else observed - expected
    x = (expected / sd if is_ratio else 1 / sd) ** 2
    grid = np.geomspace(0.9 * x.min(), 1.1 * x.max(), 100)

    def limits(at: Floats, share: float) -> Any:
        """A ratio is a count over its mean, and has Poisson's limits."""
        tails = np.array([[1 - share], [1 + share]]) / 2
        return (pdtrik(tails, at) + (tails > 0.5)) / at if is_ratio else ndtri(tails) / np.sqrt(at)

    for share, style in ((0.95, ":"), (0.998, "--")):
        lines = ax.plot(grid, limits(grid, share).T, style, color=MUTED, linewidth=1)
        lines[0].set_label(f"{100 * share:g}% limits")
    low, high = limits(x, 0.998)
    excess = np.maximum(low - y, y - high) * np.sqrt(x)
    ax.axhline(float(is_ratio), **RULE)
    ax.scatter(x, y, 16, np.where(excess > 0, RED, BLUE), linewidths=0, rasterized=len(x) > CROWD)
    for k in np.argsort(-excess)[: min(_MOST_MARKED, (excess > 0).sum())]:
        ax.text(x[k], y[k], f" {found.name(shown[k], 24)}", size=8, va="bottom")
    if x.max() > 20 * x.min():
        log_scale(ax, "x")
    ax.legend(**KEY_ABOVE)
    ax.set_xlabel("precision" + " (for rare events, the number expected)" * is_ratio)
    ax.set_ylabel(f"observed {'/' if is_ratio else '−'} expected")


def in_funnel(found: Findings) -> Any:
    sd = found["levels"].get("chance_sd", 0)
    return evenly(np.flatnonzero((sd > 0) & found.regular), 20_000)


def _ranked(ax: Axes, found: Findings, values: Floats) -> tuple[Ints, list[str]]:
    """The devices to draw, in ascending order, and their names if there is room for those."""
    order = np.argsort(values, kind="stable")[: found.regular.sum()]
    if len(order) <= MOST_NAMED:
        return order, [found.name(u, 26) for u in order]
    part = f"{_MOST_DRAWN} of " * (len(order) > _MOST_DRAWN)
    ax.set_ylabel(f"{part}{found.counted(len(order))}, in order")
    return evenly(order, _MOST_DRAWN), []


def _draw(
    ax: Axes,
    values: Floats,
    names: list[str],
    ratio: str | None = None,
    pooled: dict[str, Floats] | None = None,
    own: Floats | None = None,
) -> None:
    """A row for each estimate, with its `own` estimate just above, and the `pooled` below all.

    Values are (3, rows): estimates, lower and upper ends. Those of a `ratio` are its logarithms.
    """
    pooled, rows = pooled or {}, np.arange(values.shape[1])
    every = np.column_stack([values, *pooled.values(), *([] if own is None else [own])])
    # One hopeless interval must not squeeze the others into a corner.
    reach = max(10 * _usual_width(every), 3.0 * bool(ratio)) if ratio or not names else np.inf
    limits = np.nanmin(every[0]) - reach, np.nanmax(every[0]) + reach
    ends = np.clip([np.nanmin(every), np.nanmax(every)], *limits)
    if np.abs(ends).min() <= np.ptp(ends):  # "no effect" is within reach
        ax.axvline(float(bool(ratio)), **RULE)

    def placed(values: Floats) -> Floats:
        return np.exp(values.clip(*limits).clip(-50, 50)) if ratio else values.clip(*limits)

    (middle, low, high), at = placed(values), rows + 0.2 * (own is not None)
    ax.hlines(at, low, high, BLUE, linewidth=1.5 if names else 0.7, alpha=1 if names else 0.5)
    ax.scatter(middle, at, 18 if names else 4, BLUE, linewidths=0, label="after borrowing")
    if own is not None:
        (middle, low, high), precisions = placed(own), np.nan_to_num((own[2] - own[1]) ** -2.0)
        areas = 8 + 70 * precisions / (precisions.max() or 1)
        ax.hlines(rows - 0.15, low, high, INK, linewidth=0.9)
        ax.scatter(middle, rows - 0.15, areas, INK, marker="s", lw=0, label="from its own rows")
        ax.legend(**KEY_ABOVE)
    step = 1.0 if names else len(rows) / 16
    below = rows[-1] + step * (1.5 + np.arange(len(pooled)))
    for row, (middle, low, high) in zip(below, map(placed, pooled.values()), strict=True):
        if np.isnan(middle):
            ax.plot([low, high], [row, row], color=RED, linewidth=2.5)
        else:
            heights = row + 0.35 * step * np.array([0, 1, 0, -1])
            ax.fill([low, middle, high, middle], heights, color=INK, linewidth=0.5)
    name_rows(ax, [])
    ax.set_yticks([*range(len(names)), *below], [*names, *pooled])
    ax.set_ylim(max([rows[-1], *below]) + 0.7 * step, -0.7 * step)
    ax.grid(False, axis="y")
    if ratio:
        log_scale(ax, "x")


def _usual_width(values: Floats) -> float:
    widths = (values[2] - values[1])[np.isfinite(values[2] - values[1])]
    return float(np.median(widths)) if len(widths) else 0.0


def _texts(values: Floats, ratio: str | None = None, alike: bool = True) -> list[str]:
    """Rows in `alike` units get the same digits, and ratios at least two decimals."""
    read = np.exp(np.minimum(values, 700)) if ratio else values
    gap = min(alike * _usual_width(read) / 2, 0.5 if ratio else np.inf)
    cells = [rounded(*three, gap=gap) for three in read.T]
    spans = [(value, f"{low} to {high}" * bool(low and high)) for value, low, high in cells]
    return [f"{value} ({span})" if value and span else value or span for value, span in spans]


def _write(ax: Axes, texts: list[str], head: str = "", offset: float = 0.0) -> None:
    """A column of text beside the named rows, so many points to the right."""
    at = offset_copy(ax.get_yaxis_transform(), ax.figure.figure, 4 + offset, 0, "points")
    look: dict[str, Any] = {"transform": at, "size": 8, "va": "center_baseline"}
    ax.text(1, -1.2, head, **look)
    for row, text in zip(ax.get_yticks(), texts, strict=False):
        ax.text(1, row, text, color=MUTED, **look)
