"""How the package tells its user that something is wrong, or worth knowing."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field


class InputError(ValueError):
    """The data, the graph or a setting cannot be used. The message names the place and the remedy.

    The command line prints it without a traceback and exits with status 2.
    """


class RunError(RuntimeError):
    """A run on good input failed: it diverged, a neighbour stalled, or the disk filled up.

    The command line prints it without a traceback and exits with status 1.
    """


@dataclass
class Notes:
    """What a run has to tell its user: decisions taken for them, and reasons for caution."""

    facts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unconverged: tuple[str, ...] = ()
    """Those of the warnings that say a solver stopped short of its tolerance."""
    mistakes: tuple[str, ...] = ()
    """Those that tell of a mistake in the input, which is fitted only with --as-given."""

    def say(self, text: str) -> None:
        if text not in self.facts:
            self.facts.append(text)

    def warn(self, text: str, *, unconverged: bool = False) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            self.unconverged += (text,) * unconverged

    def mistake(self, text: str) -> None:
        self.warn(text)
        self.mistakes += (text,)

    def refuse_mistakes(self, as_given: bool) -> None:
        if self.mistakes and not as_given:
            raise InputError(f"{self.mistakes[0]} If it is no mistake, add --as-given.")

    def without(self, told: "Notes") -> "Notes":
        facts = [text for text in self.facts if text not in told.facts]
        warnings = [text for text in self.warnings if text not in told.warnings]
        return Notes(facts, warnings, self.unconverged)


def tell(message: str) -> None:
    """Write to standard error in one piece, if anyone is still listening."""
    if message:
        with suppress(OSError):
            print(message.rstrip("\n") + "\n", end="", file=sys.stderr, flush=True)


def some(names: Iterable[object], most: int = 5) -> str:
    """List a few names for a message: ``a, b, c and 4 more``."""
    listed = [str(name) for name in names]
    shown = ", ".join(listed[:most])
    return shown if len(listed) <= most else f"{shown} and {len(listed) - most:,} more"


def counted(count: int, noun: str) -> str:
    """``1 device``, ``2,000 devices``."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
