"""Test every edge, fall back where the test is undefined, and keep the edges not rejected."""

from collections import Counter
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import Notes, counted
from fedadmm.inference.edge_tests import Obstacle, Pairs, corrected_test, held_out_test, wald_test
from fedadmm.model.estimate import Estimate
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task, once_per_task

_BATCH_NUMBERS = 1 << 20  # edges are tested in batches whose p×p matrices hold this many numbers


class Selection(NamedTuple):
    """The columns of the edge table, the same on every rank."""

    kept: Flags
    statistic: Floats
    p_value: Floats
    """NaN, like the statistic, where no test was defined."""
    test: NDArray[Any]
    """The test that gave the p-value, or "none"."""
    undefined: NDArray[Any]
    """Why the test that was asked for is undefined, or ""."""

    def counts(self) -> dict[str, Any]:
        return {
            "kept": int(self.kept.sum()),
            "dropped": int((~self.kept).sum()),
            "untested": int((self.test == "none").sum()),
            "undefined": dict(Counter(filter(None, self.undefined)).most_common()),
        }

    def annotate(self, estimate: Estimate, options: NetworkFusionOptions) -> None:
        """Turn an estimate on the kept edges into one on the given graph, in place."""
        estimate.widen_edges(self.kept)
        estimate.edge_columns |= self._asdict() | {"kept": self.kept.astype(np.int64)}
        estimate.chosen["select_edges"] = options.select_edges
        estimate.details["edge_selection"] = self.counts()


def select_edges(task: Task, options: NetworkFusionOptions, notes: Notes) -> Selection:
    """Compare the columns that the options fuse; the strengths play no part. Collective."""
    name, fused, seed = options.edge_test, Objective.of(options).ties(task)[0], options.seed
    found, obstacle = _tested(task, name, fused, np.ones(len(task.graph.edges), bool), seed)
    undefined = obstacle != Obstacle.NONE
    test = np.where(undefined, "none", name).astype(object)
    if options.edge_fallback == "held-out" != name:
        # Where one model explains both devices exactly as well as two, no test can part them.
        second = _tested(task, "held-out", fused, obstacle > Obstacle.NOTHING_TO_COMPARE, seed)[0]
        found, test[np.isfinite(second[1])] = np.where(undefined, second, found), "held-out"
    dropped = rejected(found[1], float(options.select_edges or 0), options.edge_correction)
    if options.edge_fallback == "drop":  # but a device without rows has nothing but its edges
        dropped |= undefined & (obstacle != Obstacle.NO_ROWS)
    reasons = np.array([one.name.lower().replace("_", " ") * bool(one) for one in Obstacle], object)
    selection = Selection(~dropped, found[0], found[1], test, reasons[obstacle])
    _tell(selection, options, notes)
    return selection


def rejected(p_values: Floats, level: float, correction: str) -> Flags:
    """Holm stops at the first p-value above its threshold, Benjamini–Hochberg at the last below."""
    ordered, count, below = np.sort(p_values), len(p_values), np.arange(len(p_values))
    factors = {"bonferroni": count, "holm": count - below, "fdr": count / (below + 1)}
    passed = ordered * np.asarray(factors[correction]) < level
    if correction == "holm":
        passed = np.logical_and.accumulate(passed)
    return np.asarray(p_values <= ordered[passed].max(initial=-1))


@once_per_task
def _tested(task: Task, name: str, fused: Flags, wanted: Flags, seed: int) -> tuple[Floats, Ints]:
    """Each edge's statistic and p-value, where it is `wanted` and has no obstacle; and that."""
    found = np.full((2, len(wanted)), np.nan)
    if not (fused.any() and wanted.any()):
        return found, np.full(len(wanted), Obstacle.NOTHING_TO_COMPARE)
    # The tests take every row for one independent observation.
    plain = task.with_rows(replace(task.rows, weight=None, group=None))
    if name == "held-out":
        test = held_out_test(plain, fused, seed)
    elif name == "published" or task.model.vector_target:
        test = wald_test(plain, fused, hotelling=name != "published")
    else:
        test = corrected_test(plain, fused)
    obstacle = task.federation.allgather(test.obstacles)[task.graph.edges].max(axis=1)
    numbers = np.flatnonzero(wanted & (obstacle == Obstacle.NONE))
    size = max(_BATCH_NUMBERS // task.p**2, 1)
    batches = (Pairs(task, numbers[at : at + size], fused) for at in range(0, len(numbers), size))
    parts = task.world.gather([(pairs.numbers, test.statistics(pairs)) for pairs in batches])
    for edges, statistics in chain(*parts):
        defined = np.isfinite(statistics[0])
        table = np.array(statistics)[:, defined]
        found[:, edges[defined]] = table[0], test.p_values(*table)
    found = task.world.broadcast(found)
    return found, np.maximum(obstacle, np.isnan(found[1]) * Obstacle.NOTHING_TO_COMPARE)


def _tell(selection: Selection, options: NetworkFusionOptions, notes: Notes) -> None:
    counts, edges = selection.counts(), counted(len(selection.kept), "edge")
    notes.say(
        f"Edge selection kept {counts['kept']:,} of {edges} ({options.edge_test} test, "
        f"{options.edge_correction}, level {options.select_edges:g})."
    )
    if doubtful := int((~selection.kept & (selection.test == "held-out")).sum()):
        notes.say(
            f"{counted(doubtful, 'edge')} fell to the held-out test, which can also part equal "
            "models if their predictors are distributed very differently."
        )
    if reasons := counts["undefined"]:
        undefined, untested = sum(reasons.values()), counts["untested"]
        fate = "dropped" if options.edge_fallback == "drop" else "kept"
        outcomes = {"judged on held-out rows": undefined - untested, f"{fate} untested": untested}
        notes.warn(
            f"The {options.edge_test} test is undefined on {undefined:,} of {edges} "
            f"({', '.join(f'{reason}: {count:,}' for reason, count in reasons.items())}); "
            f"{' and '.join(f'{count:,} {what}' for what, count in outcomes.items() if count)}. "
            "The edge table gives each one's reason under 'undefined'."
        )
