"""How a table's columns became a model's, so that new rows can be read in the same way.

A schema, and the terms of a formula in it, are plain data, as run folders hold them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, Literal

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.errors import InputError
from fedadmm.model.base import Model
from fedadmm.network.world import World
from fedadmm.options.reading import ROLES
from fedadmm.read.limits import MOST_COLUMNS, check_count

Levels = Mapping[str, tuple[str, ...] | None]
"""Of each column that a formula reads, with the baseline first; None for one of numbers."""

POINTWISE: dict[str, Callable[[Floats], Floats]] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
}
MOST_DEGREE = 10
_OUTER_KNOT = 1.645  # in a normal column, 5% of the rows lie beyond each outer knot
RESERVED = ("device", "intercept")
"""The other columns of coefficients.csv."""


@dataclass(frozen=True)
class Factor:
    """``basis(pointwise(column), degree)``, where either function may be absent."""

    column: str
    pointwise: Literal["", "log", "log2", "log10", "log1p", "sqrt"] = ""
    basis: Literal["", "center", "scale", "poly", "spline"] = ""
    degree: int = 1
    moments: tuple[float, float, float, float] | None = None
    """For a basis: the number of rows, and their mean, standard deviation and skewness."""

    def __post_init__(self) -> None:
        if not 1 <= self.degree <= (MOST_DEGREE if self.basis in ("poly", "spline") else 1):
            raise ValueError(f"{self.degree} is no degree for {self.column!r}")

    def label(self, quote: str = "") -> str:
        text = f"{quote}{self.column}{quote}"
        text = f"{self.pointwise}({text})" if self.pointwise else text
        degree = f", {self.degree}" * (self.basis in ("poly", "spline"))
        return f"{self.basis}({text}{degree})" if self.basis else text

    def transformed(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return POINTWISE[self.pointwise](values) if self.pointwise else values

    def knots(self) -> Floats:
        """Quantiles of the shifted lognormal with these moments, so that no row's value is one."""
        from scipy.special import ndtr, ndtri

        _, mean, spread, skew = self.moments or (0, 0, 1, 0)
        z = ndtri(np.linspace(ndtr(-_OUTER_KNOT), ndtr(_OUTER_KNOT), self.degree + 1))
        if variation := 2 * np.sinh(np.arcsinh(skew / 2) / 3):
            sigma = np.sign(skew) * np.sqrt(np.log1p(variation**2))
            z = np.expm1(sigma * z - sigma**2 / 2) / variation
        return np.asarray(mean + max(spread, 1e-6 * abs(mean), 1e-100) * z)

    def columns(self, values: Floats) -> Floats:
        values, (count, mean, spread, _) = self.transformed(values), self.moments or (1, 0, 1, 0)
        if self.basis == "spline":
            return _natural_spline(self.knots(), values)
        unit = spread * np.sqrt(count / max(count - 1, 1)) if self.basis == "scale" else 1.0
        scaled = (values - mean) / (unit or 1.0)
        return np.asarray(scaled[:, None] ** np.arange(1, self.degree + 1))


Term = tuple[Factor, ...]
"""A product."""


def label_of(term: Term, quote: str = "") -> str:
    return ":".join(factor.label(quote) for factor in term)


def text_of(formula: Sequence[Term]) -> str:
    """As --formula takes it."""
    return " + ".join(label_of(term, "`") for term in formula)


def names_of(term: Term, formula: Sequence[Term], levels: Levels) -> list[str]:
    def own(factor: Factor) -> list[str]:
        if indicated := _indicated(factor, term, formula, levels):
            return [f"{factor.column}={level}" for level in indicated]
        if factor.degree == 1:
            return [factor.label()]
        return [f"{factor.label()}[{k + 1}]" for k in range(factor.degree)]

    each, remedy = list(map(own, term)), "Leave out a column with many levels."
    check_count(prod(map(len, each)), MOST_COLUMNS, "columns", label_of(term), remedy)
    return [":".join(parts) for parts in product(*each)]


def columns_of(formula: Sequence[Term], levels: Levels, values: Mapping[str, Floats]) -> Floats:
    """The `values` of a column with levels are positions among them."""
    blocks = []
    for term in formula:
        block = np.ones((len(values[term[0].column]), 1))
        for factor in term:
            column, known = values[factor.column], levels[factor.column] or ()
            places = list(map(known.index, _indicated(factor, term, formula, levels)))
            own = column[:, None] == places if known else factor.columns(column)
            block = np.repeat(block, own.shape[1], axis=1) * np.tile(own, block.shape[1])
        blocks.append(block)
    return np.hstack(blocks)


def with_moments(
    formula: Sequence[Term], moments: Callable[[Factor], Sequence[float]]
) -> tuple[Term, ...]:
    """Rounded, so that the columns do not depend on the order of a sum."""

    def filled(factor: Factor) -> Factor:
        count, mean, spread, skew = map(float, moments(factor))
        rounded = count, float(f"{mean:.10g}"), float(f"{spread:.8g}"), round(skew, 4)
        return replace(factor, moments=rounded)

    return tuple(tuple(filled(f) if f.basis else f for f in term) for term in formula)


def pooled(world: World, count: Floats, mean: Floats, spread: Floats, skew: Floats) -> list[float]:
    """The moments of all ranks' groups of rows together, from those of each. Collective."""
    total, first = world.sum([count.sum(), count @ mean])
    gaps = mean - first / total
    cubes = gaps**3 + 3 * gaps * spread**2 + skew * spread**3
    second, third = world.sum([count @ (gaps**2 + spread**2), count @ cubes]) / total
    return [total, first / total, np.sqrt(second), third / (second**1.5 or 1.0)]


def centred(
    world: World, formula: Sequence[Term], values: Mapping[str, Floats]
) -> tuple[Term, ...]:
    """With the moments of all ranks' rows. Collective."""

    def moments(factor: Factor) -> list[float]:
        own = factor.transformed(values[factor.column])
        return pooled(world, np.ones(len(own)), own, 0 * own, 0 * own)

    return with_moments(formula, moments)


def _indicated(
    factor: Factor, term: Term, formula: Sequence[Term], levels: Levels
) -> tuple[str, ...]:
    """As in R, the baseline has no column if the term without this factor stands in for it."""
    known, rest = levels[factor.column] or (), set(term) - {factor}
    return (not rest or rest in map(set, formula)) * known[1:] or known


def _natural_spline(knots: Floats, values: Floats) -> Floats:
    """Each coefficient is the curve's height at one knot, above that at the middle knot."""
    from scipy.interpolate import CubicSpline

    heights = np.delete(np.eye(len(knots)), (len(knots) - 1) // 2, axis=1)
    curves, inside = CubicSpline(knots, heights, bc_type="natural"), values.clip(*knots[[0, -1]])
    return np.asarray(curves(inside) + (values - inside)[:, None] * curves(inside, 1))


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
        y = {} if model.vector_target or not self.target else {"y": self.target[0]}
        return self.roles | y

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
