"""Summaries from Python: a site's arrays to its summary, and summaries to a fit."""

import os
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.data.encode import agree_on_classes
from fedadmm.data.responses import class_key
from fedadmm.data.schema import Predictor
from fedadmm.data.stack import Labels, Stack
from fedadmm.errors import InputError, Notes, some
from fedadmm.estimators import inputs
from fedadmm.estimators.design import Design
from fedadmm.estimators.graphs import graph_on
from fedadmm.estimators.responses import checked_responses
from fedadmm.exchange import site as at_site
from fedadmm.exchange.design import Setup, distinct_classes, model_for
from fedadmm.exchange.files import Source, read_request
from fedadmm.exchange.inbox import Sources, read_inbox
from fedadmm.exchange.newton import fit_summaries
from fedadmm.methods.result import Result
from fedadmm.model import responses
from fedadmm.model.base import Model
from fedadmm.model.graph import are_plain_numbers
from fedadmm.model.rows import Rows
from fedadmm.network.world import Solo
from fedadmm.options.declare import checked
from fedadmm.options.fit import FitOptions
from fedadmm.options.model import ModelOptions
from fedadmm.options.summaries import MIN_COUNT, SummarizeOptions


def summarize(
    X: Any,
    y: Any = None,
    *,
    site: Any,
    model: str | None = None,
    request: Source | None = None,
    offset: Any = None,
    sample_weight: Any = None,
    trials: Any = None,
    exposure: Any = None,
    event: Any = None,
    positive: Any = None,
    huber_delta: float | None = None,
    dispersion: float | None = None,
    min_count: int = MIN_COUNT,
) -> dict[str, Any]:
    """One site's summary, for `fit_summaries`. `json.dump` makes the file of ``fedadmm summarize``.

    X, y, offset, sample_weight, trials, exposure, event : this site's rows, as for `fit`. Sites
        match their columns by name.
    site : the site's name in the graph.
    model : "linear" unless the request names another.
    request : a fit's `request_`, or the path of a request.json, to answer.
    positive : the label that a logistic model counts as 1.
    huber_delta, dispersion : what all sites have agreed on, for huber and negbin.
    min_count : refuse fewer rows than this for each coefficient, or in a level or a class.
    """
    notes, asked = Notes(), None
    if request is not None:
        place = os.fspath(request) if isinstance(request, str | os.PathLike) else "request"
        asked = read_request(request, place)
    common = asked.setup if asked else None
    own = {"huber_delta": huber_delta, "dispersion": dispersion}
    given = checked(ModelOptions, own | {"model": model})
    name = common.model if common and model is None else given.model
    settings = {key: getattr(given, key) for key, value in own.items() if value is not None}
    settings = (common.settings if common and name == common.model else {}) | settings
    built = model_for(name, settings)
    per_row = {"offset": offset, "row_weight": sample_weight}
    per_row |= {"trials": trials, "exposure": exposure, "event": event}
    per_row = {role: values for role, values in per_row.items() if values is not None}
    responses.check_roles(built, per_row, str)
    if y is None and not built.vector_target:
        raise InputError("y is missing. Only the mean model can do without it.")
    if positive is not None and not built.binary:
        raise InputError(f"positive has no meaning for the {name} model. Leave it out.")
    X = y if built.vector_target and y is not None else X
    if not (count := len(X if built.vector_target else y)):
        raise InputError("There are no rows to summarize.")
    design = Design.of(Solo(), X, None, Notes())
    predictors, classes = design.schema.predictors, None
    if built.vector_target:
        target, y = tuple(one.column for one in predictors), np.zeros(count)
    else:
        target = (_name(y, common.target[0] if common else "y"),)
    if built.multiclass:
        distinct, codes = inputs.factorized(np.ravel(y), "y")
        classes = distinct_classes(labels := inputs.names_of(distinct))
        keys = list(map(class_key, classes))
        y = np.array([keys.index(class_key(label)) for label in labels])[codes]
    elif trials is not None:
        classes = "0", "1"
    elif built.binary:
        known = common.classes[1] if common and common.classes else None
        y, classes = _coded(y, known if positive is None else inputs.name_of(positive))
    roles = {
        role: _name(values, common.roles.get(role, role) if common else role)
        for role, values in per_row.items()
    }
    rows = _rows(built, design.matrix(X, count), per_row | {"y": y}, classes)
    setup = Setup(name, settings, target, classes, roles, predictors)
    least = checked(SummarizeOptions, {"min_count": min_count}).min_count
    summary = at_site.summarize(inputs.name_of(site), rows, setup, asked, least, notes)
    for text in notes.warnings:
        warnings.warn(text, stacklevel=2)
    return summary.to_json()


def _name(values: Any, otherwise: str) -> str:
    """A series knows the name of its column, which sites that use files have too."""
    return name if isinstance(name := getattr(values, "name", None), str) and name else otherwise


def _coded(y: Any, positive: str | None) -> tuple[Any, tuple[str, ...]]:
    """Two labels, or only one of them, as 0 and 1. Numbers from 0 to 1 stay as they are."""
    distinct, codes = inputs.factorized(np.ravel(y), "y")
    if positive in (None, "1") and all(
        isinstance(v, int | float) and 0 <= v <= 1 for v in distinct
    ):
        return y, ("0" * bool(min(distinct) < 1), "1" * bool(max(distinct) > 0))
    labels = inputs.names_of(distinct)
    if len(labels) > 2:
        raise InputError(f"The logistic model needs two classes, but y holds {some(labels)}.")
    column, everywhere = Labels(codes, labels), np.ones(len(codes), bool)
    how = "y", column, everywhere, positive, Notes(), False
    classes = agree_on_classes(Solo(), Stack.of_files({}), *how)
    return column.satisfying(lambda label: class_key(label) == class_key(classes[1])) * 1.0, classes


def _rows(model: Model, x: Floats, given: dict[str, Any], classes: Any) -> Rows:
    count, weight = len(x), given.pop("row_weight", None)
    columns = checked_responses(model, given | {"sample_weight": weight}, count)
    columns["weight"] = weight = columns.pop("sample_weight")
    if weight is not None and (weight < 0).any():
        raise InputError(f"sample_weight is negative in row {np.argmax(weight < 0)}.")
    fields: dict[str, Any] = responses.as_rows(columns)
    fields |= {"classes": classes} if model.multiclass else {}
    rows = Rows.grouped(np.zeros(count, np.int64), 1, x=x, **fields)
    rows = rows if rows.weight is None else rows.keeping_rows(rows.weight > 0)
    if not len(rows.y):
        raise InputError("There are no rows to summarize.")
    return rows


class Fitted(NamedTuple):
    result: Result
    request: dict[str, Any] | None
    design: Design
    classes: Any


def fitted(
    summaries: Sources,
    graph: Any,
    ignore_weights: bool,
    options: FitOptions,
    baseline: Mapping[Any, Any] | None = None,
    positive: Any = None,
) -> Fitted:
    notes = Notes()
    baselines = {str(name): inputs.name_of(level) for name, level in (baseline or {}).items()}
    inbox = read_inbox(summaries, baselines, notes)
    if positive is not None and (inbox.setup.classes or ())[1:] != (inputs.name_of(positive),):
        raise InputError(f"The sites did not summarize with positive={positive!r}. Leave it out.")
    joined, _ = graph_on(graph, {name: name for name in inbox.summaries}, ignore_weights, notes)
    result, request = fit_summaries(Solo(), inbox, joined, options, notes)
    schema, classes = inbox.setup.schema, inbox.setup.classes
    named = schema.predictors != tuple(Predictor(f"x{j}") for j in range(len(schema.predictors)))
    labels = classes and np.array([*map(int, classes)] if are_plain_numbers(classes) else classes)
    design = Design(schema, named, None)
    return Fitted(result, request.to_json() if request else None, design, labels)
