"""The cells of a Parquet file or a workbook, as if they were the fields of lines of text."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from fedadmm.errors import InputError, Notes, some
from fedadmm.io.graphs.columns import named_ends
from fedadmm.io.graphs.fields import MOST_TITLES, Fields
from fedadmm.io.names import loose_column
from fedadmm.io.tables import arrow
from fedadmm.io.tables.table import read_table


def parquet_fields(path: str, notes: Notes) -> Fields:
    table = read_table(path, notes)
    if not table.columns:
        return Fields.of_rows(path, [], [])
    columns = []
    for name, cells in zip(table.columns, table.stored, strict=True):
        codes, labels = cells.labels()
        rows = arrow.from_numpy(np.append(len(labels), codes))
        columns.append(arrow.from_strings([*labels, name]).take(rows))
    height, width = len(table) + 1, len(columns)
    by_row = np.arange(height * width).reshape(width, height).T.ravel()
    flat = pa.concat_arrays(columns).take(arrow.from_numpy(by_row))
    fields = Fields.trimmed(path, flat, np.full(height, width), np.append(0, table.lines), ",")
    return replace(fields, unit="row")


def workbook_fields(path: str, data: bytes, wanted: str | None, notes: Notes) -> Fields:
    """The sheet that is called edges or has a source and a target; failing that, the `wanted`."""
    from fedadmm.io.tables.workbook import read_sheets

    sheets = {
        name: Fields.of_rows(path, list(sheet.values()), list(sheet))
        for name, sheet in read_sheets(path, data).items()
    }
    names = [name for name in sheets if (sheets[name].widths > 1).any()] or list(sheets)
    names = [name for name in names if name.lower() == "edges" or _has_ends(sheets[name])] or names
    if len(names) > 1:
        names = [name for name in names if loose_column(name) == loose_column(wanted or "")]
    if len(names) != 1:
        raise InputError(
            f"{path} has the sheets {some(map(repr, sheets), 10)}. Name the graph's with --sheet, "
            "or call it edges."
        )
    if len(sheets) > 1:
        notes.say(f"Read sheet {names[0]!r} of {path}.")
    return replace(sheets[names[0]], unit="row")


def _has_ends(fields: Fields) -> bool:
    return any(named_ends(fields.row(i)) for i in range(min(len(fields), MOST_TITLES)))
