"""A fit as a record and tables, which a run folder and a pickle both hold, and back again."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedadmm.arrays import Columns
from fedadmm.data.frames import Reading
from fedadmm.data.schema import Schema
from fedadmm.errors import Notes
from fedadmm.exchange.files import leave_request
from fedadmm.methods.result import Result
from fedadmm.model.estimate import Estimate, Status
from fedadmm.model.graph import Graph
from fedadmm.options.declare import declarations
from fedadmm.options.fit import FitOptions
from fedadmm.options.output import OutputOptions
from fedadmm.report.findings import Findings, Sheet
from fedadmm.report.folder import write_folder
from fedadmm.store.models import stored_model, stored_scaling
from fedadmm.store.run_folder import claim
from fedadmm.store.write import held, is_same


def save(fit: Any, out: str, overwrite: bool, report: bool) -> list[str]:
    """Returns warnings."""
    spared, tables, warnings = claim(out, overwrite), dict(fit.tables_), []
    for name in fit.tables_:
        if any(is_same(path, f"{out}/{name}.csv") for path in spared):
            warnings.append(f"{name}.csv was not written: you have a {name}.csv in {out}.")
            del tables[name]
    with held(out):
        if hasattr(fit, "request_"):
            leave_request(out, fit.request_)
        output = OutputOptions(out=out, report=report)
        return warnings + write_folder(output, tables, record_of(fit))


def record_of(fit: Any) -> dict[str, Any]:
    """With the schema, as after a fit to files, and what only Python can tell apart."""
    reading: Reading = fit._reading
    python = {
        "named": reading.named,
        "device": reading.device,
        "whole_ids": fit.devices_.dtype.kind in "iu",
        "classes": [c if isinstance(c, int | float) else str(c) for c in reading.classes or ()],
    }
    return {**fit._result.record(), "schema": reading.schema.to_json(), "python": python}


def reading_of(record: dict[str, Any], classes: list[Any] | None = None) -> Reading:
    schema, python = Schema.from_json(record["schema"]), record.get("python", {})
    classes = classes or python.get("classes") or None
    return Reading(schema, python.get("named", True), python.get("device", schema.device), classes)


def given_options(record: dict[str, Any]) -> dict[str, Any]:
    """Those that the user set, and that still exist.

    An early folder has only the settings in force, which repeat the fit.
    """
    given = record.get("given", record["settings"])
    return _tuples({name: given[name] for name in given if name in declarations(FitOptions)})


def result_of(
    record: dict[str, Any], tables: dict[str, Columns], objects: Mapping[str, Any]
) -> Result:
    """The fit that has this `record` and these `tables`, and the user's own `objects` in them."""
    found = Findings(record, list(tables), lambda name: Sheet(tables[name]))
    devices, coefficients = tables["devices"], tables["coefficients"]
    schema, given = Schema.from_json(record["schema"]), given_options(record)
    columns = tuple(name for name in coefficients if name != "device")
    estimate = Estimate(
        np.empty((0, len(columns))),
        Status(record["status"]),
        record["rounds"],
        record["objective"],
        stopped_short=found.stopped_short,
        clusters=np.asarray(devices["cluster"]),
        device_columns=devices,
        tables=tables,
        chosen=_tuples(record["settings"]),
        details={key: record[key] for key in record if key not in ("format", "tables")}
        | {"given": given},
    )
    options: dict[str, Any] = {**given, "method": record["method"]}
    options["penalty"] = objects.get("penalty")
    return Result(
        Graph(list(devices["device"]), found.ends, np.asarray(tables["edges"]["weight"])),
        columns,
        np.column_stack([coefficients[name] for name in columns]),
        np.asarray(devices["rows"]),
        objects.get("model") or stored_model(record, schema),
        stored_scaling(record),
        estimate,
        FitOptions(**options),
        Notes(record["notes"], record["warnings"]),
        record["ranks"],
        record["bytes_sent"],
        record["seconds"],
    )


def _tuples(options: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(one) if isinstance(one, list) else one for name, one in options.items()}
