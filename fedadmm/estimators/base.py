"""What all estimators share: their keywords, fitting, the fitted attributes, and prediction."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import ClassifierTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fedadmm.arrays import Columns, Floats, Ints
from fedadmm.data.frames import KEYWORDS, Arguments, Reading, numbers
from fedadmm.data.new_rows import NewRows
from fedadmm.errors import InputError, Notes
from fedadmm.estimators import stored
from fedadmm.estimators.federate import federate, graph_on
from fedadmm.estimators.summaries import fitted
from fedadmm.methods import dispatch
from fedadmm.methods.dispatch import Result
from fedadmm.methods.models import Models
from fedadmm.model.base import Model
from fedadmm.model.catalog import model_of
from fedadmm.model.cox import concordance_terms
from fedadmm.model.graph import Graph
from fedadmm.model.quantile import Quantile
from fedadmm.model.rows import Rows
from fedadmm.network.launch import require_same_options, world_of
from fedadmm.network.world import World
from fedadmm.options.declare import changed, checked
from fedadmm.options.fit import FitOptions, check_privacy
from fedadmm.options.reading import ARGUMENTS, ROLES
from fedadmm.report.findings import Findings
from fedadmm.report.summary import summary
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.store import pickles

_SPARSE = ("linear", "logistic", "poisson")  # the models whose set-up needs no Hessian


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
    # With metadata routing on, pipelines and searches pass these along unasked.
    __metadata_request__fit: ClassVar = dict.fromkeys(
        {"devices", "graph", "ignore_weights", "comm", *ARGUMENTS.values()} - {"sample_weight"},
        True,
    )
    __metadata_request__predict_proba: ClassVar = {"devices": True, "offset": True, "graph": True}
    __metadata_request__predict: ClassVar = __metadata_request__predict_proba | {"exposure": True}
    __metadata_request__score: ClassVar = __metadata_request__predict | {
        ARGUMENTS[role]: True for role in ROLES if ROLES[role].scored
    }

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        devices: Any = None,
        graph: Any = None,
        sample_weight: Any = None,
        ignore_weights: bool = False,
        comm: Any = None,
        **columns: Any,
    ) -> Self:
        """Fit one model per device.

        X : array or data frame, (N, p). For the mean model, pass the vectors as X or as y.
        y : (N,). For the logistic model, 0 and 1 or any two labels, as for --target.
        devices : (N,) each row's device, or the name or position of a column of X that holds it.
        graph : a networkx graph, rows of (source, target[, weight]), a sparse adjacency matrix
            over the sorted devices, the path of a graph file, or "complete".
        offset : (N,), or the name of a column of X that holds it; optional.
        exposure, trials, event : likewise. The time or size at risk behind a count; the trials
            whose successes y counts; and, for Cox's model, 1 where the time y is not censored.
        sample_weight, fold_by : likewise. Rows with equal `fold_by` are held out together.
        comm : an mpi4py communicator, all of whose ranks call `fit`. Each passes the rows of its
            own devices, or all pass the same rows. Every rank gets the whole result.
        """
        self._forget()
        notes, params = Notes(), self.get_params(deep=False)
        devices = params["device"] if devices is None else devices
        graph = params["graph"] if graph is None else graph
        columns["sample_weight"] = sample_weight
        columns |= {name: params.get(name) for name in KEYWORDS if columns.get(name) is None}
        with world_of(comm) as world:
            with world.together():
                given = Arguments(X, y, devices, columns)
            params["model"] = self._model_for(world, given.y)
            with world.together():
                options = checked(FitOptions, params | {"method": self.method})
                model = model_of(options.model)
                check_privacy(options, *given.others, *changed(given.options))
            require_same_options(world, options)
            plain = options.model in _SPARSE and not (options.epsilon or options.diagnostics)
            given.sparse = plain and self.method == "fusion"
            how = graph, ignore_weights, bool(options.epsilon)
            federation, reading, labels = federate(world, given, model, notes, *how)
            options = _for_experiment(world, options, reading)
            side = read_side_inputs(federation, options, notes, reading.schema)
            result = world.broadcast(dispatch.fit(federation, options, notes, side=side))
        self._keep_result(result, reading, labels)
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
        self._forget()
        params = self.get_params(deep=False)
        options = checked(FitOptions, params | {"method": self.method})
        graph = params["graph"] if graph is None else graph
        result, reading, self.request_ = fitted(summaries, graph, ignore_weights, options, params)
        result.notes.refuse_mistakes(params["as_given"])
        self._keep_result(result, reading, list(result.graph.names))
        issue_warnings(result.notes)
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
        models, at, rows = self._new(X, devices, graph, offset=offset, exposure=exposure)
        predicted = models.predict(at, rows.x, rows.offset)
        if models.loss.multiclass or models.loss.classifies:
            return np.asarray(self.classes_[predicted[:, self._order].argmax(axis=1)])
        single = models.loss.vector_target and predicted.shape[1] == 1
        return predicted[:, 0] if single else predicted

    @available_if(lambda self: self._is_classifier())  # type: ignore[untyped-decorator]
    def predict_proba(
        self, X: Any, *, devices: Any = None, offset: Any = None, graph: Any = None
    ) -> Floats:
        """The probabilities of ``classes_``, a column for each."""
        models, at, rows = self._new(X, devices, graph, offset=offset)
        chances = models.predict(at, rows.x, rows.offset)
        chances = chances if chances.ndim > 1 else np.column_stack([1 - chances, chances])
        return chances[:, self._order]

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
        models, at, rows = self._new(X, devices, graph, offset=offset, exposure=exposure)
        limits = models.predict_interval(at, rows.x, rows.offset)
        if models.loss.multiclass:
            return limits[:, self._order]
        return limits[:, 0] if limits.shape[1:] == (1, 2) else limits

    def predict_survival(
        self, X: Any, times: Any, *, devices: Any = None, offset: Any = None
    ) -> Floats:
        """(N, times): the chance of no event by then, from a Cox fit with ``baseline_hazard=True``.

        It is NaN after the last follow-up of the row's device.
        """
        models, at, rows = self._new(X, devices, None, offset=offset)
        return models.predict_survival(at, rows.x, rows.offset, numbers(np.ravel(times), "times"))

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        devices: Any = None,
        graph: Any = None,
        **columns: Any,
    ) -> float:
        """R² of `predict`, which for the logistic model is the Brier skill score.

        The multinomial model and a network that classifies have their accuracy, Cox's model the
        concordance within devices, and the quantile model the share of the pinball loss that it
        explains. `columns` are as in `fit`.
        """
        columns["sample_weight"] = sample_weight
        models, at, rows = self._new(X, devices, graph, y, to_score=True, **columns)
        return _score(models.loss, models.predict(at, rows.x, rows.offset), at, rows.columns)

    def summary(self) -> str:
        """The finding in plain words, a table of the terms, and how the fit went."""
        check_is_fitted(self)
        return _Text(summary(self._found, most_terms=200))

    def save(
        self, folder: str | os.PathLike[str], *, overwrite: bool = False, report: bool = True
    ) -> None:
        """Write a run folder, for `fedadmm.load` and for the commands `predict` and `report`."""
        check_is_fitted(self)
        issue_warnings(Notes(warnings=stored.save(self, os.fspath(folder), overwrite, report)))

    @property
    def intervals_(self) -> Columns:
        """A row per device and term: `estimate`, `std_error`, `lower` and `upper`."""
        return self._by_device(self._table("intervals", 'lam="auto"'))

    @property
    def levels_(self) -> Columns:
        """A row per device: `observed`, `expected`, and its `level` against the average device."""
        return self._by_device(self._table("levels", 'lam="auto", an intercept and one response'))

    @property
    def terms_(self) -> Columns:
        """A row per term: its mean over the devices, their spread, and a test of no spread."""
        return self._table("terms", 'lam="auto"')

    def __getstate__(self) -> pickles.State:
        """Of this package's own classes, a pickle names only the estimator."""
        inner = ("_record", "_found", "_reading", "_models")
        attributes = {name: value for name, value in vars(self).items() if name not in inner}
        state = {"format": pickles.FORMAT, "attributes": attributes}
        if not hasattr(self, "tables_"):
            return state
        held = {"model": self._models.loss, "penalty": self._models.settings["penalty"]}
        objects = {name: held[name] for name in held if str(self.settings_[name]).startswith("<")}
        objects["classes"] = self._reading.classes
        return state | {"record": stored.record_of(self), "objects": objects}

    def __setstate__(self, state: pickles.State) -> None:
        state = pickles.estimator_state(state)
        attributes = state["attributes"]
        if record := state.get("record"):
            reading = stored.reading_of(record, state["objects"].get("classes"))
            tables, labels = attributes["tables_"], attributes["devices_"].tolist()
            self._keep(stored.current(record), tables, state["objects"], reading, labels)
        self.__dict__.update(attributes)

    def __sklearn_tags__(self) -> Any:
        """Scorers such as neg_log_loss call `predict_proba` only on a classifier."""
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        if self._is_classifier():
            tags.estimator_type, tags.regressor_tags = "classifier", None
            binary = self.model == "logistic" or getattr(self.model, "binary", False)
            tags.classifier_tags = ClassifierTags(multi_class=not binary)
        return tags

    def __sklearn_clone__(self) -> Any:
        """A search begins here. If every candidate then scores NaN, it is to fail.

        scikit-learn would only warn, and take the first candidate for the best.
        """
        warnings.filterwarnings(
            "error", r".*test scores are non-finite: \[[nan.\s]+\]", UserWarning
        )
        return super().__sklearn_clone__()

    def _model_for(self, world: World, y: Any) -> Any:
        return self.model

    def _is_classifier(self) -> bool:
        try:
            model = model_of(self.model)
        except InputError:  # `fit` reports it
            return False
        return model.binary or model.multiclass or model.classifies

    def _by_device(self, table: Columns) -> Columns:
        at = {name: u for u, name in enumerate(self._models.names)}
        return table | {"device": self.devices_[[at[name] for name in table["device"]]]}

    def _table(self, name: str, remedy: str) -> Columns:
        check_is_fitted(self)
        if name not in self.tables_:
            raise AttributeError(f"This fit has no {name}_. Fit with {remedy}.")
        return self.tables_[name]

    @property
    def _classes(self) -> list[Any]:
        """In the model's order, in which the positive class is the second."""
        if self._models.loss.classifies:
            row = np.zeros((1, len(self._models.scaling.scale)))
            return list(range(self._models.predict(np.zeros(1, np.int64), row).shape[1]))
        return self._reading.classes or list(self._reading.schema.classes or (0, 1))

    @property
    def _order(self) -> list[int]:
        """Where each of ``classes_``, which scikit-learn wants sorted, stands among `_classes`."""
        classes = self._classes
        if self._models.loss.multiclass and self._reading.classes is None:  # as in the folder
            return list(range(len(classes)))
        return sorted(range(len(classes)), key=lambda k: (isinstance(classes[k], str), classes[k]))

    def _new(
        self, X: Any, devices: Any, graph: Any, y: Any = None, to_score: bool = False, **roles: Any
    ) -> tuple[Models, Ints, NewRows]:
        """The models, with any new devices that `graph` joins; each row's among them; the rows."""
        check_is_fitted(self)
        given = Arguments(X, y, self._reading.device if devices is None else devices, roles)
        models, notes, asked = self._models, Notes(), graph is not None
        given.sparse = models.loss.linear_predictor
        if not asked and isinstance(self.graph, str) and self.graph == "complete":
            graph = self.graph
        if graph is not None and not set(given.names) <= set(models.names):
            models = models.extended(self._new_edges(graph, given.names, given.ids), notes)
        issue_warnings(Notes(warnings=[] if asked else notes.facts))  # a name may be mistyped
        remedy = "pass a graph= with a path from each new device to a known one"
        at = models.positions(given.names, Notes(), "X", remedy)[given.codes]
        return models, at, given.as_in(self._reading, models.loss, to_score)

    def _new_edges(self, graph: Any, names: list[str], labels: list[Any]) -> Graph:
        if isinstance(graph, str) and graph == "complete":
            return self._models.joining_all(names)
        known = dict(zip(self._models.names, self.devices_.tolist(), strict=True))
        return graph_on(graph, dict(zip(names, labels, strict=True)) | known, False, Notes())[0]

    def _forget(self) -> None:
        """A fit that fails must not leave an earlier one in place."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _keep_result(self, result: Result, reading: Reading, labels: list[Any]) -> None:
        objects = {"model": result.loss, "penalty": result.options.penalty}
        record = result.record() | {"schema": reading.schema.to_json()}
        self._keep(record, result.tables(), objects, reading, labels)

    def _keep(
        self,
        record: dict[str, Any],
        tables: dict[str, Columns],
        objects: Mapping[str, Any],
        reading: Reading,
        labels: list[Any],
    ) -> None:
        """A fit is held as a run folder holds it, with the user's own `objects` beside it."""
        self._record, self._reading, self.tables_ = record, reading, tables
        self._models = models = Models(record, tables, objects)
        self._found = Findings(record, tables, models.loss, reading.device)
        first = int(models.scaling.intercept)
        plain = len(set(map(type, labels))) == 1 and np.isscalar(labels[0])
        self.devices_: NDArray[Any] = np.array(labels) if plain else np.fromiter(labels, object)
        blocks, terms = models.blocks, models.loss.terms(models.columns)
        blocks = blocks[:, self._order] if models.loss.multiclass else blocks
        self.coef_ = blocks[..., first:]
        self.intercept_ = blocks[..., 0] if first else np.zeros(blocks.shape[:-1])
        self.coef_names_ = np.array(terms[first : blocks.shape[-1]], dtype=object)
        self.clusters_ = np.asarray(tables["devices"]["cluster"])
        self.status_, self.n_iter_ = record["status"], record["rounds"]
        self.objective_, self.notes_ = record["objective"], record["notes"]
        self.settings_ = dict(record["settings"])
        self.n_features_in_ = len(reading.schema.predictors)
        if reading.named:
            self.feature_names_in_ = np.array(reading.schema.columns, dtype=object)
        if models.loss.binary or models.loss.multiclass or models.loss.classifies:
            classes = [self._classes[k] for k in self._order]
            mixed = len({isinstance(label, str) for label in classes}) > 1
            self.classes_ = np.array(classes, dtype=object if mixed else None)
        if "dispersion" in models.loss.settings:
            self.dispersion_ = self.settings_["dispersion"]


def _for_experiment(world: World, options: FitOptions, reading: Reading) -> FitOptions:
    """The options with `callback` and `test_data` made ready."""
    if world.max(options.callback is not None) and options.callback is None:
        options = replace(options, callback=lambda state: None)  # all ranks must agree to stop
    if (given := options.test_data) is None:
        return options
    with world.together():
        if not isinstance(given, tuple | list) or not 2 <= len(given) <= 4:
            raise InputError("test_data must be (X, y, devices) or (X, y, devices, offset).")
        X, y, devices, more = (*given, None, None)[:4]
        more = more if isinstance(more, dict) else {"offset": more}
        rows = Arguments(X, y, reading.device if devices is None else devices, more)
        return replace(options, test_data=rows.as_in(reading, model_of(options.model), True))


def _score(model: Model, predicted: Floats, at: Ints, columns: Mapping[str, Any]) -> float:
    """`columns` are fields of `Rows`, for the rows that were `predicted` on the devices `at`."""
    from sklearn.metrics import d2_pinball_score, r2_score

    y, weight = columns["x" if model.vector_target else "y"], columns.get("weight")
    if model.censored:
        rows = Rows.grouped(at, at.max() + 1, **{**columns, "x": predicted[:, None]})
        right, pairs = concordance_terms(rows, rows.x[:, 0])
        return float(right / pairs) if pairs else np.nan
    if model.multiclass or model.classifies:
        return float(np.average(predicted.argmax(axis=1) == np.rint(y), weights=weight))
    if isinstance(model, Quantile):
        return float(d2_pinball_score(y, predicted, sample_weight=weight, alpha=model.tau))
    return float(r2_score(y, predicted, sample_weight=weight))
