"""Tables whose columns declare their types: data frames, Parquet, and Stata, SPSS and SAS files."""

import base64
import io
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedadmm.errors import InputError, Notes
from fedadmm.model.graph import in_device_order
from fedadmm.options.reading import TableOptions
from fedadmm.read.limits import check_columns, check_memory, needing
from fedadmm.read.names import cleaned
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import Cells, as_cell
from fedadmm.read.tables.grid import Contents, tidied
from fedadmm.read.text import in_encoding

ROW = "row number"
_TICKS_A_DAY = {"s": 86400.0, "ms": 86400e3, "us": 86400e6, "ns": 86400e9}
_NO_ANSWER = re.compile(
    r"(?i)missing|refus|declined|\b(no|not) (answer|respon|appl|asc|avail|stated|rec|rep|in univ)"
    r"|n[o'’]?t know|unknown|inap|^\W*(n\W?a|dk|niu)\b"
)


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
        codes, levels = arrow.to_numpy(whole.indices, np.int64, -1), whole.dictionary.to_pylist()
        cells = _categorical(codes, levels)
        if array.type.ordered or (np.diff(np.maximum.accumulate(codes), prepend=-1) > 1).any():
            return cells
        names = in_device_order(cells.levels or ())  # the order of appearance declares nothing
        return Cells(cells.array, levels={name: name for name in names})
    if pa.types.is_duration(array.type):
        days = arrow.to_floats(array.cast(pa.int64())) / _TICKS_A_DAY[array.type.unit]
        return Cells(arrow.from_numpy(days))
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
    if pa.types.is_decimal(array.type):
        text = pc.replace_substring_regex(text, r"^0E-[0-9]+$", "0." + "0" * array.type.scale)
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


def properties(frame: Any, without: str | None = None) -> Contents:
    """A map's index, and those of its columns that hold numbers or text."""
    columns, cells = dict(frame.select_dtypes(exclude="geometry").items()), {}
    key = frame.index.name or ("index" if list(frame.index) != list(range(len(frame))) else ROW)
    if key not in columns or list(columns[key]) != list(frame.index):
        columns[f"feature {key}" if key in columns else key] = frame.index.to_series()
    for name, column in columns.items():
        with suppress(InputError):
            if name != without and not any(isinstance(x, list | dict | np.ndarray) for x in column):
                cells[str(name)] = cells_of(column, name)
    return list(cells), list(cells.values()), np.arange(1, len(frame) + 1), "row"


def geometry_columns(data: bytes) -> list[str]:
    """Those that a GeoParquet file declares."""
    if data.startswith(b"PAR1"):
        import pyarrow.parquet as pq

        with suppress(pa.ArrowException, OSError, ValueError, LookupError, TypeError):
            about = pq.read_metadata(pa.BufferReader(data)).metadata
            return list(json.loads(about[b"geo"])["columns"])
    return []


def read_parquet(path: str, data: bytes, notes: Notes) -> Contents:
    """Column by column, each into one piece of memory that NumPy can share."""
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data), pre_buffer=False)
        rows, width = file.metadata.num_rows, file.metadata.num_columns
        check_columns(path, width)
        check_memory(24 * rows * width, f"Reading {path}", "Keep only the columns that you use.")
        fields = file.schema_arrow  # in which categories that are numbers have become mere numbers
        each = map(file.reader.read_column, range(len(fields)))
        stored = [c.combine_chunks() if c.chunks[1:] and c.type == "double" else c for c in each]
        found = pa.Table.from_arrays(stored, fields.names)
        found.validate(full=True)
        if written := (file.metadata.metadata or {}).get(b"ARROW:schema"):
            fields = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
        columns = list(zip(found.column_names, found.columns, fields, strict=True))
        for index in (fields.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict) and index["name"] not in (None, *fields.names):
                counted = arrow.from_numpy(np.arange(index["start"], index["stop"], index["step"]))
                if len(counted) == rows:  # pandas stores a range by its ends alone
                    columns.append((name := str(index["name"]), counted, pa.field(name, "int64")))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({error}). Copy it again.") from None
    names, cells, shapes = [], [], geometry_columns(data)
    for name, column, field in (one for one in columns if one[0] not in shapes):
        what = f"Column {name!r} of {path}"
        if "pandas." in f"{field.type} {field.metadata}":  # periods and intervals
            with needing("pandas", what):
                import pandas as pd
            column = pd.read_parquet(io.BytesIO(data), columns=[name]).reset_index()[name]
        elif pa.types.is_dictionary(field.type):
            column = pc.dictionary_encode(column)
        elif pa.types.is_duration(field.type):
            notes.say(f"{what} holds durations, which were read as days.")
        try:
            cells.append(cells_of(column, what))
            names.append("" if name.startswith("__index_level_") else cleaned(name))
        except InputError:
            notes.warn(f"Left out column {name!r} of {path}: it holds neither numbers nor text.")
    return tidied(path, names, cells, np.arange(1, len(found) + 1), notes, unit="row")


def read_package(
    form: str, options: TableOptions | None, path: str, data: bytes, notes: Notes
) -> Contents:
    with needing("fedadmm[stats]", f"{path}, a file of Stata, SPSS or SAS,"):
        import pyreadstat
    damage = pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError

    def read(encoding: str | None) -> Any:
        how = {"output_format": "dict"} | ({} if form == "por" else {"encoding": encoding})
        try:
            return getattr(pyreadstat, f"read_{form}")(io.BytesIO(data), **how)
        except damage as error:
            if isinstance(error, UnicodeError) or "encoding" in str(error):
                raise UnicodeError from None
            raise InputError(f"{path} cannot be read ({error}). Export it as CSV.") from None

    columns, about = in_encoding(path, options, read)
    labels = about.variable_value_labels
    cells = [_labelled(cells_of(columns[name], name), labels.get(name, {})) for name in columns]
    rows = np.arange(1, max(map(len, columns.values()), default=0) + 1)
    return tidied(path, list(map(cleaned, columns)), cells, rows, notes, unit="row")


def _labelled(cells: Cells, labels: Mapping[Any, str]) -> Cells:
    """A variable is categorical if two of three values have labels, unless it is a 0/1 indicator.

    A code for no answer is missing, but for a level such as "unknown" among other labelled ones.
    """
    levels = {as_cell(value): cleaned(label) for value, label in labels.items()}
    used = set(cells.labels()[1]) - {""} if levels else set()
    absent = {code for code in used if _NO_ANSWER.search(levels.get(code, ""))}
    answers = used - absent
    named = len({levels[code] for code in answers if code in levels})
    if answers - {"0", "1"} and 3 * named >= 2 * len(answers):
        gone = (code for code in absent if code[0] == "-" or "missing" in levels[code].lower())
        return Cells(cells.array, levels=levels).without(gone)
    return replace(cells.without(absent), labelled={c: levels[c] for c in answers & set(levels)})
