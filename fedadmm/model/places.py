"""Where the devices are, for the report to draw them there."""

from collections.abc import Sequence

import numpy as np

from fedadmm.arrays import Columns, Floats


def places(names: Sequence[str], points: Floats | None, given: object) -> dict[str, Columns]:
    """The table `places`, if the `points` that were read from `given` lie on a plane or a globe."""
    if points is None:
        return {}
    devices: Columns = {"device": np.array(names, dtype=object)}
    if points.shape[1] == 3 and np.allclose(np.linalg.norm(points, axis=1), 1):
        x, y, z = points.T
        east, north = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).round(9)
        return {"places": devices | {"longitude": east, "latitude": north}}
    if points.shape[1] != 2:
        return {}
    heads = [str(name)[:3].lower() for name in getattr(given, "columns", ())]
    if "lat" in heads:
        north, east = points.T if heads[0] == "lat" else points.T[::-1]
        return {"places": devices | {"longitude": east, "latitude": north}}
    return {"places": devices | {"x": points[:, 0], "y": points[:, 1]}}
