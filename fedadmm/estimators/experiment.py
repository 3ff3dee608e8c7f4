"""The keywords test_data and callback, made ready for a fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedadmm.errors import InputError
from fedadmm.estimators import inputs
from fedadmm.estimators.design import Design, device_ids, is_positive
from fedadmm.io.datasets.schema import Schema
from fedadmm.io.experiment import HeldOut
from fedadmm.model.base import Model
from fedadmm.model.losses import model_of
from fedadmm.network.world import World
from fedadmm.options.fit import FitOptions


def for_experiment(
    world: World, options: FitOptions, design: Design, classes: Any, has_offset: bool
) -> tuple[FitOptions, Schema]:
    """The options, and how to read a file of test rows. Collective."""
    model, given = model_of(options.model), options.test_data
    if world.max(options.callback is not None) and options.callback is None:
        options = replace(options, callback=lambda state: None)  # all ranks must agree to stop
    if given is not None and not isinstance(given, str):
        with world.together():
            given = _held_out(given, design, model, classes, has_offset)
    schema = replace(
        design.schema,
        model="mean" if model.vector_target else "linear",
        device=design.device if isinstance(design.device, str) else None,
        offset="offset" if has_offset else None,
        classes=tuple(inputs.names_of(classes.tolist())) if model.binary else None,
    )
    return replace(options, test_data=given), schema


def _held_out(given: Any, design: Design, model: Model, classes: Any, has_offset: bool) -> HeldOut:
    """From (X, y, devices, offset). X may hold the devices, as in the fit."""
    if not isinstance(given, tuple | list) or not 2 <= len(given) <= 4:
        raise InputError("test_data must be a path, (X, y, devices) or (X, y, devices, offset).")
    X, y, devices, offset = (*given, None, None)[:4]
    if has_offset != (offset is not None):
        raise InputError("Give test_data an offset, as its fourth part, if the fit has one.")
    distinct, codes = inputs.factorized(
        device_ids(X, design.device if devices is None else devices)
    )
    if model.vector_target:
        X, y = X if y is None else y, np.zeros(len(codes))
    elif model.binary and classes.tolist() != [0, 1]:
        y = is_positive(y, classes)
    if y is None:
        raise InputError("test_data has no y. Only the mean model can do without it.")
    columns = {
        "x": design.matrix(X, len(codes)),
        "y": inputs.vector(y, "The y of test_data", len(codes)),
        "offset": inputs.vector(offset, "The offset of test_data", len(codes)),
    }
    names = inputs.names_of(distinct)
    return HeldOut([names[code] for code in codes.tolist()], columns)
