"""A table without what holds no data: empty rows, empty and repeated columns, later headers."""

import numpy as np

from fedadmm.arrays import Flags, Ints
from fedadmm.errors import Notes
from fedadmm.io.tables.cells import Cells
from fedadmm.io.tables.table import Table


def tidy_table(
    path: str, names: list[str], stored: list[Cells], lines: Ints, notes: Notes, unit: str = "line"
) -> Table:
    again = _headers_again(names, stored, len(lines))
    if again.any():
        place = f"{path}, {unit} {lines[again.argmax()]}"
        notes.say(f"Skipped the column names where they stand again, first at {place}.")
    keep = ~(again | _blank_rows(stored, len(lines)))
    if not keep.all():
        stored, lines = [cells.keeping(keep) for cells in stored], lines[keep]
    kept = _useful_columns(path, names, stored, notes)
    return Table(path, [names[j] for j in kept], [stored[j] for j in kept], lines, unit)


def _blank_rows(stored: list[Cells], rows: int) -> Flags:
    blank = np.ones(rows, bool)
    for cells in stored:
        if blank.any():
            blank &= cells.empty()
    return blank


def _headers_again(names: list[str], stored: list[Cells], rows: int) -> Flags:
    """Files that were joined end to end repeat their column names."""
    again = np.full(rows, len(names) > 1 and any(names))
    for name, cells in zip(names, stored, strict=True):
        if again.any():
            again &= cells.equal_to(name) if name else cells.empty()
    return again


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
