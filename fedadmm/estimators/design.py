"""How the columns of X, and a logistic model's labels, become numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Floats
from fedadmm.data.encode import positiveness
from fedadmm.data.new_rows import known_levels
from fedadmm.data.predictors import agree_on_predictors, design_matrix, read_predictors
from fedadmm.data.responses import class_key
from fedadmm.data.schema import Predictor, Schema
from fedadmm.data.stack import Column, Labels, Stack
from fedadmm.errors import InputError, Notes, some
from fedadmm.estimators import inputs
from fedadmm.network.world import World
from fedadmm.read.tables.table import frame_table


@dataclass(frozen=True)
class Design:
    """The predictors of a fit, so that new rows can be read in the same way."""

    schema: Schema
    named: bool
    """Whether X was a data frame. Later frames are then read by name, and else by position."""
    device: str | int | None
    """The column of X that holds the devices."""

    @classmethod
    def of(
        cls,
        world: World,
        X: Any,
        device: str | int | None,
        notes: Notes,
        devices: Labels | None = None,
        baseline: Mapping[Any, Any] | None = None,
    ) -> "Design":
        """A frame is read as a table from a file is. Collective."""
        stack = None
        with world.together():
            if baseline and not (isinstance(baseline, Mapping) and inputs.column_names(X)):
                raise InputError("baseline takes {column: level}, for a data frame X.")
            if (names := inputs.column_names(X)) is None:
                names = [f"x{j}" for j in range(_array(X, device, None).shape[1])]
            else:
                device = names[_position(device, len(names))] if isinstance(device, int) else device
                names = [name for name in names if name != device]
                stack = _stack(X, names, devices or _one_device(len(X)))
        ranks = world.allgather((names, [n for n in names if stack and _is_words(stack, n)]))
        for rank, (other, _) in enumerate(ranks):
            if other != ranks[0][0]:
                raise InputError(f"X has other columns on rank {rank} than on rank 0.")
        if stack is None:
            return cls(Schema(predictors=tuple(map(Predictor, names))), False, device)
        words = frozenset(name for _, found in ranks for name in found)
        keep = np.ones(len(stack), bool)
        columns = read_predictors(world, stack, names, words, keep)
        chosen = {str(name): inputs.name_of(level) for name, level in (baseline or {}).items()}
        predictors = agree_on_predictors(world, stack, columns, keep, (), chosen, notes)
        return cls(Schema(predictors=predictors), True, device)

    def matrix(self, X: Any, count: int) -> Floats:
        predictors = self.schema.predictors
        if self.named and inputs.column_names(X) is not None:
            stack = _stack(X, [one.column for one in predictors], _one_device(count))
            columns = {one.column: _complete(stack, one) for one in predictors}
            return design_matrix(predictors, columns, np.arange(count))
        if any(predictor.levels for predictor in predictors):
            raise InputError("The fit had text columns, so X must be a data frame.")
        x = _array(X, None if self.named else self.device, count)
        if x.shape[1] != len(predictors):
            raise InputError(f"X has {x.shape[1]} predictors, but the fit had {len(predictors)}.")
        return x


def device_ids(X: Any, devices: Any) -> Any:
    """`devices` itself, or the column of X that it stands for by name or position."""
    if devices is None:
        raise InputError(
            "Say which device each row belongs to: pass devices=, or keep them in a column of X "
            "and give its name or position as the estimator's keyword device=."
        )
    if isinstance(devices, int) and (names := inputs.column_names(X)):
        devices = names[_position(devices, len(names))]
    if not isinstance(devices, int):
        return inputs.frame_column(X, devices) if isinstance(devices, str) else devices
    table = _table(X)
    return table[:, _position(devices, table.shape[1])]


def zeros_and_ones(world: World, y: Any, positive: Any, notes: Notes) -> tuple[Any, NDArray[Any]]:
    """Two labels as 0 and 1, and the labels. Numbers from 0 to 1 stay as they are. Collective."""
    with world.together():
        distinct = inputs.factorized(np.ravel(y), "y")[0]
    shares = all(isinstance(v, int | float) and 0 <= v <= 1 for v in distinct)
    if not world.max(not shares) and positive in (None, 1):
        return y, np.array([0, 1])
    found = {label for part in world.allgather(distinct[:3]) for label in part}
    classes = sorted(found, key=lambda label: (label == positive, isinstance(label, str), label))
    if len(classes) != 2:
        raise InputError(f"The logistic model needs two classes, but y holds {some(classes)}.")
    zero, one = classes
    if positive not in (None, one):
        raise InputError(f"positive is {positive!r}, but y holds {zero!r} and {one!r}.")
    said = f"The positive class of y is {one!r}, against {zero!r}"
    notes.say(said + (f"; positive={zero!r} reverses that." if positive is None else "."))
    if positive is None and max(classes, key=lambda c: positiveness(class_key(str(c)))) == zero:
        notes.warn(f"{said}, though the command line would take {zero!r}. positive= settles it.")
    return is_positive(y, np.array(classes, dtype=object)), np.array(classes)


def is_positive(y: Any, classes: NDArray[Any]) -> Floats:
    distinct, codes = inputs.factorized(np.ravel(y), "y")
    if strangers := [label for label in distinct if label not in classes.tolist()]:
        raise InputError(f"y holds {some(strangers)}, but the classes are {some(classes)}.")
    return np.array([label == classes[1] for label in distinct], dtype=np.float64)[codes]


def _position(device: int, width: int) -> int:
    if not -width <= device < width:
        raise InputError(f"The device column is number {device}, but X has {width} columns.")
    return device


def _table(X: Any) -> NDArray[Any]:
    table = np.asarray(X.toarray() if hasattr(X, "toarray") else X)
    return table[:, None] if table.ndim == 1 else table


def _array(X: Any, device: str | int | None, count: int | None) -> Floats:
    if isinstance(device, int):
        table = _table(X)
        X = np.delete(table, _position(device, table.shape[1]), axis=1)
    x = inputs.numbers(X, "X", count)
    if x.ndim > 2:
        raise InputError(f"X has shape {x.shape}; give one row per observation.")
    return x[:, None] if x.ndim == 1 else x


def _one_device(count: int) -> Labels:
    return Labels(np.zeros(count, np.int64), [""])


def _stack(X: Any, names: list[str], devices: Labels) -> Stack:
    """These columns of a frame. Unlike a file's, its truth values are numbers."""
    columns = {name: inputs.frame_series(X, name) for name in names}
    for name, column in columns.items():
        kind = str(getattr(column, "dtype", None) or column.type).lower()
        if kind == "object":
            kind = type(next(iter(column), None)).__name__.lower()
        if kind.removeprefix("sparse[").startswith(("bool", "complex", "date", "time", "duration")):
            columns[name] = inputs.numbers(column, f"Column {name!r} of X")
    if len(X) != len(codes := devices.codes):
        raise InputError(f"X has {len(X):,} rows, but there are {len(codes):,} device ids.")
    return Stack([frame_table("X", columns)], codes, devices.names)


def _is_words(stack: Stack, name: str) -> bool:
    """Whether at least half of a column's values are no numbers, as in 1, 2, few, many."""
    cells = stack.tables[0].cells(name)
    if not (parsed := cells.numbers()).bad.any():
        return False
    codes, labels = cells.labels()
    return 2 * len(np.unique(codes[np.isnan(parsed.values)])) >= len(labels)


def _complete(stack: Stack, predictor: Predictor) -> Column:
    name, levels, everything = predictor.column, predictor.levels, np.ones(len(stack), bool)
    column: Column
    if levels is None:
        column = stack.finite_numbers(name, everything, "give a finite number.")
        missing = np.isnan(column)
    else:
        column = known_levels(stack, predictor, Notes())
        missing = column.satisfying(lambda label: label not in levels)
    stack.refuse(missing, name, "drop or fill in rows with missing values.")
    return column
