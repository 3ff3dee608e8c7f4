"""Notice a rank that has stopped, without suspecting one that is merely busy.

A thread on each rank signals to the next rank, around a ring, for as long as its process computes
or waits for others. A process that is frozen, cut off or blocked on a dead disk falls silent.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from mpi4py import MPI

from fedadmm.network.mailbox import Mailbox

_TICK_SECONDS = 0.25
_BUSY_SECONDS = 0.001  # processor time within one tick that counts as work


class Heartbeat:
    """Calls `on_silence`, from its thread, if `mailbox` has received nothing for `seconds`."""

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
