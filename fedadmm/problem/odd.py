"""Devices whose values are on a wholly other scale than the rest, as when one uses other units.

Ranks share only histograms of the devices' log scales.
"""

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints, group_medians
from fedadmm.errors import Notes, some
from fedadmm.kernels.risk import ranges
from fedadmm.model.rows import Rows
from fedadmm.network.world import World
from fedadmm.problem.task import Task, once_per_task

_ODD_RATIO, _ODD_GAP = 32.0, 8.0  # from the median device, and from the nearest ordinary one
_WILD_RATIO = 1e6  # so far out, a single value is enough: a code for "missing", say
_FEWEST_VALUES = 3
_BINS, _BINS_PER_OCTAVE = 320, 2


def odd_devices(task: Task) -> Flags:
    """Per own device, whether its responses or a predictor are on another scale. Collective."""
    return np.asarray(_odd_columns(task).any(axis=1))


def warn_of_odd_devices(task: Task, notes: Notes) -> None:
    """Collective."""
    odd, federation = _odd_columns(task), task.federation
    if not task.world.max(odd.any()):
        return
    odd = federation.allgather(odd)
    labels = np.array(["the target", *map(repr, federation.features)])
    devices = np.flatnonzero(odd.any(axis=1))
    names = task.graph.named(devices)
    places = [f"{name} ({some(labels[odd[u]], 3)})" for name, u in zip(names, devices, strict=True)]
    who = "Device {} has" if len(places) == 1 else "Devices {} have"
    notes.warn(
        f"{who.format(some(places))} values on a wholly other scale than the other devices, "
        "which can distort every device's fit. Check the units, and look for a number that "
        "stands for a missing value."
    )


@once_per_task
def _odd_columns(task: Task) -> Flags:
    """(own devices, 1 + predictors), with the response first.

    A change of units moves the largest value, the typical one and the spread, while an outlier, a
    device's own level or a narrow range moves only some of them. Zeros say nothing about units and
    are left out, so that rare indicators and counts look alike everywhere.
    """
    world, rows = task.world, task.rows
    largest = np.zeros((rows.count, 1 + len(task.scaling.scale)))
    if len(rows.y):
        extremes = ranges(rows.starts, rows.y[:, None])[..., 0], ranges(rows.starts, rows.x)
        for y, x in zip(*extremes, strict=True):
            np.maximum(largest, np.abs(_as_given(task, y, x)), out=largest)
        largest[rows.sizes == 0] = 0
    bins, counts = _histogram(world, largest)
    if not counts.any():
        return np.zeros(largest.shape, dtype=bool)
    odd = _sides(bins, counts, _WILD_RATIO, _WILD_RATIO / 100) > 0
    apart = _sides(bins, counts, _ODD_RATIO / 2, _ODD_GAP / 2)
    suspects = np.flatnonzero(world.max(apart.any(axis=0))).tolist()
    if suspects and world.max(rows.sizes.max(initial=0)) >= _FEWEST_VALUES:
        scales = np.hstack([_size_and_spread(rows, _column(task, j)) for j in suspects])
        sides = _sides(*_histogram(world, scales), _ODD_RATIO, _ODD_GAP)
        odd[:, suspects] |= np.abs(apart[:, suspects] + sides[:, ::2] + sides[:, 1::2]) == 3
    return odd


def _as_given(task: Task, y: Floats, design: Floats, which: slice = slice(None)) -> Floats:
    """The response, or 0 where its scale is no matter of units, and `which` of the predictors."""
    centre, scale = task.scaling.centre[which], task.scaling.scale[which]
    x = design[:, int(task.scaling.intercept) :][:, which] * scale + centre
    x[np.abs(x) <= 1e-14 * np.abs(centre)] = 0  # as it was before standardization
    return np.column_stack([y * task.model.free_dispersion, x])


def _column(task: Task, j: int) -> Floats:
    return _as_given(task, task.rows.y, task.rows.x, slice(max(j - 1, 0), j))[:, -1]


def _size_and_spread(rows: Rows, values: Floats) -> Floats:
    """(own devices, 2): the median distances from 0 and from the device's own median."""
    centre = _medians(rows.device, values, rows.count)
    distances = np.abs(values), np.abs(values - centre[rows.device])
    return np.column_stack([_medians(rows.device[d > 0], d[d > 0], rows.count) for d in distances])


def _medians(device: Ints, values: Floats, count: int) -> Floats:
    """Each device's middle value, or 0 if it has too few."""
    enough = np.bincount(device, minlength=count) >= _FEWEST_VALUES
    return np.where(enough, group_medians(device, values, count), 0.0)


def _histogram(world: World, scales: Floats) -> tuple[Ints, Floats]:
    """Each scale's bin, or -1 for 0; and for each column, all devices' counts in the bins.

    A column whose scales lie too close together for any to be odd is not counted, nor sent.
    """
    with np.errstate(divide="ignore"):
        bins = np.clip(_BINS_PER_OCTAVE * np.log2(scales) + _BINS / 2, 0, _BINS - 1).astype(
            np.int64
        )
    known, counts = scales > 0, np.zeros((scales.shape[1], _BINS))
    ends = np.max([bins, -bins], axis=1, where=known, initial=-_BINS)
    bins[~known], at, (high, minus_low) = -1, np.arange(_BINS), world.max(ends)[:, :, None]
    if (wide := high + minus_low >= _width(_ODD_RATIO / 2)).any():
        cells = (bins + _BINS * np.arange(scales.shape[1]))[known]
        own = np.bincount(cells, minlength=counts.size).reshape(counts.shape)
        sent = wide & (-minus_low <= at) & (at <= high)
        counts[sent] = world.sum(own[sent])
    return bins, counts


def _sides(bins: Ints, counts: Floats, ratio: float, gap: float) -> Ints:
    """+1 or -1 for a scale `ratio` above or below the median, beyond an empty `gap`; else 0.

    The gap spares the tail of a skewed variable, such as population. Most devices must be ordinary.
    """
    sides = np.zeros(bins.shape, dtype=np.int64)
    median = (2 * counts.cumsum(axis=1) < counts.sum(axis=1, keepdims=True)).sum(axis=1)
    far = (counts > 0) & (np.abs(np.arange(_BINS) - median[:, None]) >= _width(ratio))
    for j in np.flatnonzero(far.any(axis=1)):
        at = np.flatnonzero(counts[j])
        group = np.cumsum(np.diff(at, prepend=at[0]) >= _width(gap))
        ordinary = group == group[at == median[j]]
        if 2 * counts[j, at[ordinary]].sum() > counts[j].sum():
            odd, side = at[~ordinary & far[j, at]], np.zeros(_BINS + 1, np.int64)
            side[odd] = np.sign(odd - median[j])
            sides[:, j] = side[bins[:, j]]
    return sides


def _width(ratio: float) -> float:
    return float(_BINS_PER_OCTAVE * np.log2(ratio))
