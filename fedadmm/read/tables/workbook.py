"""Workbooks. Formulas are never evaluated: their stored values are read."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook

from fedadmm.errors import InputError, Notes, some
from fedadmm.options.reading import TableOptions
from fedadmm.read.limits import check_file_size, check_memory
from fedadmm.read.names import loose_column
from fedadmm.read.tables.cells import as_cell
from fedadmm.read.tables.grid import Grid, padded_columns
from fedadmm.read.tables.layout import find_header, names_any

_LAST_CELL = re.compile(r'<dimension ref="[A-Z0-9]+:([A-Z]{1,3})([0-9]{1,7})"')
_DAMAGE = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    OSError,
    EOFError,
    RuntimeError,
    UnicodeError,
)


def table_sheet(
    path: str, data: bytes, expected: Sequence[str], options: TableOptions | None, notes: Notes
) -> Grid:
    """The sheet that the user named, or the one with an `expected` column."""
    sheets, wanted = read_sheets(path, data), options.sheet if options else None
    names = list(sheets)
    if wanted is None:
        tops = {name: sheet.top for name, sheet in sheets.items()}
        names = [n for n, top in tops.items() if names_any(top[find_header(top, ())], expected)]
        names = names or [name for name, top in tops.items() if len(top[0]) > 1]  # not mere notes
    remedy = "Save the one to read as a file of its own"
    remedy += ", or name it with --sheet." if options else "."
    return one_sheet(path, sheets, names or list(sheets), wanted, remedy, notes)


def read_sheets(path: str, data: bytes) -> dict[str, Grid]:
    """The sheets that hold anything, by name."""
    sheets = {}
    try:
        if data.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                _check_size(path, archive)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in book.sheet_names:
            stored = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            rows = [[as_cell(value) for value in row] for row in stored]
            width = max(map(len, rows), default=0)
            numbers, written = np.arange(1, len(rows) + 1), np.full(len(rows), width)
            if sheet := Grid.of(path, padded_columns(rows, width), numbers, written):
                sheets[name] = replace(sheet, unit="row")
    except _DAMAGE as error:
        raise InputError(
            f"{path} cannot be read as a workbook ({error}). If it is a zip archive, unpack it; "
            "otherwise save it again without a password, or export it as CSV."
        ) from None
    if not sheets:
        raise InputError(f"{path} is empty. Export it again.")
    return sheets


def _check_size(path: str, archive: zipfile.ZipFile) -> None:
    """A sheet is held as a full rectangle, so one stray cell far away makes it huge."""
    check_file_size(path, sum(entry.file_size for entry in archive.infolist()))
    for name in archive.namelist():
        if name.startswith("xl/worksheets/sheet"):
            with archive.open(name) as sheet:
                corner = _LAST_CELL.search(sheet.read(4096).decode(errors="replace"))
            if corner:
                width = sum(26**k * (ord(c) - 64) for k, c in enumerate(reversed(corner[1])))
                task = f"{path}, with a sheet that reaches to cell {corner[1]}{corner[2]},"
                remedy = "Delete stray cells, or export the sheet as CSV."
                check_memory(48 * width * int(corner[2]), task, remedy)


def one_sheet(
    path: str,
    sheets: dict[str, Grid],
    likely: list[str],
    wanted: str | None,
    remedy: str,
    notes: Notes,
) -> Grid:
    """The only `likely` sheet, or among several the `wanted` one."""
    if len(likely) > 1:
        likely = [name for name in likely if loose_column(name) == loose_column(wanted or "")]
    if len(likely) != 1:
        raise InputError(f"{path} has the sheets {some(map(repr, sheets), 10)}. {remedy}")
    if len(sheets) > 1:
        notes.say(f"Read sheet {likely[0]!r} of {path}.")
    return sheets[likely[0]]
