"""A fit as a run folder, and a run folder as a fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedadmm.arrays import Columns
from fedadmm.errors import Notes
from fedadmm.estimators.inputs import names_of
from fedadmm.exchange.files import leave_request
from fedadmm.methods.models import Models
from fedadmm.methods.result import Result
from fedadmm.model.estimate import Estimate, Status
from fedadmm.model.graph import Graph
from fedadmm.options.fit import FitOptions
from fedadmm.options.output import OutputOptions
from fedadmm.report.findings import Findings
from fedadmm.report.folder import write_folder
from fedadmm.store.run_folder import RunFolder, claim
from fedadmm.store.write import held, is_same

_NAMES = ("device", "source", "target", "term", "neighbor")
_WHOLE = ("rows", "degree", "cluster", "clusters", "kept", "fused", "round", "neighbors", "ring")


def save(fit: Any, out: str, overwrite: bool, report: bool) -> list[str]:
    """Returns warnings."""
    spared, tables, warnings = claim(out, overwrite), dict(fit.tables_), []
    for name in fit.tables_:
        if any(is_same(path, f"{out}/{name}.csv") for path in spared):
            warnings.append(f"{name}.csv was not written: you have a {name}.csv in {out}.")
            del tables[name]
    record = fit._result.record()
    if "schema" not in record:  # as it is in a fit that was loaded
        record |= _reading_of(fit)
    with held(out):
        if hasattr(fit, "request_"):
            leave_request(out, fit.request_)
        return warnings + write_folder(OutputOptions(out=out, report=report), tables, record)


def _reading_of(fit: Any) -> dict[str, Any]:
    """How to read new rows: the schema of a fit to files, and what only Python can tell apart."""
    design, classes = fit._design, getattr(fit, "classes_", np.array([]))[:: fit._order].tolist()
    labelled = fit._result.loss.multiclass or classes not in ([], [0, 1])
    needed = {"offset": fit._has_offset, "exposure": fit._has_exposure}
    schema = replace(
        design.schema,
        model=fit._result.loss.name,
        device=design.device if isinstance(design.device, str) else "device",
        target=design.schema.target or ("y",),
        classes=tuple(names_of(classes)) if labelled else None,
        **{name: name for name in needed if needed[name]} | fit._row_columns,
    )
    python = {
        "named": design.named,
        "device": fit._device,
        "whole_ids": fit.devices_.dtype.kind in "iu",
        "classes": [one if isinstance(one, int | float) else str(one) for one in classes],
    }
    return {"schema": schema.to_json(), "python": python}


def given_options(run: RunFolder) -> dict[str, Any]:
    """Those that the user set. An early folder has only the settings in force, which repeat it."""
    return dict(run.record.get("given", run.record["settings"]))


def result_of(run: RunFolder, models: Models) -> Result:
    """The fit whose `tables` and `record` the folder holds."""
    record, tables = run.record, {name: _columns(run, name) for name in run.record["tables"]}
    devices, edges = tables["devices"], tables["edges"]
    graph = Graph(list(models.names), Findings.of(run).ends, np.asarray(edges["weight"]))
    status = Status(record["status"])
    estimate = Estimate(
        np.empty((0, len(models.columns))),
        status,
        record["rounds"],
        record["objective"],
        stopped_short=Findings.of(run).stopped_short,
        clusters=np.asarray(devices["cluster"]),
        device_columns=devices,
        tables=tables,
        chosen={k: tuple(v) if isinstance(v, list) else v for k, v in record["settings"].items()},
        details={key: record[key] for key in record if key not in ("format", "tables")}
        | {"given": given_options(run)},
    )
    return Result(
        graph,
        models.columns,
        models.coefficients,
        np.asarray(devices["rows"]),
        models.loss,
        models.scaling,
        estimate,
        FitOptions(method=record["method"]),
        Notes(record["notes"], record["warnings"]),
        record["ranks"],
        record["bytes_sent"],
        record["seconds"],
    )


def _columns(run: RunFolder, name: str) -> Columns:
    table, columns = run.table(name), {}
    roles = table.columns[: 2 if name == "path_coefficients" else 1]
    for column in table.columns:
        is_term = name.endswith("coefficients") and column not in roles  # a user named it
        parsed = table.cells(column).numbers()
        if (column in _NAMES and not is_term) or parsed.bad.any():
            columns[column] = np.array(table.text(column), dtype=object)
        elif column in _WHOLE and not is_term and (parsed.values % 1 == 0).all():
            columns[column] = parsed.values.astype(np.int64)
        else:
            columns[column] = parsed.values
    return dict(columns)
