"""The fields of a graph file, in rows that may differ in length."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import InputError
from fedadmm.read.names import cleaned
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import Cells

MOST_TITLES = 6


@dataclass(frozen=True, eq=False)
class Fields:
    """Row i holds ``flat[starts[i] : starts[i] + widths[i]]``. Empty fields at its end are cut."""

    path: str
    flat: arrow.Array
    starts: Ints
    widths: Ints
    lines: Ints
    separator: str = ","
    decimal: str | None = None
    """The mark that the user named, for numbers such as 1,234."""
    unit: str = "line"
    quoted: bool = False
    """Whether every line began with a quote, as those of R's write.table do."""

    @classmethod
    def of_rows(
        cls, path: str, rows: Sequence[Sequence[str]], lines: Sequence[int], separator: str = ","
    ) -> "Fields":
        flat = arrow.from_strings([field for row in rows for field in row])
        widths = np.array([len(row) for row in rows], np.int64)
        return cls.trimmed(path, flat, widths, np.array(lines, np.int64), separator)

    @classmethod
    def trimmed(
        cls, path: str, flat: arrow.Array, widths: Ints, lines: Ints, separator: str
    ) -> "Fields":
        starts = np.cumsum(widths) - widths
        flat = pc.utf8_trim_whitespace(flat)
        filled = arrow.to_flags(pc.cast(pc.binary_length(flat), pa.bool_()))
        if not filled.all():
            last = np.maximum.accumulate(np.where(filled, np.arange(len(filled)), -1))
            widths = np.clip(last[starts + widths - 1] - starts + 1, 0, widths)
        return cls(path, flat, starts, widths, lines, separator).keeping(widths > 0)

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def first(self) -> list[str]:
        return self.row(0) if len(self) else []

    def row(self, i: int) -> list[str]:
        return [cleaned(f) for f in self.flat.slice(self.starts[i], self.widths[i]).to_pylist()]

    def where(self, i: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[i]}"

    def keeping(self, keep: Flags | slice) -> "Fields":
        if not isinstance(keep, slice) and keep.all():
            return self
        rows = {name: getattr(self, name)[keep] for name in ("starts", "widths", "lines")}
        return replace(self, **rows)

    def column(self, j: int) -> arrow.Array:
        """Each row's j-th field; null where it has none."""
        present = self.widths > j
        positions = arrow.from_numpy(np.where(present, self.starts + j, 0))
        if not present.all():
            nothing = pa.nulls(len(self), pa.int64())
            positions = pc.if_else(arrow.from_numpy(present), positions, nothing)
        return self.flat.take(positions)

    def tails(self, skip: int) -> tuple[Ints, Ints, arrow.Array]:
        """Every field after each row's first `skip`: its row, its place among them, its text."""
        counts = np.maximum(self.widths - skip, 0)
        rows = np.repeat(np.arange(len(self)), counts)
        places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        return rows, places, self.flat.take(arrow.from_numpy(self.starts[rows] + skip + places))

    def numbers(self, fields: arrow.Array) -> Floats:
        """`fields` as numbers, NaN where they are none. A comma in them is a decimal comma."""
        parsed = Cells(fields).numbers()
        if parsed.unsure is not None:
            parsed = Cells(fields, decimal=self.decimal or "comma").numbers()
        return parsed.values

    def weights(self, j: int) -> Floats:
        """Column j as numbers, unless only the user can say what its commas mean."""
        parsed = Cells(self.column(j)).numbers()
        if parsed.unsure is None:
            return parsed.values
        if self.decimal is None and self.separator != ";":
            raise InputError(
                f"{self.where(parsed.unsure)}: the comma in {self.row(parsed.unsure)[j]!r} may set "
                "off decimals or thousands. Say which mark is the decimal: --decimal point|comma."
            )
        return self.numbers(self.column(j))


def is_count(field: str) -> bool:
    return field.isascii() and field.isdigit() and len(field) < 15


def numbered(*columns: arrow.Array) -> tuple[list[Ints], list[str]]:
    """The position of each field of `columns` among their distinct names, and those names."""
    codes, names = Cells(pa.chunked_array(columns)).labels()
    return np.split(codes, np.cumsum([len(column) for column in columns[:-1]], dtype=int)), names
