"""Checkpoints, and when to write one. They are NumPy archives with a JSON header, and no pickles.

``checkpoint.npz`` holds the state per device, per edge and per end of an edge, in the graph's
order. State per row stays with its rank, in a shard that is written first and whose tag is in the
header. Replacing ``checkpoint.npz`` therefore moves from one whole checkpoint to the next.
"""

import json
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from operator import itemgetter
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
from fedadmm.problem.task import Task
from fedadmm.store import CHECKPOINT, check_format
from fedadmm.store.fingerprint import fingerprint, first_change
from fedadmm.store.write import atomic

FORMAT = 1
INTERVAL_SECONDS = 30.0
_COMPUTING_PER_WRITING = 20  # a slow disk stretches the interval
_POLL_SECONDS = 0.1


class Checkpoints:
    """The checkpoints of one fit. The ranks need not share a disk. Collective."""

    def __init__(self, out: str, data: Federation, options: Any) -> None:
        self.folder, self.data, self.world = Path(out), data.without_predictors(), data.world
        self.fingerprint, self.written = fingerprint(data, options), False

    def save(self, task: Task, state: State) -> None:
        """This empties `state` array by array, since they are among the largest of a fit."""
        world, data = self.world, self.data
        # The edges are those that the solver uses, which edge selection may have thinned.
        whole = _named("common", state.common) | {"edges": task.graph.edges, "owner": data.owner}
        for part, numbers in _numbers(task.block).items():
            own = getattr(state, part)
            places = world.gather(numbers if own else numbers[:0])
            count = max((at.max(initial=-1) + 1 for at in places), default=0)
            for name in list(own):
                if parts := world.gather(own.pop(name)):
                    array = np.empty((count, *parts[0].shape[1:]), parts[0].dtype)
                    for at in places:
                        array[at] = parts.pop(0)
                    whole[f"{part}.{name}"] = array
        tag = world.broadcast(os.urandom(4).hex()) if state.per_row else None
        with world.together():
            if tag and len(data.rows.y):
                rows = _named("per_row", state.per_row) | {"sizes": data.rows.sizes}
                write_archive(self._shard(tag, world.rank), devices=data.devices, **rows)
        header = {"format": FORMAT, "round": state.round, "fingerprint": self.fingerprint}
        whole["header"] = json.dumps(header | {"shards": tag})
        world.from_root(lambda: write_archive(self.folder / CHECKPOINT, **whole))
        self._remove_shards(but=tag)
        self.written = True

    def load(self, notes: Notes) -> State | None:
        """Where --resume continues, if anywhere. Refuses what another run has left."""
        world, data = self.world, self.data
        with world.together():
            saved = self._read(notes) if world.is_root else {}
        if not world.broadcast(bool(saved)):
            notes.warn(f"{self.folder} holds no checkpoint, so the fit began at its first round.")
            return None

        def share(numbers: dict[str, Ints]) -> State:
            parts: Any = {part: _under(part, saved, at) for part, at in numbers.items()}
            return State(**parts, common=_under("common", saved, ...), round=saved["round"])

        edges, owner, tag = world.from_root(lambda: itemgetter("edges", "owner", "shards")(saved))
        block = Block(replace(data, graph=Graph(data.graph.names, edges, np.ones(len(edges)))))
        state = world.scatter(list(map(share, world.gather(_numbers(block)))))
        if tag and not self._add_rows(state, owner, tag):
            notes.warn(
                "Some rank does not see the checkpoint's state of its rows, so the fit went on "
                f"from the coefficients of round {state.round:,} and counted its rounds anew."
            )
            return replace(state, round=0)
        notes.say(f"Resumed from the checkpoint of round {state.round:,}.")
        return state

    def clear(self) -> None:
        with self.world.together(), suppress(OSError):
            if self.world.is_root:
                (self.folder / CHECKPOINT).unlink()
        self._remove_shards()

    def _read(self, notes: Notes) -> dict[str, Any]:
        """The checkpoint, if there is one. A finished run must be this one too."""
        from fedadmm.store.run_folder import RECORD, open_run  # on the root alone

        if (self.folder / CHECKPOINT).exists():
            then = (saved := read_archive(self.folder / CHECKPOINT))["fingerprint"]
        elif (self.folder / RECORD).exists():
            saved, then = {}, open_run(self.folder).record.get("fingerprint")
        else:
            return {}
        if change := first_change(then, self.fingerprint, notes) if then else "it had no --data":
            raise InputError(
                f"The run in {self.folder} cannot be resumed: {change}. Restore what it was "
                "started with, choose another --out, or replace --resume by --overwrite."
            )
        return saved

    def _add_rows(self, state: State, owner: Ints, tag: str) -> bool:
        """Read own rows' state from the shards of their former owners; whether all ranks could."""
        devices = self.data.devices[self.data.rows.sizes > 0]
        paths = [self._shard(tag, rank) for rank in np.unique(owner[devices])]
        if self.world.max(not all(path.exists() for path in paths)):
            return False
        with self.world.together():
            shards = list(map(read_archive, paths))
        if shards:
            joined = {key: np.concatenate([shard[key] for shard in shards]) for key in shards[0]}
            device = np.repeat(joined["devices"], joined["sizes"])
            order = np.argsort(device, kind="stable")
            state.per_row = _under("per_row", joined, order[np.isin(device[order], devices)])
        for shapes in self.world.allgather({k: v.shape[1:] for k, v in state.per_row.items()}):
            for name, shape in shapes.items():  # a rank without rows has read none
                state.per_row.setdefault(name, np.zeros((0, *shape)))
        return True

    def _shard(self, tag: str, rank: int) -> Path:
        return self.folder / f"checkpoint-rows-{tag}-{rank}.npz"

    def _remove_shards(self, but: str | None = None) -> None:
        for path in self.folder.glob("checkpoint-rows-*.npz"):
            if path.name.split("-")[2] != but:
                with suppress(OSError):  # another rank on the same disk was quicker
                    path.unlink()


def _numbers(block: Block) -> dict[str, Ints]:
    """For each part of a state, where a rank's entries stand among those of the whole graph."""
    return {"per_device": block.devices, "per_edge": block.edges, "per_end": end_numbers(block)}


def _named(part: str, arrays: dict[str, Floats]) -> dict[str, Any]:
    return {f"{part}.{name}": values for name, values in arrays.items()}


def _under(part: str, arrays: dict[str, Any], at: Any) -> dict[str, Floats]:
    return {key.partition(".")[2]: arrays[key][at] for key in arrays if key.startswith(f"{part}.")}


def write_archive(path: Path, **arrays: Any) -> None:
    with suppress(OSError):  # `atomic` explains it
        path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as file:
        np.savez(file, **arrays)


def read_archive(path: Path) -> dict[str, Any]:
    """Its arrays, whose checksums are verified, and a checkpoint's header."""
    from zipfile import BadZipFile

    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            saved = dict(archive)
        saved |= json.loads(saved["header"].item()) if path.name == CHECKPOINT else {}
        version = saved["format"] if path.name == CHECKPOINT else FORMAT
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError, BadZipFile):
        raise InputError(
            f"{path} is damaged, or is not from fedadmm. Start afresh: replace --resume by "
            "--overwrite."
        ) from None
    check_format(path, version, FORMAT)
    return saved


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
        fitting = int(self.checks * _POLL_SECONDS / (elapsed + 1e-9))
        self.checks_per_poll = min(2 * self.checks, fitting)
        self.checks, self.polled = 0, now
        return bool(signalled), bool(late)
