"""Minus Efron's log partial likelihood of each device's rows, over their number.

A device's rows are sorted from the latest time to the earliest, so that a risk set is a prefix.
The l-th of d events at one time leaves l/d of each of them out of its risk set, and counts with
their mean weight. A censored row may have a negative weight, which undoes a later row's.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.kernels import backend
from fedadmm.kernels.risk import BLAS_WINS, Sample

_SPAN = 256.0  # η is taken relative to the multiple of this that is nearest a risk set's largest


class RiskSets(NamedTuple):
    """Some of one device's risk sets, one for each of its `events`."""

    level: float
    eta: Floats
    """Per row, less the `level`."""
    hazard: Floats
    """Per row, its weight times e^eta."""
    events: Ints
    first: Ints
    last: Ints
    """The first and last of the rows at the event's time."""
    left_out: Floats
    weight: Floats

    @classmethod
    def of(cls, data: Sample, event: Floats, rows: slice, theta: Floats) -> Iterator["RiskSets"]:
        """All of them, by level, so that no sum overflows or vanishes. One level is usual."""
        eta = data.x[rows] @ theta + (0.0 if data.offset is None else data.offset[rows])
        weight, order, events = data.weights(rows), -data.y[rows], np.flatnonzero(event[rows])
        first, end = (np.searchsorted(order, order[events], side) for side in ("left", "right"))
        _, opening, tie, ties = np.unique(first, True, True, True)
        left_out = (np.arange(len(events)) - opening[tie]) / ties[tie]
        each = events, first, end - 1, left_out, (np.bincount(tie, weight[events]) / ties)[tie]
        levels = _SPAN * np.rint(np.maximum.accumulate(eta)[end - 1] / _SPAN)
        for level in np.unique(levels):
            hazard = weight * np.exp(np.minimum(eta - level, _SPAN))
            yield cls(level, eta - level, hazard, *(one[levels == level] for one in each))

    def sums(self, values: Floats) -> Floats:
        """Each risk set's sum of the hazard times per-row `values`, which are (n, k)."""
        terms = self.hazard[:, None] * values
        tied = np.zeros_like(terms)
        np.add.at(tied, self.first, terms[self.events])
        return np.cumsum(terms, axis=0)[self.last] - self.left_out[:, None] * tied[self.first]

    def totals(self) -> Floats:
        return self.sums(np.ones((len(self.eta), 1)))[:, 0]

    def expected(self) -> Floats:
        """Each row's weighted cumulative hazard."""
        jumps, n = self.weight / self.totals(), len(self.eta)
        cumulative = np.cumsum(np.bincount(self.last, jumps, n)[::-1], dtype=np.float64)[::-1]
        cumulative[self.events] -= np.bincount(self.first, jumps * self.left_out, n)[self.first]
        return self.hazard * cumulative


def gradients(data: Sample, event: Floats, devices: Ints, theta: Floats) -> tuple[Floats, Floats]:
    """M_u(θ) and ∇M_u(θ) for each u of `devices`, at the matching row of `theta`."""
    values, out = np.zeros(len(theta)), np.zeros(theta.shape)
    if backend.core:
        at = len(devices), devices, np.ascontiguousarray(theta)
        backend.core.partial_likelihoods(data.fields(), event, *at, values, out, None)
        return values, out
    for k, rows in data.filled(devices):
        x = data.x[rows]
        for sets in RiskSets.of(data, event, rows, theta[k]):
            own, weight = sets.events, data.weights(rows)[sets.events]
            values[k] += (sets.weight @ np.log(sets.totals()) - weight @ sets.eta[own]) / len(x)
            out[k] += (sets.expected() @ x - weight @ x[own]) / len(x)
    return values, out


def hessians(data: Sample, event: Floats, devices: Ints, theta: Floats) -> Floats:
    """The sum over risk sets of the covariance of x within them, over n_u."""
    count, p = theta.shape
    out = np.zeros((count, p, p))
    if backend.core and p < BLAS_WINS:
        theta, unused = np.ascontiguousarray(theta), (np.zeros(count), np.zeros((count, p)))
        backend.core.partial_likelihoods(data.fields(), event, count, devices, theta, *unused, out)
        return out
    for k, rows in data.filled(devices):
        x = data.x[rows]
        for sets in RiskSets.of(data, event, rows, theta[k]):
            means = sets.sums(x) * (np.sqrt(sets.weight) / sets.totals())[:, None]
            out[k] += ((x.T * sets.expected()) @ x - means.T @ means) / len(x)
    return out
