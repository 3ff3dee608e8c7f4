"""Find the row of column names among titles, export details and empty rows."""

from collections.abc import Sequence

from fedadmm.io.names import cleaned, loose_column
from fedadmm.io.tables.numbers import is_number

Record = Sequence[str]


def is_blank(record: Record) -> bool:
    return not "".join(record).strip()


def column_names(record: Record) -> list[str]:
    names = [cleaned(cell) for cell in record]
    return [names[0].removeprefix("# "), *names[1:]]  # numpy.savetxt comments out its header


def names_any(record: Record, expected: Sequence[str]) -> bool:
    keys = {loose_column(name) for name in expected}
    return bool(keys) and any(loose_column(name) in keys for name in column_names(record))


def find_header(records: Sequence[Record], expected: Sequence[str]) -> int:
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
