"""The run folder: a CSV file per table, and run.json, which is written last.

A run is written whole in a hidden folder, and only then moved over the one before. Whoever next
opens the folder completes a move that was cut short.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from fedadmm.arrays import Columns
from fedadmm.errors import InputError, RunError
from fedadmm.read.tables.table import Table, read_table
from fedadmm.store import CHECKPOINT, check_format
from fedadmm.store.write import held, is_same, write_json, write_table

FORMAT = 1
RECORD = "run.json"
REPORT = "report.html"
FIGURES = "report-figures.pdf"
REQUEST = "request.json"
_STAGED = ".staged-run"
_TABLES = ("coefficients", "devices", "edges", "trace")
_ROWS = {"coefficients": "devices", "devices": "devices", "edges": "edges"}  # their counts' keys
_NAMES = ("device", "source", "target", "term", "neighbor")
_WHOLE = ("rows", "degree", "cluster", "clusters", "kept", "fused", "round", "neighbors", "ring")
_PREDICTING = ("model", "scaling", "schema")
_KINDS = {
    dict: ("settings", "scaling", "schema", "fingerprint", "digests"),
    list: ("tables", "warnings", "notes"),
    str: ("status", "method", "model"),
    int: ("devices", "edges", "rows"),
}
_REMEDY = "Restore it from a copy, or fit again."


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

    def fitted(self, names: Iterable[str]) -> dict[str, Columns]:
        """Those of these tables that the fit has, with the types that it gave their columns."""
        if "coefficients" not in self:
            raise InputError(f"{self.path} holds no coefficients. Name the --out folder of a fit.")
        return {name: self._typed(name) for name in names if name in self}

    def _typed(self, name: str) -> Columns:
        table, columns = self.table(name), Columns()
        roles = table.columns[: 2 if name == "path_coefficients" else 1]
        for column in table.columns:
            if name.endswith("coefficients") and column not in roles:  # a user named it
                columns[column] = table.numbers(column, finite=name == "coefficients")
                continue
            parsed = table.cells(column).numbers()
            if column in _NAMES or parsed.bad.any():
                columns[column] = np.array(table.text(column), dtype=object)
            elif column in _WHOLE and (parsed.values % 1 == 0).all():
                columns[column] = parsed.values.astype(np.int64)
            else:
                columns[column] = parsed.values
        return columns


Draw = Callable[[RunFolder], list[str]]
"""Adds pictures to a folder, and returns a warning for each that it could not draw."""


def claim(
    out: str,
    overwrite: bool,
    resume: bool = False,
    inputs: Sequence[str] = (),
    more: Sequence[str] = (),
) -> None:
    """Make sure, before any work is done, that a run may and can be written to `out`.

    `inputs` are the paths that the run reads, and `more` the other files that it may write. No
    folder is left behind.
    """
    folder = Path(out)
    _move_in(folder)
    earlier = _files_of(folder)
    ours = [RECORD, REPORT, FIGURES, *(f"{name}.csv" for name in _TABLES), *more, *earlier]
    for path in inputs:
        if any(is_same(path, target) for target in (folder, *(folder / name for name in ours))):
            raise InputError(f"The results would overwrite or join {path}. Choose another --out.")
    if overwrite and resume:
        raise InputError("--resume continues a run and --overwrite discards it. Give only one.")
    present = [name for name in (*ours, CHECKPOINT) if os.path.lexists(folder / name)]
    if resume and RECORD in present:
        open_run(folder)  # a table that the user has changed is no longer the run's
    foreign = [name for name in present if name not in (*earlier, CHECKPOINT)]
    if (foreign if resume else present) and not overwrite:
        if CHECKPOINT in present and not resume:
            found = "a run that can go on. Add --resume, choose"
        elif RECORD in present and not resume:
            found = "an earlier run. Choose"
        else:
            found = f"{foreign[0]}, which a run would replace. Choose"
        raise InputError(f"{out} holds {found} another --out, or add --overwrite.")
    with held(out):
        for name in present:
            if (folder / name).is_dir():
                raise InputError(f"{folder / name} is a folder. Choose another --out.")


def is_users(out: str, table: str) -> bool:
    """Whether a file that is no run's stands where this table would go. It is never replaced."""
    file = Path(out, f"{table}.csv")
    return table not in _TABLES and file.exists() and file.name not in _files_of(Path(out))


def write_run(
    out: str, tables: dict[str, Columns], record: dict[str, Any], draw: Draw | None = None
) -> list[str]:
    """If this fails, an earlier run is as it was. A `record`'s "request" gets a file of its own.

    `draw` is called once the tables are there. All warnings are recorded and returned.
    """
    folder = Path(out)
    staged = folder / _STAGED / (folder.resolve().name or "run")  # the report shows this name
    spared = [name for name in tables if is_users(out, name)]
    warnings = [f"{name}.csv was not written: you have a {name}.csv in {out}." for name in spared]
    tables = {name: tables[name] for name in tables if name not in spared}
    record = {"format": FORMAT, **record, "tables": list(tables)}
    try:
        shutil.rmtree(staged.parent, ignore_errors=True)
        staged.mkdir(parents=True)
        for name, columns in tables.items():
            write_table(staged / f"{name}.csv", columns)
        if request := record.pop("request", None):
            write_json(staged / REQUEST, request)
        record["digests"] = {n: _digest((staged / f"{n}.csv").read_bytes()) for n in tables}
        record["digests"][RECORD] = _record_digest(record)
        try:
            said = draw(RunFolder(staged, record)) if draw else []
            warnings += [text.replace(str(staged), out) for text in said]
        finally:  # Ctrl-C during the drawing keeps the fit
            record["warnings"] = [*record.get("warnings", ()), *warnings]
            write_json(staged / RECORD, record)
    except (OSError, RunError) as error:
        raise RunError(str(error).replace(str(staged), out)) from None
    finally:
        _move_in(folder)  # if that fails, the staged run is kept
        shutil.rmtree(staged.parent, ignore_errors=True)
    return warnings


def _move_in(folder: Path) -> None:
    """Put a staged run in its place, if it is whole. This can be repeated from any point."""
    for staged in (record.parent for record in folder.glob(f"{_STAGED}/*/{RECORD}")):
        try:
            with suppress(FileNotFoundError):  # another process is doing the same
                names, own = os.listdir(staged), _files_of(staged)
                if set(own) - {REPORT, FIGURES} <= set(names):  # nothing has moved yet
                    for name in set(_files_of(folder)) - set(names):
                        (folder / name).unlink(missing_ok=True)
                for name in sorted(names, key=lambda name: (name == RECORD, name == REPORT)):
                    os.replace(staged / name, folder / name)
        except OSError as error:
            raise RunError(
                f"The run in {staged} is whole, but cannot be moved to {folder}: {error.strerror}."
            ) from None


def open_run(path: str | os.PathLike[str]) -> RunFolder:
    """Refuses a folder in which anything is damaged. A missing table fails only when it is read."""
    if isinstance(path, RunFolder):
        return path
    folder = Path(path)
    _move_in(folder)
    record = _read_record(folder / RECORD)
    digests = record.get("digests")
    if digests is not None and digests[RECORD] != _record_digest(record):
        raise InputError(f"{folder / RECORD} is damaged, or was changed after the fit. {_REMEDY}")
    for name in record["tables"]:
        file = folder / f"{name}.csv"
        try:
            data = file.read_bytes()
        except OSError:
            continue
        rows = 0 if digests or name not in _ROWS else record.get(_ROWS[name], 0)
        if not data.endswith(b"\n") or data.count(b"\n") <= rows:  # the releases wrote no digests
            raise InputError(f"{file} is damaged: it is cut short. {_REMEDY}")
        if digests is not None and digests[name] != _digest(data):
            raise InputError(f"{file} is damaged, or was changed after the fit. {_REMEDY}")
    return RunFolder(folder, record)


def _read_record(file: Path) -> dict[str, Any]:
    damaged = f"{file} is damaged, or is not from fedadmm"

    class Entries(dict[str, Any]):
        def __missing__(self, key: str) -> NoReturn:
            raise InputError(f"{damaged}: it lacks {key!r}. {_REMEDY}")

        def __reduce__(self) -> tuple[Any, ...]:
            return dict, (dict(self),)

    try:
        record: dict[str, Any] = json.loads(file.read_bytes(), object_hook=Entries)
        version = record["format"]
    except OSError as error:
        raise InputError(
            f"{file} cannot be read: {error.strerror}. Name the --out folder of a finished fit."
        ) from None
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{damaged}. {_REMEDY}") from None
    check_format(file, version, FORMAT)
    for kind, keys in _KINDS.items():
        for key in keys:
            if not isinstance(record.get(key, kind()), kind):
                raise InputError(f"{damaged}: its {key!r} cannot be read. {_REMEDY}")
    if not all(isinstance(name, str) and name.isprintable() for name in record["tables"]):
        raise InputError(f"{damaged}: its 'tables' cannot be read. {_REMEDY}")
    return record


def _digest(data: bytes) -> str:
    """Blind to the line ends and the byte order mark that a copy through Windows may add."""
    return hashlib.sha256(data.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"")).hexdigest()


def _record_digest(record: dict[str, Any]) -> str:
    """Of the entries on which predictions depend, as they read back."""
    entries = json.loads(json.dumps([record.get(key) for key in _PREDICTING]), parse_int=float)
    return _digest(json.dumps(entries, sort_keys=True).encode())


def _files_of(folder: Path) -> list[str]:
    """Those that belong to the run in `folder`, if there is one."""
    try:
        record = _read_record(folder / RECORD)
    except InputError:
        return []
    tables = [f"{os.path.basename(name)}.csv" for name in record["tables"]]
    provisional = record.get("status") == "exchange_needed"
    return [RECORD, REPORT, FIGURES, *tables, *[REQUEST] * provisional]
