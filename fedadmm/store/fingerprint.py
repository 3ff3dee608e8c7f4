"""What makes two runs the same run, whatever their number of ranks and the paths of their files."""

import hashlib
import json
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedadmm.errors import Notes, some
from fedadmm.kernels.streams import mix
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.options.declare import changed, declarations, flag, settings

_MAY_CHANGE = ("rounds", "tol", "asynchronous")  # they do not bear on what a state means
_DIGESTED = ("x", "y", "offset", "weight", "group", "event", "subject", "period", "entry")
_UNLISTED = 4000  # devices, whose pairs are too many to be built only for a digest
_BATCH_CELLS = 1 << 15


def fingerprint(data: Federation, options: Any) -> dict[str, Any]:
    """Collective."""
    totals = data.world.gather(int(mix(device_digests(data.rows), data.devices).sum()))

    def whole() -> dict[str, Any]:
        graph = hashlib.sha256(json.dumps(list(data.graph.names)).encode())
        if data.graph.size > _UNLISTED and data.graph.is_complete and options.lam == "auto":
            graph.update(b"complete")
        else:
            graph.update(data.graph.edges.astype("<i8").tobytes())
            graph.update(data.graph.weights.astype("<f8").tobytes())
        return {
            "settings": _settings(options),
            "columns": list(data.features),
            "graph": graph.hexdigest()[:16],
            "rows": f"{sum(totals) % 2**64:016x}",
        }

    return data.world.from_root(whole)


def first_change(then: dict[str, Any], now: dict[str, Any], notes: Notes) -> str | None:
    """From a fingerprint of any release to today's, in words."""
    before = dict(then["settings"])
    if before.get("select_edges") is False:  # --no-select-edges asked for what is the default
        del before["select_edges"]
    if before.pop("mixed_pull", None):
        notes.warn("--mixed-pull has been removed, so the fit went on without that pull.")
    for name in sorted(before.keys() | now["settings"].keys()):
        old, new = (side.get(name, "its default") for side in (before, now["settings"]))
        if old != new and dict in (type(old), type(new)):
            return f"the content of {flag(name)} has changed"
        if old != new:
            return f"{flag(name)} was {old} and is now {new}"
    if now["columns"] != then["columns"]:
        differing = some(sorted({*now["columns"]} ^ {*then["columns"]})) or "their order"
        return f"the predictors have changed ({differing})"
    if now["graph"] != then["graph"]:
        return "the devices, the edges or their weights have changed"
    return "the rows have changed" if now["rows"] != then["rows"] else None


def device_digests(rows: Rows) -> NDArray[np.uint64]:
    """64 bits per device that depend on every cell of its rows, and on their order.

    They guard against accidents, not against forgery.
    """
    digest = (np.arange(len(rows.y)) - np.repeat(rows.starts[:-1], rows.sizes)).astype(np.uint64)
    for number, name in enumerate(_DIGESTED):
        if (values := getattr(rows, name)) is not None and values.size:
            digest = mix(digest + _row_digests(values.reshape(len(values), -1)), number)
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(digest)])
    return np.diff(running[rows.starts])


def _row_digests(cells: NDArray[Any]) -> NDArray[np.uint64]:
    bits, keys = np.ascontiguousarray(cells).view(np.uint64), mix(0, np.arange(cells.shape[1])) | 1
    step = max(_BATCH_CELLS // cells.shape[1], 1)
    batches = (bits[at : at + step] for at in range(0, len(bits), step))
    # Without the shift, two changes of sign in one row would cancel.
    return np.concatenate([(batch ^ (batch >> 32)) @ keys for batch in batches])


def _settings(options: Any) -> dict[str, Any]:
    """Those that differ from their defaults. A file stands for the digest of its content."""
    plain, declared = settings(options), declarations(options)
    given = {name: plain[name] for name in changed(options) if name not in _MAY_CHANGE}
    for name, value in given.items():
        is_path = "FILE" in declared[name].kind.metavar and isinstance(value, str)
        if is_path and os.path.isfile(value) and os.access(value, os.R_OK):
            with open(value, "rb") as file:
                given[name] = {"sha256": hashlib.file_digest(file, "sha256").hexdigest()}
    return given
