"""A column in Arrow, read as labels or as numbers: 1234.5, 1,234.5, 1.234,5 or 1 234,5."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.read.names import cleaned, factorized
from fedadmm.read.tables import arrow

_MISSING_NUMBER = (
    r"^(|na|n/a|n\.a\.|#n/a|[+-]?nan|<na>|null|none|missing|\\n|[?–—-]|\.[a-z_]?|#null!)$"
)


class Numbers(NamedTuple):
    """A column read as numbers. A cell that is missing or `bad` has the value NaN."""

    values: Floats
    """They may be the table's own memory, and then cannot be written to."""
    bad: Flags
    """Cells that hold something other than a number."""
    unsure: int | None = None
    """The first cell, such as 1,234, whose value depends on a decimal mark that is not known."""


@dataclass(frozen=True, eq=False)
class Cells:
    """Text, or the numbers of a format that stores numbers. Either reads as labels or numbers."""

    array: arrow.Array
    usual_mark: str | None = "point"
    """The decimal mark that the rest of the file suggests."""
    decimal: str | None = None
    """The decimal mark that the user named."""
    levels: dict[str, str] | None = None
    """If the column is declared categorical, the label of each value, in the declared order."""
    labelled: dict[str, str] | None = None
    """If it is not, those of its values that have a label all the same."""

    def __getitem__(self, row: int) -> str:
        return cleaned(as_cell(self.array[row].as_py()))

    def numbers(self) -> Numbers:
        """With the mark `decimal`, else the one that the cells show, else the file's usual one."""
        cells, mark = self.array, self.decimal or self.usual_mark
        values = _parse_plain(cells, mark) if arrow.is_text(cells) else arrow.as_floats(cells)
        if values is not None:
            return Numbers(values, np.zeros(len(cells), bool))
        if len(cells) < _SAMPLE or 2 * len(pc.unique(cells[:_SAMPLE])) > _SAMPLE:
            return _parse_carefully(cells, self.usual_mark, self.decimal)
        codes, distinct = arrow.factorized(cells)  # labels repeat: look at each once
        values, bad, unsure = _parse_carefully(distinct, self.usual_mark, self.decimal)
        unsure = None if unsure is None else int((codes == unsure).argmax())
        return Numbers(np.append(values, np.nan)[codes], np.append(bad, False)[codes], unsure)

    def labels(self) -> tuple[Ints, list[str]]:
        """Each cell's position among the distinct names, and those names. An empty one is ""."""
        codes, distinct = arrow.factorized(self.array)
        if pa.types.is_integer(distinct.type):
            distinct = pc.cast(distinct, pa.string())
        if not self.array.null_count and not self.levels and _are_clean(distinct):
            return codes, distinct.to_pylist()
        found = [cleaned(as_cell(value)) for value in distinct.to_pylist()]
        found += [""] * bool(self.array.null_count)
        merged, names = factorized(map(self.levels.get, found, found) if self.levels else found)
        return merged[codes], names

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

    def without(self, codes: Iterable[str]) -> "Cells":
        """With these `codes` for a missing value made empty cells. -9 is -9.0 too."""
        if not (codes := list(codes)):
            return self
        coded = np.isin(self.numbers().values, Cells(arrow.from_strings(codes)).numbers().values)
        for code in codes:
            coded |= self.equal_to(code)
        if not coded.any():
            return self
        rows = arrow.from_numpy(np.arange(len(coded)))  # pyarrow 18's if_else garbles sliced text
        rows = pc.if_else(arrow.from_numpy(coded), pa.nulls(1, rows.type)[0], rows)
        return replace(self, array=self.array.take(rows))

    def keeping(self, keep: Flags) -> "Cells":
        return replace(self, array=pc.filter(self.array, arrow.from_numpy(keep)))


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


def _number(mark: str, thousands: str) -> str:
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}([{thousands} '’][0-9]{{3}})+)"
    return f"^[+-]?({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]+)?$"


_WRITTEN = {"point": _number(".", ","), "comma": _number(",", ".")}
_VOTERS, _SAMPLE = 30, 1000
_GROUPING = {"point": "[, '’]", "comma": "[. '’]"}
_POINT, _COMMA = re.compile(_WRITTEN["point"]), re.compile(_WRITTEN["comma"])


def is_number(cell: str) -> bool:
    return bool(_POINT.match(cell) or _COMMA.match(cell))


def is_count(cell: str) -> bool:
    return cell.isascii() and cell.isdigit() and len(cell) < 15


def decimal_mark(cells: Sequence[str]) -> str | None:
    """``point`` or ``comma``, if some of `cells` read only that way and none only the other."""
    commas = [cell for cell in cells if "," in cell]
    points = [cell for cell in cells if "." in cell][: _VOTERS + len(commas)]
    marked = map(str.strip, commas + points)
    votes = {bool(_POINT.match(cell)) - bool(_COMMA.match(cell)) for cell in marked} - {0}
    return None if len(votes) != 1 else "point" if votes == {1} else "comma"


def _parse_plain(cells: arrow.Array, mark: str | None) -> Floats | None:
    """The values, if all cells are numbers with this `mark` and no other, or NA as R writes it."""
    if mark != "point" and arrow.holds_byte(cells, b"."):
        return None
    if mark == "comma":
        cells = pc.replace_substring(cells, ",", ".")
    if (values := _cast(cells)) is not None:
        return values
    cells = pc.ascii_trim_whitespace(cells)
    absent = pc.is_in(cells, arrow.from_strings(["", "NA"]).cast(cells.type))
    return _cast(pc.if_else(absent, pa.nulls(1, cells.type)[0], cells))


def _cast(cells: arrow.Array) -> Floats | None:
    with suppress(pa.ArrowInvalid):
        if len(cells) > 10 * _SAMPLE:
            pc.cast(cells[:_SAMPLE], pa.float64())  # a cast that fails is slow, so fail early
        return arrow.to_floats(cells)
    return None


def _parse_carefully(cells: arrow.Array, usual: str | None, decimal: str | None) -> Numbers:
    if pc.all(pc.string_is_ascii(cells)).as_py() is False:  # other digits, spaces and minus signs
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")
    cells = pc.utf8_trim_whitespace(cells)
    fits = {mark: arrow.matching(cells, pattern) for mark, pattern in _WRITTEN.items()}
    lead = int(fits["point"].sum() - fits["comma"].sum())
    mark, unsure = decimal or ("point" if lead > 0 else "comma" if lead < 0 else None), None
    if mark is None:
        either = fits["point"] & fits["comma"] & arrow.matching(cells, "[.,]")
        if usual is not None:  # the other mark is not taken for thousands on the file's word alone
            either &= arrow.matching(cells, _GROUPING[usual])
        mark, unsure = usual or "point", int(either.argmax()) if either.any() else None
    plain = pc.filter(cells, arrow.from_numpy(fits[mark]))
    plain = pc.replace_substring(pc.replace_substring_regex(plain, _GROUPING[mark], ""), ",", ".")
    values = np.full(len(cells), np.nan)
    values[fits[mark]] = arrow.to_floats(plain)
    bad = ~fits[mark] & arrow.to_flags(pc.is_valid(cells))
    if bad.any():
        others = pc.filter(cells, arrow.from_numpy(bad))
        infinite = arrow.matching(others, "^[+-]?inf(inity)?$")
        signs = np.where(arrow.matching(others, "^-"), -np.inf, np.inf)
        values[bad] = np.where(infinite, signs, np.nan)
        bad[bad.copy()] = ~infinite & ~arrow.matching(others, _MISSING_NUMBER)
    return Numbers(values, bad, unsure)
