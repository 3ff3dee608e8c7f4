"""Who is present when, from --availability, --schedule and --edge-schedule."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import InputError, Notes, some
from fedadmm.model.attendance import Attendance, EdgeSchedule, edge_positions
from fedadmm.model.graph import Graph
from fedadmm.model.protocols import Availability
from fedadmm.options.solver import AbsenceOptions
from fedadmm.read.names import MISSING_LABELS, match_names, shown
from fedadmm.read.tables.table import Table, given_table, read_table

_LARGEST_SCHEDULE = 2_000_000_000  # rounds times devices
_MEANT_AS_A_NUMBER = re.compile(r"[-+0-9.,/% ]+|nan|inf")
_ENDS = ("source", "target")
_ANSWERS = {"true": 1, "yes": 1, "1": 1, "1.0": 1, "false": 0, "no": 0, "0": 0, "0.0": 0}


def read_attendance(options: AbsenceOptions, names: Sequence[str], notes: Notes) -> Attendance:
    """From a number or a path; from Python also a frame, a mapping or an array in device order."""
    given = options.availability
    if options.schedule is not None:
        if given is not None:
            raise InputError("--schedule already says who is present. Drop --availability.")
        schedule = _schedule(options.schedule, names, notes)
        if not schedule.any(axis=0).all():
            never = some(names[int(u)] for u in np.flatnonzero(~schedule.any(axis=0)))
            raise InputError(f"--schedule never has these devices present: {never}. Add them.")
        return Attendance(schedule.mean(axis=0), schedule=schedule)
    if isinstance(given, Availability):
        return Attendance(np.ones(len(names)))
    mistyped = isinstance(given, str) and _MEANT_AS_A_NUMBER.fullmatch(given)
    if (mistyped and not os.path.exists(given)) or (
        isinstance(given, float) and not 0 < given <= 1
    ):
        raise InputError(
            f"--availability is {given}; give a probability above 0 and at most 1, such as 0.7."
        )
    if (table := given_table(given, "availability", ("device", "probability"), notes)) is None:
        return Attendance(_probabilities(given, names, lambda _: "availability", notes))
    rows = _rows_of(table.text("device"), names, table.path, notes)
    values = table.numbers("probability", finite=False)[rows]
    probability = _probabilities(values, names, lambda u: table.where(rows[u]), notes)
    if "group" in table:
        return Attendance(probability, _groups(table.text("group"), rows))
    if len(table.columns) > 2:
        notes.say(f"{table.path} has no column group, so devices are absent independently.")
    return Attendance(probability)


def read_edge_schedule(given: Any, graph: Graph, notes: Notes) -> EdgeSchedule:
    """From a table; from Python also 0s and 1s with a row per round and a column per edge."""

    def name(e: int) -> str:
        return " to ".join(graph.named(graph.edges[e]))

    is_log = isinstance(given, str) or "round" in getattr(given, "columns", ())
    table = given_table(given, "edge_schedule", ("round", *_ENDS), notes) if is_log else None
    if table is not None:
        ends = [_known(table.text(end), graph.names, table.path, notes) for end in _ENDS]
        pairs = np.column_stack(ends)
        edges = edge_positions(graph, pairs)
        for row in np.flatnonzero((edges < 0) & (pairs >= 0).all(axis=1)):
            raise InputError(
                f"{table.where(int(row))}: the graph has no edge between "
                f"{' and '.join(graph.named(pairs[row]))}. Add it there, or remove this line."
            )
        working = _from_log(table, edges, len(graph.edges), lambda e: f"the edge {name(e)}")
    else:
        working = _zeros_and_ones(given, "edge_schedule", len(graph.edges))
    if not working.any(axis=0).all():
        never = some(map(name, np.flatnonzero(~working.any(axis=0)).tolist()))
        raise InputError(
            f"--edge-schedule never has these edges working: {never}. Add them, or remove them "
            "from the graph."
        )
    return EdgeSchedule(graph, working)


def _probabilities(
    given: Any, names: Sequence[str], where: Callable[[int], str], notes: Notes
) -> Floats:
    if hasattr(given, "items"):
        items = list(given.items())
        rows = _rows_of([str(name) for name, _ in items], names, "availability", notes)
        given = [items[row][1] for row in rows]
    try:
        probability = np.broadcast_to(np.asarray(given, dtype=np.float64), len(names)).copy()
    except (ValueError, TypeError):
        raise InputError(
            "availability must be a number, a path, a mapping by device, a fedadmm.Availability, "
            f"or {len(names)} numbers."
        ) from None
    for u in np.flatnonzero(~((probability > 0) & (probability <= 1))).tolist():
        raise InputError(
            f"{where(u)}: device {names[u]} has probability {probability[u]:g}; give one above 0 "
            "and at most 1. A device that is never present should be left out of the data."
        )
    return probability


def _groups(listed: list[str], rows: Ints) -> Ints:
    """Number each group after its first device. A device without a label is a group of its own."""
    first: dict[str, int] = {}
    labels = (listed[row] for row in rows)
    return np.array(
        [
            u if label.lower() in MISSING_LABELS else first.setdefault(label, u)
            for u, label in enumerate(labels)
        ]
    )


def _rows_of(listed: list[str], names: Sequence[str], source: str, notes: Notes) -> Ints:
    """For each device, where it stands in `listed`."""
    devices = _known(listed, names, source, notes)
    counts = np.bincount(devices[devices >= 0], minlength=len(names))
    for wrong, fault in ((counts == 0, "does not list"), (counts > 1, "repeats")):
        if wrong.any():
            who = some(names[int(u)] for u in np.flatnonzero(wrong))
            others = some(shown(listed[row]) for row in np.flatnonzero(devices < 0))
            raise InputError(
                f"{source} {fault} these devices: {who}. List each one once, nodes of the graph "
                f"without rows too.{others and f' It has names that match no device: {others}.'}"
            )
    rows = np.empty(len(names), dtype=np.int64)
    rows[devices[devices >= 0]] = np.flatnonzero(devices >= 0)
    return rows


def _known(listed: list[str], names: Sequence[str], source: str, notes: Notes) -> Ints:
    devices = match_names(listed, names, notes, source)
    if (devices < 0).any():
        strangers = some(dict.fromkeys(listed[row] for row in np.flatnonzero(devices < 0)))
        notes.warn(f"{source} lists devices that are not in this run: {strangers}.")
    return devices


def _schedule(given: Any, names: Sequence[str], notes: Notes) -> Flags:
    if isinstance(given, str):
        table = read_table(given, notes, expected=("round", "device"))
        devices = _known(table.text("device"), names, table.path, notes)
        return _from_log(table, devices, len(names), lambda u: f"device {names[u]}")
    matrix = _zeros_and_ones(given, "schedule", len(names))
    if hasattr(given, "columns"):
        matrix = matrix[:, _rows_of(list(map(str, given.columns)), names, "schedule", notes)]
    return matrix


def _zeros_and_ones(given: Any, keyword: str, width: int) -> Flags:
    try:
        matrix = np.asarray(given, dtype=np.float64)
    except (ValueError, TypeError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or matrix.shape[1] != width or not np.isin(matrix, (0, 1)).all():
        raise InputError(f"{keyword} must be a path, or 0s and 1s of shape (T, {width}).")
    return matrix.astype(bool)


def _from_log(table: Table, listed: Ints, count: int, name: Callable[[int], str]) -> Flags:
    """`listed` numbers each line's device or edge among `count`; -1 skips the line."""
    rounds, present = _rounds(table, count), _present(table)
    schedule = np.zeros((rounds.max(initial=0) + 1, count), dtype=bool)
    there = (listed >= 0) & present
    schedule[rounds[there], listed[there]] = True
    denied = np.flatnonzero((listed >= 0) & ~present)
    for row in denied[schedule[rounds[denied], listed[denied]]]:
        raise InputError(
            f"{table.where(int(row))}: {name(listed[row])} is listed as both absent and "
            "present in this round. Keep one of the lines."
        )
    return schedule


def _rounds(table: Table, size: int) -> Ints:
    """Counted from 0. A log may count from 0 or 1, or be a late stretch of a longer one."""
    rounds = table.numbers("round")
    table.refuse(rounds != np.floor(abs(rounds)), "round", "give a whole number, counting from 1.")
    first, last = rounds.min(initial=np.inf), rounds.max(initial=0)
    rounds = rounds - (first if first > last - first else min(first, 1))
    table.refuse((rounds + 1) * size > _LARGEST_SCHEDULE, "round", "number the rounds 1, 2, 3, ...")
    return rounds.astype(np.int64)


def _present(table: Table) -> Flags:
    if "present" not in table:
        # Taking every line for a presence would be wrong in silence if another column denies it.
        for name in table.columns:
            answers = {_ANSWERS.get(cell.lower()) for cell in table.text(name)}
            if answers == {0, 1} and name.lower() not in ("round", "device", *_ENDS):
                raise InputError(
                    f"{table.path}: if the column {name!r} says who was there, call it present. "
                    "Otherwise remove it."
                )
        return np.ones(len(table), dtype=bool)
    present = np.array([_ANSWERS.get(cell.lower(), -1) for cell in table.text("present")])
    table.refuse(present < 0, "present", "give 0 or 1.")
    return present.astype(bool)
