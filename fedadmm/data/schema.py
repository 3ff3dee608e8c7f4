"""How a table's columns became a model's, so that new rows can be read in the same way."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

RESERVED = ("device", "intercept")
"""The other columns of coefficients.csv."""


@dataclass(frozen=True)
class Predictor:
    """A numeric column, or one with `levels`: an indicator for each but the first, the baseline."""

    column: str
    levels: tuple[str, ...] | None = None

    @property
    def names(self) -> list[str]:
        if self.levels is None:
            return [self.column]
        return [f"{self.column}={level}" for level in self.indicated]

    @property
    def indicated(self) -> tuple[str, ...]:
        """The levels that have a column. A lone level keeps its constant one."""
        return (self.levels or ())[1:] or self.levels or ()


@dataclass(frozen=True, kw_only=True)
class Schema:
    """For the `mean` model the predictors are the target columns, and new rows need none."""

    model: str = "linear"
    predictors: tuple[Predictor, ...] = ()
    device: str | None = None
    target: tuple[str, ...] = ()
    offset: str | None = None
    classes: tuple[str, ...] | None = None
    """The labels that a logistic model took for 0 and 1, or a multinomial one's classes."""
    trials: str | None = None
    exposure: str | None = None
    event: str | None = None
    event_labels: tuple[str, ...] | None = None
    """Those of a censored time and of an event, unless the column holds 0 and 1."""

    @cached_property
    def features(self) -> tuple[str, ...]:
        """A distinct name for each column of x. One that is taken gets an underscore appended."""
        taken = dict.fromkeys(RESERVED)
        for predictor in self.predictors:
            for name in predictor.names:
                while name in taken or name.lower() in RESERVED:
                    name += "_"
                taken[name] = None
        return tuple(taken)[len(RESERVED) :]

    def to_json(self) -> dict[str, Any]:
        """Plain values for `json.dump`."""
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Schema":
        return cls(
            model=stored["model"],
            predictors=tuple(
                Predictor(one["column"], one["levels"] and tuple(one["levels"]))
                for one in stored["predictors"]
            ),
            device=stored["device"],
            target=tuple(stored["target"]),
            offset=stored["offset"],
            classes=stored["classes"] and tuple(stored["classes"]),
            trials=stored.get("trials"),
            exposure=stored.get("exposure"),
            event=stored.get("event"),
            event_labels=tuple(stored.get("event_labels") or ()) or None,
        )
