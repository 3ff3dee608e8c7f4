"""The cells of a text file or a sheet, and the table among its titles, details and empty rows.

CSV and its relatives are split by Arrow, at the separator that is found here.
"""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from fedadmm.arrays import Flags, Ints
from fedadmm.errors import InputError, Notes, counted
from fedadmm.read.limits import LONGEST_LINE, check_columns, check_file_size, check_line_lengths
from fedadmm.read.names import cleaned, loose_column
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import Cells, decimal_mark, is_count, is_number

TOP = 60
"""The layout of a file is judged by so many of its first rows."""

Records = Mapping[int, list[str]]
"""Rows of any length, by their line."""
Contents = tuple[list[str], list[Cells], Ints, str]
"""What each format's reader returns: names, columns, each row's place, and "line" or "row"."""
SEPARATORS = "\t;|,"  # of two that fit equally well, the first is less likely to be content
_FENCE = re.compile(rb"(?m)^```\w* *$")  # around a table that was pasted
_QUOTED = re.compile(r'(?<![^\s;|,])"(?:[^"]|"")*+"')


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


def first_lines(text: bytes) -> list[str]:
    """The first lines that are not blank, with each quoted cell emptied."""
    lines = itertools.islice(filter(bytes.strip, io.BytesIO(text)), TOP)
    return re.findall(".+", _QUOTED.sub('""', b"".join(lines).decode()))


def find_separator(lines: list[str]) -> str | None:
    """The mark that gives most `lines` one number of cells; else spaces, if they part numbers."""

    def fit(separator: str) -> float:
        width, count = _usual_width(lines, separator)
        return count / len(lines) if width > 1 else 0

    if fit(best := max(SEPARATORS, key=fit)):
        return best
    return " " if fit(" ") > 0.5 and any(map(is_number, lines[-1].split())) else None


def _usual_width(lines: list[str], separator: str) -> tuple[int, int]:
    """The most common number of cells (the larger of two), and how many lines have it."""
    widths = Counter(len(line.split(separator.strip(" ") or None)) for line in lines)
    return max(widths.items(), key=lambda item: item[::-1], default=(1, 0))


def read_grid(path: str, text: bytes, separator: str | None = None) -> Grid:
    text = _FENCE.sub(b"", text) if b"`" in text else text
    head = first_lines(text)
    separator = separator or find_separator(head) or ","
    width = max(_usual_width(head, separator)[0], 1)
    columns, lines, odd = _split(path, text, separator, width)
    written = np.full(len(lines), width)
    if odd:
        counts = [len(row) for row in odd.values()]
        most, height = max(width, *counts), len(lines) + len(odd)
        check_columns(path, most)
        check_file_size(path, len(text), most * height)
        columns += [pa.nulls(len(lines), pa.string())] * (most - width)
        both = zip(padded_columns(list(odd.values()), most), columns, strict=True)
        columns = [pa.chunked_array([few, *arrow.chunks(many)]) for few, many in both]
        lines, written = np.append(list(odd), lines), np.append(counts, written)
        if (np.diff(lines) < 0).any():  # titles are in their place already
            order = np.argsort(lines)
            columns = [column.take(arrow.from_numpy(order)) for column in columns]
            lines, written = lines[order], written[order]
    quoted = all(line.startswith('"') for line in head[len(head) // 2 :])
    return replace(Grid.of(path, columns, lines, written), separator=separator, quoted=quoted)


def read_records(path: str, text: bytes, separator: str) -> Records:
    """The rows as `Grid.rows` gives them, where they differ too much in length to be padded."""
    (column,), lines, odd = _split(path, text, separator, 1)
    alone = zip(lines.tolist(), ([cell or ""] for cell in column.to_pylist()), strict=True)
    records = {line: [*map(cleaned, row)] for line, row in sorted([*odd.items(), *alone])}
    for row in records.values():
        while row and not row[-1]:
            row.pop()
    return {line: row for line, row in records.items() if row}


def _split(
    path: str, text: bytes, separator: str, width: int
) -> tuple[list[arrow.Array], Ints, Records]:
    """The columns and the lines of the rows that have `width` cells, and the other rows."""
    check_line_lengths(path, text)
    check_columns(path, width)
    height = text.count(b"\n", 0, LONGEST_LINE) * max(len(text) / LONGEST_LINE, 1)  # roughly
    check_file_size(path, len(text), min(width * height, len(text)))
    text = _without_stray_spaces(text, separator)
    names, misfits = [str(j) for j in range(width)], list[Any]()

    def set_aside(row: Any) -> str:
        misfits.append(row)
        return "skip"

    blocks = ReadOptions(column_names=names, block_size=2 * LONGEST_LINE, use_threads=False)
    rows = ParseOptions(
        delimiter=separator,
        newlines_in_values=b'"' in text,
        ignore_empty_lines=False,
        invalid_row_handler=set_aside,
    )
    texts = dict.fromkeys(names, pa.string())
    cells = ConvertOptions(
        column_types=texts, null_values=[""], strings_can_be_null=True, check_utf8=False
    )
    try:
        table = read_csv(pa.BufferReader(text or b"\n"), blocks, rows, cells)
        odd = [next(csv.reader([row.text], delimiter=separator)) for row in misfits]
    except (pa.ArrowInvalid, csv.Error):  # a cell runs on, most likely for want of a quote
        _lines_of_rows(path, text, separator, 0)
        raise InputError(f"{path} has a cell too long to read. Is it the right file?") from None
    lines = _lines_of_rows(path, text, separator, len(table) + len(misfits))
    at = np.array([row.number - 1 for row in misfits], np.int64)
    return table.columns, np.delete(lines, at), dict(zip(lines[at].tolist(), odd, strict=True))


def _without_stray_spaces(text: bytes, separator: str) -> bytes:
    """Arrow takes each space for a separator, or for part of a cell even outside its quotes."""
    if separator == " ":
        text = text.replace(b"\t", b" ")
        ends = text[:1] + text[-1:]
        stray = b" " in ends or any(pair in text for pair in (b"  ", b" \n", b"\n "))
        pattern = r'(?m)("[^"]*")|^ +| +$|( ) +'
    else:
        stray = b'"' in text and (b' "' in text or b'" ' in text)
        pattern = rf'(?m)(^|[{separator}]) *("(?:[^"]|"")*") *'
    if not stray:
        return text
    return arrow.joined(pc.replace_substring_regex(arrow.from_text(text), pattern, r"\1\2"))


def _lines_of_rows(path: str, text: bytes, separator: str, count: int) -> Ints:
    """The line on which each of `count` rows begins. A quoted cell may hold line breaks.

    Arrow would let a quote that was never closed swallow the lines up to the next one.
    """
    if b'"' not in text:
        return np.arange(1, count + 1)
    total = text.count(b"\n") + (not text.endswith(b"\n"))
    begins_row = np.ones(total, bool)
    if count != total or text.count(b'"') % 2:
        cell = f'(?<![^{separator}\n])"(?:[^"]|"")*+("?)([^{separator}\n]?)'
        line, seen = 0, 0
        for found in re.finditer(cell.encode(), text):
            if (breaks := found[0].count(b"\n")) or not found[1]:
                line, seen = line + text.count(b"\n", seen, found.start()), found.start()
                if found[2] or not found[1]:
                    raise InputError(
                        f'{path}, line {line + 1}: a quote (") opens a cell and is not closed at '
                        "its end. Close it, and write a quote inside a cell twice."
                    )
                begins_row[line + 1 : line + 1 + breaks] = False
    return np.flatnonzero(begins_row) + 1
