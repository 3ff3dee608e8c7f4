"""What edge selection found, and how that is told."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Flags, Floats
from fedadmm.errors import Notes, counted
from fedadmm.model.estimate import Estimate
from fedadmm.model.graph import Graph
from fedadmm.options.tuning import EdgeSelectionOptions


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
        for name, column in estimate.edge_columns.items():
            wide = np.zeros(len(self.kept), np.asarray(column).dtype)
            wide[self.kept] = column
            estimate.edge_columns[name] = wide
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
