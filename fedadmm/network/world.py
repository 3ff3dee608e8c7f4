"""The ranks of a run, and everything that may pass between them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from fedadmm.arrays import Floats
from fedadmm.errors import InputError, RunError

T = TypeVar("T")


class World:
    """One process on its own. `MpiWorld` overrides the primitives for many.

    Every method but `start_exchange` is collective: all ranks call it, in the same order.
    """

    rank = 0
    size = 1
    bytes_sent = 0
    """Payload that this rank has handed to others."""

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def sum(self, values: ArrayLike) -> Floats:
        """The elementwise sum over ranks, as a new array."""
        return np.array(values, dtype=np.float64)

    def max(self, values: ArrayLike) -> Floats:
        """The elementwise maximum over ranks, as a new array."""
        return np.array(values, dtype=np.float64)

    def broadcast(self, value: T | None) -> T:
        """The root's `value`, on every rank."""
        return cast(T, value)

    def gather(self, value: T) -> list[T]:
        """Every rank's `value` on the root, and an empty list elsewhere."""
        return [value]

    def scatter(self, values: Sequence[T] | None) -> T:
        """The root's ``values[rank]``."""
        return cast(Sequence[T], values)[0]

    def start_exchange(
        self, outgoing: Mapping[int, Floats], incoming: Mapping[int, Floats]
    ) -> Callable[[], None]:
        """Post contiguous buffers to and from the ranks that key them; return the wait for both."""
        return lambda: None

    def allgather(self, value: T) -> list[T]:
        return self.broadcast(self.gather(value))

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block raises InputError or RunError on any rank, all raise the first rank's.

        The block itself must not communicate.
        """
        failure: Any = None
        try:
            yield
        except (InputError, RunError) as error:
            failure = error
        if self.max(failure is not None):
            raise next(error for error in self.allgather(failure) if error is not None)

    def from_root(self, compute: Callable[[], T]) -> T:
        """Run `compute` on the root alone; every rank gets its result or its error."""
        try:
            outcome = (compute() if self.is_root else None), None
        except (InputError, RunError) as error:
            self.broadcast((None, error))
            raise
        value, failure = self.broadcast(outcome)
        if failure:
            raise failure
        return cast(T, value)


class Solo(World):
    """One process on its own."""
