"""Rows of one device that depend on each other: within subjects, or along time or the file.

Rows k apart in one run have the correlation share·decay^k. Within a subject the decay is 1. One
such model serves all devices. It need not be right, since the sandwich in moments.py makes up for
what it misses (Liang and Zeger, Longitudinal data analysis using generalized linear models, 1986).
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.model.rows import Rows
from fedadmm.posterior import constants

Kind = Literal["subject", "period", "order"]


class Dependence(NamedTuple):
    """Within a `subject`, along the `period`, or along the `order` of the file."""

    kind: Kind
    share: float
    decay: float

    def drifts(self, rows: float) -> bool:
        """Whether noise that nobody has declared outlasts a series of so many rows."""
        worth = rows * (1 - self.decay) / (1 + self.decay)
        return self.kind == "order" and worth < constants.OUTLASTING


def candidates(kind: Kind) -> list[Dependence]:
    if kind == "subject":
        return [Dependence(kind, share, 1.0) for share in constants.CORRELATIONS]
    return [Dependence(kind, *pair) for pair in product(constants.SHARES, constants.CORRELATIONS)]


def most_likely(kind: Kind, profiles: Floats) -> Dependence:
    """From the log-likelihoods of the `candidates`, for the column that shows most dependence."""
    profile = profiles[:, profiles.max(axis=0).round(6).argmax()]
    rows = profile.reshape(-1, len(constants.CORRELATIONS))
    correlations, peaks = np.array([_peak(constants.CORRELATIONS, row) for row in rows]).T
    if kind == "subject":
        return Dependence(kind, round(float(correlations[0]), 4), 1.0)
    share = _peak(constants.SHARES, peaks)[0]
    decay = float(np.interp(share, constants.SHARES, correlations))
    return Dependence(kind, round(share, 4), round(decay, 4))


def _peak(grid: tuple[float, ...], values: Floats) -> tuple[float, float]:
    """The place and the height of the peak of a parabola through the best values."""
    best = int(values.round(6).argmax())
    near = slice(first := min(max(best - 1, 0), len(grid) - 3), first + 3)
    parabola = np.polyfit(grid[near], values[near], 2)
    place = -parabola[1] / parabola[0] / 2 if parabola[0] < -1e-6 else grid[best]
    place = float(np.clip(place, grid[0], grid[-1]))
    return place, float(np.polyval(parabola, place))


@dataclass(frozen=True, eq=False)
class Series:
    """The rows in runs that depend on each other. Arrays of rows have two axes and this `order`."""

    dependence: Dependence
    order: Ints
    first: Flags
    """Whether the row begins a run."""
    blocks: Ints
    """Within its device, the row's block. Blocks are all but independent."""
    in_time: bool
    """Whether blocks are pieces of one series, and not whole subjects."""

    @classmethod
    def of(cls, rows: Rows, dependence: Dependence) -> "Series":
        grouped = rows.subject is None and dependence.kind == "subject"
        subject = rows.group if grouped else rows.subject
        if subject is not None:  # as they first appear, so that their names play no part
            codes = np.unique(subject, return_inverse=True)[1] * rows.count + rows.device
            _, begins, which = np.unique(codes, return_index=True, return_inverse=True)
            subject = begins[which]
        keys = [key for key in (rows.period, subject, rows.device) if key is not None]
        order, first = np.lexsort(keys), np.diff(rows.device, prepend=-1) > 0
        units, most = np.ones(len(order), bool), constants.BLOCKS_IN_TIME
        if subject is not None:
            first[1:] |= np.diff(subject[order]) != 0
            units, most = first, constants.BLOCKS_OF_SUBJECTS
        number = np.cumsum(units)
        number -= number[rows.starts[rows.device]]
        count = rows.sums(units).astype(np.int64)[rows.device]
        blocks = np.minimum(most, count) * number // count
        return cls(dependence, order, first, blocks, subject is None)

    @cached_property
    def kalman(self) -> tuple[Floats, Floats]:
        """For each row, the variance of what the rows before it cannot predict, and its gain."""
        _, share, decay = self.dependence
        places = np.arange(len(self.first))
        places -= np.maximum.accumulate(places * self.first)
        states = [share]
        for _ in range(places.max(initial=0)):
            known = states[-1] ** 2 / (states[-1] + 1 - share)
            states.append(decay**2 * (states[-1] - known) + share * (1 - decay**2))
            if abs(states[-1] - states[-2]) < 1e-12:
                break
        state = np.array(states)[np.minimum(places, len(states) - 1), None]
        return state + 1 - share, state / (state + 1 - share)

    def whitened(self, values: Floats) -> Floats:
        """L⁻¹·values, where L·Lᵀ is the rows' correlation matrix."""
        variances, gains = self.kalman
        carried = self.dependence.decay * ~self.first[:, None]
        news, kept = (carried * np.roll(part, 1, axis=0) for part in (gains * values, 1 - gains))
        return np.asarray((values - _recursion(news, kept)) / np.sqrt(variances))

    def instruments(self, values: Floats) -> Floats:
        """Lᵀ·values: its products with whitened residuals are those of `values` with plain ones."""
        variances, gains = self.kalman
        carried = np.where(np.roll(self.first, -1), 0.0, self.dependence.decay)[:, None]
        later = _recursion(values[::-1], carried[::-1])[::-1] - values
        return np.asarray(np.sqrt(variances) * (values + gains * later))


def _recursion(values: Floats, factors: Floats) -> Floats:
    """x_t = values_t + factors_t·x_(t−1), by doubling."""
    sums, factors, lag = values.copy(), factors.copy(), 1
    while factors[lag:].max(initial=0) > 1e-12:
        sums[lag:] += factors[lag:] * sums[:-lag]
        factors[lag:] *= factors[:-lag]
        lag *= 2
    return sums


def steps(rows: Rows) -> Floats:
    """Per device, the steps between its rows that go up, go down, repeat the last, and all.

    The last axis has the target, the event and the predictors.
    """
    event = np.zeros(len(rows.y)) if rows.event is None else rows.event
    values = np.column_stack([rows.y, event, rows.x])
    follows = (np.diff(rows.device, prepend=-1) == 0)[:, None]
    moves = follows * (values - np.roll(values, 1, axis=0))
    repeated = np.abs(moves - np.roll(moves, 1, axis=0)) < 1e-6 * np.abs(moves)
    kinds = moves > 0, moves < 0, repeated, follows | repeated
    return np.stack([rows.sums(kind) for kind in kinds])


def is_sorted(counts: Floats, by_predictor: bool = True) -> Flags:
    """Whether these `steps` show an order by value, which makes residuals alike without cause."""
    up, down, repeated, every = counts
    against, moving, some = np.minimum(up, down), up + down, constants.SPARSE_STEPS * every
    clock = ((against == 0) & (repeated > some))[..., 2:].any(axis=-1)
    rising = ((against == 0) & (moving > some))[..., 2:].any(axis=-1)
    by_target = (against < constants.SORTED * moving)[..., :2].any(axis=-1)
    return np.asarray((by_target | (rising & by_predictor)) & ~clock)
