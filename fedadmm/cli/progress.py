"""Print notes, and progress on long runs: in whole lines, since some launchers hold back others."""

import math
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from fedadmm.errors import Notes
from fedadmm.network.world import World

if TYPE_CHECKING:
    from fedadmm.admm.loop import Run

_QUIET_SECONDS = 2.0


def print_notes(notes: Notes, quiet: bool = False) -> None:
    """Facts go to stdout and warnings to stderr. In a log, each is one line."""
    facts = [(sys.stdout, "note: ", text) for text in notes.facts if not quiet]
    for stream, head, text in facts + [(sys.stderr, "warning: ", text) for text in notes.warnings]:
        from fedadmm.report.summary import wrapped  # on the root alone

        print(wrapped(head, text) if stream.isatty() else head + text, file=stream, flush=True)


class Progress:
    """Says nothing on other ranks than the root, or about work that is over in a moment.

    It opens with the `early` notes on the input, so that a long run on the wrong rows can be
    stopped. Under --survive, any rank may become the root.
    """

    def __init__(self, world: World, quiet: bool) -> None:
        self.world, self.quiet, self.early, self.told = world, quiet, Notes(), Notes()
        self.observers: list[Callable[[Run], None]] = [] if quiet else [self]
        self.began = time.monotonic()
        self.due = self.began + _QUIET_SECONDS

    def show(self, done: float, text: str) -> None:
        """`done` runs from 0 to 1."""
        if self.world.is_root and not self.quiet and (now := time.monotonic()) >= self.due:
            print_notes(self.early.without(self.told))
            self.told = self.early
            elapsed = now - self.began
            print(f"{min(max(done, 0), 1):4.0%}  {text}  {elapsed:.0f} s", file=sys.stderr)
            self.due = now + min(max(elapsed / 2, _QUIET_SECONDS), 60)

    def __call__(self, run: "Run") -> None:
        """As an observer of the round loop: the way gone to the tolerance or the round limit."""
        if not run.checked or (last := run.monitor.latest) is None:
            return
        done, residual, tol = run.round / run.plan.rounds, last.residual, run.plan.tol
        if run.nodes.reaches_tolerance and 0 < tol < 1 and residual > 0:
            done = max(done, math.log(residual) / math.log(tol))
        self.show(
            done, f"round {run.round:,}  objective {last.objective:.8g}  residual {residual:.1e}"
        )

    def next_round(self, round: int) -> float:
        return math.inf
