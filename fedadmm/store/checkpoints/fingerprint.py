"""What makes two runs the same run, whatever their number of ranks and the paths of their files."""

import json
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedadmm.errors import some
from fedadmm.kernels.streams import mix
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.options.declare import declarations, flag, settings

_MAY_CHANGE = ("rounds", "tol", "asynchronous")  # they do not bear on what a state means
_BATCH_CELLS = 1 << 15


@dataclass(frozen=True)
class Fingerprint:
    settings: dict[str, Any]
    """Those that differ from their defaults. A file stands for the digest of its content."""
    columns: list[str]
    graph: str
    rows: str

    @classmethod
    def of(cls, data: Federation, options: Any) -> "Fingerprint":
        """Collective."""
        totals = data.world.gather(int(mix(device_digests(data.rows), data.devices).sum()))
        return data.world.from_root(
            lambda: cls(
                _settings(options),
                list(data.features),
                _graph_digest(data.graph),
                f"{sum(totals) % 2**64:016x}",
            )
        )

    @classmethod
    def stored(cls, fields: dict[str, Any]) -> "Fingerprint":
        """As any release wrote it. ``--no-select-edges`` asked for what is the default."""
        found = cls(**fields)
        if found.settings.get("select_edges") is False:
            del found.settings["select_edges"]
        return found

    def change_since(self, then: "Fingerprint") -> str | None:
        """The first difference, in words."""
        for name in sorted(self.settings.keys() | then.settings.keys()):
            old, new = (side.settings.get(name, "its default") for side in (then, self))
            if old != new and dict in (type(old), type(new)):
                return f"the content of {flag(name)} has changed"
            if old != new:
                return f"{flag(name)} was {old} and is now {new}"
        if self.columns != then.columns:
            changed = some(sorted(set(self.columns) ^ set(then.columns))) or "their order"
            return f"the predictors have changed ({changed})"
        if self.graph != then.graph:
            return "the devices, the edges or their weights have changed"
        return "the rows have changed" if self.rows != then.rows else None


def device_digests(rows: Rows) -> NDArray[np.uint64]:
    """64 bits per device that depend on every cell of its rows, and on their order.

    They guard against accidents, not against forgery.
    """
    digest = (np.arange(len(rows.y)) - np.repeat(rows.starts[:-1], rows.sizes)).astype(np.uint64)
    columns = (
        rows.x,
        rows.y,
        rows.offset,
        rows.weight,
        rows.group,
        rows.event,
        rows.subject,
        rows.period,
        rows.entry,
    )
    for number, values in enumerate(columns):
        if values is not None and values.size:
            digest = mix(digest + _row_digests(values.reshape(len(values), -1)), number)
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(digest)])
    return np.diff(running[rows.starts])


def _row_digests(cells: NDArray[Any]) -> NDArray[np.uint64]:
    bits, keys = np.ascontiguousarray(cells).view(np.uint64), mix(0, np.arange(cells.shape[1])) | 1
    step = max(_BATCH_CELLS // cells.shape[1], 1)
    batches = (bits[at : at + step] for at in range(0, len(bits), step))
    # Without the shift, two changes of sign in one row would cancel.
    return np.concatenate([(batch ^ (batch >> 32)) @ keys for batch in batches])


def _graph_digest(graph: Graph) -> str:
    import hashlib  # on the root alone

    digest = hashlib.sha256(json.dumps(list(graph.names)).encode())
    digest.update(graph.edges.astype("<i8").tobytes())
    digest.update(graph.weights.astype("<f8").tobytes())
    return digest.hexdigest()[:16]


def _settings(options: Any) -> dict[str, Any]:
    import hashlib

    defaults, declared = settings(type(options)()), declarations(options)
    given = {
        name: value
        for name, value in settings(options).items()
        if value != defaults[name] and name not in _MAY_CHANGE
    }
    for name, value in given.items():
        is_path = "FILE" in declared[name].kind.metavar and isinstance(value, str)
        if is_path and os.path.isfile(value) and os.access(value, os.R_OK):
            with open(value, "rb") as file:
                given[name] = {"sha256": hashlib.file_digest(file, "sha256").hexdigest()}
    return given
