"""Spread a study's replicates over the ranks. The root alone reads, and writes the folder."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fedadmm.errors import InputError, Notes, RunError, counted, some
from fedadmm.network.world import Solo, World
from fedadmm.options.declare import checked, declarations, flag
from fedadmm.options.studies import FileOptions, FolderOptions, StudyOptions
from fedadmm.report import markup
from fedadmm.report.markup import Html, tag
from fedadmm.report.style import rendered, styled
from fedadmm.store.run_folder import RECORD, REPORT
from fedadmm.store.write import atomic, write_table
from fedadmm.studies.base import FORMAT, Study
from fedadmm.studies.design import read_design
from fedadmm.studies.drawing import Picture, Tabulation
from fedadmm.studies.experiment import Experiment
from fedadmm.studies.results import Results, Row

JOURNAL = "journal.jsonl"
TABLES = ("results.csv", "summary.csv", "rates.csv")
Job = tuple[int, int]
"""The numbers of a cell and a replicate."""


class Journal:
    """Opening one claims the folder, and refuses to mix results of different settings.

    `implied` stands for whatever an earlier release did not yet record. The folder's format,
    if an earlier one, is put into `identity`.
    """

    def __init__(self, run: FolderOptions, identity: Row, implied: Row) -> None:
        self.path = Path(str(run.out), JOURNAL)
        self.done: dict[Job, list[Row]] = {}
        try:
            earlier = self.path.read_bytes() if self.path.exists() and not run.overwrite else None
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}.") from None
        if self.path.with_name(RECORD).exists():
            raise InputError(f"{run.out} holds a fit. Give the study another --out.")
        for name in (REPORT, *TABLES):
            if earlier is None and not run.overwrite and self.path.with_name(name).exists():
                raise InputError(f"{run.out} has a {name}. Choose another --out, or --overwrite.")
        if earlier is not None and not run.resume:
            raise InputError(
                f"{run.out} holds an earlier study. Add --resume to continue it, or --overwrite."
            )
        if earlier is not None:
            self._recall(earlier.splitlines(), identity, implied)
        for name in (REPORT, *TABLES):  # a folder that has them is finished
            with suppress(OSError):
                self.path.with_name(name).unlink()
        with atomic(self.path) as file:  # without any line that an interruption tore
            file.write(_line(identity) + _lines(self.done))

    def add(self, jobs: dict[Job, list[Row]]) -> None:
        self.done |= jobs
        try:
            with open(self.path, "ab") as file:
                file.write(_lines(jobs))
        except OSError as error:
            raise RunError(
                f"{self.path} cannot be written: {error.strerror}. Make room, then --resume."
            ) from None

    def _recall(self, lines: list[bytes], identity: Row, implied: Row) -> None:
        try:
            before = implied | dict(json.loads(lines[0]))
        except (ValueError, TypeError, IndexError):
            raise InputError(f"{self.path} is damaged. Start again with --overwrite.") from None
        if before["format"] in range(1, FORMAT):
            identity["format"] = before["format"]
        changed = [name for name, value in identity.items() if before.get(name) != value]
        if changed:
            words = {
                "study": "study",
                "input": "input files",
                "design": "problem, arms or input files",
                "format": "file format",
            }
            changed = ["study"] if "study" in changed else changed
            raise InputError(
                f"The study in {self.path.parent} differs in its "
                f"{some(words.get(name, flag(name)) for name in changed)}. Repeat its command, "
                "or choose another --out."
            )
        for line in lines[1:]:
            try:
                entry = json.loads(line)
                self.done[entry["cell"], entry["replicate"]] = entry["rows"]
            except (ValueError, TypeError, KeyError):
                continue  # that job is run again


def _lines(jobs: dict[Job, list[Row]]) -> bytes:
    return b"".join(
        _line({"cell": cell, "replicate": replicate, "rows": rows})
        for (cell, replicate), rows in jobs.items()
    )


def _line(entry: dict[str, Any]) -> bytes:
    return json.dumps(entry, default=lambda scalar: scalar.item()).encode() + b"\n"


class Runner:
    """One run of a study. Every method is collective."""

    def __init__(self, world: World, study: Study[Any], run: FolderOptions) -> None:
        self.world, self.study, self.run, self.name = world, study, run, study.name
        self.cells = study.cells()
        self.jobs = [(c, r) for c in range(len(self.cells)) for r in range(run.replicates)]

    @classmethod
    def of_kind(
        cls, world: World, kind: type[Study[Any]], given: dict[str, Any], notes: Notes
    ) -> "Runner":
        """For a built-in study. `given` are the flags that are set."""
        kind.refuse_idle_flags(given.keys() & declarations(kind.group).keys())
        given = kind.sizes[checked(StudyOptions, given).size] | given
        run = _run_options(given)
        options: Any = checked(kind.group, given)
        return cls(world, world.from_root(lambda: kind(options, run.seed, notes)), run)

    @classmethod
    def of_file(cls, world: World, path: str, given: dict[str, Any], notes: Notes) -> "Runner":
        """For a study file, whose replicates and seed yield to the flags."""
        design = world.from_root(lambda: read_design(path, notes))
        top = checked(FileOptions, design.top)
        run = _run_options({"replicates": top.replicates, "seed": top.seed} | given)
        seed = _seed_of(run, 0)
        if top.layout == "devices":
            return cls(world, Experiment(design, seed, notes, world), run)
        return cls(world, world.from_root(lambda: Experiment(design, seed, notes, Solo())), run)

    def work(self, show: Callable[[float, str], None]) -> None:
        """The ranks take neighbouring jobs, which are of one cell and so about equally long."""
        self.pending, self.study.format = self.world.from_root(self._open)
        world, total = self.world, len(self.jobs)
        width = 1 if self.study.spans_ranks else world.size
        for first in range(0, len(self.pending), width):
            wave = self.pending[first : first + width]
            if self.study.spans_ranks:
                finished = {job: self._measure(job) for job in wave}
            else:
                with world.together():
                    own = {job: self._measure(job) for job in wave[world.rank :][:1]}
                finished = {job: rows for part in world.gather(own) for job, rows in part.items()}
            with world.together():
                if world.is_root:
                    self.journal.add(finished)
                    done = total - len(self.pending) + first + len(wave)
                    show(done / total, f"{self.name}: {done:,} of {total:,} jobs")

    def results(self) -> Results:
        """On the root only."""
        rows = [
            {"replicate": replicate, **self.cells[cell], **row}
            for cell, replicate in self.jobs
            for row in self.journal.done[cell, replicate]
        ]
        return Results(rows, self.study.keys)

    def _open(self) -> tuple[list[Job], int]:
        fixed, implied = self.study.identity()
        identity: Row = {"study": self.name, "format": FORMAT, "seed": self.run.seed}
        identity |= fixed | {"input": self.study.fingerprint}
        self.journal = Journal(self.run, identity, implied | {"format": 1})
        return [job for job in self.jobs if job not in self.journal.done], identity["format"]

    def _measure(self, job: Job) -> list[dict[str, Any]]:
        cell, replicate = job
        return list(self.study.measure(self.cells[cell], _seed_of(self.run, replicate)))


def _seed_of(run: FolderOptions, replicate: int) -> int:
    return int(np.random.SeedSequence([run.seed, replicate]).generate_state(1)[0])


def _run_options(given: dict[str, Any]) -> FolderOptions:
    run = checked(FolderOptions, given)
    if not run.out:
        raise InputError("Say where the results go: --out DIR.")
    if run.resume and run.overwrite:
        raise InputError("--resume keeps what --overwrite would discard. Drop one of them.")
    return run


def write_study(runner: Runner, notes: Notes) -> list[Tabulation]:
    """Returns the page's tables. The CSV files come first, so a failure to draw loses nothing."""
    folder, results = Path(str(runner.run.out)), runner.results()
    for name, table in runner.study.tables(results).items():
        write_table(folder / name, table)
    with styled():
        parts = list(runner.study.page(results))
        body = [
            tag("section", _placed(part, folder)) for part in parts if not isinstance(part, str)
        ]
    command = f"fedadmm study · {counted(runner.run.replicates, 'replicate')}"
    texts = [part for part in parts if isinstance(part, str)]
    head = markup.header(command, runner.study.title, texts, notes)
    with atomic(folder / REPORT) as file:
        file.write(markup.document(f"{runner.name} · fedadmm", head, *body, _settings(runner)))
    return [part for part in parts if isinstance(part, Tabulation)]


def _placed(part: Picture | Tabulation, folder: Path) -> Html:
    if isinstance(part, Tabulation):
        return tag("div", tag("p", part.caption), markup.table(part.head, part.rows))
    for form in ("png", "pdf"):
        with atomic(folder / f"{part.name}.{form}") as file:
            file.write(rendered(part.figure, form))
    return markup.figure(rendered(part.figure, "svg"), part.caption)


def _settings(runner: Runner) -> Html:
    run = runner.run
    values = {"replicates": run.replicates, "seed": run.seed} | runner.study.settings()
    files = "results.csv has every measurement, and summary.csv their means and standard errors."
    return tag(
        "section", tag("p", files, kind="aside"), markup.listing("Settings in force", values)
    )
