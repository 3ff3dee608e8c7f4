"""Spread a study's jobs over the ranks. The root alone reads, and keeps a journal of those done."""

import itertools
import json
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fedadmm.errors import InputError, RunError, counted, some
from fedadmm.network.world import World
from fedadmm.options.declare import flag
from fedadmm.options.studies import FolderOptions
from fedadmm.store.earlier_studies import FORMAT, upgraded
from fedadmm.store.run_folder import RECORD, REPORT
from fedadmm.store.write import atomic, write_table
from fedadmm.studies.results import Results, Row

Job = tuple[int, int]
"""The numbers of a cell and a replicate."""
_WRITTEN_LAST = (REPORT, "results.csv", "summary.csv", "rates.csv")
_WORDS = {"input": "input files", "design": "problem, arms or input files"}


class Study(ABC):
    """A grid of cells, each measured once per replicate.

    Unless it `spans_ranks`, one process measures a cell. The study is then made on the root, where
    it reads its input files, and is copied to all ranks.
    """

    name: str
    title: str
    about: list[str]
    """The page's first paragraphs."""
    keys: tuple[str, ...]
    """The columns that tell one replicate's rows apart. All others are measurements."""
    cells: list[Row]
    settings: Row
    identity: Row
    """What may not change when it resumes."""
    spans_ranks = False
    slope: float | None = None
    """The theory's, along the first grid."""
    sgd: tuple[str, ...] = ()
    """The arms for which the theory has a rate."""

    @abstractmethod
    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        """One replicate. Its `seed` is the same in all cells, which sharpens their contrasts."""


def quietly(estimator: Any, *data: Any, **given: Any) -> Any:
    """Fit. Its warnings would be about settings that the study chose, and not its user."""
    with warnings.catch_warnings(action="ignore"):
        return estimator.fit(*data, **given)


def seed_of(run: FolderOptions, replicate: int) -> int:
    return int(np.random.SeedSequence([run.seed, replicate]).generate_state(1)[0])


class Journal:
    """A line that says what the study is, and then one for each finished job.

    Opening one changes nothing. It has the `head` and the jobs `done` of the study that resumes.
    """

    def __init__(self, run: FolderOptions) -> None:
        self.run, self.path = run, Path(str(run.out), "journal.jsonl")
        self.head: Row = {}
        self.done: dict[Job, list[Row]] = {}
        present = [name for name in _WRITTEN_LAST if self.path.with_name(name).exists()]
        if self.path.with_name(RECORD).exists():
            raise InputError(f"{run.out} holds a fit. Give the study another --out.")
        if self.path.exists() and run.resume:
            self._recall()
        elif self.path.exists() and not run.overwrite:
            raise InputError(f"{run.out} has a study. Add --resume to continue it, or --overwrite.")
        elif present and not run.overwrite:
            raise InputError(f"{run.out} has a {present[0]}. Choose another --out, or --overwrite.")
        self.recalled = list(self.done)

    def begin(self, identity: Row) -> None:
        """Refuses to mix results of different settings."""
        changed = [key for key in identity if self.head.get(key) != identity[key]]
        if self.head and changed:
            words = ["study"] if "study" in changed else [_WORDS.get(k, flag(k)) for k in changed]
            raise InputError(
                f"The study in {self.run.out} differs in its {some(words)}. Repeat its command, "
                "or choose another --out."
            )
        for name in _WRITTEN_LAST:  # a folder that has them is finished
            with suppress(OSError):
                self.path.with_name(name).unlink()
        with atomic(self.path) as file:  # without any line that an interruption tore
            file.write(_lines(self.done, {"format": FORMAT} | identity))

    def add(self, jobs: dict[Job, list[Row]]) -> None:
        self.done |= jobs
        try:
            with open(self.path, "ab") as file:
                file.write(_lines(jobs))
        except OSError as error:
            raise RunError(
                f"{self.path} cannot be written: {error.strerror}. Make room, then --resume."
            ) from None

    def tabulate(self, cells: list[Row], keys: tuple[str, ...], replicates: float) -> Results:
        """Write those of the tables that are missing."""
        jobs = sorted((cell, replicate) for cell, replicate in self.done if replicate < replicates)
        rows = [{"replicate": r, **cells[c], **row} for c, r in jobs for row in self.done[c, r]]
        for name, table in (results := Results(rows, keys)).tables().items():
            if not self.path.with_name(name).is_file():
                write_table(self.path.with_name(name), table)
        return results

    def tabulate_closed(self, name: str) -> str:
        """For an earlier release's study that takes no more jobs. Returns what to tell the user."""
        (cells, keys), jobs, held = self.head["closed"], len(self.done), self.head["study"]
        said = (
            f"{self.run.out} holds {counted(jobs, 'job')} from before, of an earlier "
            f"release's {held} study, whose results cannot be mixed with today's. They are in "
            "results.csv and summary.csv, and no job was added. To finish or extend that study, "
            "resume it with the release that began it; for today's, choose another --out."
        )
        self.tabulate(cells, keys, np.inf)
        if name != held or len(cells) * (self.run.replicates or 0) > jobs:
            raise InputError(said)
        return said

    def _recall(self) -> None:
        try:
            head, *lines = self.path.read_bytes().splitlines()
            self.head = upgraded(dict(json.loads(head)))
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}.") from None
        except (ValueError, TypeError, KeyError):
            raise InputError(f"{self.path} is damaged. Start again with --overwrite.") from None
        if self.head["format"] != FORMAT:
            raise InputError(f"A later release wrote {self.path}. Upgrade fedadmm to resume it.")
        for line in lines:
            with suppress(ValueError, TypeError, KeyError):  # that job is run again
                entry = json.loads(line)
                self.done[entry["cell"], entry["replicate"]] = entry["rows"]


def _lines(jobs: dict[Job, list[Row]], *head: Row) -> bytes:
    entries = [*head, *({"cell": c, "replicate": r, "rows": jobs[c, r]} for c, r in jobs)]
    return b"".join(json.dumps(one, default=lambda x: x.item()).encode() + b"\n" for one in entries)


def work(
    world: World, study: Study, journal: Journal, run: FolderOptions, show: Callable[..., None]
) -> None:
    """Fill the root's journal. Collective: ranks take neighbouring jobs, of about one length."""
    jobs = list(itertools.product(range(len(study.cells)), range(run.replicates)))
    world.from_root(lambda: journal.begin({"study": study.name, "seed": run.seed} | study.identity))
    pending = [job for job in jobs if job not in journal.done]
    width = 1 if study.spans_ranks else world.size

    def measured(wave: list[Job]) -> dict[Job, list[Row]]:
        return {(c, r): list(study.measure(study.cells[c], seed_of(run, r))) for c, r in wave}

    for first in range(0, len(pending), width):
        wave = pending[first : first + width]
        if study.spans_ranks:
            finished = measured(wave)
        else:
            with world.together():
                own = measured(wave[world.rank :][:1])
            finished = {job: rows for part in world.gather(own) for job, rows in part.items()}
        with world.together():
            if world.is_root:
                journal.add(finished)
                done = len(jobs) - len(pending) + first + len(wave)
                show(done / len(jobs), f"{study.name}: {done:,} of {len(jobs):,} jobs")
