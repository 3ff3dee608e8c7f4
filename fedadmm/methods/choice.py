"""What a fusion solves, whether the user gave it or a search found it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fedadmm.admm.state import State
from fedadmm.arrays import Columns, Flags
from fedadmm.model.graph import Graph
from fedadmm.problem.objective import Objective

Show = Callable[[float, str], None]
"""Hears of progress, from 0 to 1."""


@dataclass
class Choice:
    """What is to be solved, with the evidence for it. The tables are right on the root."""

    objective: Objective
    kept: Flags | None = None
    """The edges that F has, if not all."""
    structure: str | None = None
    tables: dict[str, Columns] = field(default_factory=dict)
    tuning: dict[str, Any] = field(default_factory=dict)
    """For run.json, with the `flags` that repeat the fit."""
    start: State | None = None
    """What is already known of the minimiser."""
    graph: Graph | None = None
    """On a complete graph, the few edges that F needs in place of those that are `kept`."""
