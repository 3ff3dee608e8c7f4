"""From each rank's tables to its devices' rows, for files, frames and arrays alike.

Everything here is collective.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.data import responses
from fedadmm.data.disclosure import check_named, withhold_rare_rows
from fedadmm.data.formula import terms_for
from fedadmm.data.missing import clear_codes, incomplete_rows, report_codes
from fedadmm.data.predictors import (
    design_matrix,
    formula_matrix,
    read_predictors,
    values_in,
    with_levels,
)
from fedadmm.data.remarks import check_offset, report_predictors
from fedadmm.data.schema import Schema
from fedadmm.data.stack import IGNORE, Column, Labels, Stack, is_missing
from fedadmm.errors import InputError, Notes
from fedadmm.model.base import Model
from fedadmm.model.rows import Rows
from fedadmm.options.reading import ROLES, ReadingOptions

Read = dict[str, Column]
"""Predictors by their names; or the target, as "y", and the other columns by their roles."""


def encode(
    stack: Stack,
    schema: Schema,
    devices: Sequence[str],
    options: ReadingOptions,
    model: Model,
    notes: Notes,
) -> tuple[Rows, Schema]:
    """The rows of this rank's `devices`, and the `schema` with the levels and classes found.

    Devices under --min-rows are left without rows. If the data are not whole, x holds the
    predictors, and a formula's columns are left for the summary to build.
    """
    world, names = stack.world, schema.responses(model)
    stack.guard(options.min_count)
    with world.together():
        notes.refuse_mistakes(options.as_given)  # of the graph
    gaps = clear_codes(stack, schema)
    _drop_small_devices(stack, options)
    if options.private:
        columns, predictors = _read_privately(stack, schema, model, gaps, options.drop_missing)
        x, starts, fields = _by_device(stack, schema, predictors, columns, devices)
        return Rows(starts, x=x, **responses.as_rows(fields)), schema

    columns, predictors = _read(stack, schema, model)
    asked = [one.column for one in schema.predictors if one.levels == ()]
    check_named(stack, predictors, (*options.features, *asked))
    needed = {names[role]: column for role, column in columns.items()} | predictors | gaps
    _drop_unusable_rows(stack, schema, needed, options, notes)
    target = {names["y"]: columns["y"]} if "y" in names else {}
    named_classes = isinstance(columns.get("y"), Labels) and (model.multiclass or not stack.whole)
    withheld = withhold_rare_rows(stack, predictors | (target if named_classes else {}), notes)

    schema = _number_classes(stack, schema, columns, model, options.positive, notes)
    said = notes if stack.whole else Notes()
    found = with_levels(stack, schema, predictors, options.baseline, said)
    plain = replace(schema, predictors=found, withheld=withheld)
    terms = terms_for(stack, options.formula, predictors, said) if options.formula else ()
    schema = replace(plain, formula=terms)
    report_codes(stack, schema, predictors | target, notes)
    del needed, target  # `_by_device` frees the columns

    x, starts, fields = _by_device(stack, schema, predictors, columns, devices)
    if model.counts and "offset" in names and "exposure" not in names:
        check_offset(world, fields["y"], fields["offset"], f"The offset {names['offset']!r}", notes)
    report_predictors(stack, x, fields["y"], plain, model, options.features, notes)
    with world.together():
        notes.refuse_mistakes(options.as_given)
        if terms and stack.whole:
            x = formula_matrix(schema, values_in(x, found))
    classes = schema.classes if schema.classes and model.multiclass else ()
    return Rows(starts, x=x, **responses.as_rows(fields), classes=classes), schema


def _read(stack: Stack, schema: Schema, model: Model) -> tuple[Read, Read]:
    """The responses and the predictors, with missing values still in them."""
    names = schema.responses(model)
    labelled = model.multiclass or (model.binary and "trials" not in names)
    if labelled and model.binary and "row_weight" in names:
        labelled = not responses.holds_proportions(stack, names["y"])
    with stack.world.together():
        columns = responses.read_roles(stack, schema.roles if labelled else names, model)
        if labelled:
            columns["y"] = stack.labels(names["y"])
        if stack.matrix is not None:
            return columns, {}
        if model.vector_target:
            return columns, {name: stack.finite_numbers(name) for name in schema.target}
    return columns, read_predictors(stack, schema.predictors)


def _read_privately(
    stack: Stack, schema: Schema, model: Model, gaps: Read, drop_missing: bool
) -> tuple[Read, Read]:
    """Numbers only, since labels would have to be sent. An incomplete row stays, to be counted."""
    names = schema.responses(model)
    problem = "--epsilon takes only numbers. Write labels as columns of 0 and 1."
    if gaps:  # of an array
        stack.matrix = stack.matrix + np.asarray(gaps["X"])[:, None]
    with stack.world.together():
        read = [*names.values(), *(schema.columns if stack.matrix is None else ())]
        cells: Read = {name: stack.finite_numbers(name, problem) for name in read}
        needed = cells | ({schema.device: stack.named} if schema.device else {})
        for name, column in () if drop_missing else needed.items():
            stack.refuse(is_missing(column), name, "fill it in, or add --drop-missing.")
        columns = responses.read_roles(stack, names, model)
    stack.keep &= ~stack.named.missing()
    return columns, cells


def _drop_small_devices(stack: Stack, options: ReadingOptions) -> None:
    counts = stack.counts()
    largest, least = int(stack.world.max(counts.max(initial=0))), options.min_rows or 0
    if not largest:
        raise InputError(f"{options.data} has column names but no rows to use. Export it again.")
    if largest < least:
        raise InputError(
            f"--min-rows {least} removes every device: the largest has {largest:,}. Lower it."
        )
    if least:  # the nameless count as missing values
        stack.keep &= (counts >= least)[stack.device] | stack.named.missing()


def _drop_unusable_rows(
    stack: Stack, schema: Schema, needed: Read, options: ReadingOptions, notes: Notes
) -> None:
    """Those that are incomplete or have no weight, and then those of devices with too few."""
    remedy = f"{IGNORE}; or drop those rows (--drop-missing)"
    columns = needed | ({schema.device: stack.named} if schema.device else {})
    stack.keep &= ~incomplete_rows(stack, columns, notes, options.drop_missing, remedy)
    for name in (name for role, name in schema.roles.items() if ROLES[role].holds == "sizes"):
        if weightless := stack.total(zero := np.asarray(needed[name] == 0)):
            notes.say(f"Dropped the rows whose {name!r} is 0: {weightless:,} of them.")
            stack.keep &= ~zero
    _drop_small_devices(stack, options)


def _number_classes(
    stack: Stack, schema: Schema, columns: Read, model: Model, positive: str | None, notes: Notes
) -> Schema:
    """Turn the labels of the target and of the event into numbers, and keep them in the schema."""
    if isinstance(event := columns.get("event"), Labels):
        responses.check_event_name(name := schema.roles["event"], positive)
        columns["event"], labels = responses.read_events(stack, name, event, positive)
        schema = replace(schema, event_labels=labels)
    if isinstance(y := columns.get("y"), Labels):
        if model.multiclass:
            classes = responses.several_classes(stack, schema.target[0], y)
        else:
            classes = responses.two_classes(stack, schema.target[0], y, positive, notes)
        columns["y"] = responses.class_numbers(y, classes)
        schema = replace(schema, classes=classes)
    return schema


def _by_device(
    stack: Stack, schema: Schema, predictors: Read, columns: Read, devices: Sequence[str]
) -> tuple[Floats, Ints, dict[str, Any]]:
    """x in the order of the `devices`, where each one's rows start, and the `columns` by role."""
    order, device = np.flatnonzero(stack.keep), stack.device[stack.keep]
    if stack.devices != devices:
        place = {name: u for u, name in enumerate(devices)}
        device = np.array([place.get(name, 0) for name in stack.devices], np.int64)[device]
    if (device[1:] < device[:-1]).any():
        order = order[np.argsort(device, kind="stable")]
    starts = np.cumsum(np.append(0, np.bincount(device, minlength=len(devices))))
    if (x := stack.matrix) is None:
        stack.release()
        with stack.world.together():
            x = design_matrix(schema.predictors, predictors, order)
        predictors.clear()
        stack.release()
    elif not np.array_equal(order, np.arange(len(stack))):
        x = x[order]
    fields: dict[str, Any] = {"y": np.zeros(len(order))}
    for role, column in columns.items():
        if not isinstance(column, Labels):
            fields[role] = column[order]
        elif role == "subject":
            fields[role] = responses.subjects(column, order, starts)
        else:
            fields[role] = responses.group_codes(stack, column)[order]
    return x, starts, fields
