"""The migration of study folders of formats 1 and 2.

Those of a study file, and of `digits`, go on as they are. The other built-in studies then drew,
tuned or measured in other ways than today. Their folders are closed: the journal still gives its
tables, but takes no more jobs.
"""

import itertools
from typing import Any

FORMAT = 3
_CLOSED = {
    "convergence": ("", "method round"),
    "dropout": ("availability", "method round"),
    "growth": ("devices rows", "corruption method"),
    "corruption": ("devices rows", "corruption method"),
    "tradeoff": ("", "method neighbors"),
    "rates": ("smoothness devices", "method"),
    "election": ("method", ""),
}
"""The axes of the grid whose cells the jobs number, and the further keys of their rows."""
_ELECTION = "Majority Local Global FedADMM-ES FedADMM-Hist FedADMM-Border Defaults"


def upgraded(head: dict[str, Any]) -> dict[str, Any]:
    """A journal's first line in today's format. A closed study's gains its cells and keys."""
    if head.get("format", 1) not in (1, 2):
        return head
    if head["study"] not in _CLOSED:
        return head | {"format": FORMAT}
    axes, keys = map(str.split, _CLOSED[head["study"]])
    attendance = sorted({*head.get("availability", ()), 1.0})
    levels: dict[str, Any] = head | {"method": _ELECTION.split(), "availability": attendance}
    grid = itertools.product(*(levels[axis] for axis in axes))
    cells = [dict(zip(axes, at, strict=True)) for at in grid]
    return head | {"format": FORMAT, "closed": (cells, axes + keys)}
