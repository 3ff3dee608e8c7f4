"""Test every edge, fall back where the test is undefined, and keep the edges not rejected."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import Notes, counted
from fedadmm.inference.edge_tests.corrected import CorrectedTest
from fedadmm.inference.edge_tests.held_out import HeldOutTest
from fedadmm.inference.edge_tests.local import LocalFits, Obstacle
from fedadmm.inference.edge_tests.pairs import EdgeTest, run_test
from fedadmm.inference.edge_tests.wald import HotellingTest, PublishedTest
from fedadmm.model.estimate import Estimate
from fedadmm.model.graph import Graph
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.options.tuning import DEFAULT_LEVEL, EdgeSelectionOptions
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


@dataclass(frozen=True, eq=False)
class EdgeSelection:
    """The same on every rank. The arrays have an entry for each edge of `given`."""

    given: Graph
    options: EdgeSelectionOptions
    kept: Flags
    statistic: Floats
    p_value: Floats
    """NaN, like the statistic, where no test was defined."""
    test: NDArray[Any]
    """The test that gave the p-value, or "none"."""
    undefined: NDArray[Any]
    """Why the test that was asked for is undefined, or ""."""

    @cached_property
    def graph(self) -> Graph:
        """The kept edges."""
        return self.given.keeping_edges(self.kept)

    def annotate(self, estimate: Estimate) -> None:
        """Turn an estimate on the kept edges into one on the given graph, in place."""
        estimate.widen_edges(self.kept)
        estimate.edge_columns |= {
            "kept": self.kept.astype(np.int64),
            "statistic": self.statistic,
            "p_value": self.p_value,
            "test": self.test,
            "undefined": self.undefined,
        }
        estimate.chosen["select_edges"] = self.options.select_edges
        estimate.details["edge_selection"] = {
            "kept": int(self.kept.sum()),
            "dropped": int((~self.kept).sum()),
            "untested": int((self.test == "none").sum()),
            "undefined": self._reasons(),
        }

    def tell(self, notes: Notes) -> None:
        options, edges = self.options, counted(len(self.kept), "edge")
        notes.say(
            f"Edge selection kept {self.kept.sum():,} of {edges} ({options.edge_test} test, "
            f"{options.edge_correction}, level {options.select_edges:g})."
        )
        if doubtful := int((~self.kept & (self.test == "held-out")).sum()):
            notes.say(
                f"{counted(doubtful, 'edge')} fell to the held-out test, which can also part equal "
                "models if their predictors are distributed very differently."
            )
        if not (reasons := self._reasons()):
            return
        undefined, untested = sum(reasons.values()), int((self.test == "none").sum())
        fate = "dropped" if options.edge_fallback == "drop" else "kept"
        outcomes = {"judged on held-out rows": undefined - untested, f"{fate} untested": untested}
        notes.warn(
            f"The {options.edge_test} test is undefined on {undefined:,} of {edges} "
            f"({', '.join(f'{reason}: {count:,}' for reason, count in reasons.items())}); "
            f"{' and '.join(f'{count:,} {what}' for what, count in outcomes.items() if count)}. "
            "The edge table gives each one's reason under 'undefined'."
        )

    def _reasons(self) -> dict[str, int]:
        return dict(Counter(filter(None, self.undefined)).most_common())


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
