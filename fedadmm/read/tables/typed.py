"""Tables whose columns declare their types: data frames, Parquet, and Stata, SPSS and SAS files."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedadmm.errors import InputError, Notes
from fedadmm.read.limits import MOST_COLUMNS, check_count, check_memory, needing
from fedadmm.read.names import cleaned
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import Cells, as_cell
from fedadmm.read.tables.layout import Contents, tidied

_FEWER = "Keep only the columns that you use."


def cells_of(column: Any, what: str) -> Cells:
    """A column of pandas, polars or Arrow, or a list, with each value as its user sees it."""
    pandas = hasattr(column, "iloc")
    if pandas and column.dtype == "category":
        return _categorical(column.cat.codes.to_numpy(), list(column.cat.categories))
    try:
        streams = hasattr(column, "__arrow_c_stream__") and not pandas
        array = pa.chunked_array(column) if streams else pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):  # objects of several kinds
        return _spelled(column)
    if pa.types.is_dictionary(array.type):
        whole = pa.chunked_array(arrow.chunks(array), array.type).combine_chunks()
        return _categorical(
            arrow.to_numpy(whole.indices, np.int64, -1), whole.dictionary.to_pylist()
        )
    if isinstance(array.type, pa.BaseExtensionType) or (pandas and array.type.num_fields):
        return _spelled(column if pandas else array.to_pylist())  # UUIDs, periods and tuples
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        return Cells(array if pa.types.is_integer(array.type) else pc.cast(array, pa.float64()))
    try:
        text = pc.cast(array, pa.large_string())
    except pa.ArrowException:
        raise InputError(f"{what} holds neither numbers nor text.") from None
    if pa.types.is_timestamp(array.type):
        text = pc.replace_substring_regex(text, r"( 00:00:00)?(\.0+)?$", "")
    return Cells(text)


def _spelled(values: Any) -> Cells:
    gaps = values.isna() if hasattr(values, "isna") else [False] * len(values)
    cells = ("" if gap else as_cell(value) for value, gap in zip(values, gaps, strict=True))
    return Cells(arrow.from_strings(list(cells)))


def _categorical(codes: Any, levels: list[Any]) -> Cells:
    """A code of -1 is a missing value."""
    names = [cleaned(str(one) if isinstance(one, bool) else as_cell(one)) for one in levels]
    positions = arrow.from_numpy(codes.astype(np.int64) % (len(names) + 1))
    return Cells(arrow.from_strings([*names, ""]).take(positions), levels={n: n for n in names})


def read_parquet(path: str, data: bytes, notes: Notes) -> Contents:
    """Column by column, each into one piece of memory that NumPy can share."""
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data), pre_buffer=False)
        rows, width = file.metadata.num_rows, file.metadata.num_columns
        check_count(width, MOST_COLUMNS, "columns", path, _FEWER)
        check_memory(24 * rows * width, f"Reading {path}", _FEWER)
        fields = file.schema_arrow  # in which categories that are numbers have become mere numbers
        stored = [_whole(file.reader.read_column(j)) for j in range(len(fields))]
        found = pa.Table.from_arrays(stored, fields.names)
        found.validate(full=True)
        if written := (file.metadata.metadata or {}).get(b"ARROW:schema"):
            fields = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
        columns = list(zip(found.column_names, found.columns, fields, strict=True))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({error}). Copy it again.") from None
    names, cells = [], []
    for name, column, field in columns:
        what = f"Column {name!r} of {path}"
        if "pandas." in f"{field.type} {field.metadata}":  # periods and intervals
            with needing("pandas", what):
                import pandas as pd
            column = pd.read_parquet(io.BytesIO(data), columns=[name]).reset_index()[name]
        elif pa.types.is_dictionary(field.type):
            column = pc.dictionary_encode(column)
        try:
            cells.append(cells_of(column, what))
            names.append("" if name.startswith("__index_level_") else cleaned(name))
        except InputError:
            notes.warn(f"Left out column {name!r} of {path}: it holds neither numbers nor text.")
    return tidied(path, names, cells, np.arange(1, len(found) + 1), notes, unit="row")


def _whole(column: arrow.Array) -> arrow.Array:
    return column.combine_chunks() if column.num_chunks > 1 and column.type == "double" else column


def read_package(form: str, path: str, data: bytes, notes: Notes) -> Contents:
    """A variable is categorical if each value has its own label, unless it is a 0/1 indicator."""
    with needing("fedadmm[stats]", f"{path}, a file of Stata, SPSS or SAS,"):
        import pyreadstat
    damage = pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError
    try:
        columns, about = getattr(pyreadstat, f"read_{form}")(io.BytesIO(data), output_format="dict")
    except damage as error:
        raise InputError(f"{path} cannot be read ({error}). Export it as CSV.") from None
    labels = about.variable_value_labels
    cells = [_labelled(cells_of(columns[name], name), labels.get(name, {})) for name in columns]
    rows = np.arange(1, max(map(len, columns.values()), default=0) + 1)
    return tidied(path, list(map(cleaned, columns)), cells, rows, notes, unit="row")


def _labelled(cells: Cells, labels: Mapping[Any, str]) -> Cells:
    levels = {as_cell(value): cleaned(label) for value, label in labels.items()}
    used = set(cells.labels()[1]) - {""} if levels else set()
    complete = used - {"0", "1"} and len({levels[n] for n in used if n in levels}) == len(used)
    return Cells(cells.array, levels=levels) if complete else cells
