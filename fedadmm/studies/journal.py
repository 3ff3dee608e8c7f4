"""A study's journal: a line that says what the study is, and then one for each finished job."""

import json
from contextlib import suppress
from pathlib import Path

from fedadmm.errors import InputError, RunError, some
from fedadmm.options.declare import flag
from fedadmm.options.studies import FolderOptions
from fedadmm.store.earlier_studies import FORMAT, upgraded
from fedadmm.store.run_folder import RECORD, REPORT
from fedadmm.store.write import atomic
from fedadmm.studies.results import Row

Job = tuple[int, int]
"""The numbers of a cell and a replicate."""
_WRITTEN_LAST = (REPORT, "results.csv", "summary.csv", "rates.csv")
_WORDS = {"study": "study", "input": "input files", "design": "problem, arms or input files"}


class Journal:
    """Opening one changes nothing. It has the `head` and the jobs of the study that resumes."""

    def __init__(self, run: FolderOptions) -> None:
        self.path = Path(str(run.out), "journal.jsonl")
        self.head: Row = {}
        self.done: dict[Job, list[Row]] = {}
        if self.path.with_name(RECORD).exists():
            raise InputError(f"{run.out} holds a fit. Give the study another --out.")
        if run.overwrite:
            return
        if not self.path.exists():
            for name in _WRITTEN_LAST:
                if self.path.with_name(name).exists():
                    raise InputError(
                        f"{run.out} has a {name}. Choose another --out, or --overwrite."
                    )
        elif run.resume:
            self._recall()
        else:
            raise InputError(
                f"{run.out} holds an earlier study. Add --resume to continue it, or --overwrite."
            )

    def begin(self, identity: Row) -> None:
        """Refuses to mix results of different settings."""
        if changed := [
            name for name in identity if self.head and self.head.get(name) != identity[name]
        ]:
            changed = ["study"] if "study" in changed else changed
            raise InputError(
                f"The study in {self.path.parent} differs in its "
                f"{some(_WORDS.get(name, flag(name)) for name in changed)}. Repeat its command, "
                "or choose another --out."
            )
        for name in _WRITTEN_LAST:  # a folder that has them is finished
            with suppress(OSError):
                self.path.with_name(name).unlink()
        with atomic(self.path) as file:  # without any line that an interruption tore
            file.write(_line({"format": FORMAT} | identity) + _lines(self.done))

    def add(self, jobs: dict[Job, list[Row]]) -> None:
        self.done |= jobs
        try:
            with open(self.path, "ab") as file:
                file.write(_lines(jobs))
        except OSError as error:
            raise RunError(
                f"{self.path} cannot be written: {error.strerror}. Make room, then --resume."
            ) from None

    def rows(self, cells: list[Row], jobs: list[Job]) -> list[Row]:
        return [
            {"replicate": replicate, **cells[cell], **row}
            for cell, replicate in jobs
            for row in self.done[cell, replicate]
        ]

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


def _lines(jobs: dict[Job, list[Row]]) -> bytes:
    return b"".join(
        _line({"cell": cell, "replicate": replicate, "rows": rows})
        for (cell, replicate), rows in jobs.items()
    )


def _line(entry: Row) -> bytes:
    return json.dumps(entry, default=lambda scalar: scalar.item()).encode() + b"\n"
