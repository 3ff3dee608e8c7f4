"""A simulated problem as the files that a user would bring."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedadmm.arrays import Columns
from fedadmm.errors import InputError
from fedadmm.io.write import write_graph, write_table
from fedadmm.studies.simulation.simulate import Simulation

_TRUTH_HEADER = b"device,cluster,"


@dataclass(frozen=True)
class SimulatedFiles:
    data: Path
    graph: Path
    truth: Path


def write_simulation(
    drawn: Simulation, out: str, per_device: bool = False, overwrite: bool = False
) -> SimulatedFiles:
    """Write the data, the graph and the truth into the folder `out`."""
    folder, names = Path(out), np.array(drawn.graph.names, dtype=object)
    files = SimulatedFiles(
        folder / ("data" if per_device else "data.csv"),
        folder / "graph.edgelist",
        folder / "truth.csv",
    )
    for name in names if per_device else ():
        if "/" in name or "\0" in name or name.startswith("."):
            raise InputError(f"No table can be named after the device {name!r}. Drop --per-device.")
    try:
        _make_room(files, overwrite)
        (files.data if per_device else folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{out} cannot be written: {error.strerror}. Name another --out."
        ) from None

    intercepts = {"intercept": drawn.intercepts} if drawn.scenario.intercept else {}
    slopes = dict(zip(drawn.features, drawn.truth.T, strict=True))
    write_table(files.truth, {"device": names, "cluster": drawn.clusters, **intercepts, **slopes})
    write_graph(files.graph, drawn.graph)
    if per_device:
        for u, name in enumerate(names):
            write_table(files.data / f"{name}.csv", _columns(drawn, drawn.rows.of(u)))
    else:
        write_table(
            files.data, {"device": names[drawn.rows.device], **_columns(drawn, slice(None))}
        )
    return files


def _columns(drawn: Simulation, which: slice) -> Columns:
    rows = drawn.rows
    columns: Columns = {} if drawn.model.vector_target else {"y": rows.y[which]}
    if rows.offset is not None:
        columns["log_exposure"] = rows.offset[which]
    columns.update(zip(drawn.features, rows.x[which].T, strict=True))
    return columns


def _make_room(files: SimulatedFiles, overwrite: bool) -> None:
    """Remove an earlier simulation's data if allowed; never a user's own files of those names."""
    folder = files.truth.parent
    ours = (folder / "data", folder / "data.csv", files.graph, files.truth)
    if not (present := [path for path in ours if os.path.lexists(path)]):
        return
    if not _is_truth(files.truth):
        raise InputError(f"{present[0]} exists and is no simulation. Name another --out.")
    if not overwrite:
        raise InputError(f"{folder} holds a simulation. Add --overwrite, or name another --out.")
    (folder / "data.csv").unlink(missing_ok=True)
    if (folder / "data").exists():
        shutil.rmtree(folder / "data")


def _is_truth(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_TRUTH_HEADER)) == _TRUTH_HEADER
