"""The cells of a text file or a sheet, and the table among its titles, details and empty rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from fedadmm.arrays import Flags, Ints
from fedadmm.errors import InputError, Notes, counted
from fedadmm.read.names import cleaned, loose_column
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import Cells, decimal_mark, is_count, is_number

TOP = 60
"""The layout of a file is judged by so many of its first rows."""

Records = Mapping[int, list[str]]
"""Rows of any length, by their line."""
Contents = tuple[list[str], list[Cells], Ints, str]
"""What each format's reader returns: names, columns, each row's place, and "line" or "row"."""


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


def table_in(grid: Grid, expected: Sequence[str], decimal: str | None, notes: Notes) -> Contents:
    if not len(grid):
        raise InputError(f"{grid.path} is empty. Export it again.")
    header = find_header(grid.top, expected)
    names, body = split_at_header(grid, header, notes)
    if (wrong := (body.written < len(names)) | (body.widths > len(names))).any():
        i = int(wrong.argmax())
        raise InputError(
            f"{body.where(i)}, has {counted(body.written[i], 'cell')} under "
            f"{counted(len(names), 'column name')}. Complete or remove the line, and put quotes "
            f"around cells that contain {grid.separator!r}."
        )
    usual: str | None = "point"
    if grid.unit == "line":  # a sheet stores its numbers, which show nothing about its text
        usual = decimal_mark([cell for row in grid.top[header + 1 :] for cell in row])
        usual = usual or (None if grid.separator == ";" else "point")
    cells = [Cells(column, usual, decimal) for column in body.columns[: len(names)]]
    return tidied(grid.path, names, cells, body.lines, notes, grid.unit)


def split_at_header(grid: Grid, i: int, notes: Notes) -> tuple[list[str], Grid]:
    """The column names in row `i`, with "" for a column that has none, and the rows below."""
    if i:
        notes.say(f"Skipped {counted(i, grid.unit)} above the column names in {grid.path}.")
    row, body = grid.top[i], grid.below(i)
    names = [row[0].removeprefix("# "), *row[1:]]  # numpy.savetxt comments out its header
    names += [""] * (grid.written[i] - len(names))
    if names[0] == "#" and (body.written == len(names) - 1).all():
        names.pop(0)
    elif len(body) and body.written.min() > len(names) and _has_row_names(body, len(row)):
        names.insert(0, "")
    return names, body


def _has_row_names(body: Grid, named: int) -> bool:
    """R's write.table has no name above them. They are in quotes, or numbers that rise."""
    cells, commas = [row[0] for row in body.top], body.separator == ","
    if body.widths.max() != named + 1 or len(set(cells)) < len(cells):
        return False
    if not all(map(is_count, cells)):
        return body.quoted and not commas
    numbers = Cells(body.columns[0]).numbers().values
    counting = numbers[0] <= 1 and (np.diff(numbers) == 1).all()
    may_be_edges = named == 2 and all(map(is_number, body.first))  # with a weight that has no name
    rising = (np.diff(numbers) > 0).all() and not commas and not may_be_edges
    return bool(body.quoted or counting or rising)


def names_any(record: Sequence[str], expected: Sequence[str]) -> bool:
    keys = {loose_column(name) for name in expected}
    return any(loose_column(name.removeprefix("# ")) in keys for name in record)


def find_header(records: Sequence[Sequence[str]], expected: Sequence[str]) -> int:
    """The position of the header among a table's first `records`, none of them blank.

    It is the first record that fills the columns in use, but for an index column on the left.
    A record that is at least half full and names an `expected` column goes before that.
    One that holds numbers, below one that could be the header, is data.
    """
    used = {j for record in records for j, cell in enumerate(record) if cell}
    first = min(used, default=0)
    fullest, most = 0, 0
    for i, record in enumerate(records):
        filled = [cell for cell in record[first:] if cell]
        half_full = 2 * len(filled) > len(used)
        is_data = half_full and 2 * most > len(used) and any(map(is_number, filled))
        if half_full and not is_data and names_any(record, expected):
            return i
        fullness = len(filled) + (not any(record[first : first + 1]))
        if fullness > most and not is_data:
            fullest, most = i, fullness
        if is_data and not expected:
            break
    return fullest


def tidied(
    path: str, names: list[str], stored: list[Cells], lines: Ints, notes: Notes, unit: str = "line"
) -> Contents:
    """Without what holds no data: empty rows, empty columns, and later headers."""
    blank = filled_widths(stored, len(lines)) == 0
    again = ~blank & (len(names) > 1 and any(names))  # as in files that were joined end to end
    for name, cells in zip(names, stored, strict=True):
        if again.any():
            again &= cells.equal_to(name) if name else cells.empty()
    if again.any():
        place = f"{path}, {unit} {lines[again.argmax()]}"
        notes.say(f"Skipped the column names where they stand again, first at {place}.")
    keep = ~(again | blank)
    if not keep.all():
        stored, lines = [cells.keeping(keep) for cells in stored], lines[keep]
    kept = [j for j, name in enumerate(names) if name or not stored[j].empty().all()]
    return [names[j] for j in kept], [stored[j] for j in kept], lines, unit
