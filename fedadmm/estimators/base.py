"""What all estimators share: their keywords, fitting, the fitted attributes, and prediction."""

import os
import warnings
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import ClassifierTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fedadmm.arrays import Columns, Floats, Ints
from fedadmm.errors import InputError, Notes
from fedadmm.estimators import inputs, responses, searches, stored
from fedadmm.estimators.design import device_ids, is_positive
from fedadmm.estimators.experiment import for_experiment
from fedadmm.estimators.federate import Arguments, federate
from fedadmm.estimators.graphs import graph_on
from fedadmm.estimators.summaries import fitted
from fedadmm.methods import dispatch
from fedadmm.methods.models import Models
from fedadmm.methods.result import Result
from fedadmm.model.catalog import model_of
from fedadmm.model.graph import Graph
from fedadmm.model.responses import ROLES, as_rows, check_roles, total_offset
from fedadmm.network.agreement import require_same_options
from fedadmm.network.launch import world_of
from fedadmm.options.declare import checked
from fedadmm.options.fit import FitOptions
from fedadmm.report.summary import summary
from fedadmm.side_inputs.read import read_side_inputs


def issue_warnings(notes: Notes) -> None:
    """As Python warnings, which point at the line that called our caller."""
    for text in notes.warnings:
        kind = ConvergenceWarning if text in notes.unconverged else UserWarning
        warnings.warn(text, kind, stacklevel=3)


class _Text(str):
    """Shown as it is printed, also at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


class DeviceEstimator(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """One model per device. A base from `keywords` gives a subclass its method and keywords."""

    method: ClassVar[str]
    _row_columns: Mapping[str, str] = MappingProxyType({})
    """For each argument with a value per row, such as the offset, the column of X that held it."""
    _order = 1
    """-1 if the positive class is the first of ``classes_``, which scikit-learn wants sorted."""
    _has_exposure = False
    # With metadata routing on, pipelines and searches pass these along unasked.
    __metadata_request__fit: ClassVar = dict.fromkeys(
        ("devices", "graph", "offset", "fold_by", "ignore_weights", "comm", *ROLES), True
    )
    __metadata_request__predict_proba: ClassVar = {"devices": True, "offset": True, "graph": True}
    __metadata_request__predict: ClassVar = __metadata_request__predict_proba | {"exposure": True}
    __metadata_request__score: ClassVar = __metadata_request__predict | dict.fromkeys(
        ("sample_weight", *ROLES), True
    )

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        devices: Any = None,
        graph: Any = None,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        event: Any = None,
        sample_weight: Any = None,
        fold_by: Any = None,
        ignore_weights: bool = False,
        comm: Any = None,
    ) -> Self:
        """Fit one model per device.

        X : array or data frame, (N, p). For the mean model, pass the vectors as X or as y.
        y : (N,). For the logistic model, 0 and 1 or any two labels; the later is positive.
        devices : (N,) each row's device, or the name or position of a column of X that holds it.
        graph : a networkx graph, rows of (source, target[, weight]), a sparse adjacency matrix
            over the sorted devices, the path of a graph file, or "complete".
        offset : (N,), or the name of a column of X that holds it; optional.
        exposure, trials, event : likewise. The time or size at risk behind a count; the trials
            whose successes y counts; and, for Cox's model, 1 where the time y is not censored.
        sample_weight : (N,), optional.
        fold_by : (N,), optional. Rows with equal values are held out together.
        comm : an mpi4py communicator, all of whose ranks call `fit`. Each passes the rows of its
            own devices, or all pass the same rows. Every rank gets the whole result.
        """
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)  # a fit that fails must not leave an earlier one in place
        notes, params = Notes(), self.get_params(deep=False)
        devices = params["device"] if devices is None else devices
        graph = params["graph"] if graph is None else graph
        per_row = {"offset": offset, "exposure": exposure, "trials": trials, "event": event}
        per_row = {name: params[name] if one is None else one for name, one in per_row.items()}
        columns = {name: one for name, one in per_row.items() if isinstance(one, str)}
        with world_of(comm) as world:
            with world.together():
                searches.check_scorer(devices=devices, **per_row)
                X, devices, taken = searches.take_columns(X, devices, columns)
                per_row |= taken
                options = checked(FitOptions, params | {"method": self.method})
                model = model_of(options.model)
            require_same_options(world, options)
            given = Arguments(
                X,
                y,
                devices,
                graph,
                sample_weight=sample_weight,
                fold_by=fold_by,
                ignore_weights=ignore_weights,
                positive=params["positive"],
                baseline=params["baseline"],
                **per_row,
            )
            federation, design, labels, classes = federate(world, given, model, notes)
            passed = [name for name in per_row if per_row[name] is not None]
            options, schema = for_experiment(world, options, design, classes, passed)
            side = read_side_inputs(federation, options, notes, schema)
            result = world.broadcast(dispatch.fit(federation, options, notes, side=side))
        self._design, self._row_columns = design, columns
        self._has_offset, self._has_exposure = "offset" in passed, "exposure" in passed
        self._device = devices if isinstance(devices, str | int) else None
        self._keep(result, labels, classes)
        if world.is_root:
            issue_warnings(result.notes)
        return self

    def fit_summaries(
        self, summaries: Any, *, graph: Any = None, ignore_weights: bool = False
    ) -> Self:
        """Fit one model per site, from what `fedadmm.summarize` gave at each.

        summaries : a folder of files, a list of summaries or paths, or a mapping from site to one.
        graph : as for `fit`.

        While `status_` is "exchange_needed", the fit is provisional and the sites are to answer
        `request_`. After that, `request_` is None.
        """
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        params = self.get_params(deep=False)
        options = checked(FitOptions, params | {"method": self.method})
        graph = params["graph"] if graph is None else graph
        labels = params["baseline"], params["positive"]
        found = fitted(summaries, graph, ignore_weights, options, *labels)
        schema = found.design.schema
        columns = {role: name for role in ("offset", *ROLES) if (name := getattr(schema, role))}
        self._design, self._device, self.request_ = found.design, params["device"], found.request
        self._has_offset, self._has_exposure = "offset" in columns, "exposure" in columns
        self._row_columns = columns
        self._keep(found.result, list(found.result.graph.names), found.classes)
        issue_warnings(found.result.notes)
        return self

    def predict(
        self,
        X: Any,
        *,
        devices: Any = None,
        offset: Any = None,
        exposure: Any = None,
        graph: Any = None,
    ) -> NDArray[Any]:
        """The mean response of each row on its device.

        That is a probability for the logistic model, the likeliest class for the multinomial, and
        the relative hazard for Cox's. `graph` joins devices that were not in the fit to those that
        were.
        """
        predicted = self._predicted(X, devices, offset, exposure, graph)[1]
        multiclass = self._result.loss.multiclass
        return np.asarray(self.classes_[predicted.argmax(axis=1)] if multiclass else predicted)

    @available_if(lambda self: self._is_classifier())  # type: ignore[untyped-decorator]
    def predict_proba(
        self, X: Any, *, devices: Any = None, offset: Any = None, graph: Any = None
    ) -> Floats:
        """The probabilities of ``classes_``, a column for each."""
        chances = self._predicted(X, devices, offset, None, graph)[1]
        return (
            chances if chances.ndim > 1 else np.column_stack([1 - chances, chances][:: self._order])
        )

    def predict_interval(
        self,
        X: Any,
        *,
        devices: Any = None,
        offset: Any = None,
        exposure: Any = None,
        graph: Any = None,
    ) -> Floats:
        """(N, 2): limits for each row's mean response, at the fit's `confidence`.

        For the multinomial model they are (N, K, 2), for the probability of each class.
        """
        models, at = self._placed(X, devices, graph)
        limits = models.predict_interval(at, *self._rows(X, offset, exposure, len(at)))
        return limits[:, 0] if limits.shape[1:] == (1, 2) else limits

    def predict_survival(
        self, X: Any, times: Any, *, devices: Any = None, offset: Any = None
    ) -> Floats:
        """(N, times): the chance of no event by then, from a Cox fit with ``baseline_hazard=True``.

        It is NaN after the last follow-up of the row's device.
        """
        models, at = self._placed(X, devices, None)
        times = inputs.numbers(np.ravel(times), "times")
        return models.predict_survival(at, *self._rows(X, offset, None, len(at)), times)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        devices: Any = None,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        event: Any = None,
        graph: Any = None,
    ) -> float:
        """R² of `predict`, which for the logistic model is the Brier skill score.

        The multinomial model has its accuracy, Cox's the concordance within devices, and the
        quantile model the share of the pinball loss that it explains.
        """
        at, predicted = self._predicted(X, devices, offset, exposure, graph)
        model, count = self._result.loss, len(at)
        weight = inputs.vector(sample_weight, "sample_weight", count)
        if model.vector_target:
            y = self._design.matrix(X if y is None else y, count)
            return responses.score(model, predicted, at, {"y": y, "weight": weight})
        if y is None:
            raise InputError("y is missing. Only the mean model can do without it.")
        if model.multiclass:
            y = responses.class_numbers(y, self.classes_)
        elif hasattr(self, "classes_") and self.classes_[:: self._order].tolist() != [0, 1]:
            y = is_positive(y, self.classes_[:: self._order])
        given = {"trials": trials, "event": event}
        given = {name: self._per_row(X, name, one, count) for name, one in given.items()}
        check_roles(model, [name for name in given if given[name] is not None], "{}=".format)
        columns = responses.checked_responses(model, given | {"y": y}, count)
        if model.binary and given["trials"] is None and (reason := model.objection(np.ravel(y))):
            raise InputError(f"y: {reason}. For counts of successes, pass trials=.")
        return responses.score(model, predicted, at, as_rows(columns | {"weight": weight}))

    def summary(self) -> str:
        """The finding in plain words, a table of the terms, and how the fit went."""
        check_is_fitted(self)
        return _Text(summary(self._result, self._device, most_terms=200))

    def save(
        self, folder: str | os.PathLike[str], *, overwrite: bool = False, report: bool = True
    ) -> None:
        """Write a run folder, for `fedadmm.load` and for the commands `predict` and `report`."""
        check_is_fitted(self)
        issue_warnings(Notes(warnings=stored.save(self, os.fspath(folder), overwrite, report)))

    @property
    def intervals_(self) -> Columns:
        """A row per device and term: `estimate`, `std_error`, `lower` and `upper`."""
        table = self._table("intervals", 'lam="auto"')
        at = {name: u for u, name in enumerate(self._result.graph.names)}
        return table | {"device": self.devices_[[at[name] for name in table["device"]]]}

    @property
    def terms_(self) -> Columns:
        """A row per term: its mean over the devices, their spread, and a test of no spread."""
        return self._table("terms", 'lam="auto"')

    def __sklearn_tags__(self) -> Any:
        """Scorers such as neg_log_loss call `predict_proba` only on a classifier."""
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        if self._is_classifier():
            tags.estimator_type, tags.regressor_tags = "classifier", None
            tags.classifier_tags = ClassifierTags(multi_class=model_of(self.model).multiclass)
        return tags

    def _is_classifier(self) -> bool:
        try:
            model = model_of(self.model)
        except InputError:  # `fit` reports it
            return False
        return model.binary or model.multiclass

    def _table(self, name: str, remedy: str) -> Columns:
        check_is_fitted(self)
        if name not in self.tables_:
            raise AttributeError(f"This fit has no {name}_. Fit with {remedy}.")
        return self.tables_[name]

    def _placed(self, X: Any, devices: Any, graph: Any) -> tuple[Models, Ints]:
        """The models, with those of new devices if `graph` joins any, and each row's among them."""
        check_is_fitted(self)
        distinct, codes = inputs.factorized(
            device_ids(X, self._device if devices is None else devices)
        )
        names, models = inputs.names_of(distinct), self._models
        remedy = "pass a graph= with a path from each new device to a known one"
        if graph is not None and not set(names) <= set(models.names):
            models = models.extended(self._new_edges(graph, names, distinct), Notes())
        return models, models.positions(names, Notes(), "X", remedy)[codes]

    def _predicted(
        self, X: Any, devices: Any, offset: Any, exposure: Any, graph: Any
    ) -> tuple[Ints, Floats]:
        """Each row's device, and its mean response."""
        models, at = self._placed(X, devices, graph)
        predicted = models.predict(at, *self._rows(X, offset, exposure, len(at)))
        single = models.loss.vector_target and predicted.shape[1] == 1
        return at, predicted[:, 0] if single else predicted

    def _rows(self, X: Any, offset: Any, exposure: Any, count: int) -> tuple[Floats, Floats | None]:
        """The predictors of new rows, and their offsets with the log of any exposure."""
        model = self._result.loss
        if model.vector_target:
            return np.empty((count, 0)), None
        given = {"offset": offset, "exposure": exposure}
        given = {name: self._per_row(X, name, one, count) for name, one in given.items()}
        if self._has_offset and given["offset"] is None:
            raise InputError("The model was fitted with an offset. Pass offset=, zeros if none.")
        if self._has_exposure and given["exposure"] is None:
            raise InputError("The model was fitted with an exposure. Pass exposure=, 1s for rates.")
        passed = [name for name in given if given[name] is not None]
        check_roles(model, passed + ["event"] * model.censored, "{}=".format)
        responses.checked_responses(model, given | {"y": np.zeros(count)}, count)
        return self._design.matrix(X, count), total_offset(**given)

    def _per_row(self, X: Any, name: str, given: Any, count: int) -> Floats | None:
        """The values or the column that are `given`, or else the column that the fit read."""
        if given is None and self._row_columns.get(name) in (inputs.column_names(X) or ()):
            given = self._row_columns[name]
        values = inputs.frame_column(X, given) if isinstance(given, str) else given
        return inputs.vector(values, name, count)

    def _new_edges(self, graph: Any, names: list[str], labels: list[Any]) -> Graph:
        if isinstance(graph, str) and graph == "complete":
            return self._models.joining_all(names)
        known = dict(zip(self._models.names, self.devices_.tolist(), strict=True))
        return graph_on(graph, dict(zip(names, labels, strict=True)) | known, False, Notes())[0]

    def _keep(self, result: Result, labels: list[Any], classes: Any) -> None:
        estimate, first = result.estimate, int(result.scaling.intercept)
        plain = len(set(map(type, labels))) == 1 and np.isscalar(labels[0])
        self.devices_: NDArray[Any] = np.array(labels) if plain else np.fromiter(labels, object)
        self._models = Models.of_result(result)
        blocks, terms = self._models.blocks, result.loss.terms(result.columns)
        self.coef_ = blocks[..., first:]
        self.intercept_ = blocks[..., 0] if first else np.zeros(blocks.shape[:-1])
        self.coef_names_ = np.array(terms[first : blocks.shape[-1]], dtype=object)
        self.clusters_ = result.clusters()
        self.status_, self.n_iter_ = str(estimate.status), estimate.rounds
        self.objective_ = estimate.objective
        self.settings_, self.tables_ = result.settings(), result.tables()
        self.notes_ = result.notes.facts
        columns = [predictor.column for predictor in self._design.schema.predictors]
        self.n_features_in_ = len(columns)
        if self._design.named:
            self.feature_names_in_ = np.array(columns, dtype=object)
        if classes is not None:
            self._order = -1 if result.loss.binary and classes[0] > classes[1] else 1
            self.classes_ = classes[:: self._order]
        if "dispersion" in result.loss.settings:
            self.dispersion_ = self.settings_["dispersion"]
        self._result = result
