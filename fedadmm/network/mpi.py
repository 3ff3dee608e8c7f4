"""The world of several ranks, on mpi4py."""

import os
import pickle
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NoReturn, cast

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from fedadmm.arrays import Floats
from fedadmm.errors import tell
from fedadmm.network.mailbox import Heartbeat, Mailbox
from fedadmm.network.world import Abandoned, T, World, failed

Pieces = list[Any]
"""Runs of bytes: a pickle, and then its large arrays."""

_EXCHANGE, _OBJECT, _NOTICE, _OUTCOME, _HEARTBEAT, _MAIL, _DIRECT = range(1, 8)
_FEW_RANKS = 32
_QUICK_POLLS = 8  # a few microseconds, in which a neighbour in step has answered
_SPIN_SECONDS = 0.002
_NOTICE_SECONDS = 0.1  # a wait this long starts to look for ranks that have given up
_SLOWEST_BYTES_PER_SECOND = 2e8
_CHUNK = 1 << 30  # MPI counts are 32-bit
_SHORT, _LARGE = 1 << 12, 1 << 20  # in bytes

_unfinished: list[list[MPI.Request]] = []
"""Requests given up on. MPI may yet write to their buffers, which they keep alive."""


class MpiWorld(World):
    """Every call is non-blocking underneath, so that waiting ranks leave busy cores to others.

    If it `outlives_ranks`, any call may raise `MPI.Exception`; then the survivors are renumbered.
    """

    def __init__(self, comm: MPI.Intracomm, outlives_ranks: bool = False) -> None:
        self.outlives_ranks = outlives_ranks
        self._adopt(comm)

    def _adopt(self, comm: MPI.Intracomm) -> None:
        self.comm = comm
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self._heartbeat: Heartbeat | None = None
        self._tag = _OBJECT

    def sum(self, values: ArrayLike) -> Floats:
        return self._reduce(values, MPI.SUM)

    def max(self, values: ArrayLike) -> Floats:
        return self._reduce(values, MPI.MAX)

    def broadcast(self, value: T | None) -> T:
        """Down a binomial tree: a rank hears from the one whose number lacks its highest bit."""
        bits = self.rank.bit_length()
        pieces = self._take(self.rank - 2 ** (bits - 1)) if bits else self._pickled(value)
        for bit in range(bits, (self.size - self.rank - 1).bit_length()):
            self._give(pieces, self.rank + 2**bit)
        return cast(T, _unpickled(pieces) if bits else value)

    def gather(self, value: T) -> list[T]:
        if self.is_root:
            return [value] + [_unpickled(self._take(rank)) for rank in range(1, self.size)]
        self._give(self._pickled(value), 0)
        return []

    def scatter(self, values: Sequence[T] | None) -> T:
        if not self.is_root:
            return cast(T, _unpickled(self._take(0)))
        parts = cast(Sequence[T], values)
        for rank in range(1, self.size):
            self._give(self._pickled(parts[rank]), rank)
        return parts[0]

    def start_exchange(
        self, outgoing: Mapping[int, Floats], incoming: Mapping[int, Floats]
    ) -> Callable[[], None]:
        requests = []
        for rank, data in outgoing.items():
            requests.append(self.comm.Isend(data, rank, _EXCHANGE))
            self.bytes_sent += data.nbytes
        for rank, into in incoming.items():
            requests.append(self.comm.Irecv(into, rank, _EXCHANGE))
        return lambda: self._wait(requests)

    def mailbox(self, lengths: Mapping[int, int]) -> Mailbox:
        return Mailbox(self.comm, _MAIL, lengths, self.wait_until)

    def watch(self, seconds: float, holdings: Callable[[int], str] = lambda rank: "") -> None:
        hosts = self.allgather(os.uname().nodename)  # the earlier watch lasts until all are here
        rank, after = (self.rank - 1) % self.size, (self.rank + 1) % self.size

        def give_up() -> None:
            holding = f", which holds {held}," if (held := holdings(rank)) else ""
            self.abort(
                f"error: Rank {rank} on {hosts[rank]}{holding} has stalled: it has neither "
                f"computed nor communicated for {seconds:g} s. Check that host, its disks and its "
                "network. A fit continues from its last checkpoint with --resume, and waits longer "
                "with --stall-seconds."
            )

        self._close_heartbeat()
        if self.size > 1 and MPI.Query_thread() == MPI.THREAD_MULTIPLE:
            mailbox = Mailbox(self.comm, _HEARTBEAT, {rank: 1, after: 1}, self.wait_until)
            self._heartbeat = Heartbeat(mailbox, after, seconds, give_up)

    def conclude(self, outcome: T) -> list[T]:
        """The last call: every rank's `outcome`, even if some are errors and out of step.

        Ranks still waiting for one that failed raise `Abandoned`, and come here with that.
        """
        self._tag, others = _OUTCOME, self._others()  # so that no earlier message is taken for one
        notices = [self.comm.Isend(b"", rank, _NOTICE) for rank in others if failed(outcome)]
        ends = self.allgather(outcome)
        notices += [self.comm.Irecv(bytearray(), r, _NOTICE) for r in others if failed(ends[r])]
        self._wait(notices)
        self._close_heartbeat()
        return ends

    def recover(self, error: Exception) -> bool:
        """If `error` means that ranks have died, and the others can go on, regroup them."""
        if not (self.outlives_ranks and isinstance(error, MPI.Exception)):
            return False
        self.comm.Revoke()  # so that the calls of all other ranks fail too
        return self._shrink()

    def outlive(self, attempt: Callable[[list[int]], T]) -> T:
        at_first = self.comm.Get_group()
        while True:
            try:
                result = attempt(self.comm.Get_group().Translate_ranks(None, at_first))
                self.max(0)  # wait here, asleep: shrinking spins
            except MPI.Exception as error:
                if not self.recover(error):
                    raise
            else:
                if not self._shrink():
                    return result

    def _shrink(self) -> bool:
        """Agree on who is alive and go on with them; whether any rank was lost."""
        if self._heartbeat:
            self._heartbeat.stop()
        before = self.size
        self._adopt(cast(MPI.Intracomm, self.comm.Shrink()))
        return self.size < before

    def abort(self, last_words: str, status: int = 1) -> NoReturn:
        """End every rank now, whatever it is doing."""
        tell(last_words)
        time.sleep(0.1)  # launchers drop output that they have not yet passed on
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPICH would add that MPI_Abort was called
        self.comm.Abort(status)

    def _others(self) -> list[int]:
        return [rank for rank in range(self.size) if rank != self.rank]

    def _close_heartbeat(self) -> None:
        if heartbeat := self._heartbeat:
            self._heartbeat = None
            heartbeat.stop()
            heartbeat.mailbox.close()

    def _reduce(self, values: ArrayLike, op: MPI.Op) -> Floats:
        result = np.array(values, dtype=np.float64, order="C")
        self.bytes_sent += result.nbytes if self.size > 1 else 0
        if self.outlives_ranks or (self.meanwhile and self.size <= _FEW_RANKS):
            # Rank after rank, so that any CPU gets the same bits.
            return np.array(reduce(np.add if op == MPI.SUM else np.maximum, self._from_all(result)))
        self._wait([self.comm.Iallreduce(MPI.IN_PLACE, result.reshape(-1), op)])
        return result

    def _from_all(self, values: Floats) -> Floats:
        """Every rank's `values`, sent directly. A tree would wait for late ranks at each level,
        and Open MPI's non-blocking collectives do not fail cleanly when one dies."""
        parts, others = np.tile(values.ravel(), (self.size, 1)), self._others()
        requests = [self.comm.Irecv(parts[rank], rank, _DIRECT) for rank in others]
        self._wait(requests + [self.comm.Isend(parts[self.rank], rank, _DIRECT) for rank in others])
        return parts.reshape(self.size, *values.shape)

    def _pickled(self, value: object) -> Pieces:
        """Large arrays travel from where they lie."""
        arrays = []

        def is_copied(buffer: pickle.PickleBuffer) -> bool:
            if self.meanwhile or buffer.raw().nbytes < _LARGE:  # work meanwhile might change it
                return True
            arrays.append(buffer.raw())
            return False

        return [pickle.dumps(value, protocol=5, buffer_callback=is_copied), *arrays]

    def _give(self, pieces: Pieces, rank: int) -> None:
        """A first message holds a short pickle, or else the lengths of the pieces that follow."""
        lengths = [len(piece) for piece in pieces]
        self.bytes_sent += sum(lengths)
        if sum(lengths) < _SHORT:
            return self._wait([self.comm.Isend(pickle.dumps(pieces[0]), rank, self._tag)])
        # Before a long message, wait (asleep) until the receiver is there.
        self._wait([self.comm.Issend(pickle.dumps(lengths), rank, self._tag)])
        return self._move(pieces, self.comm.Isend, rank)

    def _take(self, rank: int) -> Pieces:
        self._wait([self.comm.Irecv(room := np.empty(_LARGE, np.uint8), rank, self._tag)])
        if isinstance(head := pickle.loads(room.data), bytes):  # which ignores the spare room
            return [head]
        self._move(pieces := [np.empty(size, np.uint8) for size in head], self.comm.Irecv, rank)
        return pieces

    def _move(self, pieces: Pieces, post: Callable[..., MPI.Request], rank: int) -> None:
        views = [memoryview(piece) for piece in pieces]
        chunks = [view[at : at + _CHUNK] for view in views for at in range(0, len(view), _CHUNK)]
        self._wait([post(chunk, rank, self._tag) for chunk in chunks], sum(map(len, chunks)))

    def _wait(self, requests: list[MPI.Request], payload: int = 0) -> None:
        for _ in range(_QUICK_POLLS):
            if MPI.Request.Testall(requests):
                return
        try:
            self.wait_until(partial(MPI.Request.Testall, requests), payload)
        except BaseException:
            _unfinished.append(requests)
            raise

    def wait_until(self, done: Callable[[], bool], payload: int = 0) -> None:
        """Poll, yielding the core, then sleeping: a blocking wait spins and starves other ranks.

        A large `payload` moves only while both ends poll, so it puts off the sleeping.
        """
        began = busy = time.monotonic()
        spin = _SPIN_SECONDS / (10 if self.meanwhile else 1) + payload / _SLOWEST_BYTES_PER_SECOND
        while not done():
            worked = self.meanwhile and self.meanwhile()
            now = time.monotonic()
            if self._heartbeat:
                self._heartbeat.waiting = True
            overdue = now - began > _NOTICE_SECONDS and self._tag != _OUTCOME
            if overdue and self.comm.Iprobe(tag=_NOTICE):
                raise Abandoned
            if worked:
                busy = now
            elif now - busy < spin:
                os.sched_yield()
            else:
                time.sleep(min((now - busy) / 25, 0.005))


def _unpickled(pieces: Pieces) -> Any:
    return pickle.loads(pieces[0], buffers=pieces[1:])
