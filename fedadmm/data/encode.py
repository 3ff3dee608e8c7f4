"""From each rank's tables to its devices' rows. Whatever takes a world is collective."""

import shlex
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.data.missing import find_missing, refuse_or_report
from fedadmm.data.predictors import agree_on_predictors, design_matrix, read_predictors
from fedadmm.data.remarks import check_offset, report_columns, report_leaks
from fedadmm.data.responses import class_key, read_classes, read_events, read_proportions
from fedadmm.data.roles import Roles
from fedadmm.data.schema import Schema
from fedadmm.data.stack import Column, Labels, Stack
from fedadmm.errors import InputError, Notes, some
from fedadmm.model.base import Model
from fedadmm.model.graph import Graph
from fedadmm.model.responses import as_rows, check_values
from fedadmm.model.rows import Rows
from fedadmm.network.world import World
from fedadmm.options.reading import ReadingOptions
from fedadmm.read.names import loose_column, shown

_YES = {"1", "true", "t", "yes", "y", "positive", "pos", "+", "case", "success", "present"}
_NO = {"0", "false", "f", "no", "n", "negative", "neg", "-", "control", "failure", "absent", "none"}
_SHOWN_CLASSES = 6


@dataclass(frozen=True, eq=False)
class _Read:
    """The columns of one rank, with missing values still in them."""

    predictors: dict[str, Column]
    target: Column | None
    offset: Floats | None
    weight: Floats | None
    group: Labels | None
    trials: Floats | None
    exposure: Floats | None
    event: Labels | None


def encode(
    world: World,
    stack: Stack,
    roles: Roles,
    graph: Graph,
    own: Flags,
    options: ReadingOptions,
    model: Model,
    notes: Notes,
    whole: bool = True,
) -> tuple[Rows, Schema]:
    """The rows of the devices that this rank `own`s. Those under --min-rows are left without.

    If the data are not `whole`, other sites may hold the levels and the class that these lack.
    """
    keep = _of_large_devices(world, stack, np.ones(len(stack), bool), options)
    read = _read_columns(world, stack, roles, model, keep)
    keep = _usable_rows(world, stack, read, roles, keep, options, notes)
    keep = _of_large_devices(world, stack, keep, options)

    numbers = np.cumsum(own) - 1
    if stack.devices != graph.names:
        numbers = numbers[[graph.index.get(name, 0) for name in stack.devices]]
    rows, device = np.flatnonzero(keep), numbers[stack.device[keep]]
    if (device[1:] < device[:-1]).any():
        rows = rows[np.argsort(device, kind="stable")]
    starts = np.cumsum(np.append(0, np.bincount(device, minlength=own.sum())))
    del device

    y = read.target
    classes: tuple[str, ...] | None = None
    event, event_labels = None, None
    if roles.event and read.event:
        how_read = roles.event, read.event, keep, options.positive
        event, event_labels = read_events(world, stack, *how_read, whole)
    if isinstance(y, Labels) and model.multiclass:
        y, classes = read_classes(world, roles.target[0], y, keep, whole)
    elif isinstance(y, Labels):
        how = (roles.target[0], y, keep, options.positive, notes)
        classes = agree_on_classes(world, stack, *how, whole)
        positive = class_key(classes[1])
        y = y.satisfying(lambda label: class_key(label) == positive).astype(np.float64)
    baselines = dict(pair.partition("=")[::2] for pair in options.baseline)
    told = notes if whole else Notes()
    schema = Schema(
        model=model.name,
        predictors=agree_on_predictors(
            world, stack, read.predictors, keep, roles.categorical, baselines, told
        ),
        device=roles.device,
        target=roles.target,
        offset=roles.offset,
        classes=classes,
        trials=roles.trials,
        exposure=roles.exposure,
        event=roles.event,
        event_labels=event_labels,
    )
    stack.release()
    with world.together():
        x = design_matrix(schema.predictors, read.predictors, rows)
    read.predictors.clear()
    stack.release()
    y = np.zeros(len(rows)) if y is None else y[rows]
    if model.counts and roles.offset and not roles.exposure and read.offset is not None:
        check_offset(world, y, read.offset[rows], f"The offset {roles.offset!r}", notes)
    _remark(world, x, y, model, schema, options, notes)
    more = {name: getattr(read, name) for name in ("offset", "weight", "trials", "exposure")}
    more = {name: one[rows] for name, one in (more | {"event": event}).items() if one is not None}
    columns: dict[str, Any] = as_rows(more | {"y": y})
    return Rows(
        starts,
        x=x,
        **columns,
        classes=classes if classes and model.multiclass else (),
        group=None if read.group is None else group_codes(world, read.group, rows),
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


def _read_columns(world: World, stack: Stack, roles: Roles, model: Model, keep: Flags) -> _Read:
    def numbers(name: str, advice: str = "") -> Floats:
        return stack.finite_numbers(name, keep, f"give a finite number.{advice}")

    def refuse(wrong: Flags, role: str, problem: str) -> None:
        stack.refuse(wrong & keep, getattr(roles, role, name), problem)

    name = roles.target[0]
    target: Column | None = None
    predictors: dict[str, Column] = {}
    with world.together():
        if model.vector_target:
            predictors = {name: numbers(name) for name in roles.target}
        elif model.multiclass or (model.binary and not roles.trials):
            target = stack.labels(name)
        else:
            advice = " If the column holds two labels, use --model logistic."
            target = numbers(name, "" if roles.trials or roles.event else advice)
            if model.counts:
                stack.refuse((target < 0) & keep, name, "a Poisson count cannot be negative.")
        trials = numbers(roles.trials) if roles.trials else None
        exposure = numbers(roles.exposure) if roles.exposure else None
        if isinstance(target, np.ndarray):
            check_values(model, {"y": target, "trials": trials, "exposure": exposure}, refuse)
        offset = numbers(roles.offset) if roles.offset else None
        weight = numbers(roles.row_weight) if roles.row_weight else None
        if weight is not None and roles.row_weight:
            stack.refuse((weight < 0) & keep, roles.row_weight, "a weight cannot be negative.")
    if model.binary and roles.row_weight and not roles.trials:
        proportions = read_proportions(world, stack, name, keep)
        target = target if proportions is None else proportions
    if not model.vector_target:
        predictors = read_predictors(world, stack, roles.predictors, roles.categorical, keep)
    group = stack.labels(roles.fold_by) if roles.fold_by else None
    event = stack.labels(roles.event) if roles.event else None
    return _Read(predictors, target, offset, weight, group, trials, exposure, event)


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
    sizes = (
        (roles.row_weight, read.weight),
        (roles.trials, read.trials),
        (roles.exposure, read.exposure),
    )
    others = [(roles.target[0], read.target), (roles.offset, read.offset), *sizes]
    others += [(roles.fold_by, read.group), (roles.event, read.event)]
    columns = {name: one for name, one in others if name and one is not None} | read.predictors
    if roles.device:  # only an empty cell is a missing name: NA may be Namibia
        columns[roles.device] = np.where(stack.nameless(), np.nan, 0)
    if missing := find_missing(world, stack, columns, keep):
        refuse_or_report(missing, options.drop_missing, notes)
        keep = keep & ~missing.own
    for name, size in sizes:
        if size is not None and (weightless := int(world.sum((keep & (size == 0)).sum()))):
            notes.say(f"Dropped the rows whose {name!r} is 0: {weightless:,} of them.")
            keep = keep & (size > 0)
    return keep


def _remark(
    world: World,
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
    if not model.vector_target:
        asked = {loose_column(name) for name in options.features}
        chosen = {name for name in schema.features if loose_column(name) in asked}
        report_columns(world, x, schema.features, chosen, notes, "leave it out with --ignore")
        report_leaks(world, x, y, schema.features, notes, "leave its column out with --ignore")
    least_squares = model.quadratic and model.linear_predictor
    if least_squares and not world.max(((y != 0) & (y != 1)).any()):
        notes.say(
            f"{schema.target[0]!r} holds only 0 and 1, and is fitted by least squares. To model "
            "its probability, add --model logistic."
        )


def is_numeric(label: str) -> bool:
    return class_key(label).lstrip("-")[:1].isdigit()


def agree_on_classes(
    world: World,
    stack: Stack,
    name: str,
    labels: Labels,
    keep: Flags,
    positive: str | None,
    notes: Notes,
    whole: bool = True,
) -> tuple[str, str]:
    """The labels that stand for 0 and 1. Unless the data are `whole`, one may be empty."""
    counts = np.bincount(labels.codes[keep], minlength=len(labels.names))
    own: dict[str, tuple[int, str]] = {}
    for k in np.flatnonzero(counts)[:1000]:
        count, label = own.get(key := class_key(labels.names[k]), (0, labels.names[k]))
        own[key] = count + int(counts[k]), min(label, labels.names[k])
    seen: dict[str, tuple[int, str]] = {}
    for part in world.allgather(dict(sorted(own.items(), key=lambda i: -i[1][0])[:_SHOWN_CLASSES])):
        for key, (count, label) in part.items():
            before, other = seen.get(key, (0, label))
            seen[key] = before + count, min(label, other)
    keys = sorted(seen, key=lambda key: (-seen[key][0], key))
    if len(keys) > 2:
        with world.together():
            stack.refuse(
                labels.satisfying(lambda label: class_key(label) not in keys[:2]) & keep,
                name,
                f"a logistic model takes two labels, and the commonest are {seen[keys[0]][1]!r} "
                f"and {seen[keys[1]][1]!r}. Correct the column. For more classes use --model "
                "multinomial; counts of successes need --trials, and proportions --row-weight.",
            )
    if len(keys) < 2 and not whole:
        is_one = keys[0] == class_key(positive) if positive else positiveness(keys[0])[0] > 0
        return ("", seen[keys[0]][1]) if is_one else (seen[keys[0]][1], "")
    if len(keys) < 2:
        raise InputError(
            f"Column {name!r} is {shown(seen[keys[0]][1])} in every row; a logistic model needs "
            "both classes. Check --target."
        )
    keys.sort(key=positiveness)
    if positive is not None:
        if class_key(positive) not in keys:
            held = some(repr(seen[key][1]) for key in keys)
            raise InputError(f"--positive is {positive!r}, but column {name!r} holds {held}.")
        keys.sort(key=lambda key: key == class_key(positive))
    zero, one = (seen[key][1] for key in keys)
    if keys != ["0", "1"]:
        advice = "" if positive else f"; --positive={shlex.quote(zero)} reverses that"
        notes.say(f"The positive class of {name!r} is {one!r}, against {zero!r}{advice}.")
    declared = next(filter(None, world.allgather(stack.declared(name))), [])
    order = [label for label in declared if label in (zero, one)]
    if positive is None and (order == [one, zero] or (one < zero and not is_numeric(one))):
        who = "Its declared order makes" if order == [one, zero] else "The Python estimators make"
        notes.warn(f"{who} {zero!r} the positive class of {name!r}. --positive settles it.")
    return zero, one


def positiveness(key: str) -> tuple[float, str]:
    """Yes goes after no, a larger number after a smaller, and other labels by the alphabet."""
    try:
        return float(key), key
    except ValueError:
        denial = key in _NO or key.startswith(("no ", "not ", "non", "no_", "not_"))
        return (key in _YES) - denial, key


def group_codes(world: World, labels: Labels, rows: Ints) -> Ints:
    """Number the labels of these `rows` alike on all ranks. Only hashes of them are exchanged."""
    import hashlib

    digests = (hashlib.blake2b(name.encode(), digest_size=8).digest() for name in labels.names)
    hashes = np.frombuffer(b"".join(digests), "<i8")
    codes = labels.codes[rows]
    used = hashes[np.bincount(codes, minlength=len(hashes)) > 0]
    everyone = np.unique(np.concatenate(world.allgather(np.sort(used))))
    return np.searchsorted(everyone, hashes)[codes]
