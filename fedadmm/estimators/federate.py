"""From the arrays that each rank passes to `fit`, to a federation."""

import hashlib
import zlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.data.devices import with_neighbors
from fedadmm.data.remarks import check_offset, report_columns, report_leaks
from fedadmm.data.stack import Labels
from fedadmm.errors import InputError, Notes, some
from fedadmm.estimators import inputs
from fedadmm.estimators.design import Design, device_ids, zeros_and_ones
from fedadmm.estimators.graphs import graph_on
from fedadmm.estimators.responses import agree_on_classes, checked_responses, class_numbers
from fedadmm.model.base import Model
from fedadmm.model.graph import Graph
from fedadmm.model.responses import ROLES, as_rows, check_roles
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.partition import partition
from fedadmm.network.world import World


class Arguments(NamedTuple):
    """What one rank passed to `fit` or `compare_methods`. Only the root's `graph` is read."""

    X: Any
    y: Any
    devices: Any
    graph: Any
    offset: Any
    sample_weight: Any
    fold_by: Any
    ignore_weights: bool
    positive: Any = None
    baseline: Any = None
    trials: Any = None
    exposure: Any = None
    event: Any = None


class Federated(NamedTuple):
    federation: Federation
    design: Design
    labels: list[Any]
    """The user's id for each device."""
    classes: Any
    """The labels for 0 and 1, if the target is binary, or those of several classes."""


def federate(world: World, given: Arguments, model: Model, notes: Notes) -> Federated:
    """Collective. Ranks hold different devices, which they then own, or all pass the same rows."""
    X, y, classes = given.X, given.y, None
    with world.together():
        distinct, codes = inputs.factorized(device_ids(X, given.devices))
        if y is None and not model.vector_target:
            raise InputError("y is missing. Only the mean model can do without it.")
        passed = [name for name in ("offset", *ROLES) if getattr(given, name) is not None]
        check_roles(model, passed, "{}=".format)
    column = given.devices if isinstance(given.devices, str | int) else None
    if model.vector_target:
        X, column = (X, column) if y is None else (y, None)
        y = np.zeros(len(codes))
    names = inputs.names_of(distinct)
    design = Design.of(world, X, column, notes, Labels(codes, names), given.baseline)
    if model.binary and given.trials is None:
        y, classes = zeros_and_ones(world, y, given.positive, notes)
    elif given.positive is not None:
        raise InputError(f"positive has no meaning for the {model.name} model. Leave it out.")
    elif model.binary or model.multiclass:
        classes = agree_on_classes(world, y) if model.multiclass else np.array([0, 1])
        y = class_numbers(y, classes) if model.multiclass else y
    with world.together():
        columns = _columns(given._replace(X=X, y=y), design, model, len(codes))
    features = design.schema.features
    first = np.zeros(len(names), np.int64)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    held = world.allgather({names[k]: distinct[k] for k in np.argsort(first).tolist()})
    copies = world.size == 1 or (
        all(own.keys() == held[0].keys() for own in held)
        and len(set(world.allgather(_digest(names, codes, *columns.values())))) == 1
    )

    def arrange() -> tuple[Graph, dict[str, Any], Ints]:
        labels: dict[str, Any] = {}
        for own in held:
            labels |= own
        if not labels:
            raise InputError("There are no rows to fit.")
        name = str(getattr(given.devices, "name", None) or design.device or "")
        joined, labels = graph_on(given.graph, labels, given.ignore_weights, notes, name)
        owner = partition(joined, world.size) if copies else _holders(joined, held)
        return joined, labels, owner

    joined, labels, owner = world.from_root(arrange)
    device = codes if names == joined.names else _positions(joined, names)[codes]
    named = tuple(inputs.names_of(np.asarray(classes).tolist())) if model.multiclass else ()
    rows = Rows.grouped(device, joined.size, **columns, classes=named)
    rows = rows.keeping_devices(owner == world.rank)
    if given.exposure is not None and rows.offset is not None:
        rows = rows.keeping_rows(rows.offset > -np.inf)
    if rows.weight is not None:
        rows = rows.keeping_rows(rows.weight > 0)
    if world.max(rows.y.any()):  # the mean model has no target
        report_leaks(world, rows.x, rows.y, features, notes, "drop it from X")
    if design.named and not model.vector_target:
        report_columns(world, rows.x, features, (), notes, "drop it from X")
    if world.max(model.counts and given.offset is not None and given.exposure is None):
        offset = np.zeros(len(rows.y)) if rows.offset is None else rows.offset
        check_offset(world, rows.y, offset, "The offset", notes)
    if copies and (found := stand_ins(columns["x"], names, codes)):
        notes.warn(
            "These predictors only say which device a row is on: "
            f"{some(repr(features[j]) for j in found)}. Drop their column from X, "
            "or pass its name as devices=."
        )
    ids = labels.values() if list(labels) == joined.names else map(labels.get, joined.names)
    return Federated(Federation(world, joined, owner, rows, features), design, list(ids), classes)


def _columns(given: Arguments, design: Design, model: Model, count: int) -> dict[str, Any]:
    """The fields of `Rows`, checked."""
    weight = inputs.vector(given.sample_weight, "sample_weight", count)
    if weight is not None and (weight < 0).any():
        raise InputError(f"sample_weight is negative in row {np.argmax(weight < 0)}.")
    group = None
    if given.fold_by is not None:
        levels, level = inputs.factorized(given.fold_by, "fold_by")
        keys = [zlib.crc32(inputs.name_of(one).encode()) for one in levels]
        group = inputs.numbers(np.array(keys)[level], "fold_by", count).astype(np.int64)
    x, responses = design.matrix(given.X, count), ("y", "offset", *ROLES)
    columns = checked_responses(model, {name: getattr(given, name) for name in responses}, count)
    return {"x": x, **as_rows(columns | {"weight": weight}), "group": group}


def _digest(names: list[str], *arrays: Floats | Ints | None) -> bytes:
    digest = hashlib.blake2b(repr(names).encode())
    for values in arrays:
        digest.update(b"" if values is None else values.tobytes())
    return digest.digest()


def _positions(graph: Graph, names: Collection[str]) -> Ints:
    return np.fromiter(map(graph.index.__getitem__, names), np.int64, len(names))


def _holders(graph: Graph, held: list[dict[str, Any]]) -> Ints:
    owner = np.full(graph.size, -1)
    for rank, names in enumerate(held):
        devices = _positions(graph, names)
        if (taken := owner[devices] >= 0).any():
            u = devices[taken.argmax()]
            raise InputError(
                f"Device {graph.names[u]} has rows on ranks {owner[u]} and {rank}. Pass all rows "
                "of a device on one rank, or the same data on every rank."
            )
        owner[devices] = rank
    return with_neighbors(graph, owner)


def stand_ins(x: Floats, names: Sequence[str], codes: Ints) -> list[int]:
    """The columns that hold the ids, or indicators for all devices but at most one.

    Row i is on device ``names[codes[i]]``. One row of each device rules out most columns.
    """
    if len(names) < 3:  # any yes-or-no fact about two devices tells them apart
        return []
    rows = np.zeros(len(names), np.int64)
    rows[codes] = np.arange(len(codes))
    sample = x[rows]
    suspects = np.flatnonzero(((sample == 0).sum(axis=0) == len(names) - 1) & (sample.sum(0) == 1))
    if len(set(sample[:, suspects].argmax(axis=0))) < len(names) - 1:
        suspects = suspects[:0]
    if names[0].isdecimal() and float(names[0]) in sample[0] and all(map(str.isdecimal, names)):
        ids = np.array(list(map(float, names)))
        suspects = np.append(np.flatnonzero((sample == ids[:, None]).all(axis=0)), suspects)
    return [j for j in suspects.tolist() if np.array_equal(x[:, j], sample[codes, j])]
