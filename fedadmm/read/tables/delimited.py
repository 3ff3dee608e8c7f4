"""CSV and its relatives: find the separator, and let Arrow split the text at it."""

import csv
import io
import itertools
import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from fedadmm.arrays import Ints
from fedadmm.errors import InputError
from fedadmm.read.limits import LONGEST_LINE, check_columns, check_file_size, check_line_lengths
from fedadmm.read.names import cleaned
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import is_number
from fedadmm.read.tables.grid import TOP, Grid, Records, padded_columns

SEPARATORS = "\t;|,"  # of two that fit equally well, the first is less likely to be content
_FENCE = re.compile(rb"(?m)^```\w* *$")  # around a table that was pasted
_QUOTED = re.compile(r'(?<![^\s;|,])"(?:[^"]|"")*+"')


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
