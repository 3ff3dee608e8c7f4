"""Find a table's column names and its data among titles, export details and empty rows."""

from collections.abc import Sequence

import numpy as np

from fedadmm.arrays import Ints
from fedadmm.errors import Notes
from fedadmm.read.names import cleaned, loose_column
from fedadmm.read.tables.cells import Cells, is_number
from fedadmm.read.tables.column import Contents


def is_blank(record: Sequence[str]) -> bool:
    return not "".join(record).strip()


def column_names(record: Sequence[str]) -> list[str]:
    names = [cleaned(cell) for cell in record]
    return [names[0].removeprefix("# "), *names[1:]]  # numpy.savetxt comments out its header


def names_any(record: Sequence[str], expected: Sequence[str]) -> bool:
    keys = {loose_column(name) for name in expected}
    return bool(keys) and any(loose_column(name) in keys for name in column_names(record))


def find_header(records: Sequence[Sequence[str]], expected: Sequence[str]) -> int:
    """The position of the header among a table's first `records`, none of them blank.

    It is the first record that fills the columns in use, but for an index column on the left.
    A record that is at least half full and names an `expected` column goes before that.
    One that holds numbers, below one that could be the header, is data.
    """
    used = {j for record in records for j, cell in enumerate(record) if cell.strip()}
    first = min(used)
    fullest, most = 0, 0
    for i, record in enumerate(records):
        filled = [cell.strip() for cell in record[first:] if cell.strip()]
        half_full = 2 * len(filled) > len(used)
        is_data = half_full and 2 * most > len(used) and any(map(is_number, filled))
        if half_full and not is_data and names_any(record, expected):
            return i
        fullness = len(filled) + (not "".join(record[first : first + 1]).strip())
        if fullness > most and not is_data:
            fullest, most = i, fullness
        if is_data and not expected:
            break
    return fullest


def tidied(
    path: str, names: list[str], stored: list[Cells], lines: Ints, notes: Notes, unit: str = "line"
) -> Contents:
    """Without what holds no data: empty rows, empty and repeated columns, and later headers."""
    blank = np.ones(len(lines), bool)
    again = blank & (len(names) > 1 and any(names))  # as in files that were joined end to end
    for name, cells in zip(names, stored, strict=True):
        if blank.any():
            blank &= cells.empty()
        if again.any():
            again &= cells.equal_to(name) if name else cells.empty()
    if again.any():
        place = f"{path}, {unit} {lines[again.argmax()]}"
        notes.say(f"Skipped the column names where they stand again, first at {place}.")
    keep = ~(again | blank)
    if not keep.all():
        stored, lines = [cells.keeping(keep) for cells in stored], lines[keep]
    kept = _useful_columns(path, names, stored, notes)
    return [names[j] for j in kept], [stored[j] for j in kept], lines, unit


def _useful_columns(path: str, names: list[str], stored: list[Cells], notes: Notes) -> list[int]:
    kept: list[int] = []
    first: dict[str, int] = {}
    for j, (name, cells) in enumerate(zip(names, stored, strict=True)):
        repeated = name and first.setdefault(name, j) < j
        if repeated and cells.array.equals(stored[first[name]].array):
            notes.say(f"Column {name!r} stands twice in {path}; it was read once.")
        elif name or not cells.empty().all():
            kept.append(j)
    return kept
