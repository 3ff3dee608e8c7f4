"""The fitted models in a run folder."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedadmm.arrays import Columns
from fedadmm.data.schema import Schema
from fedadmm.errors import InputError, some
from fedadmm.methods.models import Models, matrices
from fedadmm.model.base import Model
from fedadmm.model.catalog import MODELS, model_of
from fedadmm.model.quantile import Quantile
from fedadmm.problem.scaling import Scaling
from fedadmm.store.run_folder import RunFolder


def read_models(run: RunFolder, schema: Schema, model: Model | None = None) -> Models:
    """A folder holds no code, so a `model` of the user's own must be given again."""
    table, record = run.table("coefficients"), run.record
    if model is None and record["model"] not in MODELS:
        raise InputError(
            f"{run.path} was fitted with a model of your own, {record['model']}. Open it from "
            "Python, with fedadmm.load(folder, model=...)."
        )
    loss = model_of(model) if model else stored_model(record, schema)
    scaling = stored_scaling(record)
    columns = loss.parameters(schema.features, scaling.intercept).names
    if absent := [name for name in ("device", *columns) if name not in table]:
        raise InputError(f"{run.path / 'coefficients.csv'} lacks {some(absent)}. Fit again.")
    coefficients = np.column_stack([table.numbers(name) for name in columns])
    return Models(table.text("device"), columns, coefficients, loss, scaling, record["settings"])


def stored_model(record: dict[str, Any], schema: Schema) -> Model:
    model = model_of(record["model"], schema.classes)
    return Quantile(record["settings"]["quantile"]) if isinstance(model, Quantile) else model


def stored_scaling(record: dict[str, Any]) -> Scaling:
    centre, spread = (np.array(record["scaling"][name]) for name in ("centre", "spread"))
    return Scaling(centre, spread, record["settings"]["intercept"] != "none")


def with_intervals(models: Models, run: RunFolder) -> Models:
    if "covariances" not in run:
        return models
    table = run.table("covariances")
    covariances = matrices(lambda name: table.parsed(name).values, len(models.columns))
    return replace(models, intervals=run.record["intervals"], covariances=covariances)


def with_hazards(models: Models, run: RunFolder) -> Models:
    if "baseline_hazard" not in run:
        return models
    table = run.table("baseline_hazard")
    numbers: Columns = {name: table.numbers(name) for name in ("time", "cumulative_hazard")}
    return replace(models, hazards={"device": table.text("device")} | numbers)
