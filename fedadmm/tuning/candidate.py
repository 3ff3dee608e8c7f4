"""One point of the search: an objective, and whether the edges are tested first."""

import math
from dataclasses import dataclass, replace
from typing import Any

from fedadmm.options.declare import flag
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.problem.objective import Objective

SETTINGS = (
    "lam",
    "penalty",
    "ridge",
    "pull",
    "mixed_pull",
    "weighting",
    "intercept",
    "intercept_lam",
)
"""What the search can set, besides edge selection."""
DECADE = 8
"""Strengths that the search sets lie on a ladder with this many rungs to a factor of ten."""


def on_ladder(value: float, rungs: int = 0) -> float:
    """The rung nearest to a positive `value`, moved by `rungs`. It has two digits."""
    return float(f"{10 ** ((round(DECADE * math.log10(value)) + rungs) / DECADE):.1e}")


@dataclass(frozen=True)
class Candidate:
    objective: Objective
    select: bool = False

    @classmethod
    def given(cls, options: NetworkFusionOptions) -> "Candidate":
        """What the user set, and the plain fit's settings for the rest."""
        return cls(Objective.of(options), bool(options.select_edges))

    def __getitem__(self, name: str) -> Any:
        return getattr(self.objective, name)

    def but(self, **changes: Any) -> "Candidate":
        return Candidate(replace(self.objective, **changes), self.select)

    def moved(self, names: tuple[str, ...], rungs: int) -> "Candidate":
        """With the strengths `names`, all positive, that many rungs up the ladder."""
        changes: dict[str, Any] = {}
        for name in names:
            if name == "mixed_pull":
                level, slopes, ridge = self[name]
                changes[name] = on_ladder(level, rungs), on_ladder(slopes, rungs), ridge
            else:
                changes[name] = on_ladder(self[name], rungs)
        return self.but(**changes)

    def distance(self, other: "Candidate") -> float:
        """Roughly in decades: how poor a start one's solution is for the other."""
        apart = 100.0 * (self.select != other.select) + 10 * (self["penalty"] != other["penalty"])
        apart += sum(self[name] != other[name] for name in ("weighting", "intercept"))
        for a, b in zip(self._strengths(), other._strengths(), strict=True):
            apart += abs(math.log10(a / b)) if a and b else bool(a) != bool(b)
        return float(apart)

    def flags(self, options: NetworkFusionOptions) -> str:
        """The flags that, put after those of `options`, give this fit without a search."""
        given, words = Candidate.given(options), []
        for name in SETTINGS:
            if getattr(options, name) == "auto" or self[name] != given[name]:
                words += [flag(name), typed(self[name])]
        return " ".join(words + ["--select-edges"] * (self.select and not given.select))

    def _strengths(self) -> list[float]:
        mixed = self["mixed_pull"] or (0.0, 0.0)
        return [self["lam"], self["intercept_lam"], self["pull"], self["ridge"], *mixed[:2]]


def typed(value: object) -> str:
    """A setting as one would type it, with nothing lost."""
    if isinstance(value, tuple):
        return ",".join(map(typed, value))
    return str(value).removesuffix(".0") if isinstance(value, str | float) else type(value).__name__
