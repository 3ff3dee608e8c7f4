"""Standard output and error: notes, and progress in whole lines, which no launcher holds back."""

import io
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from fedadmm.errors import Notes, tell
from fedadmm.network.world import World

if TYPE_CHECKING:
    from fedadmm.admm.loop import Run

_QUIET_SECONDS, _LONGEST_SILENCE = 2.0, 4.0


def print_notes(notes: Notes, quiet: bool = False) -> None:
    """Facts go to stdout and warnings to stderr. In a log, each is one line."""
    facts = [(sys.stdout, "note: ", text) for text in notes.facts if not quiet]
    for stream, head, text in facts + [(sys.stderr, "warning: ", text) for text in notes.warnings]:
        from fedadmm.report.summary import wrapped  # on the root alone

        print(wrapped(head, text) if stream.isatty() else head + text, file=stream, flush=True)


class Progress:
    """Says nothing on other ranks than the root, or about work that is over in a moment.

    It opens with the `early` notes on the input, so that a long run on the wrong rows can be
    stopped. Under --survive, any rank may become the root. As a context, it repeats its last line
    while a long step has nothing new to say.
    """

    def __init__(self, world: World, quiet: bool) -> None:
        self.world, self.quiet, self.early, self.told = world, quiet, Notes(), Notes()
        self.observers: list[Callable[[Run], None]] = [] if quiet else [self]
        self.began = time.monotonic()
        self.due, self._line = self.began + _QUIET_SECONDS, "  0%  reading and preparing"
        self._over = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._repeat, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._over.set()

    def show(self, done: float, text: str) -> None:
        """`done` runs from 0 to 1."""
        self._line = f"{min(max(done, 0), 1):4.0%}  {text}"
        if self._is_due(0):
            print_notes(self.early.without(self.told))
            self.told = self.early
            self._print()

    def _is_due(self, delay: float) -> bool:
        return self.world.is_root and not self.quiet and time.monotonic() >= self.due + delay

    def _print(self) -> None:
        elapsed = time.monotonic() - self.began
        self.due = self.began + elapsed + min(max(elapsed / 2, _QUIET_SECONDS), _LONGEST_SILENCE)
        sys.stderr.write(f"{self._line}  {elapsed:.0f} s\n")

    def _repeat(self) -> None:
        while not self._over.wait(_QUIET_SECONDS / 8):
            if self._is_due(_QUIET_SECONDS / 4):
                self._print()

    def __call__(self, run: "Run") -> None:
        """As an observer of the round loop: the way gone to the tolerance or the round limit."""
        if not run.checked or (last := run.monitor.latest) is None:
            return
        done, residual, tol = run.round / run.plan.rounds, last.residual, run.plan.tol
        if run.nodes.reaches_tolerance and 0 < tol < 1 and residual > 0:
            done = max(done, math.log(residual) / math.log(tol))
        text = f"round {run.round:,}  objective {last.objective:.8g}  residual {residual:.1e}"
        self.show(done, text)

    def next_round(self, round: int) -> float:
        return math.inf


class Stream(io.FileIO):
    """Remembers the first failure to write, and drops what follows."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            if not self.failure:
                return super().write(data)
        except OSError as error:
            self.failure = error
        return len(data)

    def reported(self, status: int) -> int:
        """The exit status of a command that ended with `status`, given what became of its text."""
        sys.stdout.flush()
        if isinstance(self.failure, BrokenPipeError):
            return status or 141
        if self.failure:
            tell(
                f"error: Standard output cannot be written: {self.failure.strerror}. Files that "
                "the command wrote are whole. Send its output elsewhere."
            )
        return status or int(bool(self.failure))


def protect_streams() -> Stream:
    """Replace sys.stdout and sys.stderr, and return what lies under the former.

    They may be closed, full or ASCII. None of that is worth losing a fit.
    """
    # A closed number would go to the next file that is opened, and our text with it.
    while (spare := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass
    os.close(spare)
    output = Stream(1, "w", closefd=False)
    for name, raw in (("stdout", output), ("stderr", Stream(2, "w", closefd=False))):
        encoding = getattr(getattr(sys, name), "encoding", "utf-8")
        buffer = io.BufferedWriter(raw)
        text = io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True)
        setattr(sys, name, text)
    return output
