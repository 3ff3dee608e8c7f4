"""The ranks of a run, and everything that may pass between them."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from fedadmm.arrays import Floats
from fedadmm.errors import InputError, RunError

T = TypeVar("T")


class Mailbox(Protocol):
    """Messages of fixed lengths to and from some ranks, in order and without waiting."""

    def post(self, rank: int, message: Floats) -> bool:
        """Send `message`, and give it up. False if too many are under way, and it was dropped."""

    def collect(self) -> list[tuple[int, Floats]]:
        """What has arrived since the last call, with each sender."""

    def close(self) -> None:
        """Wait until the neighbours have closed too, and nothing is under way."""


class World(Protocol):
    """`Solo` is one process, and `MpiWorld` many.

    Every method but `start_exchange`, `wait_until` and `abort` is collective: all ranks call it,
    in one order.
    """

    rank: int
    size: int
    bytes_sent: int = 0
    """Payload that this rank has handed to others."""
    meanwhile: Callable[[], bool] | None = None
    """Called over and over while any call waits, and says whether it found work to do.

    It must not itself wait for other ranks.
    """

    @abstractmethod
    def sum(self, values: ArrayLike) -> Floats:
        """The elementwise sum over ranks, as a new array."""

    @abstractmethod
    def max(self, values: ArrayLike) -> Floats:
        """The elementwise maximum over ranks, as a new array."""

    @abstractmethod
    def broadcast(self, value: T | None) -> T:
        """The root's `value`, on every rank."""

    @abstractmethod
    def gather(self, value: T) -> list[T]:
        """Every rank's `value` on the root, and an empty list elsewhere."""

    @abstractmethod
    def scatter(self, values: Sequence[T] | None) -> T:
        """The root's ``values[rank]``."""

    @abstractmethod
    def start_exchange(
        self, outgoing: Mapping[int, Floats], incoming: Mapping[int, Floats]
    ) -> Callable[[], None]:
        """Post contiguous buffers to and from the ranks that key them; return the wait for both."""

    @abstractmethod
    def abort(self, status: int) -> NoReturn:
        """End every rank now, whatever it is doing."""

    @abstractmethod
    def mailbox(self, lengths: Mapping[int, int]) -> Mailbox:
        """For the ranks that key `lengths`, which must name this one likewise."""

    def wait_until(self, done: Callable[[], bool]) -> None:
        """Do what there is to do `meanwhile`, until `done`."""
        while self.meanwhile and not done():
            self.meanwhile()

    def watch(self, seconds: float, on_silence: Callable[[int], None]) -> None:
        """From now on, report a rank that neither computes nor waits for `seconds`."""
        return

    def conclude(self, outcome: T, gave_up: bool) -> list[T]:
        """The last call: every rank's `outcome`, even if one `gave_up` and is out of step."""
        return self.allgather(outcome)

    def recover(self, error: Exception) -> bool:
        """If `error` means that ranks have died, and the others can go on, regroup them."""
        return False

    def outlive(self, attempt: Callable[[], T]) -> T:
        """Repeat `attempt` among the survivors until no rank dies during it."""
        return attempt()

    @property
    def first_ranks(self) -> list[int]:
        """The number that each present rank had when the job began."""
        return list(range(self.size))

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


class Solo(World):
    """One process on its own."""

    rank, size = 0, 1

    def sum(self, values: ArrayLike) -> Floats:
        return np.array(values, dtype=np.float64)

    def max(self, values: ArrayLike) -> Floats:
        return np.array(values, dtype=np.float64)

    def broadcast(self, value: T | None) -> T:
        return cast(T, value)

    def gather(self, value: T) -> list[T]:
        return [value]

    def scatter(self, values: Sequence[T] | None) -> T:
        return cast(Sequence[T], values)[0]

    def start_exchange(
        self, outgoing: Mapping[int, Floats], incoming: Mapping[int, Floats]
    ) -> Callable[[], None]:
        return lambda: None

    def mailbox(self, lengths: Mapping[int, int]) -> Mailbox:
        raise ValueError("One process has no neighbouring ranks.")

    def abort(self, status: int) -> NoReturn:
        raise SystemExit(status)
