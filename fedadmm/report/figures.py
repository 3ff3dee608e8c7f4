"""The figures of a fit: its estimates with their intervals, its edge tests, tuning and rounds."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import offset_copy
from scipy.special import ndtri, pdtrik

from fedadmm.admm.plan import NODE_STEPS
from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, some
from fedadmm.report import style
from fedadmm.report.findings import Findings, Term, evenly, short
from fedadmm.report.maps import add_scale, keyed_colours
from fedadmm.report.style import BLUE, CROWD, GUIDE, INK, KEY_ABOVE, MUTED, RED, RULE
from fedadmm.report.wording import rounded

MOST_NAMED, _MOST_DRAWN, _MOST_MARKED = 65, 300, 8
MOST_TERMS, _MOST_CELLS, _MOST_LINES, _MOST_POINTS = 25, 600, 300, 1000
_SMALLEST_P = 1e-20
MEASURED = {"distance": "squared distance to the reference", "test_loss": "loss on the test rows"}
COSTS = {"round": "round", "edge_bytes": "bytes sent along edges"}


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

    for share, dashes in ((0.95, ":"), (0.998, "--")):
        lines = ax.plot(grid, limits(grid, share).T, dashes, color=MUTED, linewidth=1)
        lines[0].set_label(f"{100 * share:g}% limits")
    low, high = limits(x, 0.998)
    excess = np.maximum(low - y, y - high) * np.sqrt(x)
    ax.axhline(float(is_ratio), **RULE)
    ax.scatter(x, y, 16, np.where(excess > 0, RED, BLUE), linewidths=0, rasterized=len(x) > CROWD)
    for k in np.argsort(-excess)[: min(_MOST_MARKED, (excess > 0).sum())]:
        ax.text(x[k], y[k], f" {found.name(shown[k], 24)}", size=8, va="bottom")
    if x.max() > 20 * x.min():
        style.log_scale(ax, "x")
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
    style.name_rows(ax, [])
    ax.set_yticks([*range(len(names)), *below], [*names, *pooled])
    ax.set_ylim(max([rows[-1], *below]) + 0.7 * step, -0.7 * step)
    ax.grid(False, axis="y")
    if ratio:
        style.log_scale(ax, "x")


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


def coefficients(ax: Axes, found: Findings) -> None:
    """A cell per device and coefficient: its departure from the mean over all devices."""
    order = np.lexsort((found.clusters, found.by_variation[0].values))[: found.regular.sum()]
    shown, terms = evenly(order, _MOST_CELLS), _most_varied(found, found.by_variation)
    cells = np.array([t.scale * (t.values[shown] - np.nanmean(t.values)) for t in terms])
    reach = max(np.quantile(np.abs(cells), 0.995), 1e-9 * max(t.size for t in terms), 1e-300)
    image = ax.imshow(cells, "RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="none")
    ax.set_yticks(range(len(terms)), [short(term.name) for term in terms])
    _as_cells(ax, ax.xaxis, found, shown, 64)
    add_scale(ax, image, f"departure from\nthe mean {found.one}", aspect=25)


def effects(ax: Axes, found: Findings) -> None:
    """A row per slope, with a dot for each cluster and a bar for the mean over all devices."""
    if not (terms := _most_varied(found, [term for term in found.by_variation if term.is_slope])):
        raise InputError("This model has an intercept only, so there are no slopes to draw.")
    _, first, sizes = np.unique(found.clusters, return_index=True, return_counts=True)
    shown = evenly(np.argsort(-sizes, kind="stable"), 150)
    values, rows = np.array([t.scale * t.coefficients for t in terms]), np.arange(len(terms))
    areas = np.tile(12 + 60 * np.sqrt(sizes[shown] / sizes.sum()), len(rows))
    colours = np.tile(keyed_colours(ax, found)[first[shown]], (len(rows), 1))
    x, y = values[:, first[shown]].ravel(), rows.repeat(len(shown))
    ax.axvline(0, **RULE)
    ax.scatter(x, y, areas, colours, alpha=0.85, ec="white", lw=0.4, rasterized=len(x) > CROWD)
    ax.vlines(values.mean(axis=1), rows - 0.35, rows + 0.35, INK)
    style.name_rows(ax, [short(term.name) for term in terms])
    scaled = any(term.scale != 1 for term in terms)
    ax.set_xlabel("coefficient" + " per standard deviation of the predictor" * scaled)
    ax.grid(False, axis="x")


def _most_varied(found: Findings, ranked: list[Term]) -> list[Term]:
    return sorted(ranked[:MOST_TERMS], key=found.terms.index)


def _as_cells(ax: Axes, axis: Any, found: Findings, shown: Ints, most_named: int) -> None:
    """No frame, grid or tick marks, and the devices `shown` at 0, 1, 2, ... along the `axis`."""
    ax.grid(False)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    names = [found.name(u, 18) for u in shown] * (len(shown) <= most_named)
    tight = axis is ax.xaxis and len(names) * (1 + max(map(len, names), default=0)) > 100
    axis.set_ticks(range(len(names)), names, rotation=90 * tight, size=7 if len(names) > 30 else 8)
    if not names:
        total = len(found.clusters)
        axis.set_label_text(f"{len(shown):,} of " * (len(shown) < total) + found.counted(total))


def edge_tests(ax: Axes, found: Findings) -> None:
    """The edges' p-values in ascending order, marked as dropped or kept."""
    if not found.has("edges", "p_value"):
        raise InputError("No edge was tested in this run. Fit with --select-edges.")
    p = np.maximum(found["edges"]["p_value"], _SMALLEST_P)
    order = np.argsort(found["edges"]["p_value"], kind="stable")[: int(np.isfinite(p).sum())]
    for kept, word, colour, marker in ((0, "dropped", RED, "x"), (1, "kept", BLUE, "o")):
        places = np.flatnonzero(found["edges"]["kept"][order] == kept)
        label, places = f"{len(places):,} {word}", evenly(places, _MOST_POINTS)
        ax.plot(places + 1, p[order[places]], marker, color=colour, label=label)
    ax.set(xlabel="tested edges, in order of evidence", ylabel="p-value", yscale="log")
    ax.set_ylim(p[order].min(initial=0.01) / 5, 5)
    style.log_scale(ax, "y")
    ax.locator_params("x", integer=True, steps=[1, 2, 5, 10])
    ax.legend(loc="lower right")


def validation(ax: Axes, found: Findings) -> None:
    """The held-out loss by λ, or for FedKNN by the number of neighbours."""
    name, table = ("neighbors",) * 2 if found.has("neighbors") else ("lam", "validation")
    loss, given = found[table]["loss"], found[table][name]
    x, loss = _places(given), np.where(np.isfinite(loss), loss, np.nan)
    ax.plot(x, loss, marker="o", color=BLUE)
    if name == "lam":
        margin = found[table]["standard_error"]
        ax.fill_between(x, loss - margin, loss + margin, color=BLUE, alpha=0.15, linewidth=0)
    by_evidence = found.has("search", "log_evidence")
    ax.set_ylabel("minus the log evidence per row" if by_evidence else "held-out loss")
    _frame(ax, found, name, given)


def path(ax: Axes, found: Findings) -> None:
    """A line per device along λ, for the coefficient in which the devices differ most.

    A run too large to keep those has its clusters or, if the penalty never fuses, their spread.
    """
    lam, size = found["path"]["lam"], len(found.clusters)
    if found.has("path_coefficients") and not found.is_network:
        table = found["path_coefficients"]
        paths = dict(zip(found.terms, list(table.values())[2:], strict=True))
        term = max(paths, key=lambda t: (t.is_slope, t.scale * paths[t][:size].std()))
        lam, shown = table["lam"][::size], evenly(np.arange(size), _MOST_LINES)
        values, colours = paths[term].reshape(-1, size).T[shown], keyed_colours(ax, found)[shown]
        lines = [np.column_stack([_places(lam), line]) for line in values]
        width = float(np.clip(8 / np.sqrt(len(shown)), 0.5, 1.7))
        ax.add_collection(LineCollection(lines, colors=colours, linewidths=width, alpha=0.85))
        ax.scatter(_places(lam)[:1].repeat(len(shown)), values[:, 0], 4 * width**2, colours)
        ax.set_ylabel(f"coefficient of {short(term.name)}")
    else:
        column = "spread" if found.settings.get("penalty") == "squared" else "clusters"
        ax.plot(_places(lam), found["path"][column], marker="o", color=BLUE)
        ax.set(ylabel=f"{column} of the models", ylim=(0, 1.08 * ax.get_ylim()[1]))
        ax.locator_params("y", integer=column == "clusters")
    _frame(ax, found, "lam", lam)


def _places(values: Floats) -> Floats:
    """On a logarithmic axis, 0 stands a decade left of the rest."""
    return np.where(values > 0, values, values[values > 0].min(initial=1.0) / 10)


def _frame(ax: Axes, found: Findings, name: str, values: Floats) -> None:
    """A logarithmic axis with a mark at the value in force."""
    if isinstance(chosen := found.settings.get(name), int | float) and chosen > 0:
        ax.axvline(chosen, **GUIDE)
    style.log_scale(ax, "x")
    label = "λ" if name == "lam" else "neighbours m"
    ax.set_xlabel(label + " (the leftmost point is 0)" * bool((values == 0).any()))


def convergence(ax: Axes, found: Findings) -> None:
    """The residuals by round, or for a method without them, the objective."""
    table = {name: evenly(column, _MOST_POINTS) for name, column in found["trace"].items()}
    rounds, step = table["round"], NODE_STEPS.get(found.settings.get("solver", ""))
    noisy, marker = step and not step.reaches_tolerance, "o" * (len(rounds) <= 30)
    if "primal_residual" in table:
        for kind in ("primal", "dual"):
            residuals = np.maximum(table[f"{kind}_residual"], 1e-17)
            ax.plot(rounds, residuals, marker=marker, label=f"{kind} residual")
        if found.settings.get("tol") and not noisy:
            ax.axhline(found.settings["tol"], label="tolerance", **GUIDE)
        style.log_scale(ax, "y")
        ax.set(xlabel="round", ylabel="largest relative residual")
        ax.legend(**KEY_ABOVE)
    else:
        ax.plot(rounds, table["objective"], marker=marker)
        ax.set(xlabel="round", ylabel="objective")
    ax.locator_params("x", integer=True, steps=[1, 2, 5, 10])
    if noisy:
        style.log_scale(ax, "x")


def trace(ax: Axes, found: Findings, measure: str = "distance", by: str = "round") -> None:
    """The `measure`, "distance" or "test_loss", `by` "round" or by "edge_bytes"."""
    if measure not in MEASURED or by not in COSTS:
        raise InputError(f"Give a measure= of {some(MEASURED)}, and a by= of {some(COSTS)}.")
    if not (found.has("trace", measure) and found.has("trace", by)):
        raise InputError(f"This run did not trace {measure}. Fit with --reference or --test-data.")
    cost, value = found["trace"][by], found["trace"][measure]
    logarithmic = measure == "distance" and bool((value > 0).any())
    at = np.flatnonzero((cost > 0) & np.isfinite(value) & ((value > 0) | (not logarithmic)))
    ax.plot(cost[at], value[at], marker="o" * (len(at) <= 30))
    for which in "xy" if logarithmic else "x":
        style.log_scale(ax, which)
    ax.set(xlabel=COSTS[by], ylabel=MEASURED[measure])


def attendance(ax: Axes, found: Findings) -> None:
    """A row per device, least present first, and a column per span of rounds: who was absent."""
    table = found["attendance"]
    devices, row = np.unique(found.devices("attendance"), return_inverse=True)
    firsts, column = np.unique(table["first_round"], return_inverse=True)
    absent, last = np.zeros((len(devices), len(firsts))), table["last_round"].max()
    absent[row, column] = 1 - table["present"]
    order = np.argsort(-absent.mean(axis=1), kind="stable")
    span = firsts[1] - firsts[0] if len(firsts) > 1 else last
    extent = (0, span * len(firsts), len(devices) - 0.5, -0.5)
    image = ax.imshow(absent[order], "Blues", aspect="auto", interpolation="none", extent=extent)
    image.set_clim(0, 1)
    ax.set(xlim=(0, last), xlabel="round")
    _as_cells(ax, ax.yaxis, found, devices[order], 40)
    add_scale(ax, image, "rounds missed", format=PercentFormatter(1))


def gains(ax: Axes, found: Findings) -> None:
    """A dot per device and method of a comparison: its loss, as a multiple of its loss alone."""
    devices, table = found["devices"], found["comparison"]
    order = [k for k in np.argsort(table["loss"], kind="stable") if table["method"][k] != "local"]
    for row, method in enumerate(table["method"][order]):
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = devices[method] / devices["local"]
        ratios = ratios[~np.isnan(ratios)].clip(1 / 8, 8)
        shown = evenly(ratios, _MOST_LINES)
        jitter = (np.arange(len(shown)) * 0.618 + 0.5) % 1 * 0.5 - 0.25
        ax.scatter(shown, row + jitter, 14, np.where(shown > 1, RED, BLUE), alpha=0.6, linewidths=0)
        if len(ratios):
            ax.vlines(np.median(ratios), row - 0.38, row + 0.38, INK)
    ax.axvline(1, **RULE)
    style.log_scale(ax, "x")
    style.name_rows(ax, table["label"][order].tolist())
    ax.set_xlabel("a device's held-out loss, as a multiple of its loss alone")
