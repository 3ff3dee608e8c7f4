"""A solver's state, in terms that do not depend on the ranks: for warm starts and checkpoints."""

from dataclasses import dataclass, field

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.network.block import Block


@dataclass
class State:
    """One rank's part. With `round` 0 it is a warm start; otherwise the run continues from it.

    Only ``per_device["theta"]`` is required. Vectors are in the task's units.
    """

    per_device: dict[str, Floats]
    """The first axis follows ``task.federation.devices``."""
    per_edge: dict[str, Floats] = field(default_factory=dict)
    """The first axis follows ``task.block.edges``. Edges point as in the graph, so the two ranks
    of a cut edge hold the same values."""
    per_row: dict[str, Floats] = field(default_factory=dict)
    """The first axis follows ``task.rows``. These reveal residuals, and must stay on their rank."""
    common: dict[str, Floats] = field(default_factory=dict)
    """The same on every rank."""
    round: int = 0
    per_end: dict[str, Floats] = field(default_factory=dict)
    """The first axis follows `end_numbers`."""


def end_numbers(block: Block) -> Ints:
    """A rank's own ends of edges: 2e for the first end of the graph's edge e, 2e + 1 the other."""
    numbers = 2 * block.edges[:, None] + (block.turned[:, None] ^ np.array([False, True]))
    return np.asarray(numbers[block.ends >= 0])
