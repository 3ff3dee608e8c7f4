"""Cox's proportional hazards model, with a baseline hazard of each device's own."""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints, inner
from fedadmm.kernels import cox as kernel
from fedadmm.kernels.risk import Sample
from fedadmm.model.base import Measure, Model
from fedadmm.model.risk import STRIDE, Risks, bare, grams
from fedadmm.model.rows import Rows


class Cox(Model):
    """Minus Efron's log partial likelihood of a device's rows, over their number."""

    regression = censored = likelihood = True
    free_dispersion = False
    ratio_name = "hazard ratio"
    measure = Measure("partial log-loss")

    def predictions(self, eta: Floats) -> Floats:
        """The hazard, relative to that of a row of the same device whose predictors are all 0."""
        return np.exp(eta)


class CoxRisks(Risks):
    """`rows` are sorted as the kernel needs them, and x is centred on each device.

    Centring changes no risk. It keeps the Hessians accurate, and exactly 0 for a constant column.
    """

    def __init__(self, rows: Rows, model: Model) -> None:
        assert rows.event is not None
        given = rows
        self._order = order = np.lexsort((-rows.y, rows.device))
        self._event, rows = rows.event[order], rows.ordered(order)
        first = rows.x[rows.starts[rows.device]]
        x = rows.x - first
        shift = (rows.sums(x) / np.maximum(rows.sizes, 1)[:, None])[rows.device]
        super().__init__(replace(rows, x=x - shift), model, x.shape[1])
        self.rows_as_given = given
        self._centre = rows.sums(first + shift) / np.maximum(rows.sizes, 1)[:, None]
        self._sample = Sample(rows.starts, self.rows.x, rows.y, rows.offset, self.weight, model)

    def evaluate(self, theta: Floats, devices: Ints | None = None) -> tuple[Floats, Floats]:
        return kernel.gradients(self._sample, self._event, self._chosen(devices), theta)

    def hessians(self, theta: Floats, devices: Ints | None = None) -> Floats:
        return kernel.hessians(self._sample, self._event, self._chosen(devices), theta)

    def row_scores(self, theta: Floats) -> Floats:
        """Minus the score residuals, with Breslow's rule for ties."""
        rows, eta = self.rows, self._changes(theta)
        eta += 0.0 if rows.offset is None else rows.offset
        weight, scores = np.ones(len(eta)) if self.weight is None else self.weight, 0 * rows.x
        hazard = np.exp(np.clip(eta - self.means(eta)[rows.device], -15, 15))[:, None]
        ties = _ranks(rows.device, -rows.y)
        first, end = np.searchsorted(ties, ties), np.searchsorted(ties, ties, "right")
        design = np.column_stack([np.ones(len(eta)), rows.x])
        at_risk = _spans(weight[:, None] * hazard * design, rows.starts[rows.device], end)
        at_risk[:, 0] = np.maximum(at_risk[:, 0], weight * hazard[:, 0])
        means = at_risk / at_risk[:, :1]
        jumps = (weight * self._event / at_risk[:, 0])[:, None] * means
        exposed = _spans(jumps, first, rows.starts[rows.device + 1])
        expected = hazard * (rows.x * exposed[:, :1] - exposed[:, 1:])
        scores[self._order] = expected - self._event[:, None] * (rows.x - means[:, 1:])
        return scores

    def rotated(self, basis: Floats) -> "CoxRisks":
        return CoxRisks(replace(self.rows, x=self.rows.x @ basis), self.model)

    def may_run_off(self) -> bool:
        return True

    def restricted(self, columns: Flags) -> "CoxRisks":
        return CoxRisks(bare(self.rows, columns), self.model)

    def strides(self, steps: Floats) -> Floats:
        eventful = self.rows.sums(self._event) > 0
        return eventful * self.rows.sums(np.abs(self._changes(steps)) > STRIDE / 2)

    def step_lengths(self, steps: Floats) -> Floats:
        return np.sqrt(self.means(self._changes(steps) ** 2))

    def score_terms(self, theta: Floats) -> Floats:
        rows, eta = self.rows, self._changes(theta)
        eta += 0.0 if rows.offset is None else rows.offset
        return concordance_terms(rows, eta)

    def row_bounds(self, theta: Floats) -> Floats:
        """A row's curvature is below its cumulative hazard, which is 1 in the mean at an event."""
        bounds = self._event.copy()
        for u, own in self._sample.filled(self._everyone):
            for sets in kernel.RiskSets.of(self._sample, self._event, own, theta[u]):
                bounds[own] += 1.5 * sets.expected() / self._sample.weights(own)
        return bounds

    def bounding_hessians(self, bounds: Floats) -> Floats:
        return grams(self.rows, self._weighted(bounds))

    def batch_curvature(
        self, bounds: Floats, batch: int, inverses: Floats | None, whole: Floats | float
    ) -> Floats:
        """Every gradient takes all rows."""
        return np.full(self.count, whole)

    def baseline_hazard(self, u: int, theta: Floats) -> tuple[Floats, Floats]:
        """Device u's event times and its last time, with Efron's cumulative hazard at x = 0."""
        own = self.rows.of(u)
        times, shift = self.rows.y[own], self._centre[u] @ theta
        distinct = np.union1d(times[self._event[own] > 0], times[:1])
        jumps = np.zeros(len(distinct))
        for sets in kernel.RiskSets.of(self._sample, self._event, own, theta):
            sizes = sets.weight / sets.totals() * np.exp(-sets.level - shift)
            np.add.at(jumps, np.searchsorted(distinct, times[sets.events]), sizes)
        return distinct, np.cumsum(jumps)

    def _changes(self, steps: Floats) -> Floats:
        return inner(self.rows.x, steps[self.rows.device])


def concordance_terms(rows: Rows, hazard: Floats) -> Floats:
    """Harrell's concordant and comparable pairs, within devices. Equal hazards count as a half.

    A pair is comparable if one row's event came while the other was still known to be free of it.
    It weighs the product of its rows' weights.
    """
    assert rows.event is not None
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
