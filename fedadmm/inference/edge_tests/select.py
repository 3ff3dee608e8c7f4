"""Test every edge, fall back where the test is undefined, and keep the edges not rejected."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import Notes
from fedadmm.inference.edge_tests.corrected import CorrectedTest
from fedadmm.inference.edge_tests.held_out import HeldOutTest
from fedadmm.inference.edge_tests.local import LocalFits, Obstacle
from fedadmm.inference.edge_tests.outcome import EdgeSelection
from fedadmm.inference.edge_tests.pairs import EdgeTest, run_test
from fedadmm.inference.edge_tests.wald import HotellingTest, PublishedTest
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.options.tuning import DEFAULT_LEVEL
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task, once_per_task


def bonferroni(p_values: Floats, level: float) -> Flags:
    return p_values * len(p_values) < level


def holm(p_values: Floats, level: float) -> Flags:
    """Step down from the smallest p-value, and stop at the first above its threshold."""
    ordered = np.sort(p_values)
    passed = np.logical_and.accumulate(ordered * np.arange(len(ordered), 0, -1) < level)
    return np.asarray(p_values <= ordered[passed].max(initial=-1))


def benjamini_hochberg(p_values: Floats, level: float) -> Flags:
    """Reject up to the last p-value below its threshold."""
    ordered = np.sort(p_values)
    passed = ordered * len(ordered) < level * np.arange(1, len(ordered) + 1)
    return np.asarray(p_values <= ordered[passed].max(initial=-1))


CORRECTIONS = {"bonferroni": bonferroni, "holm": holm, "fdr": benjamini_hochberg}


class Evidence(NamedTuple):
    """Per edge of the graph."""

    statistic: Floats
    p_value: Floats
    obstacle: Ints


def select_edges(
    task: Task, objective: Objective, options: NetworkFusionOptions, notes: Notes
) -> EdgeSelection:
    """Compare the columns that `objective` fuses; its strengths play no part. Collective."""
    level = options.select_edges or DEFAULT_LEVEL
    options = replace(options, select_edges=level)
    fused, everything = objective.ties(task)[0], np.ones(len(task.graph.edges), dtype=bool)
    statistic, p_value, obstacle = _evidence(
        task, options.edge_test, fused, everything, options.seed
    )
    undefined = obstacle != Obstacle.NONE
    test = np.where(undefined, "none", options.edge_test).astype(object)
    if options.edge_fallback == "held-out" != options.edge_test:
        # Where one model explains both devices exactly as well as two, no test can part them.
        wanted = undefined & (obstacle != Obstacle.NOTHING_TO_COMPARE)
        second = _evidence(task, "held-out", fused, wanted, options.seed)
        statistic = np.where(undefined, second.statistic, statistic)
        p_value = np.where(undefined, second.p_value, p_value)
        test[np.isfinite(second.p_value)] = "held-out"
    dropped = CORRECTIONS[options.edge_correction](p_value, level)
    if options.edge_fallback == "drop":
        # A device without rows has nothing but its edges.
        dropped |= undefined & (obstacle != Obstacle.NO_ROWS)
    reasons = np.array([str(one) for one in Obstacle], dtype=object)[obstacle]
    selection = EdgeSelection(task.graph, options, ~dropped, statistic, p_value, test, reasons)
    selection.tell(notes)
    return selection


@once_per_task
def _evidence(task: Task, name: str, fused: Flags, wanted: Flags, seed: int) -> Evidence:
    """Run the named test on those of the `wanted` edges where it is defined."""
    statistic, p_value = np.full((2, len(wanted)), np.nan)
    obstacle = np.zeros(len(wanted), np.int64)
    if fused.any() and wanted.any():
        # The tests take every row for one independent observation.
        test = _test(task.with_rows(replace(task.rows, weight=None, group=None)), name, fused, seed)
        obstacle = task.federation.allgather(test.obstacles)[task.graph.edges].max(axis=1)
        numbers = np.flatnonzero(wanted & (obstacle == Obstacle.NONE))
        statistic[numbers], p_value[numbers] = run_test(task, test, numbers)
    obstacle[np.isnan(p_value) & (obstacle == Obstacle.NONE)] = Obstacle.NOTHING_TO_COMPARE
    return Evidence(statistic, p_value, obstacle)


def _test(task: Task, name: str, fused: Flags, seed: int) -> EdgeTest:
    if name == "held-out":
        return HeldOutTest(task, fused, seed)
    local = LocalFits(task)
    if name == "published":
        return PublishedTest(local, fused)
    return HotellingTest(local, fused) if local.is_mean else CorrectedTest(local, fused)
