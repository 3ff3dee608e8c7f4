"""A fit as a record and tables, which a run folder and a pickle both hold, and back again."""

from typing import Any

from fedadmm.data.frames import Reading
from fedadmm.data.schema import Schema
from fedadmm.estimators import keywords
from fedadmm.options.declare import declarations, settings
from fedadmm.options.fit import FitOptions, OutputOptions
from fedadmm.report.folder import write_folder
from fedadmm.store.run_folder import REQUEST, claim
from fedadmm.store.write import held


def save(fit: Any, out: str, overwrite: bool, report: bool) -> list[str]:
    """Returns warnings."""
    request, output = getattr(fit, "request_", None), OutputOptions(out=out, report=report)
    claim(out, overwrite, more=[REQUEST] if request else [])
    with held(out):
        return write_folder(output, fit.tables_, record_of(fit) | {"request": request})


def record_of(fit: Any) -> dict[str, Any]:
    """With the schema, as after a fit to files, and what only Python can tell apart."""
    reading: Reading = fit._reading
    python = {
        "labels": isinstance(fit, keywords.Classifier),
        "named": reading.named,
        "device": reading.device,
        "whole_ids": fit.devices_.dtype.kind in "iu",
        "classes": [c if isinstance(c, int | float) else str(c) for c in reading.classes or ()],
    }
    return {**fit._record, "python": python}


def reading_of(record: dict[str, Any], classes: list[Any] | None = None) -> Reading:
    schema, python = Schema.from_json(record["schema"]), record.get("python", {})
    classes = classes or python.get("classes") or None
    return Reading(schema, python.get("named", True), python.get("device", schema.device), classes)


def current(record: dict[str, Any]) -> dict[str, Any]:
    """A stored record with today's options: no given one that is gone, and a default for a new one.

    An early folder has only the settings in force, which repeat the fit.
    """
    given = record.get("given", record["settings"])
    return {key: record[key] for key in record if key not in ("format", "tables")} | {
        "given": _tuples({name: given[name] for name in given if name in declarations(FitOptions)}),
        "settings": settings(FitOptions(), _tuples(record["settings"])),
    }


def _tuples(options: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(one) if isinstance(one, list) else one for name, one in options.items()}
