"""The keywords test_data and callback, made ready for a fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedadmm.data.schema import Schema
from fedadmm.errors import InputError
from fedadmm.estimators import inputs
from fedadmm.estimators.design import Design, device_ids, is_positive
from fedadmm.estimators.responses import checked_responses, class_numbers
from fedadmm.model.base import Model
from fedadmm.model.catalog import model_of
from fedadmm.model.responses import as_rows
from fedadmm.network.world import World
from fedadmm.options.fit import FitOptions
from fedadmm.side_inputs.experiment import HeldOut


def for_experiment(
    world: World, options: FitOptions, design: Design, classes: Any, roles: list[str]
) -> tuple[FitOptions, Schema]:
    """The options, and how to read a file of test rows with the fit's `roles`. Collective."""
    model, given = model_of(options.model), options.test_data
    if world.max(options.callback is not None) and options.callback is None:
        options = replace(options, callback=lambda state: None)  # all ranks must agree to stop
    if given is not None and not isinstance(given, str):
        with world.together():
            given = _held_out(given, design, model, classes, roles)
    schema = replace(
        design.schema,
        model=model.name if isinstance(options.model, str) else "linear",
        device=design.device if isinstance(design.device, str) else None,
        classes=None if classes is None else tuple(inputs.names_of(classes.tolist())),
        **dict[str, Any](zip(roles, roles, strict=True)),
    )
    return replace(options, test_data=given), schema


def _held_out(given: Any, design: Design, model: Model, classes: Any, roles: list[str]) -> HeldOut:
    """From (X, y, devices, offset), or with a dict such as {"event": ...} for the offset."""
    if not isinstance(given, tuple | list) or not 2 <= len(given) <= 4:
        raise InputError("test_data must be a path, (X, y, devices) or (X, y, devices, offset).")
    X, y, devices, more = (*given, None, None)[:4]
    more = more if isinstance(more, dict) else {} if more is None else {"offset": more}
    if set(more) != set(roles):
        if {*more, *roles} == {"offset"}:
            raise InputError("Give test_data an offset, as its fourth part, if the fit has one.")
        raise InputError(f"The fourth part of test_data must be a dict with the keys {roles}.")
    distinct, codes = inputs.factorized(
        device_ids(X, design.device if devices is None else devices)
    )
    if model.vector_target:
        X, y = X if y is None else y, np.zeros(len(codes))
    elif model.multiclass:
        y = class_numbers(y, classes)
    elif model.binary and classes.tolist() != [0, 1]:
        y = is_positive(y, classes)
    if y is None:
        raise InputError("test_data has no y. Only the mean model can do without it.")
    more = {
        n: inputs.vector(v, f"The {n} of test_data", len(codes))
        for n, v in ({"y": y} | more).items()
    }
    columns = {
        "x": design.matrix(X, len(codes)),
        **as_rows(checked_responses(model, more, len(codes))),
    }
    names = inputs.names_of(distinct)
    return HeldOut([names[code] for code in codes.tolist()], columns)
