"""The worlds of several ranks, on mpi4py. One outlives ranks that die, by Open MPI's ULFM."""

import os
import pickle
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NoReturn, TypeVar, cast

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from fedadmm.arrays import Floats
from fedadmm.network.heartbeat import Heartbeat
from fedadmm.network.mailbox import MpiMailbox
from fedadmm.network.world import Mailbox, World

T = TypeVar("T")
Post = Callable[[Any], MPI.Request]

_EXCHANGE, _OBJECT, _NOTICE, _OUTCOME, _HEARTBEAT, _MAIL, _DIRECT = range(1, 8)
_FEW_RANKS = 32
_QUICK_POLLS = 8  # a few microseconds, in which a neighbour in step has answered
_SPIN_SECONDS = 0.002
_NOTICE_SECONDS = 0.1  # a wait this long starts to look for ranks that have given up
_SLOWEST_BYTES_PER_SECOND = 2e8
_CHUNK = 1 << 30  # MPI counts are 32-bit
_LARGE = 1 << 20
_INLINE = 1008
_HEAD = struct.Struct(f"<qq{_INLINE}s")

_unfinished: list[list[MPI.Request]] = []
"""Requests given up on. MPI may yet write to their buffers, which they keep alive."""


class Abandoned(BaseException):
    """Another rank has given up, so what this one waits for will never come."""


class MpiWorld(World):
    """Every call is non-blocking underneath, so that waiting ranks leave busy cores to others."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._adopt(comm)

    def _adopt(self, comm: MPI.Intracomm) -> None:
        self.comm = comm
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self._heartbeat: Heartbeat | None = None
        self._concluding = False

    def sum(self, values: ArrayLike) -> Floats:
        return self._reduce(values, MPI.SUM)

    def max(self, values: ArrayLike) -> Floats:
        return self._reduce(values, MPI.MAX)

    def broadcast(self, value: T | None) -> T:
        if not self.is_root:
            return cast(T, self._take(self.comm.Ibcast))
        pieces = self._pickled(value)
        self._give(pieces, self.comm.Ibcast, self.comm.Ibcast)
        self.bytes_sent += sum(map(len, pieces)) * (self.size - 1)
        return cast(T, value)

    def gather(self, value: T) -> list[T]:
        if self.is_root:
            return [value] + [self._receive(rank) for rank in range(1, self.size)]
        self._send(value, 0)
        return []

    def scatter(self, values: Sequence[T] | None) -> T:
        if not self.is_root:
            return cast(T, self._receive(0))
        parts = cast(Sequence[T], values)
        for rank in range(1, self.size):
            self._send(parts[rank], rank)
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
        return MpiMailbox(self.comm, _MAIL, lengths, self.wait_until)

    def watch(self, seconds: float, on_silence: Callable[[int], None]) -> None:
        self.max(0)  # the earlier watch lasts until every rank is here
        self._close_heartbeat()
        if self.size > 1 and MPI.Query_thread() == MPI.THREAD_MULTIPLE:
            self._heartbeat = Heartbeat(self.comm, _HEARTBEAT, seconds, on_silence)

    def conclude(self, outcome: T, gave_up: bool) -> list[T]:
        """Ranks still waiting for one that `gave_up` raise `Abandoned`, and then come here."""
        self._concluding = True
        others = [rank for rank in range(self.size) if rank != self.rank]
        notices = [self.comm.Isend(b"", rank, _NOTICE) for rank in others if gave_up]
        if self.is_root:
            ends = [(outcome, gave_up)] + [self._receive(rank, _OUTCOME) for rank in others]
            for rank in others:
                self._send(ends, rank, _OUTCOME)
        else:
            self._send((outcome, gave_up), 0, _OUTCOME)
            ends = self._receive(0, _OUTCOME)
        notices += [self.comm.Irecv(bytearray(), rank, _NOTICE) for rank in others if ends[rank][1]]
        self._wait(notices)
        self._close_heartbeat()
        return [end[0] for end in ends]

    def abort(self, status: int) -> NoReturn:
        time.sleep(0.1)  # launchers drop output that they have not yet passed on
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPICH would add that MPI_Abort was called
        self.comm.Abort(status)

    def _close_heartbeat(self) -> None:
        if self._heartbeat:
            self._heartbeat.close(self._wait)
            self._heartbeat = None

    def _reduce(self, values: ArrayLike, op: MPI.Op) -> Floats:
        result = np.array(values, dtype=np.float64, order="C")
        self.bytes_sent += result.nbytes if self.size > 1 else 0
        if self.meanwhile and self.size <= _FEW_RANKS:
            return _combined(self._from_all(result), op)
        self._wait([self.comm.Iallreduce(MPI.IN_PLACE, result.reshape(-1), op)])
        return result

    def _from_all(self, values: Floats) -> Floats:
        """Every rank's `values`, sent directly. A tree would wait for late ranks at each level."""
        parts = np.tile(values.ravel(), (self.size, 1))
        others = [rank for rank in range(self.size) if rank != self.rank]
        requests = [self.comm.Irecv(parts[rank], rank, _DIRECT) for rank in others]
        self._wait(requests + [self.comm.Isend(parts[self.rank], rank, _DIRECT) for rank in others])
        return parts.reshape(self.size, *values.shape)

    def _send(self, value: object, rank: int, tag: int = _OBJECT) -> None:
        pieces = self._pickled(value)
        length = sum(map(len, pieces))
        # Before a large message, wait (asleep) until the receiver is there.
        announce = self.comm.Isend if length < _LARGE else self.comm.Issend
        to = {"dest": rank, "tag": tag}
        self._give(pieces, partial(announce, **to), partial(self.comm.Isend, **to))
        self.bytes_sent += length

    def _receive(self, rank: int, tag: int = _OBJECT) -> Any:
        return self._take(partial(self.comm.Irecv, source=rank, tag=tag))

    def _pickled(self, value: object) -> list[memoryview]:
        """The pickle, and then its large arrays, which travel from where they lie."""
        arrays = []

        def is_copied(buffer: pickle.PickleBuffer) -> bool:
            if self.meanwhile or buffer.raw().nbytes < _LARGE:  # work meanwhile might change it
                return True
            arrays.append(buffer.raw())
            return False

        return [memoryview(pickle.dumps(value, protocol=5, buffer_callback=is_copied)), *arrays]

    def _give(self, pieces: list[memoryview], announce: Post, post: Post) -> None:
        """A first message of fixed size says what follows, and holds the pickle if that fits."""
        data, *arrays = pieces
        fits = len(data) <= _INLINE
        head = _HEAD.pack(len(data), len(arrays), bytes(data) if fits else b"")
        self._wait([announce(bytearray(head))])
        if arrays:
            self._move([np.array([len(one) for one in arrays], np.int64).view(np.uint8)], post)
        self._move(arrays if fits else pieces, post)

    def _take(self, post: Post) -> Any:
        head = bytearray(_HEAD.size)
        self._wait([post(head)])
        length, count, data = _HEAD.unpack(head)
        lengths = np.empty(count, np.int64)
        self._move([lengths.view(np.uint8)], post)
        arrays, fits = [np.empty(size, np.uint8) for size in lengths], length <= _INLINE
        data = data if fits else bytearray(length)
        self._move(arrays if fits else [data, *arrays], post)
        return pickle.loads(data, buffers=arrays)  # which ignores the padding

    def _move(self, pieces: Sequence[Any], post: Post) -> None:
        """Send or receive some runs of bytes."""
        views = [memoryview(piece) for piece in pieces]
        chunks = [view[at : at + _CHUNK] for view in views for at in range(0, len(view), _CHUNK)]
        if chunks:
            self._wait([post(chunk) for chunk in chunks], sum(map(len, chunks)))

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
            if (
                now - began > _NOTICE_SECONDS
                and not self._concluding
                and self.comm.Iprobe(tag=_NOTICE)
            ):
                raise Abandoned
            if worked:
                busy = now
            elif now - busy < spin:
                os.sched_yield()
            else:
                time.sleep(min((now - busy) / 25, 0.005))


def _combined(parts: Floats, op: MPI.Op) -> Floats:
    """Rank after rank, so that any CPU gets the same bits."""
    return np.array(reduce(np.add if op == MPI.SUM else np.maximum, parts))


class UlfmWorld(MpiWorld):
    """When ranks die, the others are renumbered in order. Any call may raise `MPI.Exception`.

    Collective calls are made of messages to and from the root, since Open MPI's non-blocking
    collectives do not fail cleanly.
    """

    @property
    def first_ranks(self) -> list[int]:
        return self.comm.Get_group().Translate_ranks(None, MPI.COMM_WORLD.Get_group())

    def broadcast(self, value: T | None) -> T:
        return self.scatter([cast(T, value)] * self.size)

    def recover(self, error: Exception) -> bool:
        if not isinstance(error, MPI.Exception):
            return False
        self.comm.Revoke()  # so that the calls of all other ranks fail too
        return self._shrink()

    def outlive(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                result = attempt()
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

    def _reduce(self, values: ArrayLike, op: MPI.Op) -> Floats:
        parts = self.gather(np.array(values, dtype=np.float64))
        return self.broadcast(_combined(np.array(parts), op) if parts else None)
