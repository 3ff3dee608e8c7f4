"""Spread a study's replicates over the ranks. The root alone reads, and writes the folder."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedadmm.errors import InputError, Notes, counted
from fedadmm.network.world import World
from fedadmm.options.studies import FolderOptions
from fedadmm.report import markup
from fedadmm.report.markup import Html, tag
from fedadmm.report.style import rendered, styled
from fedadmm.store.run_folder import REPORT
from fedadmm.store.write import atomic, write_table
from fedadmm.studies.base import Study
from fedadmm.studies.figures import Picture, Tabulation
from fedadmm.studies.journal import Journal
from fedadmm.studies.results import Results


def seed_of(run: FolderOptions, replicate: int) -> int:
    return int(np.random.SeedSequence([run.seed, replicate]).generate_state(1)[0])


class Runner:
    """One run of a study."""

    def __init__(self, world: World, study: Study, run: FolderOptions) -> None:
        self.world, self.study, self.run = world, study, run
        self.jobs = [(c, r) for c in range(len(study.cells)) for r in range(run.replicates)]

    def work(self, show: Callable[[float, str], None]) -> None:
        """Collective. The ranks take neighbouring jobs, which are about equally long."""
        world, study, total = self.world, self.study, len(self.jobs)
        self.pending = world.from_root(self._begin)
        width = 1 if study.spans_ranks else world.size
        for first in range(0, len(self.pending), width):
            wave = self.pending[first : first + width]
            if study.spans_ranks:
                finished = {job: self._measure(*job) for job in wave}
            else:
                with world.together():
                    own = {job: self._measure(*job) for job in wave[world.rank :][:1]}
                finished = {job: rows for part in world.gather(own) for job, rows in part.items()}
            with world.together():
                if world.is_root:
                    self.journal.add(finished)
                    done = total - len(self.pending) + first + len(wave)
                    show(done / total, f"{study.name}: {done:,} of {total:,} jobs")

    def write(self, notes: Notes) -> list[Tabulation]:
        """Returns the page's tables. The CSV files come first: a failure to draw loses nothing."""
        study, run, folder = self.study, self.run, self.journal.path.parent
        results = Results(self.journal.rows(study.cells, self.jobs), study.keys)
        for name, table in study.tables(results).items():
            write_table(folder / name, table)
        with styled():
            parts = list(study.page(results))
            body = [tag("section", _placed(p, folder)) for p in parts if not isinstance(p, str)]
        command = f"fedadmm study · {counted(run.replicates, 'replicate')}"
        head = markup.header(command, study.title, [p for p in parts if isinstance(p, str)], notes)
        files = (
            "results.csv has every measurement, and summary.csv their means and standard errors."
        )
        values = {"replicates": run.replicates, "seed": run.seed} | study.settings
        foot = tag("p", files, kind="aside"), markup.listing("Settings in force", values)
        with atomic(folder / REPORT) as file:
            file.write(
                markup.document(f"{study.name} · fedadmm", head, *body, tag("section", *foot))
            )
        return [part for part in parts if isinstance(part, Tabulation)]

    def _begin(self) -> list[tuple[int, int]]:
        self.journal = Journal(self.run)
        self.journal.begin({"study": self.study.name, "seed": self.run.seed} | self.study.identity)
        return [job for job in self.jobs if job not in self.journal.done]

    def _measure(self, cell: int, replicate: int) -> list[dict[str, object]]:
        return list(self.study.measure(self.study.cells[cell], seed_of(self.run, replicate)))


def _placed(part: Picture | Tabulation, folder: Path) -> Html:
    if isinstance(part, Tabulation):
        return tag("div", tag("p", part.caption), markup.table(part.head, part.rows))
    for form in ("png", "pdf"):
        with atomic(folder / f"{part.name}.{form}") as file:
            file.write(rendered(part.figure, form))
    return markup.figure(rendered(part.figure, "svg"), part.caption)


def tabulate_closed(name: str, run: FolderOptions) -> str | None:
    """If the folder holds a closed study, write the tables that it lacks, and say so."""
    journal = Journal(run)
    if not journal.head.get("closed"):
        return None
    (cells, keys), jobs = journal.head["closed"], sorted(journal.done)
    held = (
        f"{run.out} holds {counted(len(jobs), 'job')} from before, of an earlier release's "
        f"{journal.head['study']} study, whose results cannot be mixed with today's."
    )
    if name != journal.head["study"]:
        raise InputError(f"{held} Choose another --out.")
    for file, table in Results(journal.rows(cells, jobs), keys).tables().items():
        if not journal.path.with_name(file).exists():
            write_table(journal.path.with_name(file), table)
    held += (
        " They are in results.csv and summary.csv, and no job was added. To finish or extend that "
        "study, resume it with the release that began it; for today's, choose another --out."
    )
    if len(cells) * (run.replicates or 0) > len(jobs):
        raise InputError(held)
    return held
