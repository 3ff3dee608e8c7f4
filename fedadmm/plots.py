"""The report's figures, on a matplotlib axis of your own.

Each function takes a fitted estimator or the path of a run folder, draws on `ax` (by default in a
new pyplot figure) and returns the axis.
"""

from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes

from fedadmm.report import figures, maps
from fedadmm.report.findings import Findings
from fedadmm.report.style import styled


def _public(plot: Callable[..., None]) -> Callable[..., Axes]:
    """A figure of the report, under its own name and docstring."""

    def draw(run: Any, ax: Axes | None = None, **choices: str) -> Axes:
        found = Findings.of(run)
        with styled():
            if ax is None:
                from matplotlib import pyplot

                ax = pyplot.figure(figsize=(8, 4.8), layout="constrained").add_subplot()
            plot(ax, found, **choices)
        return ax

    draw.__name__ = draw.__qualname__ = plot.__name__
    draw.__doc__ = plot.__doc__
    return draw


network = _public(maps.network)
comparison = _public(figures.comparison)
coefficients = _public(figures.coefficients)
effects = _public(figures.effects)
edge_tests = _public(figures.edge_tests)
validation = _public(figures.validation)
path = _public(figures.path)
convergence = _public(figures.convergence)
attendance = _public(figures.attendance)
trace = _public(figures.trace)
forest = _public(figures.forest)
caterpillar = _public(figures.caterpillar)
funnel = _public(figures.funnel)
level_map = _public(maps.level_map)
exceedance_map = _public(maps.exceedance_map)
coefficient_map = _public(maps.coefficient_map)
uncertainty_map = _public(maps.uncertainty_map)
