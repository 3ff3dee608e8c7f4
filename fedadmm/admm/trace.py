"""The rows of trace.csv."""

from dataclasses import replace

import numpy as np

from fedadmm.admm.nodes.base import NodeStep
from fedadmm.admm.state import State
from fedadmm.admm.stopping import Check
from fedadmm.arrays import Columns, Floats
from fedadmm.errors import InputError, some
from fedadmm.model.rows import Rows
from fedadmm.model.side_inputs import Reference
from fedadmm.problem.task import Task

_CHECKS = ("round", "primal_residual", "dual_residual", "objective", "rho", "present")
_WHOLE = ("round", "present", "edge_bytes")
_OF_ADMM = ("primal_residual", "dual_residual", "rho")


def next_mark(round: int) -> int:
    """The next of 1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, ...: about ten rounds to a decade."""
    power = int(10 * np.log10(round + 0.5)) + 1
    return max(round + 1, int(np.rint(10 ** (power / 10))))


class Trace:
    """A row for each check. With a `reference` or `test` rows, also one for each early mark."""

    def __init__(self, nodes: NodeStep, reference: Reference | None, test: Rows | None) -> None:
        self.nodes, self.task = nodes, nodes.problem.task
        self.reference = _in_order(reference, self.task.columns) if reference else None
        self.test = None if test is None else _test_task(self.task, test)
        measured = {"distance": reference, "test_loss": test}
        self.measured = [name for name, given in measured.items() if given is not None]
        self.columns = (*_CHECKS, "edge_bytes", *self.measured)
        self.due = 1 if self.measured else np.inf
        """The next round that gets a row, whether it ends with a check or not."""
        self._rows: list[list[float]] = []

    def record(self, round: int, found: Check, edge_bytes: int) -> None:
        """Collective, but a plain fit sends nothing."""
        row = [round, found.primal, found.dual, found.objective, found.rho, found.present]
        row.append(edge_bytes)
        if self.measured:
            row += self._measure(self.nodes.problem.outward(self.nodes.answer()))
            self.due = next_mark(round) if round < 100 else np.inf
        self._rows.append(row)

    def table(self) -> Columns:
        table = np.array(self._rows).reshape(-1, len(self.columns))
        return {
            name: column.astype(np.int64 if name in _WHOLE else float)
            for name, column in zip(self.columns, table.T, strict=True)
            if self.nodes.has_duals or name not in _OF_ADMM
        }

    def save(self, state: State) -> None:
        table = np.array(self._rows).reshape(-1, len(self.columns))
        state.common["trace"], state.common["measures"] = np.hsplit(table, [len(_CHECKS)])

    def restore(self, state: State, bytes_per_round: float) -> None:
        """Rows that were saved without a count of bytes get the mean `bytes_per_round`."""
        checks = state.common["trace"].reshape(-1, len(_CHECKS))
        measures = state.common.get("measures", np.rint(checks[:, :1] * bytes_per_round))
        self._rows = np.hstack([checks, measures]).tolist()
        if self.measured:
            self.due = next_mark(state.round) if state.round < 100 else np.inf

    def _measure(self, theta: Floats) -> list[float]:
        task, own = self.task, []
        if self.reference is not None:  # on a device without rows the minimiser need not be unique
            gaps = (task.scaling.user_units(theta) - self.reference)[task.sizes > 0]
            own.append(np.square(gaps).sum() / task.filled)
        if self.test is not None:
            own.append(self.test.risk.excess(theta) @ self.test.shares("sample"))
        return list(task.world.sum(own))


def _in_order(reference: Reference, columns: tuple[str, ...]) -> Floats:
    given, values = reference
    if values.shape[1] != len(columns) or set(given or columns) != set(columns):
        raise InputError(
            f"--reference has {some(given, 12) if given else f'{values.shape[1]} columns'}, but "
            f"this fit has {some(columns, 12)}. Give a reference with the same coefficients."
        )
    return values[:, [given.index(name) for name in columns]] if given else values


def _test_task(task: Task, rows: Rows) -> Task:
    with task.world.together():
        if len(rows.y) and (reason := task.model.objection(rows.y)):
            raise InputError(f"--test-data: {reason}. Correct its target.")
    test = task.with_rows(replace(rows, x=task.scaling.design(rows.x)))
    if not test.filled:
        raise InputError("--test-data has no rows. Give some, or drop the flag.")
    return test
