"""Between the ranks' solver states and the checkpoint files, and when to write one."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedadmm.admm.loop import Run
from fedadmm.admm.state import State, end_numbers
from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, Notes, tell
from fedadmm.model.graph import Graph
from fedadmm.network.block import Block
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.problem.task import Task
from fedadmm.store.checkpoints import archive as files
from fedadmm.store.checkpoints.archive import CHECKPOINT, Checkpoint
from fedadmm.store.checkpoints.fingerprint import Fingerprint


class Checkpoints:
    """The checkpoints of one fit. The ranks need not share a disk."""

    def __init__(self, out: str, data: Federation, options: Any) -> None:
        self.folder, self.data, self.world = Path(out), data.without_predictors(), data.world
        self.fingerprint = Fingerprint.of(data, options)
        self.written = False

    def save(self, task: Task, state: State) -> None:
        """This takes the arrays per edge out of `state`."""
        world, data, edges = self.world, self.data, len(task.graph.edges)
        per_device = {name: data.gather(values) for name, values in state.per_device.items()}
        per_edge = _gathered(world, edges, task.block.edges, state.per_edge)
        per_end = _gathered(world, 2 * edges, end_numbers(task.block), state.per_end)
        tag = world.broadcast(os.urandom(4).hex()) if state.per_row else None
        with world.together():
            if tag and len(data.rows.y):
                path = files.shard_path(self.folder, tag, world.rank)
                files.write_shard(path, data.devices, data.rows.sizes, state.per_row)
        whole = State(per_device, per_edge, {}, state.common, state.round, per_end)
        checkpoint = Checkpoint(whole, self.fingerprint, task.graph.edges, data.owner, tag)
        world.from_root(lambda: files.write_checkpoint(self.folder, checkpoint))
        files.remove_shards(self.folder, but=tag)
        self.written = True

    def load(self, notes: Notes) -> State | None:
        """Where --resume continues, if anywhere. Refuses what another run has left."""
        world, data = self.world, self.data
        with world.together():
            saved = self._read(notes) if world.is_root else None
        layout = world.broadcast((saved.edges, saved.owner, saved.shards) if saved else None)
        if layout is None:
            notes.warn(f"{self.folder} holds no checkpoint, so the fit began at its first round.")
            return None
        edges, owner, tag = layout
        block = Block(replace(data, graph=Graph(data.graph.names, edges, np.ones(len(edges)))))
        wanted = world.gather((data.devices, block.edges, end_numbers(block)))
        state = world.scatter([_part(saved.state, *which) for which in wanted] if saved else None)
        if tag and not self._add_rows(state, owner, tag):
            notes.warn(
                "Some rank does not see the checkpoint's state of its rows, so the fit went on "
                f"from the coefficients of round {state.round:,} and counted its rounds anew."
            )
            return replace(state, round=0)
        notes.say(f"Resumed from the checkpoint of round {state.round:,}.")
        return state

    def clear(self) -> None:
        def remove() -> None:
            with suppress(OSError):
                (self.folder / CHECKPOINT).unlink()

        self.world.from_root(remove)
        files.remove_shards(self.folder)

    def _read(self, notes: Notes) -> Checkpoint | None:
        from fedadmm.store.run_folder import RECORD, open_run  # on the root alone

        saved, change = None, None
        if (self.folder / CHECKPOINT).exists():
            saved = files.read_checkpoint(self.folder)
            if saved.fingerprint.settings.pop("mixed_pull", None):
                notes.warn(
                    "The checkpoint was made with --mixed-pull, which has been removed. The fit "
                    "went on without that pull."
                )
            change = self.fingerprint.change_since(saved.fingerprint)
        elif (self.folder / RECORD).exists():
            then = open_run(self.folder).record.get("fingerprint")
            change = (
                self.fingerprint.change_since(Fingerprint.stored(then))
                if then
                else "it had no --data"
            )
        if change:
            raise InputError(
                f"The run in {self.folder} cannot be resumed: {change}. Restore what it was "
                "started with, choose another --out, or replace --resume by --overwrite."
            )
        return saved

    def _add_rows(self, state: State, owner: Ints, tag: str) -> bool:
        """Read own rows' state from the shards of their former owners; whether all ranks could."""
        devices = self.data.devices[self.data.rows.sizes > 0]
        paths = [files.shard_path(self.folder, tag, rank) for rank in np.unique(owner[devices])]
        if self.world.max(not all(path.exists() for path in paths)):
            return False
        with self.world.together():
            state.per_row = _joined([files.read_shard(path, devices) for path in paths])
        for shapes in self.world.allgather({k: v.shape[1:] for k, v in state.per_row.items()}):
            for name, shape in shapes.items():  # a rank without rows has read none
                state.per_row.setdefault(name, np.zeros((0, *shape)))
        return True


def _part(state: State, devices: Ints, edges: Ints, ends: Ints) -> State:
    per_device, per_edge = _picked(state.per_device, devices), _picked(state.per_edge, edges)
    return State(per_device, per_edge, {}, state.common, state.round, _picked(state.per_end, ends))


def _picked(arrays: dict[str, Floats], which: Any) -> dict[str, Floats]:
    return {name: values[which] for name, values in arrays.items()}


def _gathered(
    world: World, count: int, numbers: Ints, arrays: dict[str, Floats]
) -> dict[str, Floats]:
    """On the root, arrays of `count` rows, with each rank's rows in the places of their `numbers`.

    The `arrays` are given up one by one, since they are among the largest of a fit.
    """
    places, whole = world.gather(numbers if arrays else numbers[:0]), {}
    for name in list(arrays):
        if parts := world.gather(arrays.pop(name)):
            whole[name] = np.empty((count, *parts[0].shape[1:]), parts[0].dtype)
        for at in places:
            whole[name][at] = parts.pop(0)
    return whole


def _joined(parts: list[tuple[Ints, dict[str, Floats]]]) -> dict[str, Floats]:
    """Join the parts' arrays, in the stable order of the numbers that come with each part."""
    if not parts:
        return {}
    order = np.argsort(np.concatenate([numbers for numbers, _ in parts]), kind="stable")
    return {name: np.concatenate([part[name] for _, part in parts])[order] for name in parts[0][1]}


INTERVAL_SECONDS = 30.0
_COMPUTING_PER_WRITING = 20  # a slow disk stretches the interval
_POLL_SECONDS = 0.1


@contextmanager
def checkpoint_requests() -> Iterator[list[int]]:
    """A list to which each SIGUSR1 adds. Afterwards a late signal is ignored, and does not kill."""
    asked: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield asked
        return
    before = signal.signal(signal.SIGUSR1, lambda number, _: asked.append(number))
    try:
        yield asked
    finally:
        signal.signal(signal.SIGUSR1, before or signal.SIG_IGN)


class Schedule:
    """An observer of the round loop. `every` counts rounds; None goes by the clock, 0 never."""

    def __init__(self, checkpoints: Checkpoints, every: int | None, asked: list[int]) -> None:
        self.checkpoints, self.every, self.asked = checkpoints, every, asked
        self.polled = time.monotonic()
        self.due = self.polled + INTERVAL_SECONDS
        self.checks, self.checks_per_poll = 0, 1
        self.round: int | None = None
        """That of the last call. Rounds may pass between calls."""

    def __call__(self, run: Run) -> None:
        if run.round > run.plan.rounds:
            raise InputError(
                f"The checkpoint is of round {run.round - 1:,}, and --rounds is only "
                f"{run.plan.rounds:,}. Give more --rounds."
            )
        if run.finished:
            return
        asked, late = self._poll(run) if run.checked else (False, False)
        before, self.round = self.round or run.round - 1, run.round
        if asked or late or (self.every and run.round // self.every > before // self.every):
            began = time.monotonic()
            self.checkpoints.save(run.task, run.state())
            spent = time.monotonic() - began
            self.due = began + max(INTERVAL_SECONDS, _COMPUTING_PER_WRITING * spent)
        if asked and run.task.world.is_root:
            tell(f"Wrote the checkpoint of round {run.round:,}.")

    def next_round(self, round: int) -> float:
        return (round // self.every + 1) * self.every if self.every else np.inf

    def _poll(self, run: Run) -> tuple[bool, bool]:
        """Whether any rank's signal asks, and any rank's clock. They confer ten times a second."""
        self.checks += 1
        if self.checks < self.checks_per_poll:
            return False, False
        now, asked = time.monotonic(), bool(self.asked)
        if asked:
            self.asked.clear()
        due = self.every is None and now > self.due
        signalled, late, elapsed = run.task.world.max([asked, due, now - self.polled])
        self.checks_per_poll = min(
            2 * self.checks, int(self.checks * _POLL_SECONDS / (elapsed + 1e-9))
        )
        self.checks, self.polled = 0, now
        return bool(signalled), bool(late)
