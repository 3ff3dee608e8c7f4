"""What some methods are told about the devices besides their rows and the graph."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from fedadmm.arrays import Floats, Ints
from fedadmm.model.attendance import Attendance, EdgeSchedule
from fedadmm.model.rows import Rows

_RANKED_PAIRS = 5_000_000  # about so many are ranked when m is still to be chosen


class Reference(NamedTuple):
    """Coefficients per own device, in the user's units."""

    columns: list[str] | None  # None if they come in the model's order
    values: Floats


class Bounds(NamedTuple):
    """The public limits of a private fit's columns, as rows (lower, upper)."""

    by_name: dict[str, list[float]]
    x: Floats
    target: Floats
    offset: float  # a typical one


@dataclass(frozen=True, eq=False)
class SideInputs:
    """What the options of these names hold. Ranking, coordinates and weights are the root's."""

    attendance: Attendance | None = None
    ranking: Ints | None = None
    coordinates: Floats | None = None
    weights: Any = None  # a sparse matrix
    reference: Reference | None = None
    start: Reference | None = None
    test_data: Rows | None = None  # of this rank's devices
    edge_schedule: EdgeSchedule | None = None
    bounds: Bounds | None = None


NO_SIDE_INPUTS = SideInputs()


def ranking_depth(devices: int) -> int:
    """How far each device's ranking goes, unless a number of neighbours is given."""
    return min(devices, 512, max(64, _RANKED_PAIRS // devices))
