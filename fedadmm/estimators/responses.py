"""Responses from Python that are more than one number, and the score that suits each model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import InputError, some
from fedadmm.estimators import inputs
from fedadmm.model.base import Model
from fedadmm.model.cox import concordance_terms
from fedadmm.model.quantile import Quantile
from fedadmm.model.responses import MOST_CLASSES, check_classes, check_values
from fedadmm.model.rows import Rows
from fedadmm.network.world import World


def agree_on_classes(world: World, y: Any) -> NDArray[Any]:
    """The labels of all ranks, in order. Collective."""
    with world.together():
        distinct = inputs.factorized(np.ravel(y), "y")[0]
    found = {label for part in world.allgather(distinct[: MOST_CLASSES + 1]) for label in part}
    classes = sorted(found, key=lambda label: (isinstance(label, str), label))
    check_classes(inputs.names_of(classes), "y")
    mixed = len({isinstance(label, str) for label in classes}) > 1
    return np.array(classes, dtype=object if mixed else None)


def class_numbers(y: Any, classes: NDArray[Any]) -> Floats:
    distinct, codes = inputs.factorized(np.ravel(y), "y")
    names, place = inputs.names_of(distinct), inputs.names_of(classes.tolist())
    if strangers := [name for name in names if name not in place]:
        raise InputError(f"y holds {some(strangers)}, but the classes are {some(classes)}.")
    return np.array([place.index(name) for name in names], np.float64)[codes]


def checked_responses(
    model: Model, given: Mapping[str, Any], count: int
) -> dict[str, Floats | None]:
    """`given` has y, and any of offset, trials, exposure and event."""
    columns = {role: inputs.vector(values, role, count) for role, values in given.items()}

    def refuse(wrong: Flags, role: str, problem: str) -> None:
        if wrong.any() and (values := columns[role]) is not None:
            row = int(wrong.argmax())
            raise InputError(f"{role} is {values[row]:g} in row {row}: {problem}")

    check_values(model, columns, refuse)
    return columns


def score(model: Model, predicted: Floats, at: Ints, columns: Mapping[str, Any]) -> float:
    """`columns` are fields of `Rows`, for the rows that were `predicted` on the devices `at`."""
    from sklearn.metrics import d2_pinball_score, r2_score

    y, weight = columns["y"], columns["weight"]
    if model.censored:
        rows = Rows.grouped(at, at.max() + 1, **{**columns, "x": predicted[:, None]})
        right, pairs = concordance_terms(rows, rows.x[:, 0])
        return float(right / pairs) if pairs else np.nan
    if model.multiclass:
        return float(np.average(predicted.argmax(axis=1) == y, weights=weight))
    if isinstance(model, Quantile):
        return float(d2_pinball_score(y, predicted, sample_weight=weight, alpha=model.tau))
    return float(r2_score(y, predicted, sample_weight=weight))
