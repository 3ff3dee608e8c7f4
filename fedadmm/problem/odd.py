"""Devices with a wild cell, or with a column on a wholly other scale, as when in other units.

Either is a gap on the logarithmic scale that the column's own skew does not explain. Ranks share
only moments, and histograms with two bins to a doubling. Everything here is collective.
"""

import math
from dataclasses import replace

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints, group_medians
from fedadmm.errors import InputError, Notes, some
from fedadmm.model.base import Model
from fedadmm.model.rows import Rows
from fedadmm.model.sparse import ranges
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.problem.task import Task

_ODD_RATIO, _ODD_GAP = 32.0, 8.0  # from the median device, and from the nearest ordinary one
_ODD_SPREADS = 6  # that gap, in standard deviations of the ordinary devices' log scales
_WILD_GAP = 8.0  # from the nearest ordinary cell
_BY_CHANCE = 10  # a Cauchy tail leaves a gap of g in one of g columns; so many get a closer look
_WILD_TAILS = 6.5  # that gap, in tail indices: a Pareto tail leaves it once in 700 samples
_TAIL, _PRIOR_CELLS = 30, 2  # the most cells for the index; the weight of Cauchy's index, 1
_HOPELESS = 1e150  # its square overflows
_ROUNDING_GAP = 1e6  # beyond it, any number of cells are wild
_FEWEST_VALUES = 3
_BINS, _BINS_PER_OCTAVE = 320, 2
_LEAST = 2 ** (-_BINS / 2 / _BINS_PER_OCTAVE)  # of the first bin


def odd_devices(task: Task) -> Flags:
    """Per own device, whether to fit it apart. One that would round the rest away is refused."""
    rows, graph = task.rows, task.graph
    odd = np.isin(task.federation.devices, [graph.index[name] for name in task.scaling.odd])
    if task.scaling.odd:
        cells, usual = np.column_stack([rows.y * task.model.quadratic, rows.x]), ~odd[rows.device]
        squares = task.world.sum(np.square(cells[usual]).sum(0))
        sizes = np.sqrt(squares / task.world.sum(usual.sum()))
        beyond = (np.abs(cells) > _ROUNDING_GAP * sizes)[:, sizes > 0].any(axis=1)
        if names := task.names_where(rows.sums(beyond * 1.0) > 0):
            raise InputError(
                f"Device {some(names)} has values over a million times those of the others. "
                "Correct them or their units; or name them in --missing, and add --drop-missing."
            )
    return odd


def find_odd(federation: Federation, model: Model, notes: Notes) -> Flags:
    """(all devices, 1 + predictors), with the response first. It warns of them."""
    world, rows = federation.world, federation.rows
    y = rows.y * (model.free_dispersion or model.counts)
    low, high = np.concatenate([ranges(rows.starts, y[:, None]), ranges(rows.starts, rows.x)], 2)
    largest, odd = np.maximum(high, -low), np.zeros(low.shape, bool)
    for j in np.flatnonzero(world.max((largest[:, 1:] > _HOPELESS).any(axis=0)))[:1]:
        name = federation.features[j]
        raise InputError(f"Column {name!r} is too large to square. Give it in larger units.")
    bins = _bins(np.stack([largest, high / 2 - low / 2], axis=1))
    total, count = world.sum([bins.sum(axis=0, where=bins >= 0), (bins >= 0).sum(axis=0)])
    among = max(_WILD_GAP, len(federation.features) / _BY_CHANCE)
    widths = np.where(np.arange(low.shape[1]), _width(among), _width(_WILD_GAP))
    stands_out = np.abs(bins - total / np.maximum(count, 1)) > widths / 2
    spanless = count[1] < count[0] / 2  # as with one row a device
    for j in np.flatnonzero(spanless | (world.max((stands_out & (bins >= 0)).any((0, 1))) > 0)):
        values = np.ascontiguousarray(rows.x[:, j - 1]) if j else y
        centre, reach, gap = _ordinary_range(world, values)
        wild = rows.sums((np.abs(values - centre) > reach) * 1.0)
        own_level = (2 * wild > rows.sizes) & (rows.sizes >= _FEWEST_VALUES)
        odd[:, j] = (wild > 0) & (~own_level | (gap >= _ROUNDING_GAP))
        if j or model.free_dispersion:  # large counts are no matter of units
            odd[:, j] |= _in_other_units(world, rows, values, largest[:, j])
    odd &= 2 * world.sum(odd.sum(axis=0)) <= world.sum(np.count_nonzero(rows.sizes))
    if not world.max(odd.any()):
        return np.zeros((federation.graph.size, odd.shape[1]), bool)
    odd = federation.allgather(odd)
    labels = np.array(["the target", *map(repr, federation.features)])
    devices = np.flatnonzero(odd.any(axis=1))
    names = federation.graph.named(devices)
    places = [f"{name} ({some(labels[odd[u]], 3)})" for name, u in zip(names, devices, strict=True)]
    who = "Device {} has" if len(places) == 1 else "Devices {} have"
    notes.warn(
        f"{who.format(some(places))} values on a wholly other scale than the rest. Check the "
        "units, and look for a slip or a code for a missing value (--missing). The default fit "
        "keeps such a device apart; in any other it can distort every device's."
    )
    return odd


def without_spikes(task: Task) -> Task:
    """Move in the responses that would round all others away, for a loss that is linear far out.

    Its minimiser depends on the side of the fit on which they lie, and not on how far.
    """
    rows = task.rows
    centre, reach, _ = _ordinary_range(task.world, rows.y)
    y = np.clip(rows.y, centre - _ROUNDING_GAP * reach, centre + _ROUNDING_GAP * reach)
    if names := task.names_where(2 * rows.sums((y != rows.y) * 1.0) > rows.sizes):
        raise InputError(
            f"Most responses of {some(names)} are over {_ROUNDING_GAP:g} times the others. If "
            "they stand for missing values, name them in --missing and add --drop-missing."
        )
    return task.with_rows(replace(rows, y=y))


def _ordinary_range(world: World, values: Floats) -> tuple[float, float, float]:
    """A centre, the distance from it beyond which cells are wild, and the ratio that parts them.

    The centre is 0 unless the values keep away from that. The tail index is that of Hill (1975),
    "A simple general approach to inference about the tail of a distribution".
    """
    mean = spread = 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        for again in (False, True):  # the second time without what is far out
            near = values[np.abs(values - mean) <= 2 * spread] if again else values
            total, squares, count = world.sum(np.array([near.sum(), near @ near, len(near)]))
            mean = total / max(count, 1)
            spread = np.sqrt(max(squares / max(count, 1) - mean**2, (1e-7 * mean) ** 2))
    centre = float(mean) if abs(mean) > 2 * spread else 0.0
    distances = np.abs(values - centre)
    distances[1:][values[1:] == values[:-1]] = 0  # a run counts once
    bins = _bins(distances[distances > 1e-7 * abs(centre)])
    counts = world.sum(np.bincount(bins, minlength=_BINS))
    at = counts.nonzero()[0]
    below, gaps = counts[at].cumsum(), at[1:] - at[:-1]
    for i in np.flatnonzero(gaps >= _width(_WILD_GAP)):
        inner = np.repeat(at[: i + 1], np.minimum(counts[at[: i + 1]], _TAIL + 1).astype(int))
        tail = inner[-1 - np.clip(int(below[i]) // 8, _TAIL // 5, _TAIL) :]
        index = ((tail - tail[0]).sum() + _PRIOR_CELLS * _width(np.e)) / (len(tail) + _PRIOR_CELLS)
        above, ratio = below[-1] - below[i], 2 ** (gaps[i] / _BINS_PER_OCTAVE)
        few = above <= max(_FEWEST_VALUES, below[i] / 100) and gaps[i] >= _WILD_TAILS * index
        if above < below[i] and (few or ratio >= _ROUNDING_GAP):
            return centre, 2 ** ((at[i] + 1 - _BINS / 2) / _BINS_PER_OCTAVE), ratio
    return centre, np.inf, 1.0


def _in_other_units(world: World, rows: Rows, values: Floats, largest: Floats) -> Flags:
    """A change of units moves the largest value, the typical one and the spread.

    An outlier, a device's own level or a narrow range moves only some of them. Zeros say nothing
    about units and are left out, so that rare indicators and counts look alike everywhere.
    """
    apart = _sides(world, largest, _ODD_RATIO / 2, _ODD_GAP / 2, _ODD_SPREADS)
    for scales in _size_and_spread(rows, values).T if world.max(apart.any()) else ():
        apart += _sides(world, scales, _ODD_RATIO, _ODD_GAP, 0)
    return np.asarray(np.abs(apart) == 3)


def _size_and_spread(rows: Rows, values: Floats) -> Floats:
    """(own devices, 2): the median distances from 0 and from the device's own median."""
    centre = _medians(rows.device, values, rows.count)
    distances = np.abs(values), np.abs(values - centre[rows.device])
    return np.column_stack([_medians(rows.device[d > 0], d[d > 0], rows.count) for d in distances])


def _medians(device: Ints, values: Floats, count: int) -> Floats:
    """Each device's middle value, or 0 if it has too few."""
    enough = np.bincount(device, minlength=count) >= _FEWEST_VALUES
    return np.where(enough, group_medians(device, values, count), 0.0)


def _bins(scales: Floats) -> Ints:
    """Each scale's bin, or -1 for 0."""
    bins = np.minimum(_BINS_PER_OCTAVE * np.log2(np.maximum(scales, _LEAST)) + _BINS / 2, _BINS - 1)
    return np.where(scales > 0, bins.astype(np.int64), -1)


def _sides(world: World, scales: Floats, ratio: float, gap: float, spreads: float) -> Ints:
    """+1 or -1 for a scale `ratio` above or below the median, beyond an empty `gap`; else 0.

    The gap is also so many `spreads` of the others, which spares the tail of a skewed variable such
    as population. Most devices must be ordinary.
    """
    bins = _bins(scales)
    counts = world.sum(np.bincount(bins[bins >= 0], minlength=_BINS)).astype(int)
    at = counts.nonzero()[0]
    if not (at[1:] - at[:-1] >= _width(gap)).any():
        return np.zeros_like(bins)
    ordered = np.repeat(np.arange(_BINS), counts)
    median = ordered[(len(ordered) - 1) // 2]
    group = np.cumsum(np.diff(ordered, prepend=ordered[0]) >= _width(gap))
    ordinary = ordered[group == group[(len(ordered) - 1) // 2]]
    beyond = np.maximum(bins - ordinary[-1], ordinary[0] - bins)
    spread = max(ordinary.std(), 1.5 * np.median(np.abs(ordered - median)))
    far = (np.abs(bins - median) >= _width(ratio)) & (beyond > spreads * spread)
    far &= (bins >= 0) & (2 * len(ordinary) > len(ordered))
    return np.where(far, np.sign(bins - median), 0)


def _width(ratio: float) -> float:
    return _BINS_PER_OCTAVE * math.log2(ratio)
