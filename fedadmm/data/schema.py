"""How a table's columns became a model's, so that new rows can be read in the same way."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from fedadmm.data.terms import Levels, Term, label_of, names_of
from fedadmm.errors import InputError
from fedadmm.model.base import Model
from fedadmm.options.reading import ROLES

RESERVED = ("device", "intercept")
"""The other columns of coefficients.csv."""


@dataclass(frozen=True)
class Predictor:
    """A numeric column, or one with `levels`: an indicator for each but the first, the baseline."""

    column: str
    levels: tuple[str, ...] | None = None
    """Before the rows are read, () marks a column that the user has named as categorical."""

    @property
    def names(self) -> list[str]:
        if self.levels is None:
            return [self.column]
        return [f"{self.column}={level}" for level in self.indicated]

    @property
    def indicated(self) -> tuple[str, ...]:
        """The levels that have a column. A lone level keeps its constant one."""
        return (self.levels or ())[1:] or self.levels or ()


@dataclass(frozen=True)
class Schema:
    """For the `mean` model the predictors are the target columns, and new rows need none."""

    model: str = "linear"
    predictors: tuple[Predictor, ...] = ()
    device: str | None = None
    target: tuple[str, ...] = ()
    roles: dict[str, str] = field(default_factory=dict)
    """The column of each of the `ROLES` that the fit had."""
    classes: tuple[str, ...] | None = None
    """The labels that a logistic model took for 0 and 1, or a multinomial one's classes."""
    event_labels: tuple[str, ...] | None = None
    """Those of a censored time and of an event, unless the column holds 0 and 1."""
    missing: tuple[str, ...] = ()
    """The codes of --missing."""
    withheld: int = 0
    """The rows that stayed out of the fit, because a rare value would have singled them out."""
    formula: tuple[Term, ...] = ()
    """The terms that are made of the `predictors`, unless each is a term itself."""

    @property
    def columns(self) -> list[str]:
        return [one.column for one in self.predictors]

    def responses(self, model: Model) -> dict[str, str]:
        """The columns of the `roles`, and as "y" the target's, unless that is a vector."""
        return self.roles | (
            {} if model.vector_target or not self.target else {"y": self.target[0]}
        )

    @property
    def levels(self) -> Levels:
        return {one.column: one.levels for one in self.predictors}

    @cached_property
    def named_terms(self) -> list[tuple[str, list[str]]]:
        """Each term, with the names of its columns in x."""
        own = [(label_of(one), names_of(one, self.formula, self.levels)) for one in self.formula]
        return own or [(one.column, one.names) for one in self.predictors]

    @property
    def terms(self) -> tuple[str, ...]:
        """For each column of x, its term."""
        return tuple(term for term, names in self.named_terms for _ in names)

    @cached_property
    def features(self) -> tuple[str, ...]:
        """A distinct name for each column of x. One that is taken gets an underscore appended."""
        taken = dict.fromkeys(RESERVED)
        for _, names in self.named_terms:
            for name in names:
                while name in taken or name.lower() in RESERVED:
                    name += "_"
                taken[name] = None
        return tuple(taken)[len(RESERVED) :]

    def for_new_rows(self, model: Model, to_score: bool) -> "Schema":
        """With only the columns that it takes to predict rows, or `to_score` them."""
        if to_score:
            roles = {role: name for role, name in self.roles.items() if ROLES[role].scored}
            return replace(self, roles=roles)
        roles = {role: name for role, name in self.roles.items() if ROLES[role].predicts}
        predictors = () if model.vector_target else self.predictors
        return replace(self, predictors=predictors, target=(), roles=roles)

    def to_json(self) -> dict[str, Any]:
        """Plain values for `json.dump`."""
        stored = asdict(self)
        roles = stored.pop("roles")
        return stored | {role: roles.get(role) for role in ROLES}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Schema":
        import msgspec

        roles = {role: stored[role] for role in ROLES if stored.get(role)}
        given = {name: value for name, value in stored.items() if value}
        try:
            return msgspec.convert(given | {"roles": roles}, cls)
        except ValueError as error:
            raise InputError(f"The run's schema is damaged: {error}. Fit again.") from None
