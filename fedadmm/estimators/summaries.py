"""Summaries from Python: a site's arrays to its summary, and summaries to a fit."""

import os
import warnings
from typing import Any

import numpy as np

from fedadmm.data.frames import Arguments, Reading, as_array, name_of
from fedadmm.data.responses import class_key
from fedadmm.data.schema import Predictor, text_of
from fedadmm.errors import InputError, Notes, some
from fedadmm.estimators.federate import graph_on
from fedadmm.exchange import site as at_site
from fedadmm.exchange.design import ROLES, Setup, model_for
from fedadmm.exchange.files import Source, read_request
from fedadmm.exchange.inbox import Sources, read_inbox
from fedadmm.exchange.newton import fit_summaries
from fedadmm.methods.dispatch import Result
from fedadmm.model.graph import are_plain_numbers
from fedadmm.network.world import World
from fedadmm.options.declare import checked
from fedadmm.options.fit import FitOptions, ModelOptions
from fedadmm.options.reading import MIN_COUNT


def summarize(
    X: Any,
    y: Any = None,
    *,
    site: Any,
    model: str | None = None,
    request: Source | None = None,
    positive: Any = None,
    huber_delta: float | None = None,
    dispersion: float | None = None,
    min_count: int = MIN_COUNT,
    **columns: Any,
) -> dict[str, Any]:
    """One site's summary, for `fit_summaries`. `json.dump` makes the file of ``fedadmm summarize``.

    X, y, offset, event, subject, ... : this site's rows, as for `fit`. Sites match their columns
        by name. One of labels must have the type `category`, which lets them leave the site.
    site : the site's name in the graph.
    model : "linear" unless the request names another.
    request : a fit's `request_`, or the path of a request.json, to answer.
    positive : the label that a logistic model counts as 1.
    huber_delta, dispersion : what all sites have agreed on, for huber and negbin.
    min_count : the fewest rows that anything in the summary may stand for. Others are withheld.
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
    source = X if y is None else y
    if not (count := len(source if hasattr(source, "__len__") else as_array(source))):
        raise InputError("There are no rows to summarize.")
    if common and common.formula:
        columns.setdefault("formula", text_of(common.formula))
    if positive is None and built.binary and columns.get("trials") is None:
        positive = common.classes[1] if common and common.classes else None
    named = columns | {"positive": positive, "min_count": min_count}
    passed = Arguments(X, y, np.full(count, name_of(site)), named, whole=False)
    if unused := (passed.others.keys() - ROLES) | (columns.keys() & {"baseline"}):
        raise TypeError(f"summarize has no argument {some(sorted(unused))}.")
    rows, reading = passed.to_fit(World(), passed.names, built, notes)
    least = passed.options.min_count
    schema, called = reading.schema, _name(passed.y, common.target[0] if common else "y")
    target = schema.target if built.vector_target else (called,)
    agreed = common.roles if common else {}
    roles = {role: _name(values, agreed.get(role, role)) for role, values in passed.others.items()}
    classes = schema.classes or (("0", "1") if built.binary else None)
    setup = Setup(name, settings, target, classes, roles, schema.predictors, formula=schema.formula)
    summary = at_site.summarize(name_of(site), rows, setup, asked, least, schema.withheld, notes)
    for text in notes.warnings:
        warnings.warn(text, stacklevel=2)
    return summary.to_json()


def _name(values: Any, otherwise: str) -> str:
    """A series knows the name of its column, which sites that use files have too."""
    name = values if isinstance(values, str) else getattr(values, "name", None)
    return name if isinstance(name, str) and name else otherwise


def fitted(
    summaries: Sources,
    graph: Any,
    ignore_weights: bool,
    options: FitOptions,
    params: dict[str, Any],
) -> tuple[Result, Reading, dict[str, Any] | None]:
    """The fit, how to read new rows, and any request to the sites. `params` are the keywords."""
    notes, positive = Notes(), params["positive"]
    baselines = [f"{name}={name_of(level)}" for name, level in (params["baseline"] or {}).items()]
    inbox = read_inbox(summaries, baselines, notes)
    theirs = [class_key(label) for label in (inbox.setup.classes or ())[1:]]
    if positive is not None and theirs != [class_key(name_of(positive))]:
        raise InputError(f"The sites did not summarize with positive={positive!r}. Leave it out.")
    joined, _ = graph_on(graph, {name: name for name in inbox.summaries}, ignore_weights, notes)
    result, request = fit_summaries(World(), inbox, joined, options, notes)
    schema, classes = inbox.setup.schema, inbox.setup.classes
    numbered = tuple(Predictor(f"x{j}") for j in range(len(schema.predictors)))
    named = bool(schema.formula) or schema.predictors != numbered
    labels = list(map(int, classes)) if classes and are_plain_numbers(classes) else None
    reading = Reading(schema, named, params["device"], labels)
    return result, reading, request.to_json() if request else None
