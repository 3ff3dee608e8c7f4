"""Forest plots: estimates with their intervals, in the user's units."""

import numpy as np
from matplotlib.axes import Axes

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError
from fedadmm.report.findings import Findings, evenly
from fedadmm.report.style import BLUE, INK, MUTED, log_scale, short
from fedadmm.report.wording import as_read, label_of, leading, level, noun, ratio_of, rounded

MOST_NAMED, _MOST_DRAWN = 40, 300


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
    _rows(ax, found, int(columns[0]), values, [short(found.columns[j]) for j in columns])
    _write_out(ax, as_read(found, int(columns[0]), values))
    ax.set_xlabel(f"{found.ratio_name or 'coefficient'} per unit, with its {level(found)} interval")
    return None


def estimated_slopes(found: Findings) -> Ints:
    known = set(found.slopes[np.isfinite(found.by_term("mean")[found.slopes])].tolist())
    return np.sort([j for j in leading(found) if j in known][:MOST_NAMED])


def _of_devices(ax: Axes, found: Findings, j: int) -> None:
    order = np.argsort(found.coefficients[:, j], kind="stable")
    order = order[found.regular[order]]
    shown = order[evenly(len(order), _MOST_DRAWN)]
    values = np.array([found.coefficients[shown, j], *(end[shown, j] for end in found.intervals)])
    average = np.array([found.by_term(name)[j] for name in ("mean", "lower", "upper")])
    if len(shown) <= MOST_NAMED:
        _rows(ax, found, j, values, [short(found.name(u), 18) for u in shown])
        read = as_read(found, j, values)
        _write_out(ax, read, float(np.median(np.fmax(read[2] - read[1], np.ptp(read[0]) / 9))) / 2)
    else:
        _rows(ax, found, j, values, None)
        part = f"{len(shown):,} of " * (len(shown) < len(order))
        ax.set_ylabel(f"{part}{len(order):,} {noun(found)}, in order")
    if np.isfinite(average[0]):
        mean, low, high = as_read(found, j, average)
        ax.axvline(mean, color=INK, linestyle=":", linewidth=1.2, label="average")
        if np.isfinite([low, high]).all():
            ax.axvspan(low, high, color=INK, alpha=0.07, linewidth=0, label="its interval")
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2)
    interval = f", with its {level(found)} interval" * bool(np.isfinite(values[1]).any())
    ax.set_xlabel(label_of(found, j) + interval)


def _rows(ax: Axes, found: Findings, j: int, values: Floats, names: list[str] | None) -> None:
    """`values` are (3, rows): estimates, lower and upper ends. They are read as column j's are."""
    is_ratio, rows = bool(ratio_of(found, j)), np.arange(values.shape[1])
    # One hopeless interval must not squeeze the others into a corner.
    widths = np.diff(values[1:], axis=0)
    reach = 10 * np.median(widths[np.isfinite(widths)]) if np.isfinite(widths).any() else 0.0
    drawn = values
    if names is None or is_ratio:
        reach = max(reach, 3.0 * is_ratio)
        drawn = np.clip(values, values[0].min() - reach, values[0].max() + reach)
    estimate, low, high = as_read(found, j, np.clip(drawn, -50, 50) if is_ratio else drawn)
    ax.hlines(rows, low, high, BLUE, linewidth=1.5 if names else 0.7, alpha=1 if names else 0.5)
    ax.plot(estimate, rows, "o", color=BLUE, markersize=4.5 if names else 2)
    ends = np.array([np.nanmin(drawn), np.nanmax(drawn)])
    if j in found.slopes and np.abs(ends).min() <= np.ptp(ends):  # "no effect" is within reach
        ax.axvline(float(is_ratio), color=MUTED, linewidth=0.8)
    if is_ratio:
        log_scale(ax, "x")
    ax.set_yticks(rows if names else [], names or [])
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.grid(False, axis="y")
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)


def _write_out(ax: Axes, values: Floats, gap: float = 0.0) -> None:
    """The numbers of each row, on the right."""
    texts = [rounded(*three, gap=gap if np.isfinite(gap) else 0.0) for three in values.T]
    labels = [middle + f" ({low} to {high})" * bool(low and high) for middle, low, high in texts]
    numbers = ax.secondary_yaxis("right")
    numbers.set_ticks(range(len(labels)), labels)
    numbers.tick_params(length=0)
    numbers.spines[:].set_visible(False)
