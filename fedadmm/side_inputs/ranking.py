"""FedKNN's ranking from --ranking, and each device as a point, from a table of coordinates."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.data.roles import device_column
from fedadmm.data.stack import Stack
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.graph import in_device_order, on_sphere
from fedadmm.options.methods import KnnOptions
from fedadmm.options.reading import NearestOptions
from fedadmm.read.names import match_names, shown, warn_of_lookalikes
from fedadmm.read.tables.table import Table, given_table, read_table
from fedadmm.side_inputs.pairs import PairValues, as_numbers, labels_of, repeated

_LATITUDE = re.compile(r"(?i)(^|[\W_]|intpt|decimal)lat(itude)?($|[\W_])")
_LONGITUDE = re.compile(r"(?i)(^|[\W_]|intpt|decimal)(lon|long|lng|longitude)($|[\W_])")
_ON_A_MAP = re.compile(r"(?i)(^|[\W_])([xyz]|easting|northing)($|[\W_])")


def points_of(table: Table, options: NearestOptions, notes: Notes) -> tuple[list[str], Floats]:
    """The devices, in order, and points whose Euclidean distances are the ones to use.

    A device with several rows stands at their mean.
    """
    device = device_column(table, options.device)
    stack = Stack.of_table(table, device)
    stack.refuse(stack.nameless(), device, "name the device.")
    if len(stack.devices) < 2:
        few = counted(len(stack.devices), "device")
        raise InputError(f"{table.path} has {few}; give two or more.")
    columns = _columns(table, options)
    distance = options.distance or _distance_by_name(columns)
    if distance == "sphere":
        columns = _latitude_first(columns)
        values = _on_sphere(table, *columns)
    else:
        values = np.column_stack([table.numbers(name) for name in columns])
    points: Floats = np.zeros((len(stack.devices), values.shape[1]))
    np.add.at(points, stack.device, values / stack.counts()[stack.device, None])
    if distance == "sphere":
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)
    else:
        unit = np.abs(points).max(axis=0 if distance == "scaled" else None)
        points /= np.where(unit > 0, unit, 1)  # so that squares cannot overflow
    if distance == "scaled":
        deviation = points.std(axis=0)
        points /= np.where(deviation > 1e-12, deviation, np.inf)
    _tell(stack, columns, distance, points, notes)
    index = {name: k for k, name in enumerate(stack.devices)}
    names = in_device_order(index)
    return names, points[[index[name] for name in names]]


def _columns(table: Table, options: NearestOptions) -> list[str]:
    if options.columns:
        return [table.columns[table.position(name, "--columns")] for name in options.columns]
    found = [name for name in table.columns if _LATITUDE.search(name) or _LONGITUDE.search(name)]
    if _distance_by_name(found) != "sphere":
        raise InputError(
            f"Say which columns of {table.path} place the devices, with --columns a,b. It has "
            f"{some(map(shown, table.columns), 12)}."
        )
    return found


def _distance_by_name(columns: list[str]) -> str:
    if len(columns) == 2 and all(any(map(p.search, columns)) for p in (_LATITUDE, _LONGITUDE)):
        return "sphere"
    return "plain" if all(map(_ON_A_MAP.search, columns)) else "scaled"


def _latitude_first(columns: list[str]) -> list[str]:
    if len(columns) != 2:
        raise InputError("--distance sphere takes two --columns: latitude and longitude.")
    swapped = _LONGITUDE.search(columns[0]) or _LATITUDE.search(columns[1])
    return columns[::-1] if swapped else columns


def _on_sphere(table: Table, *columns: str) -> Floats:
    degrees = [table.numbers(name) for name in columns]
    for name, values, most in zip(columns, degrees, (90, 360), strict=True):
        problem = f"give degrees from -{most} to {most}, or add --distance plain."
        table.refuse(np.abs(values) > most, name, problem)
    return on_sphere(*degrees)


def _tell(stack: Stack, columns: list[str], distance: str, points: Floats, notes: Notes) -> None:
    how = {
        "sphere": "along great circles, from latitude and longitude in",
        "plain": "Euclidean, in the units of",
        "scaled": "Euclidean, with a standard deviation of 1 across devices for each of",
    }
    notes.say(f"Distances are {how[distance]} {some(map(shown, columns))}; see --distance.")
    if len(stack) > len(stack.devices):
        notes.say("A device with several rows stands at their mean.")
    if repeats := len(points) - len(np.unique(points, axis=0)):
        notes.warn(
            f"{repeats:,} of the devices stand exactly where another does. Among equally near "
            "neighbours the choice is arbitrary."
        )
    warn_of_lookalikes(stack.devices, "Device names", notes)


def read_ranking(
    given: Any, names: Sequence[str], filled: Flags, depth: int, required: int, notes: Notes
) -> Ints:
    """The first `depth` ranks, padded with -1. Each `filled` device must list `required` of them.

    From a path or a data frame with the columns device, neighbor and rank; or from a mapping of
    lists of ids, or rows of ids or of positions, each of which starts with the device itself.
    """
    table = given_table(given, "ranking", ("device", "neighbor", "rank"), notes)
    if table is not None:
        pairs = PairValues.of_table(table, "rank", names, notes)
    else:
        pairs = _of_lists(given, names, notes)
    lengths = _checked_lengths(pairs)
    pairs.require_devices(filled)
    for u in np.flatnonzero(filled & (lengths < required))[:1]:
        raise InputError(
            f"{pairs.where(np.flatnonzero(pairs.devices == u)[-1])}: the ranking of device "
            f"{names[u]} ends after {counted(lengths[u], 'device')}, but --neighbors is "
            f"{required}. Lengthen it, or lower --neighbors to {lengths[filled].min()}."
        )
    ranking = np.full((len(names), min(depth, lengths.max())), -1)
    ranking[:, 0], near = np.arange(len(names)), pairs.values <= depth
    ranking[pairs.devices[near], pairs.values[near].astype(np.int64) - 1] = pairs.neighbors[near]
    return ranking


def _checked_lengths(pairs: PairValues) -> Ints:
    """How many devices each one ranks. It may leave out itself, and start from rank 2."""
    ranks, size, itself = pairs.values, len(pairs.names), pairs.devices == pairs.neighbors
    whole = (ranks >= 1) & (ranks == np.floor(ranks))
    pairs.refuse(~whole, "the rank is {value}; give a whole number, counting from 1.")
    pairs.refuse_repeats()
    pairs.refuse(
        itself != (ranks == 1),
        "device {device} gives {neighbor} rank {value}. Rank 1 is for the device itself.",
    )
    lengths = np.bincount(pairs.devices[~itself], minlength=size) + 1
    pairs.refuse(
        ranks > lengths[pairs.devices],
        "device {device} has rank {value} but not all the ranks before. Number them 1, 2, 3, ...",
    )
    twice = repeated(pairs.devices * (size + 1) + ranks.astype(np.int64))
    pairs.refuse(twice, "device {device} has rank {value} a second time. Break the tie.")
    return lengths


def _of_lists(given: Any, names: Sequence[str], notes: Notes) -> PairValues:
    if isinstance(given, np.ndarray) and given.ndim == 2 and given.dtype.kind in "iu":
        size, depth = given.shape
        if size == len(names) and depth and (given[:, 0] == np.arange(size)).all():
            return _of_positions(given.astype(np.int64), names)
    try:
        keys = list(given) if isinstance(given, Mapping) else [row[0] for row in given]
        rows = [list(given[key]) for key in keys] if isinstance(given, Mapping) else list(given)
        lengths = np.array([len(row) for row in rows], dtype=np.int64)
        (codes, labels), neighbors = labels_of(keys), labels_of(v for row in rows for v in row)
    except (TypeError, IndexError, KeyError):
        raise InputError(
            "ranking must be graph, estimated, a path, or for each device a list of devices that "
            "starts with itself."
        ) from None
    row = np.repeat(np.arange(len(rows)), lengths)
    ranks = np.arange(1.0, len(row) + 1) - (np.cumsum(lengths) - lengths)[row]
    ends = (codes[row], labels), neighbors
    return PairValues.of_labels(
        names, "ranking", lambda i: f"ranking, row {row[i]}", ends, ranks, notes
    )


def _of_positions(order: Ints, names: Sequence[str]) -> PairValues:
    for k, j in np.argwhere((order < -1) | (order >= len(names)))[:1]:
        raise InputError(
            f"ranking, row {k}: there is no device {order[k, j]}. Count from 0 to {len(names) - 1}."
        )
    row, rank = np.nonzero(order >= 0)
    neighbors, ranks = order[row, rank], (rank + 1).astype(np.float64)
    return PairValues(names, "ranking", lambda i: f"ranking, row {row[i]}", row, neighbors, ranks)


def read_coordinates(options: KnnOptions, names: Sequence[str], notes: Notes) -> Floats:
    """A point per device: from a path, a mapping by device, or an array in the devices' order."""
    given, source = options.coordinates, "coordinates"
    if isinstance(given, str):
        source, (listed, points) = given, _points_in_file(options, names, notes)
    elif isinstance(given, Mapping):
        listed, points = labels_of(given)[1], as_numbers(list(given.values()), source)
    elif hasattr(given, "index") and hasattr(given, "to_numpy"):
        codes, labels = labels_of(given.index)
        listed, points = [labels[code] for code in codes], as_numbers(given.to_numpy(), source)
    else:
        listed, points = list(names), as_numbers(given, source)
    if points.ndim not in (1, 2) or len(points) != len(listed) or not points.size:
        raise InputError(f"coordinates must have a row for each of the {len(names):,} devices.")
    if len(set(listed)) < len(listed):
        raise InputError("coordinates lists a device twice. Give each one row.")
    at = match_names(names, listed, notes, source)
    if (at < 0).any():
        absent = some(names[u] for u in np.flatnonzero(at < 0).tolist())
        raise InputError(f"{source} has no row for these devices: {absent}. Add them.")
    points = points.reshape(len(points), -1)[at]
    for u in np.flatnonzero(~np.isfinite(points).all(axis=1))[:1]:
        raise InputError(f"{source}: device {names[u]} is not at a finite point. Give numbers.")
    return points


def _points_in_file(
    options: KnnOptions, names: Sequence[str], notes: Notes
) -> tuple[list[str], Floats]:
    table = read_table(options.coordinates, notes, expected=options.coordinate_columns)
    known = [(match_names(cells.labels()[1], names) >= 0).sum() for cells in table.stored]
    device = "device" if "device" in table else table.columns[np.argmax(known)]
    how = NearestOptions(
        device=device, columns=options.coordinate_columns, distance=options.distance
    )
    try:
        return points_of(table, how, notes)
    except InputError as error:
        raise InputError(str(error).replace("--columns", "--coordinate-columns")) from None
