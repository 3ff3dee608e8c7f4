"""The run folder: a CSV file per table, and run.json, which is written last."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedadmm.arrays import Columns
from fedadmm.errors import InputError, RunError
from fedadmm.io.checkpoints.archive import CHECKPOINT
from fedadmm.io.tables.table import Table, read_table
from fedadmm.io.write import atomic, held, is_same, write_table

FORMAT = 1
RECORD = "run.json"
REPORT = "report.html"
_TABLES = ("coefficients", "devices", "edges", "trace")


@dataclass(frozen=True)
class RunFolder:
    """An open run. It serves wherever a path does, even before its run.json is written."""

    path: Path
    record: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)

    def __contains__(self, table: str) -> bool:
        return table in self.record["tables"]

    def table(self, name: str) -> Table:
        return read_table(self.path / f"{name}.csv")


Draw = Callable[[RunFolder], list[str]]
"""Adds pictures to a folder, and returns a warning for each that it could not draw."""


def claim(out: str, overwrite: bool, resume: bool = False, inputs: Sequence[str] = ()) -> list[str]:
    """Make sure, before any work is done, that a run may and can be written to `out`.

    `inputs` are the paths that the run reads. No folder is left behind. Returns the files that
    no table may replace: the inputs, and any other table of the user's that lies there.
    """
    folder = Path(out)
    ours = [RECORD, REPORT, *(f"{name}.csv" for name in _TABLES), *_earlier_tables(out)]
    for path in inputs:
        if any(is_same(path, target) for target in (folder, *(folder / name for name in ours))):
            raise InputError(f"The results would overwrite or join {path}. Choose another --out.")
    if overwrite and resume:
        raise InputError("--resume continues a run and --overwrite discards it. Give only one.")
    present = [name for name in (*ours, CHECKPOINT) if os.path.lexists(folder / name)]
    if present and not (overwrite or resume):
        if CHECKPOINT in present:
            found = "a run that can go on. Add --resume, choose"
        elif RECORD in present:
            found = "an earlier run. Choose"
        else:
            found = f"{present[0]}, which a run would replace. Choose"
        raise InputError(f"{out} holds {found} another --out, or add --overwrite.")
    with held(out):
        for name in present:
            if (folder / name).is_dir():
                raise InputError(f"{folder / name} is a folder. Choose another --out.")
    unfinished = present and RECORD not in present  # then nothing says which tables were ours
    others = (path for path in folder.glob("*.csv") if path.name not in ours and not unfinished)
    return [*inputs, *map(str, others)]


def write_run(
    out: str, tables: dict[str, Columns], record: dict[str, Any], draw: Draw | None = None
) -> list[str]:
    """A folder with a run.json is whole, so an earlier one is withdrawn before anything else.

    `draw` is called once the tables are there. Its warnings are recorded and returned.
    """
    folder, stale = Path(out), _earlier_tables(out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in (RECORD, REPORT, *stale):
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise RunError(f"{error.filename} cannot be written: {error.strerror}.") from None
    for name, columns in tables.items():
        write_table(folder / f"{name}.csv", columns)
    record, warnings = {"format": FORMAT, **record, "tables": list(tables)}, []
    try:
        warnings = draw(RunFolder(folder, record)) if draw else []
    finally:  # Ctrl-C during the drawing keeps the fit
        record["warnings"] = [*record.get("warnings", ()), *warnings]
        with atomic(folder / RECORD) as file:
            file.write(json.dumps(record, indent=2, ensure_ascii=False).encode() + b"\n")
    return warnings


def open_run(path: str | os.PathLike[str]) -> RunFolder:
    if isinstance(path, RunFolder):
        return path
    file = Path(path) / RECORD
    try:
        record = json.loads(file.read_bytes())
        version, _ = record["format"], record["tables"]
    except OSError as error:
        raise InputError(
            f"{file} cannot be read: {error.strerror}. Name the --out folder of a finished fit."
        ) from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged, or is not from fedadmm. Fit again.") from None
    if version != FORMAT:
        raise InputError(
            f"{file} has format {version}; this version reads {FORMAT}. Upgrade fedadmm."
        )
    return RunFolder(Path(path), record)


def _earlier_tables(out: str) -> list[str]:
    try:
        return [f"{os.path.basename(name)}.csv" for name in open_run(out).record["tables"]]
    except InputError:
        return []
