"""Messages between neighbouring ranks that never wait for each other, and heartbeats."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np
from mpi4py import MPI

from fedadmm.arrays import Floats

Wait = Callable[[Callable[[], bool]], None]
WINDOW = 16
"""The most messages that may be under way to one rank."""

_open: set["Mailbox"] = set()
"""After a failure MPI may yet use their buffers, which this keeps alive."""
_TICK_SECONDS = 0.25
_BUSY_SECONDS = 0.001  # processor time within one tick that counts as work


class Mailbox:
    """Messages of fixed lengths to and from some ranks, in order.

    Sends are synchronous in MPI's sense, so one counts as under way until it is received. An empty
    message is a rank's last.
    """

    def __init__(self, comm: MPI.Comm, tag: int, lengths: Mapping[int, int], wait: Wait) -> None:
        self._comm, self._tag, self._lengths, self._wait_until = comm, tag, lengths, wait
        self._sending: dict[int, list[MPI.Request]] = {rank: [] for rank in lengths}
        self._listening = {rank: self._listen(rank) for rank in lengths}
        self._status = MPI.Status()
        _open.add(self)

    def post(self, rank: int, message: Floats) -> bool:
        """Send `message`, and give it up. False if too many are under way, and it was dropped."""
        under_way = self._sending[rank]
        while under_way and under_way[0].Test():
            del under_way[0]
        if len(under_way) >= WINDOW:
            return False
        under_way.append(self._comm.Issend(message, rank, self._tag))
        return True

    def collect(self) -> list[tuple[int, Floats]]:
        """What has arrived since the last call, with each sender."""
        arrivals = []
        for rank in list(self._listening):
            while self._listening[rank][0].Test(self._status):
                _, message = self._listening.pop(rank)
                if not self._status.Get_count():
                    break
                arrivals.append((rank, message))
                self._listening[rank] = self._listen(rank)
        return arrivals

    def close(self) -> None:
        """Wait until the neighbours have closed too, and nothing is under way."""
        requests = [request for under_way in self._sending.values() for request in under_way]
        requests += [self._comm.Isend(np.zeros(0), rank, self._tag) for rank in self._lengths]

        def drained() -> bool:
            self.collect()
            return MPI.Request.Testall(requests) and not self._listening

        self._wait_until(drained)
        _open.remove(self)

    def _listen(self, rank: int) -> tuple[MPI.Request, Floats]:
        message = np.empty(self._lengths[rank])
        return self._comm.Irecv(message, rank, self._tag), message


class Heartbeat:
    """Calls `on_silence`, from its thread, if `mailbox` has received nothing for `seconds`.

    Each rank signals to the next, around a ring, for as long as its process computes or waits for
    others. So one that is frozen, cut off or blocked on a dead disk falls silent, but no busy one.
    """

    def __init__(self, mailbox: Mailbox, to: int, seconds: float, on_silence: Callable[[], None]):
        self.mailbox, self._to, self._seconds, self._on_silence = mailbox, to, seconds, on_silence
        self.waiting = False
        """Set by the main thread whenever it polls for other ranks."""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        # Silence is counted in ticks, not on the clock, so a job suspended as a whole lives on.
        silence, used = 0.0, _processor_time_of_other_threads()
        launcher = os.getppid()
        with suppress(MPI.Exception):  # a rank has died, which the main thread learns too
            while not self._stopping.wait(_TICK_SECONDS):
                if os.getppid() != launcher:
                    os._exit(1)  # the launcher was killed outright, and nobody else will end us
                before, used = used, _processor_time_of_other_threads()
                if self.waiting or used - before > _BUSY_SECONDS:
                    self.waiting = False
                    self.mailbox.post(self._to, np.zeros(1))
                silence = 0.0 if self.mailbox.collect() else silence + _TICK_SECONDS
                if silence > self._seconds:
                    self._on_silence()


def _processor_time_of_other_threads() -> float:
    return time.process_time() - time.thread_time()
