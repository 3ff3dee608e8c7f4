"""The arguments of `fit` and `predict` as a table, which is then read as a file's is."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Floats, Ints
from fedadmm.data.encode import encode
from fedadmm.data.formula import parse, with_formula
from fedadmm.data.new_rows import NewRows, encode_new
from fedadmm.data.responses import class_key
from fedadmm.data.roles import check_positive, check_roles, is_unnamed, report_unnamed
from fedadmm.data.schema import Predictor, Schema
from fedadmm.data.stack import Stack
from fedadmm.data.values import as_array, column_names, factorized, name_of, names_of, numbers
from fedadmm.errors import InputError, Notes, some
from fedadmm.model.base import Model
from fedadmm.model.rows import Rows
from fedadmm.network.world import World
from fedadmm.options.declare import checked
from fedadmm.options.reading import ARGUMENTS, ROLES, ReadingOptions
from fedadmm.read.names import loose_column
from fedadmm.read.tables.table import frame_table

READING = ("positive", "baseline", "min_count", "formula", "missing", "drop_missing", "as_given")
KEYWORDS = (*ARGUMENTS.values(), *READING)
"""The roles as `fit` calls them, and the other options of reading that Python has."""


@dataclass(frozen=True)
class Reading:
    """How a fit read its arguments, so that new rows can be read in the same way."""

    schema: Schema
    named: bool
    """Whether X was a data frame. Later frames are then read by name, and else by position."""
    device: str | int | None
    """The column of X that held the devices."""
    classes: list[Any] | None = None
    """The user's own labels for the classes of the schema."""


@dataclass(frozen=True, eq=False)
class Arguments:
    """The rows that one rank passed."""

    X: Any
    y: Any
    devices: Any
    """An id for each row, or the name or position of the column of X that holds them."""
    others: dict[str, Any]
    """For some of the `ROLES`, a value for each row or the name of a column of X."""
    reading: dict[str, Any]
    """The values of the `READING` keywords."""

    @classmethod
    def of(cls, X: Any, y: Any, devices: Any, named: Mapping[str, Any]) -> "Arguments":
        """`named` are some of the `KEYWORDS`."""
        if unknown := named.keys() - KEYWORDS:
            raise TypeError(f"There is no argument {some(sorted(unknown))}.")
        others = {role: named[n] for role, n in ARGUMENTS.items() if named.get(n) is not None}
        if y is None and (text := named.get("formula")) and (target := parse(str(text)).target):
            y = _column(X, target[0])
        return cls(X, y, devices, others, {name: named.get(name) for name in READING})

    @cached_property
    def options(self) -> ReadingOptions:
        """The keywords as the flags would give them."""
        positive, baseline = self.reading["positive"], self.reading["baseline"] or {}
        if not isinstance(baseline, Mapping):
            raise InputError("baseline takes {column: level}, for a data frame X.")
        label = None if positive is None else name_of(_plain(np.asarray(positive)).item())
        pairs = [f"{name}={name_of(level)}" for name, level in baseline.items()]
        return checked(ReadingOptions, self.reading | {"positive": label, "baseline": pairs})

    @cached_property
    def ids(self) -> tuple[list[Any], Ints]:
        """The devices' distinct ids, and each row's position among them."""
        if self.devices is None:
            raise InputError(
                "Say which device each row belongs to: pass devices=, or keep them in a column of "
                "X and give its name or position as the estimator's keyword device=."
            )
        if self.device_name:
            return factorized(_column(self.X, self.device_name))
        if isinstance(self.devices, int):
            table = _two_dimensional(as_array(self.X))
            return factorized(table[:, _position(self.devices, table.shape[1])])
        return factorized(self.devices)

    @cached_property
    def names(self) -> list[str]:
        """The text by which each of the `ids` is known."""
        return names_of(self.ids[0])

    @property
    def device_name(self) -> str | None:
        if isinstance(self.devices, int) and (names := column_names(self.X)):
            return names[_position(self.devices, len(names))]
        return self.devices if isinstance(self.devices, str) else None

    def to_fit(
        self,
        world: World,
        devices: list[str],
        model: Model,
        notes: Notes,
        whole: bool,
        **changes: Any,
    ) -> tuple[Rows, Reading]:
        """The rows of this rank's `devices`, read with these `changes` of options. Collective."""
        with world.together():
            options = with_formula(replace(self.options, data="X", **changes))
            check_roles(model, self.others, _spelled)
            check_positive(model, self.others, options.positive)
            stack, schema = self._table(model, options, notes)
        passed = world.allgather((schema.columns, schema.roles, options))
        for rank, other in enumerate(passed):
            if other != passed[0]:
                raise InputError(f"X has other columns or keywords on rank {rank} than on rank 0.")
        if stack.matrix is None and not options.formula:  # a declared type names its column
            options = replace(options, features=tuple(filter(stack.declared, schema.columns)))
        stack.world, stack.whole = world, whole
        rows, schema = encode(stack, schema, devices, options, model, notes)
        device = self.devices if isinstance(self.devices, str | int) else None
        reading = Reading(schema, stack.matrix is None, device)
        if not (model.binary or model.multiclass):
            return rows, reading
        if schema.classes is None or (model.binary and schema.classes == ("0", "1")):
            return rows, replace(reading, classes=[0, 1])
        return rows, replace(reading, classes=self._classes(world, schema.classes))

    def as_in(self, reading: Reading, model: Model, to_score: bool = False) -> NewRows:
        """New rows. A role that is not passed is looked for in the column that the fit read."""
        schema, present = reading.schema.for_new_rows(model, to_score), column_names(self.X) or []
        found = {r: n for r, n in schema.roles.items() if n in present and r != "row_weight"}
        others = found | self.others
        for role in schema.roles:
            if ROLES[role].predicts and role not in others:
                raise InputError(
                    f"The model was fitted with an {role}. Pass {_spelled(role)}: for none, an "
                    "offset is 0 and an exposure 1."
                )
        check_roles(model, others, _spelled, to_score)
        source, names = self._source(model), schema.columns
        matrix = None
        if model.vector_target and not to_score:
            matrix = np.empty((len(self.ids[1]), 0))
        elif not (reading.named and column_names(source) is not None):
            if schema.formula or any(one.levels for one in schema.predictors):
                raise InputError("The fit had text columns or a formula; give a data frame X.")
            at = self.devices if isinstance(self.devices, int) or reading.named else reading.device
            matrix = _matrix(source, at if source is self.X else None)
            if matrix.shape[1] != len(names):
                raise InputError(
                    f"X has {matrix.shape[1]} predictors, but the fit had {len(names)}."
                )
        with_y = to_score and not model.vector_target
        stack, roles = self._stack(source, names, matrix, others, with_y)
        target = (roles.pop("y"),) if with_y else ()
        return encode_new(stack, replace(schema, target=target, roles=roles), model, Notes())

    def _source(self, model: Model) -> Any:
        """What holds the predictors. The mean model takes its vectors as X or as y."""
        return self.y if model.vector_target and self.y is not None else self.X

    def _table(self, model: Model, options: ReadingOptions, notes: Notes) -> tuple[Stack, Schema]:
        source = self._source(model)
        names, matrix = column_names(source), None
        if options.formula:
            if names is None or model.vector_target:
                raise InputError("formula needs a data frame X, and a model with predictors.")
            names = list(options.features)
            for name in set(options.target) & set(names):
                raise InputError(f"{name!r} is on both sides of the formula.")
        elif names is None:
            matrix = _matrix(source, self.devices if source is self.X else None)
            names = [f"x{j}" for j in range(matrix.shape[1])]
        else:
            taken = [self.device_name, *(n for n in self.others.values() if isinstance(n, str))]
            names = [name for name in names if name not in taken]
            report_unnamed(names, "X", notes)
            names = [name for name in names if not is_unnamed(name)]
        stack, others = self._stack(source, names, matrix, self.others, not model.vector_target)
        target = tuple(names) if model.vector_target else (others.pop("y"),)
        terms = tuple(Predictor(n, () if n in options.categorical else None) for n in names)
        device, missing = self.device_name, options.missing
        return stack, Schema(model.name, terms, device, target, others, missing=missing)

    def _stack(
        self, source: Any, names: list[str], matrix: Floats | None, others: dict[str, Any], y: bool
    ) -> tuple[Stack, dict[str, str]]:
        """One table of the predictors, the `others` and perhaps y; and what it calls those."""
        count, called = len(self.ids[1]), {}
        if y and self.y is None:
            raise InputError("y is missing. Only the mean model can do without it.")
        if y and isinstance(self.y, str):
            raise InputError(f"For y, pass the values of the column {self.y!r}, not its name.")
        _check_length("X", source if matrix is None else matrix, count)
        columns = {name: _column(source, name) for name in names if matrix is None}
        taken = set(map(loose_column, [*names, *(column_names(self.X) or ())]))
        for role, values in (others | ({"y": self.y} if y else {})).items():
            if isinstance(values, str):
                called[role], columns[values] = values, _column(self.X, values)
                continue
            name = argument = ARGUMENTS.get(role, role)
            while loose_column(name) in taken:
                name += "'"
            called[role], columns[name] = name, _per_row(values, argument, count)
        table = replace(frame_table("X", columns), lines=np.arange(count))
        return Stack([table], self.ids[1], self.names, matrix), called

    def _classes(self, world: World, classes: tuple[str, ...]) -> list[Any]:
        """The values of y that have these labels. A class that no row has keeps its text."""
        own = factorized(as_array(self.y).ravel(), "y")[0]
        values = {class_key(name_of(one).strip()): one for one in own}
        values |= {class_key(str(int(one))): one for one in own if isinstance(one, bool)}
        sent = {key: values[key] for key in map(class_key, classes) if key in values}
        values = {key: one for part in world.allgather(sent) for key, one in part.items()}
        return [values.get(class_key(label), label) for label in classes]


def _spelled(role: str) -> str:
    return f"{ARGUMENTS[role]}="


def _column(X: Any, name: str) -> Any:
    names = column_names(X) or []
    if name not in names and hasattr(X, "iloc") and name in X.index.names:
        return X.index.get_level_values(name).to_series()
    if name not in names:
        known = f"Its columns are {some(names, 12)}." if names else "It has no column names."
        raise InputError(f"X has no column {name!r}. {known}")
    if names.count(name) > 1:
        raise InputError(f"X has several columns called {name!r}. Give them different names.")
    return X[list(getattr(X, "column_names", None) or X.columns)[names.index(name)]]


def _per_row(values: Any, what: str, count: int) -> Any:
    """A series stays one, since its type may say that it is categorical."""
    kind = str(values.dtype if hasattr(values, "dtype") else getattr(values, "type", ""))
    if not kind.lower().startswith(("categor", "enum", "dictionary")):
        values = _plain(values if isinstance(values, np.ndarray) else as_array(values))
        if values.ndim == 0 or values.size != len(values):
            raise InputError(f"{what} has shape {values.shape}; give one number per row.")
        values = values.ravel()
    _check_length(what, values, count)
    return values


def _plain(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.int64) if values.dtype == bool else values


def _check_length(what: str, values: Any, count: int) -> None:
    if len(values) != count:
        raise InputError(f"{what} has {len(values):,} rows, but there are {count:,} device ids.")


def _position(device: int, width: int) -> int:
    if not -width <= device < width:
        raise InputError(f"The device column is number {device}, but X has {width} columns.")
    return device


def _two_dimensional(X: NDArray[Any]) -> NDArray[Any]:
    if X.ndim not in (1, 2):
        raise InputError(f"X has shape {X.shape}; give one row per observation.")
    return X[:, None] if X.ndim == 1 else X


def _matrix(X: Any, device: Any) -> Floats:
    """An array's predictors: all its columns, unless `device` is the position of one."""
    if isinstance(device, int):
        table = _two_dimensional(as_array(X))
        X = np.delete(table, _position(device, table.shape[1]), axis=1)
    return _two_dimensional(numbers(X, "X"))
