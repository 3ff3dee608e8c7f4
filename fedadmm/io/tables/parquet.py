"""Parquet files."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fedadmm.errors import InputError, Notes
from fedadmm.io.limits import MOST_COLUMNS, check_count, check_memory
from fedadmm.io.names import cleaned
from fedadmm.io.tables import arrow
from fedadmm.io.tables.cells import Cells
from fedadmm.io.tables.table import Table
from fedadmm.io.tables.tidy import tidy_table


def read_parquet(path: str, data: bytes, notes: Notes) -> Table:
    remedy = "Keep only the columns that you use."
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        rows, width = file.metadata.num_rows, file.metadata.num_columns
        check_count(width, MOST_COLUMNS, "columns", path, remedy)
        check_memory(24 * rows * width, f"Reading {path}", remedy)
        stored = file.read(use_threads=False)
        stored.validate(full=True)
        names = [cleaned(name) for name in stored.column_names]
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({error}). Copy it again.") from None
    named, cells = [], []
    for name, column in zip(names, stored.columns, strict=True):
        try:
            cells.append(Cells(_numbers_or_text(column)))
            named.append("" if name.startswith("__index_level_") else name)
        except pa.ArrowException:
            notes.warn(f"Left out column {name!r} of {path}: it holds neither numbers nor text.")
    return tidy_table(path, named, cells, np.arange(1, len(stored) + 1), notes, unit="row")


def _numbers_or_text(column: arrow.Array) -> arrow.Array:
    if pa.types.is_integer(column.type):
        return column
    if pa.types.is_floating(column.type):
        return pc.cast(column, pa.float64())
    return pc.cast(column, pa.large_string())
