"""From each rank's tables to its devices' rows. Every function here is collective."""

from dataclasses import dataclass

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.errors import InputError, Notes
from fedadmm.io.datasets import response
from fedadmm.io.datasets.missing import any_of, count_loss, settle_loss
from fedadmm.io.datasets.predictors import Column, agree_on_levels, design_matrix, read_predictors
from fedadmm.io.datasets.remarks import report_columns, report_leaks
from fedadmm.io.datasets.roles import Roles
from fedadmm.io.datasets.schema import Predictor, Schema
from fedadmm.io.datasets.stack import Labels, Stack
from fedadmm.io.names import loose_column
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.world import World
from fedadmm.options.reading import ReadingOptions


@dataclass(frozen=True, eq=False)
class _Read:
    """The columns of one rank, with missing values still in them."""

    predictors: dict[str, Column]
    target: Column | None
    offset: Floats | None
    weight: Floats | None
    group: Labels | None

    def gaps(self, roles: Roles) -> dict[str, Flags]:
        others = [
            (roles.target[0], self.target),
            (roles.offset, self.offset),
            (roles.row_weight, self.weight),
            (roles.fold_by, self.group),
        ]
        return {
            name: column.missing() if isinstance(column, Labels) else np.isnan(column)
            for name, column in (*others, *self.predictors.items())
            if name is not None and column is not None
        }


def encode(
    world: World,
    stack: Stack,
    roles: Roles,
    graph: Graph,
    own: Flags,
    options: ReadingOptions,
    model: str,
    notes: Notes,
) -> tuple[Rows, Schema]:
    """The rows of the devices that this rank `own`s. Those under --min-rows are left without."""
    keep = _of_large_devices(world, stack, np.ones(len(stack), bool), options)
    read = _read_columns(world, stack, roles, model, keep)
    keep = _usable_rows(world, stack, read, roles, keep, options, notes)
    keep = _of_large_devices(world, stack, keep, options)

    numbers = np.cumsum(own) - 1
    device = np.array([numbers[graph.index.get(n, 0)] for n in stack.devices], int)[stack.device]
    rows = np.flatnonzero(keep)
    if (np.diff(device[rows]) < 0).any():
        rows = rows[np.argsort(device[rows], kind="stable")]

    y, classes = read.target, None
    if isinstance(y, Labels):
        how = (roles.target[0], y, keep, options.positive, notes)
        classes = response.agree_on_classes(world, stack, *how)
        positive = response.class_key(classes[1])
        y = y.satisfying(lambda label: response.class_key(label) == positive).astype(np.float64)
    schema = Schema(
        model=model,
        predictors=tuple(
            agree_on_levels(world, stack, name, column, keep, name in roles.categorical, notes)
            if isinstance(column, Labels)
            else Predictor(name)
            for name, column in read.predictors.items()
        ),
        device=roles.device,
        target=roles.target,
        offset=roles.offset,
        classes=classes,
    )
    stack.release()
    with world.together():
        x = design_matrix(schema.predictors, read.predictors, rows)
    y = np.zeros(len(rows)) if y is None else y[rows]
    _remark(world, x, y, schema, options, notes)
    return Rows.grouped(
        device[rows],
        int(own.sum()),
        x=x,
        y=y,
        offset=None if read.offset is None else read.offset[rows],
        weight=None if read.weight is None else read.weight[rows],
        group=None if read.group is None else response.group_codes(world, read.group, rows),
    ), schema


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


def _read_columns(world: World, stack: Stack, roles: Roles, model: str, keep: Flags) -> _Read:
    def numbers(name: str, advice: str = "") -> Floats:
        return response.strict_numbers(stack, name, keep, f"give a finite number.{advice}")

    name = roles.target[0]
    target: Column | None = None
    predictors: dict[str, Column] = {}
    with world.together():
        if model == "mean":
            predictors = {name: numbers(name) for name in roles.target}
        elif model == "logistic":
            target = stack.labels(name)
        else:
            target = numbers(name, " If the column holds two labels, use --model logistic.")
            if model == "poisson":
                stack.refuse((target < 0) & keep, name, "a Poisson count cannot be negative.")
        offset = numbers(roles.offset) if roles.offset else None
        weight = numbers(roles.row_weight) if roles.row_weight else None
        if weight is not None and roles.row_weight:
            stack.refuse((weight < 0) & keep, roles.row_weight, "a weight cannot be negative.")
    if model != "mean":
        predictors = read_predictors(world, stack, roles.predictors, roles.categorical, keep)
    group = stack.labels(roles.fold_by) if roles.fold_by else None
    return _Read(predictors, target, offset, weight, group)


def _usable_rows(
    world: World,
    stack: Stack,
    read: _Read,
    roles: Roles,
    keep: Flags,
    options: ReadingOptions,
    notes: Notes,
) -> Flags:
    """Those rows to `keep` that are complete and have weight."""
    gaps = read.gaps(roles)
    if roles.device:
        gaps[roles.device] = stack.nameless()
    if loss := count_loss(world, stack, gaps, keep):
        settle_loss(loss, options.drop_missing, notes)
        keep = keep & ~any_of(gaps, len(stack))
    if read.weight is not None:
        if weightless := int(world.sum((keep & (read.weight == 0)).sum())):
            notes.say(f"Dropped the rows whose {roles.row_weight!r} is 0: {weightless:,} of them.")
        keep = keep & (read.weight > 0)
    return keep


def _remark(
    world: World, x: Floats, y: Floats, schema: Schema, options: ReadingOptions, notes: Notes
) -> None:
    names = [name for predictor in schema.predictors for name in predictor.names]
    for name, feature in zip(names, schema.features, strict=True):
        if name != feature:
            notes.say(f"The predictor {name!r} is called {feature!r}, since its name is taken.")
    if schema.model != "mean":
        asked = {loose_column(name) for name in options.features}
        chosen = {name for name in schema.features if loose_column(name) in asked}
        report_columns(world, x, schema.features, chosen, notes)
        report_leaks(world, x, y, schema.features, notes, "leave its column out with --ignore")
    if schema.model == "linear" and not world.max(((y != 0) & (y != 1)).any()):
        notes.say(
            f"{schema.target[0]!r} holds only 0 and 1, and is fitted by least squares. To model "
            "its probability, add --model logistic."
        )
