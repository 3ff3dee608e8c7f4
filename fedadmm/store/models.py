"""The fitted models in a run's record and tables, and those tables from a run folder."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fedadmm.arrays import Columns
from fedadmm.data.schema import Schema
from fedadmm.errors import InputError, some
from fedadmm.methods.models import Models, matrices
from fedadmm.model.catalog import MODELS, model_of
from fedadmm.model.quantile import Quantile
from fedadmm.problem.scaling import Scaling
from fedadmm.store.run_folder import RunFolder

_NAMES = ("device", "source", "target", "term", "neighbor")
_WHOLE = ("rows", "degree", "cluster", "clusters", "kept", "fused", "round", "neighbors", "ring")


def models_of(
    record: dict[str, Any], tables: dict[str, Columns], objects: Mapping[str, Any]
) -> Models:
    """A record holds no code, so a model or a penalty of the user's own is among the `objects`."""
    schema, settings = Schema.from_json(record["schema"]), record["settings"]
    if (loss := objects.get("model")) is None:
        if record["model"] not in MODELS:
            raise InputError(
                f"This run was fitted with a model of your own, {record['model']}. Open it from "
                "Python, with fedadmm.load(folder, model=...)."
            )
        loss = model_of(record["model"], schema.classes)
        loss = Quantile(settings["quantile"]) if isinstance(loss, Quantile) else loss
    centre, spread = (np.array(record["scaling"][name]) for name in ("centre", "spread"))
    scaling = Scaling(centre, spread, settings["intercept"] != "none")
    columns, table = (
        loss.parameters(schema.features, scaling.intercept).names,
        tables["coefficients"],
    )
    if absent := [name for name in ("device", *columns) if name not in table]:
        raise InputError(f"The run's coefficients.csv lacks {some(absent)}. Fit again.")
    covariances = tables.get("covariances")
    return Models(
        list(table["device"]),
        columns,
        np.array([table[name] for name in columns]).T.copy(),  # quick on millions of columns too
        loss,
        scaling,
        settings | {"penalty": objects.get("penalty") or settings["penalty"]},
        record.get("intervals"),
        matrices(covariances.__getitem__, len(covariances) - 2) if covariances else None,
        tables.get("baseline_hazard"),
        record.get("reference_row"),
        dict(zip(schema.features, schema.terms, strict=True)),
    )


def read_tables(run: RunFolder, names: Iterable[str]) -> dict[str, Columns]:
    """Those of these tables that the run has, with the types that its fit gave their columns."""
    if "coefficients" not in run:
        raise InputError(f"{run.path} holds no coefficients. Name the --out folder of a fit.")
    return {name: _columns(run, name) for name in names if name in run}


def _columns(run: RunFolder, name: str) -> Columns:
    table, columns = run.table(name), {}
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
    return dict(columns)
