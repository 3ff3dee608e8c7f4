"""Checkpoint files: NumPy archives with a JSON header, and no pickles.

``checkpoint.npz`` holds the state per device, per edge and per end of an edge, in the graph's
order. State per row stays with its rank, in a shard that is written first and that the header
names. Replacing ``checkpoint.npz`` therefore moves from one whole checkpoint to the next.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedadmm.admm.state import State
from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError
from fedadmm.store.checkpoints.fingerprint import Fingerprint
from fedadmm.store.write import atomic

FORMAT = 1
CHECKPOINT = "checkpoint.npz"
_PARTS = ("per_device", "per_edge", "per_end", "common")


@dataclass(frozen=True, eq=False)
class Checkpoint:
    state: State
    """Of all devices and all `edges`, without the state per row."""
    fingerprint: Fingerprint
    edges: Ints  # (E, 2) those that the solver uses, which edge selection may have thinned
    owner: Ints  # (V,) whose shard has each device's rows
    shards: str | None
    """The tag in the shards' names, if the solver keeps state per row."""


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    header = {
        "format": FORMAT,
        "round": checkpoint.state.round,
        "fingerprint": asdict(checkpoint.fingerprint),
        "shards": checkpoint.shards,
    }
    arrays: dict[str, Any] = {"edges": checkpoint.edges, "owner": checkpoint.owner}
    for part in _PARTS:
        arrays |= _prefixed(part, getattr(checkpoint.state, part))
    _write(folder / CHECKPOINT, {"header": np.array(json.dumps(header)), **arrays})


def read_checkpoint(folder: Path) -> Checkpoint:
    path = folder / CHECKPOINT
    with _opened(path) as arrays:
        header = json.loads(arrays["header"].item())
        if header["format"] != FORMAT:
            raise InputError(
                f"{path} has format {header['format']}; this version reads {FORMAT}. Resume with "
                "the version that wrote it, or start afresh with --overwrite."
            )
        parts: dict[str, Any] = {part: _under(part, arrays) for part in _PARTS}
        return Checkpoint(
            State(**parts, round=int(header["round"])),
            Fingerprint.stored(header["fingerprint"]),
            arrays["edges"],
            arrays["owner"],
            header["shards"],
        )


def shard_path(folder: Path, tag: str, rank: int) -> Path:
    return folder / f"checkpoint-rows-{tag}-{rank}.npz"


def write_shard(path: Path, devices: Ints, sizes: Ints, per_row: dict[str, Floats]) -> None:
    _write(path, {"devices": devices, "sizes": sizes, **_prefixed("per_row", per_row)})


def read_shard(path: Path, wanted: Ints) -> tuple[Ints, dict[str, Floats]]:
    """The rows of the `wanted` devices in a shard: each one's device, and their state."""
    with _opened(path) as arrays:
        device = np.repeat(arrays["devices"], arrays["sizes"])
        keep = np.isin(device, wanted)
        return device[keep], {name: row[keep] for name, row in _under("per_row", arrays).items()}


def remove_shards(folder: Path, but: str | None = None) -> None:
    for path in folder.glob("checkpoint-rows-*.npz"):
        if path.name.split("-")[2] != but:
            with suppress(OSError):  # another rank on the same disk was quicker
                path.unlink()


def _write(path: Path, arrays: dict[str, Any]) -> None:
    with suppress(OSError):  # `atomic` explains it
        path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as file:
        np.savez(file, **arrays)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The archive, whose checksums are verified as its arrays are read."""
    from zipfile import BadZipFile

    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            yield arrays
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError, BadZipFile):
        raise InputError(
            f"{path} is damaged, or is not from fedadmm. Start afresh: replace --resume by "
            "--overwrite."
        ) from None


def _prefixed(part: str, arrays: dict[str, Floats]) -> dict[str, Floats]:
    return {f"{part}.{name}": values for name, values in arrays.items()}


def _under(part: str, arrays: Any) -> dict[str, Floats]:
    names = (name for name in arrays if name.startswith(f"{part}."))
    return {name.partition(".")[2]: arrays[name] for name in names}
