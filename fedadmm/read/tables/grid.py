"""The cells of a text file or a sheet, before anything is known of its header."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from fedadmm.arrays import Flags, Ints
from fedadmm.read.names import cleaned
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import Cells

TOP = 60
"""The layout of a file is judged by so many of its first rows."""

Records = Mapping[int, list[str]]
"""Rows of any length, by their line."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Columns of text in Arrow. Short rows are padded with empty cells, and no row is blank."""

    path: str
    columns: list[arrow.Array]
    lines: Ints
    written: Ints
    """How many cells each row has in the file."""
    widths: Ints
    """The same without the empty ones at its end."""
    unit: str = "line"
    separator: str = ","
    quoted: bool = False
    """Whether the lines begin with a quote, as those of R's write.table do."""

    @classmethod
    def of(cls, path: str, columns: list[arrow.Array], lines: Ints, written: Ints) -> "Grid":
        widths = filled_widths([Cells(column) for column in columns], len(lines))
        return cls(path, columns, lines, written, widths).keeping(widths > 0)

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def top(self) -> list[list[str]]:
        return self.rows(0, TOP)

    @property
    def first(self) -> list[str]:
        return self.top[0] if len(self) else []

    def rows(self, start: int, stop: int) -> list[list[str]]:
        """As cleaned names, without the empty cells at their ends."""
        cells = zip(*(column[start:stop].to_pylist() for column in self.columns), strict=True)
        rows = zip(cells, self.widths[start:stop], strict=True)
        return [[cleaned(cell or "") for cell in row[:width]] for row, width in rows]

    def where(self, i: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[i]}"

    def column(self, j: int) -> arrow.Array:
        return self.columns[j] if j < len(self.columns) else pa.nulls(len(self), pa.string())

    def below(self, i: int) -> "Grid":
        return self.keeping(slice(i + 1, None))

    def keeping(self, keep: Flags | slice) -> "Grid":
        if isinstance(keep, slice):
            columns = [column[keep] for column in self.columns]
        elif keep.all():
            return self
        else:
            columns = [column.filter(arrow.from_numpy(keep)) for column in self.columns]
        rows = {name: getattr(self, name)[keep] for name in ("lines", "written", "widths")}
        return replace(self, columns=columns, **rows)


def filled_widths(columns: Sequence[Cells], height: int) -> Ints:
    """For each row, the number of its last cell that is not empty; 0 for a blank row."""
    widths = np.zeros(height, np.int64)
    for j in reversed(range(len(columns))):
        if not widths.all():
            widths[(widths == 0) & ~columns[j].empty()] = j + 1
    return widths


def padded_columns(rows: Sequence[Sequence[str]], width: int) -> list[arrow.Array]:
    cells = ([row[j] if j < len(row) else "" for row in rows] for j in range(width))
    return [arrow.from_strings(column).cast(pa.string()) for column in cells]
