"""Workbooks. Formulas are never evaluated: their stored values are read."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook

from fedadmm.errors import InputError, Notes, some
from fedadmm.options.reading import TableOptions
from fedadmm.read.limits import check_file_size, check_memory
from fedadmm.read.names import loose_column
from fedadmm.read.tables.cells import as_cell
from fedadmm.read.tables.grid import Grid, padded_columns

Likely = Callable[[str, Grid], bool]
_LAST_CELL = re.compile(r'<dimension ref="[A-Z0-9]+:([A-Z]{1,3})([0-9]{1,7})"')
_UNZIPPING = zipfile.BadZipFile, zlib.error, EOFError


def read_sheet(
    path: str, data: bytes, is_likely: Likely, options: TableOptions | None, notes: Notes
) -> Grid:
    """The likely sheet, or else the one that is more than notes. Of several, --sheet picks one."""
    sheets = _sheets(path, data)
    found = [name for name in sheets if is_likely(name, sheets[name])]
    found = found or [name for name in sheets if sheets[name].widths.max() > 1] or list(sheets)
    if len(found) > 1:
        wanted = loose_column((options and options.sheet) or "")
        found = [name for name in found if loose_column(name) == wanted]
    if len(found) != 1:
        raise InputError(
            f"{path} has the sheets {some(map(repr, sheets), 10)}. Save the one to read as a file "
            f"of its own{', or name it with --sheet' if options else ''}."
        )
    if len(sheets) > 1:
        notes.say(f"Read sheet {found[0]!r} of {path}.")
    return sheets[found[0]]


def _sheets(path: str, data: bytes) -> dict[str, Grid]:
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
    except (CalamineError, *_UNZIPPING, OSError, RuntimeError, UnicodeError) as error:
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
