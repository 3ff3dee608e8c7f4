"""Write files so that a reader sees the old content or the new, and never a part."""

import errno
import fcntl
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fedadmm.arrays import Columns
from fedadmm.errors import InputError, RunError
from fedadmm.model.graph import Graph
from fedadmm.read.names import escaped

_BAD_PLACE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP)
_FORBIDDEN = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBADF, errno.EEXIST)
_NEEDS_QUOTES = re.compile(r"""[",;|\t\n\r]|^[\s`'(\[]|\s$|(^|\s)[#%]""")
_PLAIN = re.compile(r"[0-9A-Za-z_.]*")
_BATCH_CELLS = 1 << 20


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block has ended and it is on disk."""
    try:
        stream = standard_stream(path)
        if stream or (os.path.exists(path) and not os.path.isfile(path)):  # a pipe or a terminal
            with open(os.dup(stream) if stream else path, "wb") as file:
                yield file
            return
        final = Path(os.path.realpath(path))
        draft = final.with_name(f".{final.name[:50]}.{os.urandom(4).hex()}.tmp")
        try:
            with open(draft, "xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, final)
        finally:
            with suppress(OSError):
                draft.unlink()
        _sync_folder(final.parent)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _unwritable(os.fspath(path), error) from None


def _unwritable(place: str, error: OSError) -> Exception:
    """A full or failing disk is a RunError, and a place that cannot be written an InputError."""
    failure = f"{place} cannot be written: {error.strerror or error}."
    if error.errno in _BAD_PLACE + _FORBIDDEN:
        return InputError(f"{failure} Name a place that you may write to.")
    return RunError(f"{failure} Free some space, or write to another disk.")


def standard_stream(path: str | os.PathLike[str]) -> int | None:
    """The descriptor that `path` names, as /dev/stdout does. Opened anew, a log would be lost."""
    name = os.path.abspath(path)
    if numbered := re.fullmatch(r"/(dev|proc/self)/fd/([1-9][0-9]{0,5})", name):
        return int(numbered[2])
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(name)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # some file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    with atomic(path) as file:
        text = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
        file.write(text.encode(errors="backslashreplace"))  # a path need not be Unicode


def write_table(path: str | os.PathLike[str], columns: Columns) -> None:
    """Write CSV. Floats read back exactly, NaN and None are empty, and flags are 0 or 1.

    Text that a spreadsheet would evaluate gets an apostrophe in front, which `read_table` removes.
    """
    step = max(_BATCH_CELLS // len(columns), 1)
    with atomic(path) as file:
        file.write(",".join(map(_field, columns)).encode() + b"\n")
        for start in range(0, max(map(len, columns.values())), step):
            file.write(_lines([values[start : start + step] for values in columns.values()]))


def write_graph(path: str | os.PathLike[str], graph: Graph) -> None:
    """Write an edge list, with weights unless all are 1. A node without edges stands alone.

    It is CSV with a header if the path ends in .csv or a name needs quotes, and otherwise the
    plain form that networkx reads.
    """
    from fedadmm.read.graphs.edge_list import named_ends

    names = [_field(name) for name in graph.names]
    weighted = bool((graph.weights != 1).any())
    first = graph.named(graph.edges[:1].ravel())
    ambiguous = re.search(r'[\s"#{}<]', "".join(names)) or named_ends(first)
    plain = not (ambiguous or os.fspath(path).lower().endswith(".csv"))
    separator = " " if plain else ","
    header = separator.join(["source", "target", "weight"][: 2 + weighted])
    fields = np.array(names, dtype=object)
    with atomic(path) as file:
        file.write(f"{'# ' if plain else ''}{header}\n".encode())
        for start in range(0, len(graph.edges), _BATCH_CELLS):
            batch = slice(start, start + _BATCH_CELLS)
            columns = [*fields[graph.edges[batch].T].tolist()]
            columns += [map(repr, graph.weights[batch].tolist())] * weighted
            file.write(("\n".join(map(separator.join, zip(*columns, strict=True))) + "\n").encode())
        padding = "" if plain else "," * (1 + weighted)
        file.write("".join(f"{name}{padding}\n" for name in fields[graph.degrees == 0]).encode())


def _field(value: Any) -> str:
    if not isinstance(value, str):
        if value is None or value != value:
            return ""
        if isinstance(value, int | float | np.number | np.bool_):
            return str(int(value) if isinstance(value, bool | np.bool_) else value)
    text = escaped(str(value))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _lines(columns: list[Any]) -> memoryview:
    import pyarrow as pa
    import pyarrow.compute as pc

    from fedadmm.read.tables import arrow

    def fields(values: Any) -> arrow.Array:
        if isinstance(values, np.ndarray) and values.dtype.kind in "fiub":
            kind = values.dtype.kind
            numbers = values.astype({"f": np.float64, "b": np.uint8}.get(kind, values.dtype))
            text = pc.cast(arrow.from_numpy(numbers), pa.large_string())
            missing = np.isnan(numbers)
            return pc.if_else(arrow.from_numpy(missing), nothing, text) if missing.any() else text
        cells = values.tolist() if isinstance(values, np.ndarray) else values
        if set(map(type, cells)) == {str} and _PLAIN.fullmatch("".join(cells)):
            return arrow.from_strings(cells)
        known = {cell: _field(cell) for cell in set(cells) if isinstance(cell, str)}
        return arrow.from_strings([known.get(cell) or _field(cell) for cell in cells])

    nothing, comma, newline = arrow.from_strings(["", ",", "\n"])
    rows = pc.binary_join_element_wise(*map(fields, columns), comma)
    rows = pc.binary_join_element_wise(rows, newline, nothing)
    return memoryview(rows.buffers()[2])[: pc.sum(pc.binary_length(rows)).as_py()]


_LOCK_SECONDS = 3.0  # time for the ranks of a job that was just killed to go
_DRAFTS = ".*." + "[0-9a-f]" * 8 + ".tmp"  # what `write.atomic` leaves if it is killed


@contextmanager
def held(out: str) -> Iterator[None]:
    """The folder `out`, proved writable and locked. If it is new and stays empty, it goes again."""
    import tempfile  # on the root alone

    folder = Path(out)
    with ExitStack() as stack:
        try:
            for level in reversed((folder, *folder.parents)):
                if not level.exists():
                    level.mkdir(exist_ok=True)
                    stack.callback(_remove_if_empty, level)
            with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
                probe.write(bytes(512))
            descriptor = os.open(folder, os.O_RDONLY)
        except OSError as error:
            raise _unwritable(f"--out {out}", error) from None
        stack.callback(os.close, descriptor)
        _lock(descriptor, out)
        for draft in folder.glob(_DRAFTS):
            with suppress(OSError):
                draft.unlink()
        yield


def check_space(out: str, needed: int) -> None:
    disk = os.statvfs(out)
    # Some network file systems report a size of 0.
    if disk.f_blocks and (free := disk.f_bavail * disk.f_frsize) < needed:
        raise RunError(
            f"The results need about {needed / 1e6:,.2f} MB or more, and the disk of --out {out} "
            f"has {free / 1e6:,.2f} MB free. Free some space, or write to another disk."
        )


def is_same(first: str | Path, second: str | Path) -> bool:
    try:
        return os.path.samefile(first, second)
    except (OSError, ValueError):
        return False


def _lock(descriptor: int, out: str) -> None:
    """The lock ends with the process, however that ends. Some file systems have no locks."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)
        except OSError:
            return None
    raise InputError(f"Another run is writing to {out}. Wait for it, or choose another --out.")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
