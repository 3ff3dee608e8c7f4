"""From each rank's tables to its devices' rows, and to new rows that are read in the same way.

Files, frames and arrays are read alike, and reading a fit's rows is collective. Where devices hold
their own rows, what may leave one is decided before a label or a sum is sent.
"""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.data import responses
from fedadmm.data.formula import check_values, terms_for
from fedadmm.data.missing import clear_codes, incomplete_rows, report_codes
from fedadmm.data.predictors import (
    check_offset,
    design_matrix,
    formula_matrix,
    read_predictors,
    report_predictors,
    values_in,
    with_levels,
)
from fedadmm.data.roles import device_column
from fedadmm.data.schema import Predictor, Schema
from fedadmm.data.stack import IGNORE, Column, Labels, Stack, device_files, is_missing, no_tables
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.base import Model
from fedadmm.model.catalog import model_of
from fedadmm.model.rows import Rows
from fedadmm.network.world import Solo
from fedadmm.options.reading import ROLES, ReadingOptions, TableOptions
from fedadmm.read.names import grouped, loose, loose_column, shown
from fedadmm.read.tables.table import read_table

Read = dict[str, Column]
"""Predictors by their names; or the target, as "y", and the other columns by their roles."""
LIFT = "if your rules allow it, lower --min-count (0 lifts every limit)"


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


def check_named(stack: Stack, predictors: Mapping[str, Column], named: Collection[str]) -> None:
    """Text may be a patient's number, so it is no predictor unless the user has `named` it."""
    keys = set(map(loose_column, named))
    texts = [name for name, column in predictors.items() if isinstance(column, Labels)]
    with stack.world.together():
        unnamed = [repr(name) for name in texts if loose_column(name) not in keys]
        if unnamed and stack.min_count and len(stack):
            raise InputError(
                f"Text in {some(unnamed, 50)}: as a predictor, its labels would leave the site. "
                f"For each, {IGNORE}; or, if they may leave, name it in --features or "
                "--categorical (in a frame, give it the type 'category')."
            )


def withhold_rare_rows(stack: Stack, columns: Mapping[str, Column], notes: Notes) -> int:
    """Stop using the rows that a label or a sum would single out. Returns their number."""
    if not (least := stack.min_count):
        return 0
    own = [name for name, n in zip(stack.devices, stack.counts(), strict=True) if 0 < n < least]
    if small := sorted(name for part in stack.world.allgather(own) for name in part):
        raise InputError(
            f"Fewer than {least} rows, which could be worked out from the results: {some(small)}. "
            f"Leave such devices out{f' (--min-rows {least})' * stack.whole}; or, {LIFT}."
        )
    rows, causes = stack.total(stack.keep), dict[str, Flags]()
    # Withholding a row can make another rare.
    while rare := {n: so for n in columns if stack.total(so := _rare(stack, columns[n]))}:
        causes |= rare
        stack.keep &= ~np.any(list(rare.values()), axis=0)
        stack.keep &= (stack.counts() >= least)[stack.device]
    if withheld := rows - stack.total(stack.keep):
        account = (
            f"Withheld {withheld:,} of {counted(rows, 'row')}, for a value of "
            f"{some(map(repr, causes))} that no device has {least} times. To keep them, merge "
            f"rare labels or {IGNORE}; or, {LIFT}."
        )
        if withheld == rows:
            raise InputError(account)
        notes.warn(account)
    return withheld


def _rare(stack: Stack, column: Column) -> Flags:
    """The rows whose label no device may name, or that all but make up a column's sum."""
    if isinstance(column, Labels):
        named = set().union(*stack.world.allgather(stack.common_labels(column)))
        return ~column.satisfying(named.__contains__)
    counting: Flags = column != 0
    return counting & (stack.total(counting) < stack.min_count)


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
        return Stack.of_files({name: read(file) for name, file in files.items()}, Solo())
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
