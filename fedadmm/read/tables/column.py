"""What the reader of each format returns."""

from fedadmm.arrays import Ints
from fedadmm.read.tables.cells import Cells

Contents = tuple[list[str], list[Cells], Ints, str]
"""Names, columns, each row's place, and whether that is a line or a row."""
