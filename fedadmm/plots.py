"""The report's figures, on a matplotlib axis of your own.

Each function takes a fitted estimator or the path of a run folder, draws on `ax` (by default in a
new pyplot figure) and returns the axis.
"""

from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes

from fedadmm.report import comparison as _comparison
from fedadmm.report import figures
from fedadmm.report import network as _network
from fedadmm.report.findings import Findings
from fedadmm.report.style import styled

__all__ = [
    "attendance",
    "coefficients",
    "comparison",
    "convergence",
    "edge_tests",
    "effects",
    "network",
    "path",
    "validation",
]


def network(run: Any, ax: Axes | None = None) -> Axes:
    """The graph coloured by cluster, with its fused and dropped edges."""
    return _drawn(_network.network, run, ax)


def coefficients(run: Any, ax: Axes | None = None) -> Axes:
    """A cell per device and coefficient: its departure from the mean over all devices."""
    return _drawn(figures.coefficients, run, ax)


def effects(run: Any, ax: Axes | None = None) -> Axes:
    """Each cluster's slopes, per standard deviation of the predictor."""
    return _drawn(figures.effects, run, ax)


def edge_tests(run: Any, ax: Axes | None = None) -> Axes:
    """The edges' p-values in ascending order, marked as dropped or kept."""
    return _drawn(figures.edge_tests, run, ax)


def validation(run: Any, ax: Axes | None = None) -> Axes:
    """The held-out loss by λ, or for FedKNN by the number of neighbours."""
    return _drawn(figures.validation, run, ax)


def path(run: Any, ax: Axes | None = None) -> Axes:
    """Each device's path along λ or, for a run too large to keep those, the number of clusters."""
    return _drawn(figures.path, run, ax)


def comparison(run: Any, ax: Axes | None = None) -> Axes:
    """For a comparison: how far each method's held-out loss is above the best's."""
    return _drawn(_comparison.comparison, run, ax)


def convergence(run: Any, ax: Axes | None = None) -> Axes:
    """The residuals by round, or for a method without them, the objective."""
    return _drawn(figures.convergence, run, ax)


def attendance(run: Any, ax: Axes | None = None) -> Axes:
    """Who was absent when."""
    return _drawn(figures.attendance, run, ax)


def _drawn(plot: Callable[[Axes, Findings], None], run: Any, ax: Axes | None) -> Axes:
    found = Findings.of(run)
    with styled():
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.figure(figsize=(8, 4.8), layout="constrained").add_subplot()
        plot(ax, found)
    return ax
