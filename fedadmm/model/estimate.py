"""What every method of fitting hands back."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from fedadmm.arrays import Columns, Flags, Floats, Ints


class Status(StrEnum):
    CONVERGED = "converged"
    ROUND_LIMIT = "round_limit"
    STOPPED = "stopped"  # by a callback
    EXCHANGE_NEEDED = "exchange_needed"


@dataclass
class Estimate:
    """`theta` is each rank's own. The tables need to be right on the root only."""

    theta: Floats
    """Coefficients per own device, in standardized units, with any intercept first."""
    status: Status = Status.CONVERGED
    rounds: int = 0
    objective: float | None = None
    stopped_short: bool = False
    """A method that promises a tolerance did not reach it: exit status 3."""
    clusters: Ints | None = None
    """A label per device of the graph, where the method forms clusters."""
    device_columns: Columns = field(default_factory=dict)
    """More columns for devices.csv, one entry per device of the graph."""
    edge_columns: Columns = field(default_factory=dict)
    """More columns for edges.csv, one entry per edge of the graph."""
    lists_edges: bool = True
    """False for a large complete graph, whose edges the method has never built."""
    tables: dict[str, Columns] = field(default_factory=dict)
    """Each becomes NAME.csv in the run folder, and is open to Python users."""
    chosen: dict[str, Any] = field(default_factory=dict)
    """The values in force of options that the user left unset or on auto."""
    details: dict[str, Any] = field(default_factory=dict)
    """More JSON values for run.json."""

    def widen_edges(self, kept: Flags) -> None:
        """Give the edges that the solve left out their places in `edge_columns` again, as zeros."""
        for name, column in self.edge_columns.items():
            self.edge_columns[name] = wide = np.zeros(len(kept), np.asarray(column).dtype)
            wide[kept] = column
