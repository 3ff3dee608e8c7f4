"""One column of a table, as it was stored."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from fedadmm.arrays import Flags, Ints
from fedadmm.io.names import cleaned
from fedadmm.io.tables import arrow
from fedadmm.io.tables.column import Numbers
from fedadmm.io.tables.numbers import parse_numbers


@dataclass(frozen=True, eq=False)
class Cells:
    """Text, or the numbers of a format that stores numbers. Either reads as labels or numbers."""

    array: arrow.Array
    usual_mark: str | None = "point"
    """The decimal mark that the rest of the file suggests."""
    decimal: str | None = None
    """The decimal mark that the user named."""

    def __getitem__(self, row: int) -> str:
        return self._text(self.array.slice(row, 1))[0]

    def numbers(self) -> Numbers:
        return parse_numbers(self.array, self.usual_mark, self.decimal)

    def labels(self) -> tuple[Ints, list[str]]:
        codes, distinct = arrow.factorized(self.array)
        if not self.array.null_count and _are_clean(distinct):
            return codes, distinct.to_pylist()
        names = self._text(distinct) + [""] * bool(self.array.null_count)
        index: dict[str, int] = {}
        merged = np.array([index.setdefault(name, len(index)) for name in names], np.int64)
        return merged[codes], list(index)

    def empty(self) -> Flags:
        blank = arrow.to_flags(pc.is_null(self.array))
        if arrow.is_text(self.array):
            lengths = pc.binary_length(pc.utf8_trim_whitespace(self.array))
            blank |= arrow.to_numpy(lengths, np.int64) == 0
        return blank

    def equal_to(self, text: str) -> Flags:
        if not arrow.is_text(self.array):
            return np.zeros(len(self.array), bool)
        return arrow.to_flags(pc.equal(self.array, arrow.from_strings([text])[0]))

    def keeping(self, keep: Flags) -> "Cells":
        return replace(self, array=pc.filter(self.array, arrow.from_numpy(keep)))

    @staticmethod
    def _text(array: arrow.Array) -> list[str]:
        return [cleaned(as_cell(value)) for value in array.to_pylist()]


def _are_clean(names: arrow.Array) -> bool:
    """Whether there are so many `names` that it pays to learn that none needs cleaning."""
    many = len(names) > 1000 and arrow.is_text(names)
    return many and bool(arrow.matching(names, r"^(?-i:[0-9A-Za-z]([ -~]*[!-~])?)$").all())


def as_cell(value: object) -> str:
    """A stored value as a CSV file would show it: whole numbers have no decimals."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e18:
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value)
