"""The model and columns of one site, those of all sites together, and the map between the two."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta

from fedadmm.arrays import Floats
from fedadmm.data.responses import class_key, in_class_order
from fedadmm.data.roles import check_roles
from fedadmm.data.schema import Factor, Predictor, Schema, Term, label_of, pooled, with_moments
from fedadmm.errors import InputError, some
from fedadmm.model.base import Model
from fedadmm.model.catalog import MODELS, model_of
from fedadmm.model.graph import in_device_order
from fedadmm.network.world import World
from fedadmm.options import reading
from fedadmm.options.declare import flag
from fedadmm.posterior.dependence import Kind
from fedadmm.problem.scaling import Scaling
from fedadmm.read.limits import MOST_COLUMNS, check_count
from fedadmm.read.names import loose_column, shown

SETTINGS = ("huber_delta", "dispersion")
"""The options that belong to the loss itself."""
ROLES = tuple(name for name in reading.ROLES if name != "fold_by")
"""The options that name a column other than the target and the predictors."""


@dataclass(frozen=True, eq=False)
class Setup:
    """What is fitted to which columns. A binary class that a site lacks has an empty label."""

    model: str
    settings: dict[str, Annotated[float, Meta(gt=0)]]
    target: tuple[str, ...]
    classes: tuple[str, ...] | None
    roles: dict[str, str]
    predictors: tuple[Predictor, ...]
    lacking: tuple[str, ...] | None = None
    """Those of several `classes` that only other sites have."""
    formula: tuple[Term, ...] = ()

    @cached_property
    def built(self) -> Model:
        return model_for(self.model, self.settings, self.classes)

    @cached_property
    def schema(self) -> Schema:
        columns = Schema(self.model, self.predictors, target=self.target, roles=self.roles)
        return replace(columns, classes=self.classes, formula=self.formula)

    @property
    def features(self) -> tuple[str, ...]:
        return self.schema.features

    @property
    def class_keys(self) -> list[str]:
        return list(map(class_key, self.classes or ()))

    @property
    def kind(self) -> Kind | None:
        """The dependence that the columns declare."""
        return next((kind for kind in ("period", "subject") if kind in self.roles), None)

    @property
    def intercept(self) -> bool:
        """A site always summarizes with one if it can, so that the fit may have one or none."""
        return self.built.regression and not self.built.censored

    @property
    def size(self) -> int:
        return len(self.built.parameters(self.features, self.intercept).names)

    def spans(self) -> Iterator[tuple[Predictor, slice]]:
        """Each predictor, and its place among the features. Of a formula, each column is one."""
        start = 0
        for predictor in map(Predictor, self.features) if self.formula else self.predictors:
            yield predictor, slice(start, start := start + len(predictor.names))

    def check(self) -> None:
        model, columns = self.built, [loose_column(one.column) for one in self.predictors]
        read = {one.column for term in self.formula for one in term}
        if self.formula and not (all(self.formula) and read == self.schema.levels.keys()):
            raise InputError("The formula does not suit the columns. Summarize again.")
        count = len(self.features) * max(len(self.classes or ()) - 1, 1)
        check_count(count, MOST_COLUMNS, "predictors", "The model", "Leave columns out.")
        if len(set(columns)) < len(columns) or not all(columns):
            raise InputError("The predictors' names are not distinct. Rename the columns.")
        if model.vector_target:
            fitting = self.predictors == tuple(map(Predictor, self.target))
        else:
            fitting = len(self.target) == 1
        if model.multiclass:
            fitting &= set(self.lacking or ()) < set(self.classes or ())
        else:
            fitting &= len(self.classes or ()) == 2 * model.binary and not self.lacking
        check_roles(model, self.roles, flag)
        if not (fitting and self.size):
            raise InputError(f"The columns do not suit --model {self.model}. Check the flags.")

    def difference(self, other: "Setup", there: str) -> str | None:
        """What this has that cannot be fitted with `other`, which is `there`."""
        ours, theirs = self._terms(), other._terms()
        extra = some(text for key, text in ours.items() if key not in theirs)
        lacking = some(text for key, text in theirs.items() if key not in ours)
        if extra and lacking:
            return f"has {extra}, where {there} has {lacking}"
        if lacking:
            return f"lacks {lacking}, which {there} has"
        return f"has {extra}, which {there} lacks" if extra else None

    def _terms(self) -> dict[Hashable, str]:
        """All that sites must agree on, and how to show it."""
        terms: dict[Hashable, str] = {}
        for name, value in ({"model": self.model} | self.settings).items():
            terms[name, value] = f"{flag(name)} {value}"
        for role, column in [*(("target", name) for name in self.target), *self.roles.items()]:
            terms[role, loose_column(column)] = f"{flag(role)} {shown(column)}"
        for key, one in self._columns().items():
            kind = "labels" if one.levels else "numbers"
            terms[kind, key] = f"{kind} in {shown(one.column)}"
        for term in self.formula:
            terms[frozenset(map(_key, term))] = f"the term {shown(label_of(term))}"
        return terms

    def _columns(self) -> dict[str, Predictor]:
        return {loose_column(one.column): one for one in self.predictors}


def _key(factor: Factor) -> Factor:
    return replace(factor, column=loose_column(factor.column), moments=None)


def model_for(
    name: object, settings: Mapping[str, float], classes: tuple[str, ...] | None = None
) -> Model:
    """A file can name only a built-in model, and no site can estimate what all must share."""
    if not isinstance(name, str) or name not in MODELS or MODELS[name].kinked:
        smooth = ", ".join(one for one, kind in MODELS.items() if not kind.kinked)
        given = shown(name) if isinstance(name, str) else type(name).__name__
        raise InputError(
            f"A summary describes a loss by its slope and curvature. That serves the smooth models "
            f"{smooth}, and not {given}."
        )
    model = model_of(name, classes)
    for option in settings.keys() - model.settings.keys():
        raise InputError(f"{flag(option)} has no meaning for --model {name}. Leave it out.")
    for option in model.settings:
        if not settings.get(option):
            raise InputError(
                f"All sites must use the same {flag(option)}, and no site can estimate it for "
                "the others. Agree on one, as from a fit to the largest site's rows."
            )
    return type(model)(*settings.values()) if settings else model


def common_setup(setups: dict[str, Setup]) -> Setup:
    """The first site's columns, with the levels and classes of all. The keys name the sites."""
    kinds = {place: frozenset(setup._terms()) for place, setup in setups.items()}
    counts = Counter(kinds.values())
    first = max(kinds, key=lambda place: counts[kinds[place]])  # so that the odd one is blamed
    for place, setup in setups.items():
        if difference := setup.difference(setups[first], first):
            raise InputError(
                f"{place} {difference}. Have the sites summarize with the same columns and flags."
            )
    columns = [setup._columns() for setup in setups.values()]

    def with_all_levels(key: str, one: Predictor) -> Predictor:
        levels = set().union(*(site[key].levels or () for site in columns))
        return Predictor(one.column, tuple(in_device_order(levels)) or None)

    def moments(factor: Factor) -> Sequence[float]:
        """Sites that answer a request have its own."""
        each = ({_key(f): f.moments for t in one.formula for f in t} for one in setups.values())
        found = [own[_key(factor)] or (1, 0, 1, 0) for own in each]
        return found[0] if len(set(found)) == 1 else pooled(World(), *np.array(found).T)

    formula = with_moments(setups[first].formula, moments)
    predictors = tuple(with_all_levels(*item) for item in setups[first]._columns().items())
    common = replace(setups[first], predictors=predictors, lacking=None, formula=formula)
    if common.classes:
        held = (c for s in setups.values() for c in s.classes or () if c not in (s.lacking or ()))
        classes = distinct_classes(held) if common.built.multiclass else _two_classes(setups)
        if sum(map(bool, classes)) < 2:
            raise InputError(f"The target is {shown(max(classes))} at every site. Check --target.")
        common = replace(common, classes=classes)
    common.check()
    return common


def distinct_classes(labels: Iterable[str]) -> tuple[str, ...]:
    spellings = {class_key(label): label for label in sorted(labels, reverse=True)}
    return in_class_order(spellings.values())


def _two_classes(setups: dict[str, Setup]) -> tuple[str, ...]:
    """A site that has both classes says which is positive. One that lacks a class has guessed."""
    pairs = {place: setup.classes or () for place, setup in setups.items()}
    counts = Counter(pairs.values())
    classes = max(counts, key=lambda pair: (all(pair), counts[pair]))
    for place, pair in pairs.items():
        own = setups[place].class_keys
        if new := [one for one in pair if one and class_key(one) not in map(class_key, classes)]:
            classes = tuple(label or new[0] for label in classes)
        keys = list(map(class_key, classes))
        agrees = all(one in ("", key) for one, key in zip(own, keys, strict=True))
        # Negating the coefficients swaps the classes, but would leave an offset as it is.
        reversible = not all(pair) and max(own) in keys and "offset" not in setups[place].roles
        if not (agrees or reversible):
            raise InputError(
                f"{place} has {_coding(pair)}, where the others have {_coding(classes)}. Have the "
                "sites summarize with the same labels, and the same --positive."
            )
    return classes


def _coding(pair: tuple[str, ...]) -> str:
    return " and ".join(f"{shown(label)} for {k}" for k, label in enumerate(pair) if label)


class Placement:
    """At one site, the `common` features are ``means + z @ loadings``, for its standardized z."""

    def __init__(self, common: Setup, site: Setup, means: Floats, spreads: Floats) -> None:
        self.common, self.site = common, site
        count, at = len(common.features), np.arange(len(means))
        constant, weights = np.zeros(count), np.zeros((len(means), count))
        own = {loose_column(one.column): (one, at[span]) for one, span in site.spans()}
        labelled = np.zeros(count, bool)
        for predictor, span in common.spans():
            local, rows = own.get(loose_column(predictor.column), (predictor, at[:0]))
            if local.levels is None:
                weights[rows, span] = 1
                continue
            indicators = _matches(local.levels, predictor.indicated)
            constant[span], labelled[span] = indicators[0], True
            weights[rows, span] = indicators[-len(rows) :] - indicators[0]
        self.means: Floats = constant + means @ weights
        # The θ of a mean is in the units of the columns.
        self.loadings: Floats = weights * (1 if common.built.vector_target else spreads[:, None])
        shares = np.maximum(self.means * (1 - self.means), 0)
        self.variances = np.where(labelled, shares, spreads**2 @ weights**2)
        self._classes = _matches(site.class_keys, common.class_keys)
        """1 where one of the site's classes is one of the common ones."""

    def matrix(self, scaling: Scaling) -> Floats:
        """A, for which A·θ are the site's coefficients when θ are those of `scaling`'s design."""
        if self.common.built.vector_target:
            return self.loadings
        slopes = np.vstack([self.means - scaling.centre, self.loadings]) / scaling.scale
        matrix = np.column_stack([np.eye(len(slopes), int(scaling.intercept)), slopes])
        if self.common.built.multiclass:
            return np.kron(self._classes - self._classes.mean(axis=0), matrix)
        if self.common.classes and not self._classes.trace():
            return -matrix  # the site lacks a class, and took the other for the wrong one
        return matrix[0 if self.site.intercept else 1 :]

    @property
    def is_complete(self) -> bool:
        """If not, the summary is of other classes than the fit has, or other knots or levels."""
        site, common = self.site, self.common
        same = site.formula == common.formula and site.predictors == common.predictors
        if common.formula and not same:
            return False
        return not common.built.multiclass or self._classes.sum() == max(self._classes.shape)


def _matches(rows: Sequence[str], columns: Sequence[str]) -> Floats:
    return np.array([[a == b for b in columns] for a in rows], np.float64)
