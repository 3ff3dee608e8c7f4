"""Rows to predict, read as the rows of the fit were."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.data.missing import find_missing
from fedadmm.data.predictors import design_matrix
from fedadmm.data.roles import device_column
from fedadmm.data.schema import Predictor, Schema
from fedadmm.data.stack import Column, Labels, Stack, device_files, no_tables
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.catalog import model_of
from fedadmm.model.responses import total_offset
from fedadmm.network.world import Solo
from fedadmm.options.reading import TableOptions
from fedadmm.read.names import grouped, loose, shown
from fedadmm.read.tables.table import read_table


@dataclass(frozen=True, eq=False)
class NewRows:
    """One entry per input row, in order; a folder's files follow each other in device order."""

    devices: list[str]
    x: Floats
    """(N, p), as `Schema.features`; (N, 0) for the `mean` model, which has no predictors."""
    offset: Floats | None
    """With the log of any exposure."""
    where: Callable[[int], str]
    """A row's ``file, line N``, for messages."""


def read_new_rows(
    path: str | os.PathLike[str],
    schema: Schema,
    notes: Notes,
    *,
    device: str | None = None,
    options: TableOptions | None = None,
    allow_missing: bool = False,
) -> NewRows:
    """Read a table, or a folder of them, in one process. The target column need not be there.

    `device` names the device column if it is not the fit's. With `allow_missing`, a row that
    lacks a value is NaN throughout `x`, so that its prediction is too.
    """
    predictors = () if model_of(schema.model).vector_target else schema.predictors
    needed = [predictor.column for predictor in predictors]
    stack = _read(os.fspath(path), schema, needed, device, options, notes)
    everything = np.ones(len(stack), bool)

    def numbers(name: str) -> Floats:
        return stack.finite_numbers(name, everything, "give a finite number, as in the fit.")

    columns: dict[str, Column] = {
        p.column: numbers(p.column) if p.levels is None else known_levels(stack, p, notes)
        for p in predictors
    }
    offset = numbers(schema.offset) if schema.offset else None
    exposure = numbers(schema.exposure) if schema.exposure else None
    if schema.exposure and exposure is not None:
        stack.refuse(exposure < 0, schema.exposure, "an exposure cannot be negative.")
        columns.setdefault(schema.exposure, exposure)
    x = design_matrix(predictors, columns, np.arange(len(stack)))
    if schema.offset and offset is not None:
        columns.setdefault(schema.offset, offset)
    if missing := find_missing(Solo(), stack, columns, everything):
        if not allow_missing:
            raise InputError(
                f"Values are missing in {missing.account} Fill them in, remove those rows, or "
                "add --allow-missing to leave their predictions blank."
            )
        notes.warn(f"No prediction, since values are missing, for {missing.account}")
        x[missing.own] = np.nan
    devices = [stack.devices[k] for k in stack.device.tolist()]
    return NewRows(devices, x, total_offset(offset, exposure), stack.where)


def _read(
    path: str,
    schema: Schema,
    needed: list[str],
    device: str | None,
    options: TableOptions | None,
    notes: Notes,
) -> Stack:
    if os.path.isdir(path):
        files = device_files(path, notes)
        if not files:
            raise no_tables(path)
        return Stack.of_files(
            {n: read_table(f, notes, expected=needed, options=options) for n, f in files.items()}
        )
    expected = [device or schema.device or "device", *needed]
    table = read_table(path, notes, expected=expected, options=options)
    if device is None and schema.device and (schema.device in table or "device" not in table):
        device = schema.device
    column = device_column(table, device)
    stack = Stack.of_table(table, column)
    stack.refuse(stack.nameless(), column, "name the device whose model is to predict this row.")
    return stack


def known_levels(stack: Stack, predictor: Predictor, notes: Notes) -> Labels:
    """A column's labels, spelled as the fit's levels. Any other is refused."""
    labels, levels = stack.labels(predictor.column), predictor.levels or ()
    alike, known = grouped(levels, loose), set(levels)
    names = []
    for name in labels.names:
        matches = [] if name in known else alike.get(loose(name), [])
        if len(matches) == 1:
            notes.say(f"Took {name!r} in column {predictor.column!r} for {matches[0]!r}.")
        names.append(matches[0] if len(matches) == 1 else name)
    labels = replace(labels, names=names)
    unseen = labels.satisfying(lambda name: name not in known) & ~labels.missing()
    stack.refuse(
        unseen,
        predictor.column,
        f"the fit saw only {some(map(shown, levels), 8)}. Use one of those, or fit again with "
        f"such rows ({counted(int(unseen.sum()), 'row')} here).",
    )
    return labels
