"""What a table's column offers, and the kind that NumPy reads without importing Arrow."""

import re
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.read.limits import MOST_COLUMNS
from fedadmm.read.names import factorized

_LARGEST = 1 << 19
_NAME = r'(?:[A-Za-z][\w.]*|"[A-Za-z][\w.]*")'
_HEADER = re.compile(f"{_NAME}(?:,{_NAME})+".encode())
_NUMERIC = b"0123456789.eE+-,\n"


@dataclass(frozen=True)
class Numbers:
    """A column read as numbers. A cell that is missing or `bad` has the value NaN."""

    values: Floats
    """They may be the table's own memory, and then cannot be written to."""
    bad: Flags
    """Cells that hold something other than a number."""
    unsure: int | None = None
    """The first cell, such as 1,234, whose value depends on a decimal mark that is not known."""


class StoredColumn(Protocol):
    @property
    def levels(self) -> dict[str, str] | None: ...

    def __getitem__(self, row: int) -> str:
        """A cell as text."""

    def numbers(self) -> Numbers: ...

    def labels(self) -> tuple[Ints, list[str]]:
        """Each cell's position among the distinct names, and those names. An empty one is ""."""

    def keeping(self, keep: Flags) -> "StoredColumn": ...


Contents = tuple[list[str], list[StoredColumn], Ints, str]
"""What a reader finds: names, columns, each row's place, and whether that is a line or a row."""


@dataclass(frozen=True, eq=False)
class PlainColumn:
    """The j-th cells of these `rows` of `body`."""

    body: bytes
    j: int
    rows: Ints
    values: Floats
    levels: None = None

    def __getitem__(self, row: int) -> str:
        return self._text()[row]

    def numbers(self) -> Numbers:
        return Numbers(self.values.copy(), np.zeros(len(self.values), bool))

    def labels(self) -> tuple[Ints, list[str]]:
        return factorized(self._text())

    def keeping(self, keep: Flags) -> "PlainColumn":
        return replace(self, rows=self.rows[keep], values=self.values[keep])

    def _text(self) -> list[str]:
        lines = self.body.decode().split("\n")
        return [lines[i].split(",", self.j + 1)[self.j] for i in self.rows.tolist()]


def read_plain(text: bytes) -> Contents | None:
    """A small CSV file of nothing but numbers, as most devices' own files are; else None."""
    if len(text) > _LARGEST:
        return None
    header, _, body = text.rstrip(b"\n").partition(b"\n")
    if not body or not _HEADER.fullmatch(header) or body.translate(None, _NUMERIC):
        return None
    names, lines = header.decode().replace('"', "").split(","), body.decode().split("\n")
    try:
        values = np.loadtxt(lines, delimiter=",", ndmin=2)
    except ValueError:
        return None
    distinct = len(set(names)) == len(names) <= MOST_COLUMNS
    if not distinct or values.shape != (len(lines), len(names)):
        return None
    rows = np.arange(len(lines))
    columns = (PlainColumn(body, j, rows, one) for j, one in enumerate(values.T))
    return names, list(columns), rows + 2, "line"
