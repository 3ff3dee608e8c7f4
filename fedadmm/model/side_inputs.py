"""What some methods are told about the devices besides their rows and the graph."""

from dataclasses import dataclass
from typing import Any

from fedadmm.arrays import Floats, Ints
from fedadmm.model.attendance import Attendance

_RANKED_PAIRS = 5_000_000  # about so many are ranked when m is still to be chosen


@dataclass(frozen=True, eq=False)
class SideInputs:
    """What the options of these names hold. All but the attendance are on the root only."""

    attendance: Attendance | None = None
    ranking: Ints | None = None
    coordinates: Floats | None = None
    weights: Any = None  # a sparse matrix


NO_SIDE_INPUTS = SideInputs()


def ranking_depth(devices: int) -> int:
    """How far each device's ranking goes, unless a number of neighbours is given."""
    return min(devices, 512, max(64, _RANKED_PAIRS // devices))
