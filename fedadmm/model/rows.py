"""The rows that one rank holds."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.model.sparse import Sparse


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of several devices, one device after another. A device may have none.

    The i-th device holds rows ``starts[i]:starts[i + 1]``. For the `mean` model, `x` holds the
    observed vectors z and `y` is all zeros.
    """

    starts: Ints  # (devices + 1,)
    x: Floats  # (N, p), C order; or, in a wide regression, `Sparse`
    y: Floats  # (N,)
    offset: Floats | None = None
    weight: Floats | None = None
    """Positive row weights: a device's loss is the weighted mean over its rows."""
    group: Ints | None = None
    """Rows with one code, on any device of any rank, stay together when rows are held out."""
    event: Floats | None = None
    """1 where the time y ended in an event, and 0 where it is censored."""
    entry: Floats | None = None
    """The row is at risk after this time, and up to y."""
    subject: Ints | None = None
    """A device's rows with one code depend on each other."""
    period: Floats | None = None
    """It orders the rows of a device, or of a subject, in time."""
    classes: tuple[str, ...] = ()
    """The labels of all ranks' classes, where y holds positions among them."""

    @classmethod
    def grouped(cls, device: Ints, count: int, **columns: Any) -> "Rows":
        """Sort `columns` (x, y, ...) by each row's `device`, a number below `count`, stably."""
        starts = np.concatenate([[0], np.cumsum(np.bincount(device, minlength=count))])
        ordered = bool((device[1:] >= device[:-1]).all())
        order = slice(None) if ordered else np.argsort(device, kind="stable")
        return cls(starts, **_picked(columns, order))

    @property
    def count(self) -> int:
        """The number of devices."""
        return len(self.starts) - 1

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def device(self) -> Ints:
        """For each row, the position of its device."""
        return np.repeat(np.arange(self.count), self.sizes)

    def of(self, i: int) -> slice:
        return slice(self.starts[i], self.starts[i + 1])

    def sums(self, values: NDArray[Any]) -> Floats:
        """Sum per-row `values`, of shape (N, ...), within each device."""
        total = np.zeros((self.count, *values.shape[1:]))
        filled = self.sizes > 0
        if filled.any():
            total[filled] = np.add.reduceat(values, self.starts[:-1][filled], dtype=np.float64)
        return total

    def keeping_rows(self, keep: Flags) -> "Rows":
        starts = np.concatenate([[0], np.cumsum(keep)])[self.starts]
        return Rows(starts, **_picked(self._columns(), keep))

    def keeping_devices(self, keep: Flags) -> "Rows":
        if keep.all():
            return self
        starts = np.concatenate([[0], np.cumsum(self.sizes[keep])])
        whole = starts[-1] == self.starts[-1]  # then the rows need no copy
        which = slice(None) if whole else np.repeat(keep, self.sizes)
        return Rows(starts, **_picked(self._columns(), which))

    def _columns(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "starts"}


_CODES = {field.name for field in fields(Rows) if field.type == Ints | None}


def _picked(columns: dict[str, Any], which: slice | NDArray[Any]) -> dict[str, Any]:
    return {"classes": columns.get("classes", ())} | {
        name: values[which]
        if isinstance(values, Sparse)
        else np.ascontiguousarray(values[which], np.int64 if name in _CODES else np.float64)
        for name, values in columns.items()
        if values is not None and name != "classes"
    }
