"""The colour of each device, and the scale that says what it means."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize, to_rgba_array
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from fedadmm.arrays import Floats, Ints
from fedadmm.report.findings import Findings, evenly
from fedadmm.report.style import FAINT, PALETTE
from fedadmm.report.wording import as_read, label_of, noun, term_of_interest

_SET_APART = 2000  # so many of the largest clusters are kept from sharing a colour with a neighbour


def by_cluster(found: Findings) -> bool:
    """If few devices are in a cluster that is large enough to see, a gradient says more."""
    visible = found.sizes[found.clusters] > max(1, len(found.clusters) / 500)
    return bool(visible.mean() >= 0.3)


def device_colours(found: Findings) -> Floats:
    """(V, 4). By cluster, with lone devices grey, or else by the coefficient of most interest."""
    if not by_cluster(found):
        values = read_values(found, term_of_interest(found))
        return shades(values, gradient(values))
    return _cluster_colours(found)[found.clusters]


def explain_colours(ax: Axes, found: Findings) -> None:
    """Set the key to `device_colours` beside the axis."""
    if not by_cluster(found):
        j = term_of_interest(found)
        return add_scale(ax, gradient(read_values(found, j)), label_of(found, j))
    joint = found.largest_first[: int((found.sizes > 1).sum())]
    colours = _cluster_colours(found)
    keys = [(f"{k} ({found.sizes[k]:,})", colours[k]) for k in joint[: len(PALETTE)].tolist()]
    if more := len(joint) - len(keys):
        keys.append((f"{more:,} smaller ones\nreuse the colours", np.zeros(4)))
    if alone := int((found.sizes == 1).sum()):
        keys.append((f"{alone:,} alone", to_rgba_array(FAINT)[0]))
    dots = [Line2D([], [], marker="o", markersize=7, linestyle="", color=c) for _, c in keys]
    how: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "title_fontsize": 8}
    key = Legend(ax, dots, [text for text, _ in keys], title=f"cluster ({noun(found)})", **how)
    ax.add_artist(key).set_clip_on(False)
    return None


def read_values(found: Findings, j: int) -> Floats:
    return np.where(found.regular, as_read(found, j, found.comparable[:, j]), np.nan)


def gradient(values: Floats, colours: str = "viridis") -> ScalarMappable:
    """It spans all but the extreme hundredths, which would leave the rest one colour."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [0.01, 0.99], method="nearest") if len(finite) else (0, 1)
    room = 0.0 if high > low else abs(low) / 100 or 1.0
    return ScalarMappable(Normalize(low - room, high + room), colours)


def diverging(values: Floats, ratios: bool) -> ScalarMappable:
    """White at no difference, which is 1 for `ratios`, and as far in both directions."""
    with np.errstate(divide="ignore"):
        reach = gradient(np.abs(np.log(values) if ratios else values)).get_clim()[1]
    scale = LogNorm(*np.exp(np.clip([-reach, reach], -50, 50))) if ratios else None
    return ScalarMappable(scale or Normalize(-reach, reach), "RdBu_r")


def shades(values: Floats, scale: ScalarMappable) -> Floats:
    """A value that is missing is grey."""
    rgba = scale.to_rgba(values)
    return np.where(np.isnan(values)[:, None], to_rgba_array(FAINT), rgba)


def add_scale(ax: Axes, scale: Any, label: str, **how: Any) -> None:
    bar = ax.figure.colorbar(scale, ax=ax, shrink=0.8, pad=0.015, label=label, **how)
    bar.outline.set_visible(False)
    if isinstance(scale.norm, LogNorm):
        ends = np.exp(np.log(scale.get_clim()[1]) * np.linspace(-1, 1, 5))
        bar.set_ticks(list(ends), labels=[f"{ratio:.3g}" for ratio in ends])
        bar.minorticks_off()


def _cluster_colours(found: Findings) -> Floats:
    index = np.where(found.sizes > 1, _palette_indices(found), len(PALETTE))
    return np.asarray(to_rgba_array([*PALETTE, FAINT])[index])


def _palette_indices(found: Findings) -> Ints:
    """Per cluster: the colours in turn, skipping those that a larger neighbour has."""
    rank, colours = np.argsort(found.largest_first), len(PALETTE)
    index = np.arange(len(rank)) % colours
    ends = np.sort(rank[found.clusters[found.ends[evenly(len(found.ends), 500_000)]]], axis=1)
    ends = ends[(ends[:, 0] < ends[:, 1]) & (ends[:, 1] >= colours) & (ends[:, 1] < _SET_APART)]
    larger = defaultdict(list)
    for key in np.unique(ends[:, 1] * _SET_APART + ends[:, 0]).tolist():
        larger[key // _SET_APART].append(key % _SET_APART)
    for k, neighbours in larger.items():
        clashes = np.bincount(index[neighbours], minlength=colours)
        index[k] = (k + np.roll(clashes, -k).argmin()) % colours
    return index[rank]
