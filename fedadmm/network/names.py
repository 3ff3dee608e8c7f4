"""Devices' names, for the ranks that need one only now and then."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import overload

import numpy as np


class PackedNames(Sequence[str]):
    """All in one string, which takes a fifth of the memory of a string for each."""

    def __init__(self, names: Sequence[str]) -> None:
        self._text = "".join(names)
        self._starts = np.cumsum(np.append(0, np.fromiter(map(len, names), np.int64, len(names))))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    @overload
    def __getitem__(self, which: int) -> str: ...

    @overload
    def __getitem__(self, which: slice) -> list[str]: ...

    def __getitem__(self, which: int | slice) -> str | list[str]:
        at = range(len(self))[which]
        if isinstance(at, range):
            return [self[u] for u in at]
        return self._text[self._starts[at] : self._starts[at + 1]]

    def __iter__(self) -> Iterator[str]:
        return (self._text[start:stop] for start, stop in pairwise(self._starts.tolist()))
