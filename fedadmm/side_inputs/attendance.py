"""Who is present when, from --availability, --schedule and --edge-schedule."""

import os
import re
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from fedadmm.arrays import Flags, Ints
from fedadmm.data.frames import names_of, numbers
from fedadmm.errors import InputError, Notes, some
from fedadmm.model.graph import Graph
from fedadmm.model.protocols import Availability
from fedadmm.model.side_inputs import Attendance, EdgeSchedule, edge_positions
from fedadmm.options.fit import AbsenceOptions
from fedadmm.read.names import MISSING_LABELS, match_names
from fedadmm.read.tables.table import Table, frame_table, given_table, read_table
from fedadmm.side_inputs.neighbors import rows_of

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
        schedule = _read_schedule(options.schedule, names, notes)
        return Attendance(schedule.mean(axis=0), schedule=schedule)
    if isinstance(given, Availability):
        return Attendance(np.ones(len(names)))
    given = float(given) if isinstance(given, np.number | int) else given
    mistyped = isinstance(given, str) and _MEANT_AS_A_NUMBER.fullmatch(given)
    outside = isinstance(given, float) and not 0 < given <= 1
    if outside or (mistyped and not os.path.exists(mistyped[0])):
        raise InputError(
            f"--availability is {given}; give a probability above 0 and at most 1, such as 0.7."
        )
    if given is None or isinstance(given, float):
        return Attendance(np.full(len(names), given or 1.0))
    table = _availability_table(given, names, notes)
    rows = rows_of(table.text("device"), names, table.path, notes)
    listed = table.numbers("probability", finite=False)
    wrong = np.isin(np.arange(len(table)), rows) & ~((listed > 0) & (listed <= 1))
    remedy = "give one above 0 and at most 1. Leave a device that is never present out of the data."
    table.refuse(wrong, "probability", remedy)
    probability = listed[rows]
    if "group" in table:
        return Attendance(probability, _groups(table.text("group"), rows))
    if len(table.columns) > 2:
        notes.say(f"{table.path} has no column group, so devices are absent independently.")
    return Attendance(probability)


def read_edge_schedule(given: Any, graph: Graph, notes: Notes) -> EdgeSchedule:
    """From a table; from Python also 0s and 1s with a row per round and a column per edge."""
    names = [" to ".join(graph.named(edge)) for edge in graph.edges]
    is_log = isinstance(given, str) or "round" in getattr(given, "columns", ())
    table = given_table(given, "edge_schedule", ("round", *_ENDS), notes) if is_log else None
    if table is None:
        working = _zeros_and_ones(given, "edge_schedule", len(names))
    else:
        pairs = np.column_stack([_known(table, end, graph.names, notes) for end in _ENDS])
        edges = edge_positions(graph, pairs)
        for row in np.flatnonzero((edges < 0) & (pairs >= 0).all(axis=1)):
            raise InputError(
                f"{table.where(int(row))}: the graph has no edge between "
                f"{' and '.join(graph.named(pairs[row]))}. Add it there, or remove this line."
            )
        working = _from_log(table, edges, len(names))
    if never := some(compress(names, working.sum(axis=0) == 0)):
        raise InputError(f"--edge-schedule never has these edges working: {never}. Add them.")
    return EdgeSchedule(graph, working)


def _availability_table(given: Any, names: Sequence[str], notes: Notes) -> Table:
    if (table := given_table(given, "availability", ("device", "probability"), notes)) is not None:
        return table
    if hasattr(given, "items"):
        names, given = names_of(list(dict(given))), list(dict(given).values())
    if (probability := numbers(given, "availability")).shape != (len(names),):
        raise InputError(f"availability must have one number for each of {len(names):,} devices.")
    return frame_table("availability", {"device": list(names), "probability": probability})


def _groups(listed: list[str], rows: Ints) -> Ints:
    """Number each group after its first device. A device without a label is a group of its own."""
    first: dict[str | int, int] = {}
    labels = [u if listed[i].lower() in MISSING_LABELS else listed[i] for u, i in enumerate(rows)]
    return np.array([first.setdefault(label, u) for u, label in enumerate(labels)])


def _known(table: Table, column: str, names: Sequence[str], notes: Notes) -> Ints:
    devices = match_names(listed := table.text(column), names, notes, table.path)
    if strangers := some(dict.fromkeys(compress(listed, devices < 0))):
        notes.warn(f"{table.path} lists devices that are not in this run: {strangers}.")
    return devices


def _read_schedule(given: Any, names: Sequence[str], notes: Notes) -> Flags:
    if isinstance(given, str):
        table = read_table(given, notes, expected=("round", "device"))
        present = _from_log(table, _known(table, "device", names, notes), len(names))
    else:
        present = _zeros_and_ones(given, "schedule", len(names))
    if hasattr(given, "columns"):
        present = present[:, rows_of(list(map(str, given.columns)), names, "schedule", notes)]
    if never := some(compress(names, present.sum(axis=0) == 0)):
        raise InputError(f"--schedule never has these devices present: {never}. Add them.")
    return present


def _zeros_and_ones(given: Any, keyword: str, width: int) -> Flags:
    try:
        matrix = np.asarray(given, dtype=np.float64)
    except (ValueError, TypeError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or matrix.shape[1] != width or not np.isin(matrix, (0, 1)).all():
        raise InputError(f"{keyword} must be a path, or 0s and 1s of shape (T, {width}).")
    return matrix.astype(bool)


def _from_log(table: Table, listed: Ints, size: int) -> Flags:
    """`listed` numbers each line's device or edge among so many; -1 skips the line."""
    rounds, present = _rounds(table, size), _present(table)
    schedule = np.zeros((rounds.max(initial=0) + 1, size), dtype=bool)
    there = (listed >= 0) & present
    schedule[rounds[there], listed[there]] = True
    denied = (listed >= 0) & ~present & schedule[rounds, listed]
    table.refuse(denied, "present", "this round lists it as both absent and present. Keep one.")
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
