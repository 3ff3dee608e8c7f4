"""Workbooks. Formulas are never evaluated: their stored values are read."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook

from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.options.reading import TableOptions
from fedadmm.read.limits import check_memory
from fedadmm.read.names import loose_column
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import Cells, as_cell
from fedadmm.read.tables.column import Contents
from fedadmm.read.tables.layout import column_names, find_header, is_blank, names_any, tidied
from fedadmm.read.text import check_file_size

SheetRows = dict[int, list[str]]
"""The rows that are not blank, by their number."""

_TOP = 60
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


def read_workbook(
    path: str, data: bytes, expected: Sequence[str], options: TableOptions | None, notes: Notes
) -> Contents:
    sheets, wanted = read_sheets(path, data), options.sheet if options else None
    names = list(sheets)
    if wanted is None:
        tops = {name: list(sheet.values())[:_TOP] for name, sheet in sheets.items()}
        names = [n for n, top in tops.items() if names_any(top[find_header(top, ())], expected)]
        names = names or [name for name, top in tops.items() if len(top[0]) > 1]  # not mere notes
    remedy = "Save the one to read as a file of its own"
    remedy += ", or name it with --sheet." if options else "."
    sheet = one_sheet(path, sheets, names or list(sheets), wanted, remedy, notes)
    numbers, rows = list(sheet), list(sheet.values())
    header = find_header(rows[:_TOP], expected)
    if header:
        notes.say(f"Skipped {counted(header, 'row')} above the column names in {path}.")
    names, body = column_names(rows[header]), rows[header + 1 :]
    cells = [Cells(arrow.from_strings([row[j] for row in body])) for j in range(len(names))]
    lines = np.array(numbers[header + 1 :], np.int64)
    return tidied(path, names, cells, lines, notes, unit="row")


def read_sheets(path: str, data: bytes) -> dict[str, SheetRows]:
    """The sheets that hold anything, by name."""
    sheets = {}
    try:
        if data.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                _check_size(path, archive)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in book.sheet_names:
            stored = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            rows = ([as_cell(value) for value in row] for row in stored)
            if sheet := {i: row for i, row in enumerate(rows, 1) if not is_blank(row)}:
                sheets[name] = sheet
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
    sheets: dict[str, SheetRows],
    likely: list[str],
    wanted: str | None,
    remedy: str,
    notes: Notes,
) -> SheetRows:
    """The only `likely` sheet, or among several the `wanted` one."""
    if len(likely) > 1:
        likely = [name for name in likely if loose_column(name) == loose_column(wanted or "")]
    if len(likely) != 1:
        raise InputError(f"{path} has the sheets {some(map(repr, sheets), 10)}. {remedy}")
    if len(sheets) > 1:
        notes.say(f"Read sheet {likely[0]!r} of {path}.")
    return sheets[likely[0]]
