"""Small CSV files that hold nothing but numbers, as most devices' own files do.

NumPy reads them, which spares a rank the time and the memory of importing Arrow.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.io.limits import MOST_COLUMNS
from fedadmm.io.tables.column import Numbers, StoredColumn

_LARGEST = 1 << 19
_NAME = r'(?:[A-Za-z][\w.]*|"[A-Za-z][\w.]*")'
_HEADER = re.compile(f"{_NAME}(?:,{_NAME})+".encode())
_NUMERIC = b"0123456789.eE+-,\n"


@dataclass(frozen=True, eq=False)
class PlainColumn:
    """The j-th cells of these `rows` of `body`."""

    body: bytes
    j: int
    rows: Ints
    values: Floats

    def __getitem__(self, row: int) -> str:
        return self._text()[row]

    def numbers(self) -> Numbers:
        return Numbers(self.values.copy(), np.zeros(len(self.values), bool))

    def labels(self) -> tuple[Ints, list[str]]:
        index: dict[str, int] = {}
        codes = [index.setdefault(cell, len(index)) for cell in self._text()]
        return np.array(codes, np.int64), list(index)

    def keeping(self, keep: Flags) -> "PlainColumn":
        return replace(self, rows=self.rows[keep], values=self.values[keep])

    def _text(self) -> list[str]:
        lines = self.body.decode().split("\n")
        return [lines[i].split(",", self.j + 1)[self.j] for i in self.rows.tolist()]


def read_plain(text: bytes) -> tuple[list[str], list[StoredColumn], Ints] | None:
    """The names, the columns and each row's line; None for a file that is in any way irregular."""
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
    return names, [PlainColumn(body, j, rows, one) for j, one in enumerate(values.T)], rows + 2
