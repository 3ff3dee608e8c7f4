"""From each rank's tables to its devices' rows, for files, frames and arrays alike.

Whatever takes a world is collective.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.data import responses
from fedadmm.data.codes import report_codes, report_labelled
from fedadmm.data.disclosure import check_named, releasable_rows
from fedadmm.data.formula import terms_for
from fedadmm.data.missing import clear_codes, incomplete_rows
from fedadmm.data.predictors import (
    agree_on_predictors,
    design_matrix,
    formula_matrix,
    read_predictors,
    values_in,
)
from fedadmm.data.remarks import check_offset, report_columns, report_entries, report_leaks
from fedadmm.data.roles import Roles
from fedadmm.data.schema import Predictor, Schema
from fedadmm.data.series import subjects
from fedadmm.data.stack import IGNORE, Column, Labels, Stack
from fedadmm.errors import InputError, Notes
from fedadmm.model.base import Model
from fedadmm.model.rows import Rows
from fedadmm.network.world import World
from fedadmm.options.reading import ROLES, ReadingOptions
from fedadmm.read.names import loose_column


def encode(
    world: World,
    stack: Stack,
    roles: Roles,
    devices: Sequence[str],
    options: ReadingOptions,
    model: Model,
    notes: Notes,
    whole: bool = True,
) -> tuple[Rows, Schema]:
    """The rows of this rank's `devices`. Those under --min-rows are left without.

    If the data are not `whole`, other sites may hold the levels and the class that these lack.
    Then x holds the predictors, and a formula's columns are left for the summary to build.
    """
    stack = stack.guarded(options.min_count, world.size == 1)
    with world.together():
        notes.refuse_mistakes(options.as_given)  # of the graph
    names = roles.others | ({} if model.vector_target else {"y": roles.target[0]})
    measured = [n for role, n in names.items() if role == "y" or ROLES[role].holds != "groups"]
    gaps = clear_codes(stack, options.missing, [*measured, *roles.predictors])
    keep = _of_large_devices(world, stack, np.ones(len(stack), bool), options)
    if options.private:
        if gaps:  # of an array
            stack = replace(stack, matrix=stack.matrix + np.asarray(gaps["X"])[:, None])
        return _encode_privately(world, stack, roles, names, keep, devices, options, model)
    columns = _read_responses(world, stack, names, model, keep)
    predictors = _read_predictors(world, stack, roles, model, keep)
    check_named(world, stack, predictors, (*options.features, *roles.categorical))
    keep = _usable_rows(
        world, stack, roles, names, columns, predictors | gaps, keep, options, notes
    )
    usable = _of_large_devices(world, stack, keep, options)
    named_classes = isinstance(columns.get("y"), Labels) and (model.multiclass or not whole)
    labelled = {names["y"]: columns["y"]} if named_classes else {}
    keep = releasable_rows(world, stack, predictors | labelled, usable, whole, notes)

    classes: tuple[str, ...] | None = None
    event_labels = None
    for role, labels in columns.items():
        if not isinstance(labels, Labels):
            continue
        how = names[role], labels, keep
        if role == "y":
            classes = (
                responses.several_classes(world, stack, *how, whole)
                if model.multiclass
                else responses.two_classes(world, stack, *how, options.positive, notes, whole)
            )
            columns[role] = responses.class_numbers(labels, classes)
        elif ROLES[role].holds == "events":
            responses.check_event_name(names[role], options.positive)
            own = stack if whole else stack.guarded(0, True)  # a summary holds no such label
            found = responses.read_events(world, own, *how, options.positive, whole)
            columns[role], event_labels = found
    terms = agree_on_predictors(
        world,
        stack,
        predictors,
        keep,
        roles.categorical,
        roles.baselines,
        notes if whole else Notes(),
    )
    said, text = notes if whole else Notes(), options.formula
    schema = Schema(
        model=model.name,
        predictors=terms if stack.matrix is None else tuple(map(Predictor, roles.predictors)),
        device=roles.device,
        target=roles.target,
        roles=roles.others,
        classes=classes,
        event_labels=event_labels,
        missing=options.missing,
        withheld=int(world.sum((usable & ~keep).sum())),
        formula=terms_for(world, text, stack, predictors, keep, said) if text else (),
    )

    order, starts = _by_device(stack, keep, devices)
    numeric = {n: one for n, one in predictors.items() if not isinstance(one, Labels)}
    if not isinstance(y := columns.get("y"), Labels | None) and not classes:
        numeric[names["y"]] = y
    report_labelled(stack, numeric, roles.predictors, notes)
    if stack.matrix is not None:
        numeric |= dict(zip(roles.predictors, stack.matrix.T, strict=True))
    report_codes(world, stack, numeric, keep, notes)
    del numeric
    if stack.matrix is None:
        stack.release()
        with world.together():
            x = design_matrix(schema.predictors, predictors, order)
        predictors.clear()
        stack.release()
    else:
        x = stack.matrix if np.array_equal(order, np.arange(len(stack))) else stack.matrix[order]
    fields: dict[str, Any] = {"y": np.zeros(len(order))}
    if isinstance(subject := columns.pop("subject", None), Labels):
        fields["subject"] = subjects(subject, order, starts)
    fields |= {
        role: (responses.group_codes(world, stack, c, keep) if isinstance(c, Labels) else c)[order]
        for role, c in columns.items()
    }
    if model.counts and "offset" in names and "exposure" not in names:
        check_offset(world, fields["y"], fields["offset"], f"The offset {names['offset']!r}", notes)
    _remark(world, stack, x, fields["y"], model, replace(schema, formula=()), options, notes)
    with world.together():
        notes.refuse_mistakes(options.as_given)
        if schema.formula and whole:
            x = formula_matrix(schema, values_in(x, schema.predictors))
    classes = classes if classes and model.multiclass else ()
    return Rows(starts, x=x, **responses.as_rows(fields), classes=classes), schema


def _encode_privately(
    world: World,
    stack: Stack,
    roles: Roles,
    names: dict[str, str],
    keep: Flags,
    devices: Sequence[str],
    options: ReadingOptions,
    model: Model,
) -> tuple[Rows, Schema]:
    """Numbers only, since labels would have to be sent. An incomplete row stays, to be counted."""
    problem = "--epsilon takes only numbers. Write labels as columns of 0 and 1."
    with world.together():
        read = [*names.values(), *(roles.predictors if stack.matrix is None else ())]
        cells = {n: stack.finite_numbers(n, keep, problem) for n in read}
        for name in () if options.drop_missing else cells:
            stack.refuse(keep & np.isnan(cells[name]), name, "fill it in, or add --drop-missing.")
        if roles.device and not options.drop_missing:
            stack.refuse(stack.nameless(), roles.device, "fill it in, or add --drop-missing.")
        columns = responses.read_roles(stack, names, model, keep)
    order, starts = _by_device(stack, keep & ~stack.nameless(), devices)
    terms = tuple(map(Predictor, roles.predictors))
    x = design_matrix(terms, {**cells}, order) if stack.matrix is None else stack.matrix[order]
    fields = {"y": np.zeros(len(order))} | {n: np.asarray(v)[order] for n, v in columns.items()}
    called: dict[str, Any] = {"device": roles.device, "target": roles.target, "roles": roles.others}
    schema = Schema(model=model.name, predictors=terms, missing=options.missing, **called)
    return Rows(starts, x=x, **responses.as_rows(fields)), schema


def _of_large_devices(world: World, stack: Stack, keep: Flags, options: ReadingOptions) -> Flags:
    """Those rows to `keep` whose device has at least --min-rows of them."""
    counts = stack.counts(keep)
    largest, least = int(world.max(counts.max(initial=0))), options.min_rows or 0
    if not largest:
        raise InputError(f"{options.data} has column names but no rows to use. Export it again.")
    if largest < least:
        raise InputError(
            f"--min-rows {least} removes every device: the largest has {largest:,}. Lower it."
        )
    large: Flags = (counts >= least)[stack.device]
    return keep & (large | stack.nameless())  # the nameless count as missing values


def _read_responses(
    world: World, stack: Stack, names: dict[str, str], model: Model, keep: Flags
) -> dict[str, Column]:
    """The target, as "y", and the columns of the other roles, with missing values still in them."""
    labelled = model.multiclass or (model.binary and "trials" not in names)
    if labelled and model.binary and "row_weight" in names:
        labelled = not responses.holds_proportions(world, stack, names["y"], keep)
    with world.together():
        if not labelled:
            return responses.read_roles(stack, names, model, keep)
        others = {role: name for role, name in names.items() if role != "y"}
        return responses.read_roles(stack, others, model, keep) | {"y": stack.labels(names["y"])}


def _read_predictors(
    world: World, stack: Stack, roles: Roles, model: Model, keep: Flags
) -> dict[str, Column]:
    if stack.matrix is not None:
        return {}
    if not model.vector_target:
        return read_predictors(world, stack, roles.predictors, roles.categorical, keep)
    with world.together():
        return {n: stack.finite_numbers(n, keep, "give a finite number.") for n in roles.target}


def _usable_rows(
    world: World,
    stack: Stack,
    roles: Roles,
    names: dict[str, str],
    columns: dict[str, Column],
    predictors: dict[str, Column],
    keep: Flags,
    options: ReadingOptions,
    notes: Notes,
) -> Flags:
    """Those rows to `keep` that are complete and have weight."""
    needed = {names[role]: column for role, column in columns.items()} | predictors
    if roles.device:  # only an empty cell is a missing name: NA may be Namibia
        needed[roles.device] = np.where(stack.nameless(), np.nan, 0)
    remedy = f"{IGNORE}; or drop those rows (--drop-missing)"
    keep = keep & ~incomplete_rows(world, stack, needed, keep, notes, options.drop_missing, remedy)
    for role in (role for role in roles.others if ROLES[role].holds == "sizes"):
        if weightless := int(world.sum((keep & (columns[role] == 0)).sum())):
            notes.say(f"Dropped the rows whose {names[role]!r} is 0: {weightless:,} of them.")
            keep = keep & (columns[role] != 0)
    return keep


def _by_device(stack: Stack, keep: Flags, devices: Sequence[str]) -> tuple[Ints, Ints]:
    """The rows to `keep` in the order of their `devices`, and where each device's start."""
    order, device = np.flatnonzero(keep), stack.device[keep]
    if stack.devices != devices:
        place = {name: u for u, name in enumerate(devices)}
        device = np.array([place.get(name, 0) for name in stack.devices], np.int64)[device]
    if (device[1:] < device[:-1]).any():
        order = order[np.argsort(device, kind="stable")]
    return order, np.cumsum(np.append(0, np.bincount(device, minlength=len(devices))))


def _remark(
    world: World,
    stack: Stack,
    x: Floats,
    y: Floats,
    model: Model,
    schema: Schema,
    options: ReadingOptions,
    notes: Notes,
) -> None:
    names = [name for predictor in schema.predictors for name in predictor.names]
    for name, feature in zip(names, schema.features, strict=True):
        if name != feature:
            notes.say(f"The predictor {name!r} is called {feature!r}, since its name is taken.")
    if model.vector_target:
        return
    if stack.matrix is None:  # an array's constant or repeated column was put there on purpose
        asked = {loose_column(name) for name in options.features}
        chosen = {name for name in schema.features if loose_column(name) in asked}
        report_columns(world, x, schema.features, chosen, notes)
    report_leaks(
        world, x, y, schema.features, notes.mistake if stack.matrix is None else notes.warn
    )
    if model.censored and "entry" not in schema.roles:
        report_entries(world, x, y, schema.features, notes)
    least_squares = model.quadratic and model.linear_predictor
    if least_squares and not world.max(((y != 0) & (y != 1)).any()):
        notes.say(
            f"{schema.target[0]!r} holds only 0 and 1, and is fitted by least squares. To model "
            "its probability, add --model logistic."
        )
