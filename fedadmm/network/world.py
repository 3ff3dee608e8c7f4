"""The ranks of a run, and everything that may pass between them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from fedadmm.arrays import Floats
from fedadmm.errors import InputError, RunError

if TYPE_CHECKING:
    from fedadmm.network.mailbox import Mailbox

T = TypeVar("T")


class Abandoned(BaseException):
    """Another rank has given up, so what this one waits for will never come."""


def failed(outcome: object) -> bool:
    """Whether a rank ended by an error of its own."""
    return isinstance(outcome, BaseException) and not isinstance(outcome, Abandoned)


class World:
    """As written here it is one process. `MpiWorld` does the same among many.

    Every method but `start_exchange` and `wait_until` is collective: all ranks call it, in one
    order.
    """

    rank, size = 0, 1
    outlives_ranks = False
    """Whether the others can go on when some die, by Open MPI's ULFM."""
    bytes_sent: int = 0
    """Payload that this rank has handed to others."""
    meanwhile: Callable[[], bool] | None = None
    """Called over and over while any call waits, and says whether it found work to do.

    It must not itself wait for other ranks.
    """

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

    def mailbox(self, lengths: Mapping[int, int]) -> "Mailbox":
        """For the ranks that key `lengths`, which must name this one likewise."""
        raise ValueError("One process has no neighbouring ranks.")

    def wait_until(self, done: Callable[[], bool]) -> None:
        """Do what there is to do `meanwhile`, until `done`."""

    def watch(self, seconds: float, holdings: Callable[[int], str] = lambda rank: "") -> None:
        """From now on, end the job if a rank neither computes nor waits for `seconds`.

        The message names the rank, its host and its `holdings`.
        """

    def outlive(self, attempt: Callable[[list[int]], T]) -> T:
        """Repeat `attempt` until no rank dies during it. It gets the survivors' original ranks."""
        return attempt([0])

    @property
    def is_root(self) -> bool:
        return self.rank == 0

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
