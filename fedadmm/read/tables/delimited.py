"""CSV and its relatives. Arrow reads regular files; Python's csv reads, or explains, the rest."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fedadmm.arrays import Ints
from fedadmm.errors import InputError, Notes, counted
from fedadmm.read.limits import LONGEST_LINE, MOST_COLUMNS, check_count
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import Cells, decimal_mark, is_number
from fedadmm.read.tables.column import Contents
from fedadmm.read.tables.layout import column_names, find_header, is_blank, tidied
from fedadmm.read.text import check_file_size, line_count

SEPARATORS = "\t;|,"  # of two that fit equally well, the first is less likely to be content
_SAMPLE_LINES = 60
_BATCH_CELLS = 1 << 19


@dataclass(frozen=True)
class Record:
    line: int
    last_line: int
    cells: list[str]


def read_delimited(
    path: str, text: bytes, expected: Sequence[str], decimal: str | None, notes: Notes
) -> Contents:
    separator, sample = _sniff(path, text)
    header, names = _header(text, separator, sample, expected)
    check_count(len(names), MOST_COLUMNS, "columns", path, "Keep only the columns that you use.")
    if above := sum(record.line < header.line for record in sample):
        notes.say(f"Skipped {counted(above, 'line')} above the column names in {path}.")
    body = [cell for record in sample if record.line > header.line for cell in record.cells]
    usual = decimal_mark(body) or (None if separator == ";" else "point")
    start = _start_of_line(text, header.last_line + 1)
    check_file_size(path, len(text), min(len(names) * line_count(text), len(text)))
    how = (text, start, header.last_line + 1, separator, len(names))
    arrays, lines = _read_regular(*how) or _read_irregular(path, *how)
    return tidied(path, names, [Cells(a, usual, decimal) for a in arrays], lines, notes)


def records(
    path: str, text: bytes, separator: str, start: int = 0, line: int = 1, strict: bool = True
) -> Iterator[Record]:
    """The records from byte `start`, which is on `line`, without blank ones and code fences."""
    stream = io.BytesIO(text)
    stream.seek(start)
    blanks = b"\n " if separator == "\t" else b"\n\t "
    lines = (raw.strip(blanks if separator == " " else b"\n").decode() + "\n" for raw in stream)
    if separator != " " and b'" ' in text:  # spaces after a closing quote are harmless
        quoted = re.compile(f'("[^"]*")(?: +(?=[{separator}\\n]))?')
        lines = (quoted.sub(r"\1", line) for line in lines)
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    before = line
    try:
        for cells in reader:
            if not is_blank(cells) and not (len(cells) == 1 and cells[0].startswith("```")):
                yield Record(line, before + reader.line_num - 1, cells)
            line = before + reader.line_num
    except csv.Error:
        raise InputError(
            f'{path}, line {line}: a quote (") opens a cell and is not closed at its end. Close '
            "it, and write a quote inside a cell twice."
        ) from None


def _start_of_line(text: bytes, line: int) -> int:
    start = 0
    for _ in range(line - 1):
        start = text.find(b"\n", start) + 1 or len(text)
    return start


def _sniff(path: str, text: bytes) -> tuple[str, list[Record]]:
    """The separator that gives most of the first lines one width, and those lines' records."""
    first = text.count(b"\n", 0, len(text[:LONGEST_LINE]) - len(text[:LONGEST_LINE].lstrip()))
    head = text[: _start_of_line(text, first + _SAMPLE_LINES)]

    def sample(separator: str) -> list[Record]:
        return list(records(path, head, separator, strict=False))

    def fit(separator: str) -> float:
        found = samples[separator]
        width, count = _usual_width(found)
        return count / len(found) if width > 1 else 0

    samples = {mark: sample(mark) for mark in SEPARATORS if mark == "," or mark.encode() in head}
    best = max(samples, key=fit)
    if not fit(best) and b" " in head:
        samples[" "] = sample(" ")
        if fit(" ") > 0.5 and any(map(is_number, samples[" "][-1].cells)):
            best = " "
    best = best if fit(best) else ","
    if not samples[best]:
        raise InputError(f"{path} has no column names at its top. Export it again.")
    return best, samples[best]


def _usual_width(sample: list[Record]) -> tuple[int, int]:
    """The most common number of cells (the larger of two), and how many records have it."""
    widths = Counter(len(record.cells) for record in sample)
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def _header(
    text: bytes, separator: str, sample: list[Record], expected: Sequence[str]
) -> tuple[Record, list[str]]:
    header = sample[find_header([record.cells for record in sample], expected)]
    names = column_names(header.cells)
    if names[0] == "#" and len(names) == len(sample[-1].cells) + 1:
        names.pop(0)  # a header that is commented out, between spaces
    body = [record.cells for record in sample if record.line > header.line]
    if body and all(len(cells) == len(names) + 1 for cells in body):
        if names[-1] and not any(cells[-1].strip() for cells in body):
            names.append("")
        elif _are_row_names([cells[0] for cells in body], text, header.line, separator):
            names.insert(0, "")
    return header, names


def _are_row_names(cells: list[str], text: bytes, header: int, separator: str) -> bool:
    """R's write.table has no name above them. They are in quotes, or numbers that rise."""
    starts = (_start_of_line(text, header + k) for k in range(len(cells) + 1))
    if all(text.startswith(b'"', start) for start in starts):
        return len(set(cells)) == len(cells) and (separator != "," or "".join(cells).isdecimal())
    steps = np.diff(
        [0, *(int(cell) if cell.isdecimal() and len(cell) < 15 else 0 for cell in cells)]
    )
    return bool((steps == 1).all() or (separator != "," and (steps > 0).all()))


def _read_regular(
    text: bytes, start: int, line: int, separator: str, width: int
) -> tuple[list[arrow.Array], Ints] | None:
    """The columns and each row's line, if every line is one row of the right width."""
    if separator == " " or start == len(text):
        return None
    if b'"' in text and (text.count(b'"', start) % 2 or f'{separator} "'.encode() in text):
        return None
    names = [str(j) for j in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(text).slice(start)),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=2 * LONGEST_LINE, use_threads=False
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if b'"' in text and len(table) != text.count(b"\n", start) + (not text.endswith(b"\n")):
        return None
    return table.columns, np.arange(line, line + len(table))


def _read_irregular(
    path: str, text: bytes, start: int, line: int, separator: str, width: int
) -> tuple[list[arrow.Array], Ints]:
    columns: list[list[arrow.Array]] = [[] for _ in range(width)]
    lines = [np.zeros(0, np.int64)]
    remaining = records(path, text, separator, start, line)
    while batch := list(itertools.islice(remaining, _BATCH_CELLS // width)):
        for record in batch:
            if len(record.cells) < width or not is_blank(record.cells[width:]):
                raise InputError(
                    f"{path}, line {record.line}, has {counted(len(record.cells), 'cell')} under "
                    f"{counted(width, 'column name')}. Complete or remove the line, and put "
                    f"quotes around cells that contain {separator!r}."
                )
        for j, column in enumerate(columns):
            column.append(arrow.from_strings([record.cells[j] for record in batch]))
        lines.append(np.array([record.line for record in batch]))
    return [pa.chunked_array(c, pa.large_string()) for c in columns], np.concatenate(lines)
