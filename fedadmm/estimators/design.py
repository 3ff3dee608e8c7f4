"""How the columns of X, and a logistic model's labels, become numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Floats
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.estimators import inputs
from fedadmm.io.datasets.predictors import MOST_LEVELS
from fedadmm.io.datasets.schema import Predictor, Schema
from fedadmm.model.graph import in_device_order
from fedadmm.network.world import World


@dataclass(frozen=True)
class Design:
    """The predictors of a fit, so that new rows can be read in the same way."""

    schema: Schema
    named: bool
    """Whether X was a data frame. Later frames are then read by name, and else by position."""
    device: str | int | None
    """The column of X that holds the devices."""

    @classmethod
    def of(cls, world: World, X: Any, device: str | int | None, notes: Notes) -> "Design":
        """A frame's text and categorical columns get an indicator per level. Collective."""
        with world.together():
            names = inputs.column_names(X)
            if names is None:
                names = [f"x{j}" for j in range(_array(X, device, None).shape[1])]
                levels: list[set[str] | None] = [None] * len(names)
            else:
                device = names[_position(device, len(names))] if isinstance(device, int) else device
                names = [name for name in names if name != device]
                levels = [_levels(X, name) for name in names]
        ranks = world.allgather(dict(zip(names, levels, strict=True)))
        predictors = (_predictor(name, [rank.get(name) for rank in ranks], notes) for name in names)
        return cls(Schema(predictors=tuple(predictors)), inputs.column_names(X) is not None, device)

    def matrix(self, X: Any, count: int) -> Floats:
        predictors = self.schema.predictors
        if self.named and inputs.column_names(X) is not None:
            blocks = [_encoded(X, predictor, count) for predictor in predictors]
            return np.column_stack([np.empty((count, 0)), *blocks])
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
    if not isinstance(devices, str | int):
        return devices
    if isinstance(devices, str):
        return inputs.frame_column(X, devices)
    if names := inputs.column_names(X):
        return inputs.frame_column(X, names[_position(devices, len(names))])
    table = _table(X)
    return table[:, _position(devices, table.shape[1])]


def zeros_and_ones(world: World, y: Any) -> tuple[Any, NDArray[Any]]:
    """Two labels as 0 and 1, and the labels. Numbers from 0 to 1 stay as they are. Collective."""
    with world.together():
        distinct = inputs.factorized(np.ravel(y), "y")[0]
    if not world.max(not all(isinstance(v, int | float) and 0 <= v <= 1 for v in distinct)):
        return y, np.array([0, 1])
    found = {label for part in world.allgather(distinct[:3]) for label in part}
    classes = sorted(found, key=lambda label: (isinstance(label, str), label))
    if len(classes) != 2:
        raise InputError(f"The logistic model needs two classes, but y holds {some(classes)}.")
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
    return inputs.matrix(x, None, len(x))


def _levels(X: Any, name: str) -> set[str] | None:
    """This rank's levels of a column, or None if it holds numbers."""
    column = inputs.frame_column(X, name)
    categorical = hasattr(X, "iloc") and name in X and X[name].dtype == "category"
    if not categorical and column.dtype.kind not in "OU":
        return None
    distinct = inputs.factorized(column, f"Column {name!r} of X")[0]
    texts = [label for label in distinct if isinstance(label, str)]
    if not categorical and not texts:
        return None
    if not categorical and (
        len(texts) < len(distinct) or 2 * sum(map(_is_number, texts)) > len(texts)
    ):
        raise InputError(
            f"Column {name!r} of X holds numbers, but also text such as {texts[0]!r}. Convert it "
            "to numbers, or to the type 'category'."
        )
    return set(inputs.names_of(distinct[: MOST_LEVELS + 1]))


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _predictor(name: str, found: list[set[str] | None], notes: Notes) -> Predictor:
    levels = in_device_order(set().union(*filter(None, found)))
    if len(levels) > MOST_LEVELS:
        raise InputError(f"Column {name!r} of X has over {MOST_LEVELS} levels. Drop or encode it.")
    if len(levels) > 1:
        indicators = counted(len(levels) - 1, "indicator")
        notes.say(f"Column {name!r} became {indicators} against the baseline {levels[0]}.")
    return Predictor(name, tuple(levels) or None)


def _encoded(X: Any, predictor: Predictor, count: int) -> Floats:
    if predictor.levels is None:
        return inputs.matrix(X, [predictor.column], count)
    what = f"Column {predictor.column!r} of X"
    distinct, codes = inputs.factorized(inputs.frame_column(X, predictor.column), what)
    names = inputs.names_of(distinct)
    if unseen := [name for name in names if name not in predictor.levels]:
        raise InputError(f"{what} holds {some(unseen)}; the fit saw only {some(predictor.levels)}.")
    indicators = np.array(names, dtype=object)[:, None] == np.array(predictor.indicated, object)
    return inputs.numbers(indicators[codes], what, count)
