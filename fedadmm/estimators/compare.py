"""The comparison of methods, from arrays."""

import warnings
from typing import Any

import numpy as np

from fedadmm.errors import InputError, Notes, some
from fedadmm.estimators import inputs
from fedadmm.estimators.base import _given
from fedadmm.estimators.design import Design, device_ids, zeros_and_ones
from fedadmm.estimators.federate import federate
from fedadmm.methods.compare.contest import compare
from fedadmm.methods.compare.outcome import Comparison
from fedadmm.network.launch import world_of
from fedadmm.options.declare import checked, declarations
from fedadmm.options.fit import CompareOptions


def compare_methods(
    X: Any,
    y: Any = None,
    *,
    devices: Any,
    graph: Any = None,
    offset: Any = None,
    sample_weight: Any = None,
    fold_by: Any = None,
    ignore_weights: bool = False,
    comm: Any = None,
    **settings: Any,
) -> Comparison:
    """Score every method on the same repeated splits, each tuned on training rows only.

    The arguments are those of `NetworkFusion.fit`, and `settings` are the flags of
    ``fedadmm compare``, such as `model`, `splits`, `methods` and `coordinates`.
    """
    if unknown := settings.keys() - declarations(CompareOptions).keys():
        raise TypeError(f"compare_methods has no keyword {some(sorted(unknown))}.")
    notes = Notes()
    with world_of(comm) as world:
        with world.together():
            options = checked(CompareOptions, settings)
            ids = inputs.factorized(device_ids(X, devices))
            if y is None and options.model != "mean":
                raise InputError("y is missing. Only the mean model can do without it.")
        column = devices if isinstance(devices, str | int) else None
        if options.model == "mean":
            X, column = (X, column) if y is None else (y, None)
            y = np.zeros(len(ids[1]))
        design = Design.of(world, X, column, notes)
        if options.model == "logistic":
            y = zeros_and_ones(world, y)[0]
        with world.together():
            given = _given(design, ids, X, y, offset, sample_weight, fold_by)
        federation = federate(world, given, graph, ignore_weights, notes)[0]
        outcome = world.broadcast(compare(federation, options, notes))
    for text in outcome.notes.warnings if world.is_root else ():
        warnings.warn(text, stacklevel=2)
    return outcome
