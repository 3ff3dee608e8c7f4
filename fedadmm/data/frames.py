"""What Python passes to `fit` and `predict`: numbers, ids, and a table that is read as a file's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Floats, Ints
from fedadmm.data.encode import encode
from fedadmm.data.formula import with_formula
from fedadmm.data.new_rows import NewRows, encode_new
from fedadmm.data.responses import class_key
from fedadmm.data.roles import check_positive, check_roles, is_unnamed, report_unnamed
from fedadmm.data.schema import Predictor, Schema
from fedadmm.data.stack import Stack
from fedadmm.errors import InputError, Notes, some
from fedadmm.model.base import Model
from fedadmm.model.rows import Rows
from fedadmm.model.sparse import Sparse
from fedadmm.network.world import World
from fedadmm.options.declare import checked
from fedadmm.options.reading import ARGUMENTS, ROLES, ReadingOptions
from fedadmm.read.names import loose_column
from fedadmm.read.tables.table import frame_table

READING = ("positive", "baseline", "min_count", "formula", "missing", "drop_missing", "as_given")
KEYWORDS = (*ARGUMENTS.values(), *READING)
"""The roles as `fit` calls them, and the other options of reading that Python has."""
_WIDE = 1000  # columns. A sparse matrix with fewer is made dense, which is faster


def column_names(x: Any) -> list[str] | None:
    names = getattr(x, "column_names", None) or getattr(x, "columns", None)
    return None if names is None else [str(name) for name in names]


def as_array(values: Any) -> NDArray[Any]:
    """NumPy alone would make bytes of Arrow's UUIDs, and large integers of nanosecond times."""
    if hasattr(getattr(values, "type", None), "extension_name"):
        return np.fromiter(values.to_pylist(), object)
    array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    if array.dtype.kind == "m":
        return array.astype("m8[us]")
    return array.astype("M8[us]") if array.dtype == "M8[ns]" else array


def numbers(values: Any, what: str) -> Floats:
    """`values` as finite floats."""
    try:
        array = as_array(values)
        if array.dtype.kind in "cmM" or array.ndim == 0:
            raise TypeError
        array = np.ascontiguousarray(array, dtype=np.float64)
        if isinstance(values, np.ma.MaskedArray):
            array = np.where(values.mask, np.nan, array)
    except (TypeError, ValueError):
        raise InputError(
            f"{what} must be an array of numbers, none missing. Drop or encode text and dates."
        ) from None
    if not np.isfinite(array).all():
        raise _not_finite(what, array, *np.argwhere(~np.isfinite(array))[0])
    return array


def sparse_numbers(matrix: Any) -> Any:
    """A SciPy matrix X as finite floats."""
    cells = matrix.tocsc().astype(np.float64)  # a copy
    cells.sum_duplicates()
    # A column without zeros may lie far from 0, where that fill would cost its spread all digits.
    x = Sparse(cells, cells[[0]].toarray()[0] * (np.diff(cells.indptr) == cells.shape[0]))
    for k in np.flatnonzero(~np.isfinite(cells.data))[:1]:
        raise _not_finite("X", x, x.row[k], x.column[k])
    return x


def _not_finite(what: str, array: Any, *at: int) -> InputError:
    place = f"row {at[0]}" + (f", column {at[1]}" if len(at) > 1 else "")
    return InputError(f"{what} holds {array[at]} in {place}. Drop or fill in such rows.")


def factorized(ids: Any, what: str = "devices") -> tuple[list[Any], Ints]:
    """The distinct ids, and each row's position among them."""
    # NumPy would turn a list's NaN into text beside strings, and its tuples into rows.
    plain = not isinstance(ids, list | tuple) or any(isinstance(i, list) for i in ids[:1])
    array = as_array(ids) if plain else np.fromiter(ids, object, len(ids))
    if array.ndim != 1:
        raise InputError(f"{what} has shape {array.shape}; give one id per row.")
    if array.dtype.kind in "iu" and len(array) and (array[1:] >= array[:-1]).all():
        new = np.append(True, array[1:] != array[:-1])
        return array[new].tolist(), np.cumsum(new) - 1
    if array.dtype.kind == "O":
        index: dict[Any, int] = {}
        codes = np.fromiter((index.setdefault(i, len(index)) for i in array), np.int64, len(array))
        distinct = [label.item() if isinstance(label, np.generic) else label for label in index]
    else:
        found, codes = np.unique(array, return_inverse=True)
        distinct = found.tolist()
    for k, label in enumerate(() if array.dtype.kind in "iu" else distinct):
        if not isinstance(label, str) and str(label) in ("None", "nan", "<NA>", "NaT"):
            raise InputError(f"{what} is missing in row {np.argmax(codes == k)}. Drop such rows.")
    return distinct, codes


def names_of(labels: list[Any]) -> list[str]:
    """The `name_of` each, without a call in Python for the usual kinds of label."""
    return list(map(name_of if set(map(type, labels)) - {int, str} else str, labels))


def name_of(label: Any) -> str:
    """The text by which a device is known. 7, 7.0 and "7" are one device."""
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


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


class Arguments:
    """The rows that one rank passed, and some of the `KEYWORDS`.

    `devices` and each role hold a value per row, or the name of a column of X. The devices'
    column may also be given by its position. The rows of one site's summary are not `whole`.
    """

    def __init__(
        self, X: Any, y: Any, devices: Any, named: Mapping[str, Any], whole: bool = True
    ) -> None:
        if unknown := named.keys() - KEYWORDS:
            raise TypeError(f"There is no argument {some(sorted(unknown))}.")
        self.options = with_formula(_as_flags(named))
        self.others = {role: named[n] for role, n in ARGUMENTS.items() if named.get(n) is not None}
        target = self.options.target  # of a formula
        self.X, self.y = X, _column(X, target[0]) if y is None and target else y
        self.device = devices if isinstance(devices, str | int) else None
        if devices is None:
            raise InputError(
                "Say which device each row belongs to: pass devices=, or keep them in a column of "
                "X and give its name or position as the estimator's keyword device=."
            )
        if isinstance(devices, int) and (names := column_names(X)):
            devices = names[_position(devices, len(names))]
        self.device_name = devices if isinstance(devices, str) else None
        self.device_title = str(self.device_name or getattr(devices, "name", None) or "")
        if isinstance(devices, int):
            devices = as_array(_with_column(X, devices)[:, [devices]]).ravel()
        self.ids, self.codes = factorized(_column(X, devices) if self.device_name else devices)
        self.names, self.whole = names_of(self.ids), whole
        self.sparse = False
        """Whether a wide sparse X may stay so."""

    def to_fit(
        self, world: World, devices: list[str], model: Model, notes: Notes, **changes: Any
    ) -> tuple[Rows, Reading]:
        """The rows of this rank's `devices`, read with these `changes` of options. Collective."""
        options = replace(self.options, data="X", **changes)
        with world.together():
            check_roles(model, self.others, _spelled)
            check_positive(model, self.others, options.positive)
            stack, schema = self._to_fit(model, notes)
        passed = world.allgather((schema.columns, schema.roles, options))
        for rank, other in enumerate(passed):
            if other != passed[0]:
                raise InputError(f"X has other columns or keywords on rank {rank} than on rank 0.")
        if stack.matrix is None and not options.formula:  # a declared type names its column
            options = replace(options, features=tuple(filter(stack.declared, schema.columns)))
        stack.world, stack.whole = world, self.whole
        rows, schema = encode(stack, schema, devices, options, model, notes)
        classes: list[Any] | None = [0, 1] if model.binary else None
        if schema.classes and (model.multiclass or schema.classes != ("0", "1")):
            classes = self._classes(world, schema.classes)
        return rows, Reading(schema, stack.matrix is None, self.device, classes)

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
        matrix = None
        if model.vector_target and not to_score:
            matrix = np.empty((len(self.codes), 0))
        elif not reading.named or column_names(self._source(model)) is None:
            if schema.formula or any(one.levels for one in schema.predictors):
                raise InputError("The fit had text columns or a formula; give a data frame X.")
            own = reading.named or isinstance(self.device, int)
            matrix = self._matrix(model, self.device if own else reading.device)
            if (width := matrix.shape[1]) != len(schema.columns):
                raise InputError(
                    f"X has {width} predictors, but the fit had {len(schema.columns)}."
                )
        return encode_new(*self._stack(schema, model, matrix, others, to_score), model, Notes())

    def _source(self, model: Model) -> Any:
        """What holds the predictors. The mean model takes its vectors as X or as y."""
        return self.y if model.vector_target and self.y is not None else self.X

    def _matrix(self, model: Model, device: Any) -> Floats:
        """An array's predictors: all its columns, unless `device` is the position of one."""
        if (source := self._source(model)) is self.X and isinstance(device, int):
            source = _with_column(source, device)
            source = source[:, np.delete(np.arange(source.shape[1]), device)]
        if self.sparse and _is_sparse(source) and source.shape[1] > _WIDE:
            return cast(Floats, sparse_numbers(source))
        return _two_dimensional(numbers(source, "X"))

    def _to_fit(self, model: Model, notes: Notes) -> tuple[Stack, Schema]:
        options, names, matrix = self.options, column_names(self._source(model)), None
        if options.formula:
            if names is None or model.vector_target:
                raise InputError("formula needs a data frame X, and a model with predictors.")
            names = list(options.features)
            for name in set(options.target) & set(names):
                raise InputError(f"{name!r} is on both sides of the formula.")
        elif names is None:
            matrix = self._matrix(model, self.device)
            names = [f"x{j}" for j in range(matrix.shape[1])]
        else:
            report_unnamed(names, "X", notes)
            taken = [self.device_name, *(n for n in self.others.values() if isinstance(n, str))]
            names = [name for name in names if name not in taken and not is_unnamed(name)]
        terms = tuple(Predictor(n, () if n in options.categorical else None) for n in names)
        schema = Schema(model.name, terms, self.device_name, tuple(names), missing=options.missing)
        return self._stack(schema, model, matrix, self.others, True)

    def _stack(
        self, schema: Schema, model: Model, matrix: Floats | None, others: dict[str, Any], y: bool
    ) -> tuple[Stack, Schema]:
        """One table of the predictors, the `others` and perhaps y; and what it calls those."""
        source, count, called = self._source(model), len(self.codes), {}
        if y and not model.vector_target:
            if self.y is None:
                raise InputError("y is missing. Only the mean model can do without it.")
            if isinstance(self.y, str):
                raise InputError(f"For y, pass the values of the column {self.y!r}, not its name.")
            others = others | {"y": self.y}
        _check_length("X", source if matrix is None else matrix, count)
        columns = {name: _column(source, name) for name in schema.columns if matrix is None}
        taken = set(map(loose_column, [*schema.columns, *(column_names(self.X) or ())]))
        for role, values in others.items():
            if isinstance(values, str):
                called[role], columns[values] = values, _column(self.X, values)
                continue
            name = argument = ARGUMENTS.get(role, role)
            while loose_column(name) in taken:
                name += "'"
            called[role], columns[name] = name, _per_row(values, argument, count)
        table = replace(frame_table("X", columns), lines=np.arange(count))
        target = (called.pop("y"),) if "y" in called else schema.target
        stack = Stack([table], self.codes, self.names, matrix)
        return stack, replace(schema, target=target, roles=called)

    def _classes(self, world: World, classes: tuple[str, ...]) -> list[Any]:
        """The values of y that have these labels. A class that no row has keeps its text."""
        own = factorized(as_array(self.y).ravel(), "y")[0]
        values = {class_key(name_of(one).strip()): one for one in own}
        values |= {class_key(str(int(one))): one for one in own if isinstance(one, bool)}
        sent = {key: values[key] for key in map(class_key, classes) if key in values}
        values = {key: one for part in world.allgather(sent) for key, one in part.items()}
        return [values.get(class_key(label), label) for label in classes]


def _as_flags(named: Mapping[str, Any]) -> ReadingOptions:
    given = {name: named.get(name) for name in READING}
    if not isinstance(baseline := given["baseline"] or {}, Mapping):
        raise InputError("baseline takes {column: level}, for a data frame X.")
    given["baseline"] = [f"{name}={name_of(level)}" for name, level in baseline.items()]
    if given["positive"] is not None:
        given["positive"] = name_of(_plain(np.asarray(given["positive"])).item())
    return checked(ReadingOptions, given)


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


def _is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsc") and X.ndim == 2 and X.shape[0] and X.dtype.kind in "biuf"


def _with_column(X: Any, position: int) -> Any:
    table = X.tocsc() if _is_sparse(X) else _two_dimensional(as_array(X))
    _position(position, table.shape[1])
    return table
