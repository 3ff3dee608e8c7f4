"""Cox's proportional hazards model, with a baseline hazard of each device's own."""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.kernels import cox as kernel
from fedadmm.kernels.risk import Sample
from fedadmm.kernels.sparse import group_sums
from fedadmm.model.base import Measure, Model
from fedadmm.model.risk import STRIDE, RegressionRisks
from fedadmm.model.rows import Rows

TIED = 1.5e-8
"""Times that differ by less than this share differ by rounding: half of a float's digits."""
_UNDONE = 1 - 1e-11  # what is left of a row before its entry outweighs the rounding of any risk set


class Cox(Model):
    """Minus Efron's log partial likelihood of a device's rows, over their number."""

    regression = censored = likelihood = True
    free_dispersion = False
    ratio_name = "hazard ratio"
    measure = Measure("partial log-loss")

    def predictions(self, eta: Floats) -> Floats:
        """The hazard, relative to that of the same device's baseline."""
        return np.exp(eta)


class CoxRisks(RegressionRisks):
    """x is centred on each device, and the kernel is given the rows' `timeline`.

    Centring changes no risk. It keeps the Hessians accurate, and exactly 0 for a constant column.
    """

    def __init__(self, rows: Rows, model: Model, intercept: bool = False) -> None:
        assert rows.event is not None
        first = rows.x[rows.starts[rows.device]]
        x = rows.x - first
        shift = (rows.sums(x) / np.maximum(rows.sizes, 1)[:, None])[rows.device]
        super().__init__(replace(rows, x=x - shift), model)
        self.rows_as_given, self._event = rows, rows.event
        self._centre = rows.sums(first + shift) / np.maximum(rows.sizes, 1)[:, None]
        line, self._source = timeline(replace(self.rows, weight=self.weight), _UNDONE)
        assert line.event is not None
        self._line, self._copies = line, 1 + (rows.entry is not None)
        self._sample = Sample(line.starts, line.x, line.y, line.offset, line.weight, model)
        self._data = self._sample, line.event

    def evaluate(self, theta: Floats, devices: Ints | None = None) -> tuple[Floats, Floats]:
        values, gradients = kernel.gradients(*self._data, self._chosen(devices), theta)
        return self._copies * values, self._copies * gradients

    def hessians(self, theta: Floats, devices: Ints | None = None) -> Floats:
        return self._copies * kernel.hessians(*self._data, self._chosen(devices), theta)

    def residuals(self, theta: Floats) -> Floats:
        return self._residuals(theta)[:, :1]

    def residual_variances(self, theta: Floats) -> Floats:
        """The chance of an event, as if hazards and censoring were constant in time."""
        hazard, share = self._hazards(theta), self.means(self._event)[self.rows.device]
        chance = hazard / (share * hazard + (1 - share) * self.means(hazard)[self.rows.device])
        return np.asarray(share * chance / self.means(chance)[self.rows.device])

    def row_scores(self, theta: Floats) -> Floats:
        return self._residuals(theta)[:, 1:].copy()

    def _hazards(self, theta: Floats) -> Floats:
        eta = self.predictors(theta)
        return np.exp(np.clip(eta - self.means(eta)[self.rows.device], -15, 15))

    def _residuals(self, theta: Floats) -> Floats:
        """Minus the martingale residuals and the score residuals, with Breslow's rule for ties."""
        rows, (sample, event) = self._line, self._data
        weight = sample.weights(slice(None))
        hazard = (np.sign(weight) * self._hazards(theta)[self._source])[:, None]
        ties = _ranks(rows.device, -rows.y)
        first, end = np.searchsorted(ties, ties), np.searchsorted(ties, ties, "right")
        design = np.abs(weight)[:, None] * np.column_stack([np.ones(len(event)), rows.x])
        at_risk = _spans(hazard * design, rows.starts[rows.device], end)
        at_risk[:, 0] = np.maximum(at_risk[:, 0], weight * hazard[:, 0])
        means = at_risk / at_risk[:, :1]
        jumps = (weight * event / at_risk[:, 0])[:, None] * means
        exposed = _spans(jumps, first, rows.starts[rows.device + 1])
        martingale = hazard * exposed[:, :1] - event[:, None]
        scores = martingale * rows.x - hazard * exposed[:, 1:] + event[:, None] * means[:, 1:]
        return group_sums(len(self._event), self._source, np.hstack([martingale, scores]))

    def strides(self, steps: Floats) -> Floats:
        eventful = self.rows.sums(self._event) > 0
        return eventful * self.rows.sums(np.abs(self.changes(steps)) > STRIDE / 2)

    def score_terms(self, theta: Floats) -> Floats:
        return concordance_terms(self.rows, self.predictors(theta))

    def row_bounds(self, theta: Floats) -> Floats:
        """A row's curvature is below its cumulative hazard, which is 1 in the mean at an event."""
        bounds, (sample, event) = self._event.copy(), self._data
        for u, own in sample.filled(self._everyone):
            for sets in kernel.RiskSets.of(sample, event, own, theta[u]):
                expected = sets.expected() / np.abs(sample.weights(own))
                np.add.at(bounds, self._source[own], 1.5 * expected)
        return bounds

    def batch_curvature(
        self, bounds: Floats, batch: int, inverses: Floats | None, whole: Floats | float
    ) -> Floats:
        """Every gradient takes all rows."""
        return np.full(self.count, whole)

    def baseline_hazard(self, u: int, theta: Floats, x: Floats) -> tuple[Floats, Floats]:
        """Device u's event times and its last time, with Efron's cumulative hazard at `x`."""
        own, (sample, event) = self._line.of(u), self._data
        times, shift = sample.y[own], (self._centre[u] - x) @ theta
        distinct = np.union1d(times[event[own] > 0], times[:1])
        jumps = np.zeros(len(distinct))
        for sets in kernel.RiskSets.of(sample, event, own, theta):
            sizes = sets.weight / sets.totals() * np.exp(-sets.level - shift)
            np.add.at(jumps, np.searchsorted(distinct, times[sets.events]), sizes)
        return distinct, np.cumsum(jumps)


def timeline(rows: Rows, undone: float = 1.0) -> tuple[Rows, Ints]:
    """Each device's rows from the latest time to the earliest, and where each came from.

    A run of times that differ by rounding takes its least. A row that enters late has a second
    copy, censored at its entry and of negative weight, which takes it out of earlier risk sets.
    """
    source, times, event, weight = np.arange(len(rows.y)), rows.y, rows.event, rows.weight
    assert event is not None
    if rows.entry is not None:
        source, times, event = np.tile(source, 2), np.r_[times, rows.entry], np.r_[event, 0 * event]
        weight = np.ones(len(rows.y)) if weight is None else weight
        weight = np.r_[weight, -undone * weight]
    order = np.lexsort((-times, rows.device[source]))
    source, times = source[order], times[order]
    device, last = rows.device[source], np.ones(len(times), bool)
    last[:-1] = (np.diff(device) > 0) | (-np.diff(times) > TIED * np.abs(times[:-1]))
    line = Rows.grouped(
        device,
        rows.count,
        x=rows.x[source],
        y=times[last][np.cumsum(last) - last],
        offset=None if rows.offset is None else rows.offset[source],
        weight=None if weight is None else weight[order],
        event=event[order],
    )
    return line, source


def concordance_terms(rows: Rows, hazard: Floats) -> Floats:
    """Harrell's concordant and comparable pairs, within devices. Equal hazards count as a half.

    A pair is comparable if one row's event came while the other was at risk, and stayed free of it.
    It weighs the product of its rows' weights.
    """
    rows, source = timeline(rows)
    assert rows.event is not None
    hazard = hazard[source]
    weight = np.ones(len(hazard)) if rows.weight is None else rows.weight
    when = _ranks(rows.device, rows.y, 1 - rows.event)
    level = _ranks(np.zeros_like(rows.device), hazard)
    terms = np.zeros(2)
    # As in a merge sort, each pair is counted at the highest bit in which its `when` differ.
    for bit in range(int(when.max(initial=0)).bit_length()):
        later = (when >> bit) % 2 == 1
        key = _ranks(rows.device, when >> (bit + 1)) * len(hazard)
        order = np.argsort((key + level)[later])
        keys, below = (key + level)[later][order], np.append(0, np.cumsum(weight[later][order]))
        early = ~later & (rows.event > 0)
        edges = key[early] + np.outer([0, 1, 1, 0], level[early]) + [[0], [0], [1], [len(hazard)]]
        none, lower, equal, every = below[np.searchsorted(keys, edges)]
        terms += np.array([(lower + equal) / 2 - none, every - none]) @ weight[early]
    return terms


def _spans(values: Floats, starts: Ints, ends: Ints) -> Floats:
    """The sums of the rows ``values[start:end]``."""
    running = np.cumsum(np.vstack([np.zeros((1, values.shape[1])), values]), axis=0)
    return np.asarray(running[ends] - running[starts])


def _ranks(device: Ints, *keys: Floats | Ints) -> Ints:
    """Number the distinct combinations from 0, in order."""
    table = np.array([device, *keys])
    order = np.lexsort(table[::-1])
    ranks = np.zeros(len(device), np.int64)
    ranks[order[1:]] = np.cumsum((table[:, order[1:]] != table[:, order[:-1]]).any(axis=0))
    return ranks
