"""Progress on long runs, in whole lines: some launchers hold back unfinished ones."""

import math
import sys
import time

from fedadmm.admm.loop import Run
from fedadmm.cli.summary import print_notes
from fedadmm.errors import Notes
from fedadmm.network.world import World

_QUIET_SECONDS = 2.0


class Progress:
    """Says nothing on other ranks than the root, or about work that is over in a moment.

    It opens with the `early` notes on the input, so that a long run on the wrong rows can be
    stopped. Under --survive, any rank may become the root.
    """

    def __init__(self, world: World, quiet: bool) -> None:
        self.world, self.quiet, self.early, self.told = world, quiet, Notes(), Notes()
        self.observers = [] if quiet else [self]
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

    def __call__(self, run: Run) -> None:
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
