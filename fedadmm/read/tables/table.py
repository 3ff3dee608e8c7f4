"""A table from a file in any of the formats that are read. pyarrow is imported on first use."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import InputError, Notes, some
from fedadmm.options.reading import TableOptions
from fedadmm.read.maps import GEOJSON, is_binary_map, read_map
from fedadmm.read.names import cleaned, loose_column, positions_by, shown, suggestion
from fedadmm.read.text import as_text, read_bytes

if TYPE_CHECKING:
    from fedadmm.read.tables.cells import Cells, Numbers

WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TYPED = {
    "parquet": rb"PAR1\x15",
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "sav": rb"\$FL[23]@",
    "por": rb"(?s).{40}ASCII SPSS PORT FILE",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns. A name is looked up as it stands, and failing that without case and spaces."""

    path: str
    columns: list[str]
    stored: list["Cells"]
    lines: Ints
    """Where each row stands in the file."""
    unit: str = "line"
    takes_flags: bool = True
    """Whether --decimal reaches this table, so that a message may advise it."""
    quotes_cells: bool = True
    """Whether a message may. It may not if it goes to other sites."""

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return bool(self.positions(name))

    def where(self, row: int) -> str:
        """``file, line N``, for messages."""
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def text(self, name: str) -> list[str]:
        """A column as text, without stray spaces. An empty cell is ``""``."""
        codes, labels = self.cells(name).labels()
        return [labels[code] for code in codes.tolist()]

    def numbers(self, name: str, *, finite: bool = True) -> Floats:
        """A column as numbers. Unless they must be `finite`, a missing one is NaN."""
        parsed = self.parsed(name)
        wrong = ~np.isfinite(parsed.values) if finite else parsed.bad
        self.refuse(wrong, name, "give a finite number.")
        return np.require(parsed.values, requirements="W")

    def parsed(self, name: str) -> "Numbers":
        """A column as numbers, with the cells that hold something else marked."""
        parsed = self.cells(name).numbers()
        if parsed.unsure is not None:
            problem = (
                "its mark may set off decimals or thousands. Save the file with commas between "
                "cells and plain numbers such as 1234.5"
            )
            problem += ", or give --decimal point|comma." if self.takes_flags else "."
            raise self.cell_error(parsed.unsure, name, problem)
        return parsed

    def refuse(self, wrong: Flags, name: str, problem: str) -> None:
        """Raise for the first cell of a column that is `wrong`."""
        if wrong.any():
            raise self.cell_error(int(wrong.argmax()), name, problem)

    def cell_error(self, row: int, name: str, problem: str) -> InputError:
        cell = self.cells(name)[row]
        content = (shown(cell) if self.quotes_cells else "at fault") if cell else "empty"
        return InputError(f"{self.where(row)}: {self.spelling(name)!r} is {content}; {problem}")

    def cells(self, name: str) -> "Cells":
        return self.stored[self.position(name)]

    def spelling(self, name: str, flag: str = "") -> str:
        """A column's name as the file has it."""
        return self.columns[self.position(name, flag)]

    def position(self, name: str, flag: str = "") -> int:
        """The one column called `name`. An error mentions the `flag` that asked for it."""
        found = self.positions(name)
        if len(found) > 1:
            raise InputError(
                f"{self.path} has {len(found)} columns called {name!r} (numbers "
                f"{some(j + 1 for j in found)}). Give them different names."
            )
        if not found:
            raise InputError(
                f"{self.path} has no column {name!r}{flag and f' ({flag})'}."
                f"{suggestion(name, self.columns)} Its columns are "
                f"{some(map(shown, self.columns), 12)}."
            )
        return found[0]

    def positions(self, name: str) -> list[int]:
        exact, loose = self._positions
        return exact.get(name) or exact.get(cleaned(name)) or loose.get(loose_column(name), [])

    def keeping(self, keep: Flags) -> "Table":
        """The table with only these rows."""
        return replace(self, stored=[c.keeping(keep) for c in self.stored], lines=self.lines[keep])

    @cached_property
    def _positions(self) -> list[dict[str, list[int]]]:
        return [positions_by(self.columns, key) for key in (str, loose_column)]


def read_table(
    path: str | os.PathLike[str],
    notes: Notes | None = None,
    *,
    expected: Sequence[str] = (),
    options: TableOptions | None = None,
) -> Table:
    """Read a table, whose format is known by its content, compressed or not.

    Columns that are `expected` help to tell the header from title rows, and to choose a sheet.
    Without `options` no flag reaches the table, and no message advises one.
    """
    from fedadmm.read.tables import grid, typed, workbook

    def is_likely(name: str, sheet: grid.Grid) -> bool:
        named = options is not None and options.sheet is not None
        return named or grid.names_any(sheet.top[grid.find_header(sheet.top, ())], expected)

    notes, data = notes or Notes(), read_bytes(path := os.fspath(path))
    if (form := typed_format(data)) == "parquet":
        contents = typed.read_parquet(path, data, notes)
    elif form:
        contents = typed.read_package(form, options, path, data, notes)
    elif is_binary_map(data) or re.match(GEOJSON.encode(), data[: 1 << 13]):
        frame = read_map(path, data, options)
        key = frame.index.name or typed.ROW  # the software's count is no predictor
        contents = typed.properties(frame, without=None if key in expected else key)
    else:
        if data.startswith(WORKBOOK_MAGIC):
            text = workbook.read_sheet(path, data, is_likely, options, notes)
        else:
            text = grid.read_grid(path, as_text(path, data, notes, options))
        contents = grid.table_in(text, expected, options.decimal if options else None, notes)
    return Table(path, *contents, takes_flags=options is not None)


def frame_table(what: str, frame: Any) -> Table:
    """A data frame, or a mapping from names to columns, which messages call `what`."""
    from fedadmm.read.tables.typed import cells_of

    labels = list(getattr(frame, "column_names", None) or getattr(frame, "columns", frame))
    if len(set(labels)) < len(labels):
        raise InputError(f"Several columns of {what} have one name. Give them different names.")
    stored = [cells_of(frame[label], f"Column {label!r} of {what}") for label in labels]
    rows = np.arange(len(stored[0].array) if stored else 0)
    return Table(what, list(map(str, labels)), [*stored], rows, "row", False)


def given_table(given: Any, keyword: str, expected: Sequence[str], notes: Notes) -> Table | None:
    """The table that an option holds, if it is a path or a data frame."""
    if isinstance(given, str):
        return read_table(given, notes, expected=expected)
    return frame_table(keyword, given) if hasattr(given, "columns") else None


def typed_format(data: bytes) -> str | None:
    """The format of a file whose columns declare their types."""
    return next((form for form, magic in _TYPED.items() if re.match(magic, data)), None)
