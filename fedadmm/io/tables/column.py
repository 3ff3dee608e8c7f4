"""What a table's column offers, however it is stored."""

from dataclasses import dataclass
from typing import Protocol

from fedadmm.arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class Numbers:
    """A column read as numbers. A cell that is missing or `bad` has the value NaN."""

    values: Floats
    bad: Flags
    """Cells that hold something other than a number."""
    unsure: int | None = None
    """The first cell, such as 1,234, whose value depends on a decimal mark that is not known."""


class StoredColumn(Protocol):
    def __getitem__(self, row: int) -> str:
        """A cell as text."""

    def numbers(self) -> Numbers: ...

    def labels(self) -> tuple[Ints, list[str]]:
        """Each cell's position among the distinct names, and those names. An empty one is ""."""

    def keeping(self, keep: Flags) -> "StoredColumn": ...
