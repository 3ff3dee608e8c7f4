"""Rows to predict or to score, read as the rows of the fit were."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.data import responses
from fedadmm.data.encode import Read
from fedadmm.data.formula import check_values
from fedadmm.data.missing import clear_codes, incomplete_rows
from fedadmm.data.predictors import design_matrix, formula_matrix, values_in
from fedadmm.data.roles import device_column
from fedadmm.data.schema import Predictor, Schema
from fedadmm.data.stack import Column, Labels, Stack, device_files, no_tables
from fedadmm.errors import Notes, counted, some
from fedadmm.model.base import Model
from fedadmm.model.catalog import model_of
from fedadmm.network.world import World
from fedadmm.options.reading import TableOptions
from fedadmm.read.names import grouped, loose, shown
from fedadmm.read.tables.table import read_table


@dataclass(frozen=True, eq=False)
class NewRows:
    """One entry per input row, in order; a folder's files follow each other in device order."""

    named: Labels
    """Each row's device."""
    columns: dict[str, Any]
    """Fields of `Rows`."""
    where: Callable[[int], str]
    """A row's ``file, line N``, for messages."""

    @property
    def devices(self) -> list[str]:
        return [self.named.names[k] for k in self.named.codes.tolist()]

    @property
    def x(self) -> Floats:
        """(N, p), as `Schema.features`; (N, 0) to predict with `mean`, which has no predictors."""
        return cast(Floats, self.columns["x"])

    @property
    def offset(self) -> Floats | None:
        """With the log of any exposure."""
        return self.columns.get("offset")


def read_new_rows(
    path: str | os.PathLike[str],
    schema: Schema,
    notes: Notes,
    device: str | None = None,
    options: TableOptions | None = None,
    allow_missing: bool = False,
    to_score: bool = False,
) -> NewRows:
    """Read a table, or a folder of them, in one process. Only rows `to_score` need the target.

    `device` names the device column if it is not the fit's. With `allow_missing`, a row that
    lacks a value is NaN throughout `x`, so that its prediction is too.
    """
    model = model_of(schema.model)
    schema = schema.for_new_rows(model, to_score)
    stack = _new_stack(os.fspath(path), schema, device, options, notes)
    return encode_new(stack, schema, model, notes, allow_missing)


def encode_new(
    stack: Stack, schema: Schema, model: Model, notes: Notes, allow_missing: bool = False
) -> NewRows:
    """Read every column that the `schema` names."""
    gaps, names = clear_codes(stack, schema), schema.responses(model)
    classes = () if "trials" in names else schema.classes or ()
    keys = tuple(map(responses.class_key, classes))
    labelled = classes and (model.multiclass or keys != ("0", "1"))
    columns = responses.read_roles(stack, schema.roles if labelled else names, model)
    if labelled and (target := names.pop("y", None)):
        columns["y"] = y = responses.class_numbers(stack.labels(target, classes), classes)
        stack.refuse(np.isnan(y), target, f"the classes are {some(map(shown, classes), 8)}.")
    predictors: Read = {}
    if (x := stack.matrix) is None:
        predictors = {one.column: _as_fitted(stack, one, notes) for one in schema.predictors}
        x = design_matrix(schema.predictors, predictors, np.arange(len(stack)))
    if schema.formula:
        check_values(schema.formula, stack, predictors)
        x = formula_matrix(schema, values_in(x, schema.predictors))
    needed = {name: columns[role] for role, name in names.items()} | predictors | gaps
    remedy = "pass over those rows (--allow-missing)"
    incomplete = incomplete_rows(stack, needed, said := Notes(), allow_missing, remedy)
    for text in said.facts + said.warnings:
        notes.warn(f"Some rows have no prediction. {text}")
        x[incomplete] = np.nan
    if isinstance(event := columns.get("event"), Labels):
        stack.whole, positive = False, schema.event_labels and schema.event_labels[1]
        columns["event"] = responses.read_events(stack, names["event"], event, positive or None)[0]
    fields = responses.as_rows({"x": x, "y": np.zeros(len(x))} | columns)
    return NewRows(stack.named, fields, stack.where)


def _new_stack(
    path: str, schema: Schema, device: str | None, options: TableOptions | None, notes: Notes
) -> Stack:
    if os.path.isdir(path):
        if not (files := device_files(path, notes)):
            raise no_tables(path)
        read = partial(read_table, notes=notes, expected=schema.columns, options=options)
        return Stack.of_files({name: read(file) for name, file in files.items()}, World())
    expected = [device or schema.device or "device", *schema.columns]
    table = read_table(path, notes, expected=expected, options=options)
    if device is None and schema.device and (schema.device in table or "device" not in table):
        device = schema.device
    column = device_column(table, device)
    stack = Stack.of_table(table, column)
    remedy = "name the device whose model is to predict this row."
    stack.refuse(stack.named.missing(), column, remedy)
    return stack


def _as_fitted(stack: Stack, predictor: Predictor, notes: Notes) -> Column:
    """A column's numbers; or its labels, spelled as the fit's levels. Any other is refused."""
    if not (levels := predictor.levels):
        return stack.finite_numbers(predictor.column, "give a finite number, as in the fit.")
    alike, known = grouped(levels, loose), set(levels)
    labels, names = stack.labels(predictor.column, known), []
    for name in labels.names:
        matches = [] if name in known else alike.get(loose(name), [])
        if len(matches) == 1:
            notes.say(f"Took {name!r} in column {predictor.column!r} for {matches[0]!r}.")
        names.append(matches[0] if len(matches) == 1 else name)
    labels = replace(labels, names=names)
    unseen = labels.satisfying(lambda name: name not in known) & ~labels.missing()
    remedy = f"Use one of those, or fit again with such rows ({counted(unseen.sum(), 'row')} here)."
    problem = f"the fit saw only {some(map(shown, levels), 8)}. {remedy}"
    stack.refuse(unseen, predictor.column, problem)
    return labels
