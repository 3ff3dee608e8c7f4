"""The estimators, which all have the same attributes, and `load`, which opens one from a folder."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from fedadmm.arrays import Columns, Ints
from fedadmm.data.frames import factorized, name_of
from fedadmm.data.schema import RESERVED, Predictor, Schema
from fedadmm.errors import InputError, some
from fedadmm.estimators import keywords, stored
from fedadmm.estimators.base import DeviceEstimator
from fedadmm.inference.recovery import cluster_recovery, edge_recovery
from fedadmm.model.catalog import model_of
from fedadmm.model.graph import Graph
from fedadmm.network.world import World
from fedadmm.store.run_folder import open_run

_LABELS = ("binary", "multiclass")


class NetworkFusion(keywords.Fusion, DeviceEstimator):
    """One model per device, with neighbours on a graph drawn together by a fusion penalty.

    The keywords are the flags of ``fedadmm fit``.

    Attributes
    ----------
    devices_ : (V,) the ids, in the order of the other attributes
    coef_, intercept_ : (V, p) and (V,), in the units of X
    coef_names_ : (p,) the columns of coef_
    clusters_ : (V,) equal for devices that are fused
    lam_ : the λ in force
    intervals_, terms_ : tables of the uncertainty, by device and for the average device
    levels_ : the table of how each device does, against the average device
    edges_, path_, refit_ : tables of the edges, the λ path and the refit, each a dict of columns
    status_, n_iter_, objective_ : how the solver ended, after how many rounds, and F
    settings_ : every option, with the value that was chosen for it
    tables_ : all the tables of a run folder
    notes_ : decisions that were taken for you
    """

    @property
    def lam_(self) -> float:
        check_is_fitted(self)
        return float(self.settings_["lam"])

    @property
    def edges_(self) -> Columns:
        check_is_fitted(self)
        source, target = self.devices_[self._found.ends.T]
        return self.tables_["edges"] | {"source": source, "target": target}

    @property
    def path_(self) -> Columns:
        return self._table("path", "folds= or lam_path=")

    @property
    def refit_(self) -> Columns:
        table = self._table("refit", "refit=True")
        return table | {"device": self.devices_.repeat(len(self._models.columns))}

    def recovery(self, truth: Any) -> dict[str, Any]:
        """Graph fidelity and cluster recovery, given each device's true cluster.

        `truth` is a mapping or a pandas Series by device, or a sequence in the order of `devices_`.
        """
        check_is_fitted(self)
        graph = Graph(self._found.names, self._found.ends, self._found["edges"]["weight"])
        if isinstance(truth, Mapping) or hasattr(truth, "iloc"):
            by_name = {name_of(device): cluster for device, cluster in truth.items()}
            if absent := [name for name in graph.names if name not in by_name]:
                raise InputError(f"truth has no cluster for {some(absent)}. Give every device one.")
            truth = [by_name[name] for name in graph.names]
        labels = factorized(truth, "truth")[1]
        if len(labels) != graph.size:
            raise InputError(f"truth has {len(labels):,} labels for {graph.size:,} devices.")
        kept = np.asarray(self.tables_["edges"]["kept"], dtype=bool)
        return edge_recovery(graph, kept, labels) | cluster_recovery(self.clusters_, labels)


class NetworkFusionClassifier(keywords.Classifier, NetworkFusion):
    """`NetworkFusion` as scikit-learn wants a classifier: it predicts labels."""

    def predict(  # type: ignore[override]
        self, X: Any, *, devices: Any = None, offset: Any = None, graph: Any = None
    ) -> NDArray[Any]:
        """The likeliest of ``classes_`` for each row."""
        chances = self.predict_proba(X, devices=devices, offset=offset, graph=graph)
        return np.asarray(self.classes_[chances.argmax(axis=1)])

    def score(self, X: Any, y: Any, sample_weight: Any = None, **where: Any) -> float:  # type: ignore[override]
        """The accuracy of `predict`, whose arguments it takes."""
        return float(accuracy_score(y, self.predict(X, **where), sample_weight=sample_weight))

    def _model_for(self, world: World, y: Any) -> Any:
        with world.together():
            if not (self.model is None or super()._is_classifier()):
                raise InputError(f"The model {self.model} has no classes. Use NetworkFusion.")
            if (kind := "missing" if y is None else type_of_target(y, "y", True)) not in _LABELS:
                raise InputError(f"Unknown label type: y is {kind}. Give each row's class.")
        return self.model or ("multinomial" if world.max(kind == "multiclass") else "logistic")

    def _is_classifier(self) -> bool:
        return True


class LocalModels(keywords.Local, DeviceEstimator):
    """Each device's fit to its own rows. ``ridge="auto"`` cross-validates one ridge for all."""


class GlobalModel(keywords.Global, DeviceEstimator):
    """The exact fit to all rows pooled, by Newton rounds in which no row moves."""


class MixedModel(keywords.Mixed, DeviceEstimator):
    """A pooled fit plus shrunk intercepts and slopes per device, with strengths from the data."""


class FedAvg(keywords.FedAvg, DeviceEstimator):
    """Federated averaging: one model, from rounds of local gradient steps."""


class WeightedMEstimator(keywords.Weighted, DeviceEstimator):
    """Device k minimises Σ_j w_kj·M_j(θ).

    `weights` is a dense or sparse matrix over the sorted devices, a data frame or a path.
    """


class FedKNN(keywords.Knn, DeviceEstimator):
    """Each device pools the losses of its m nearest devices, itself included.

    `ranking` may also be a data frame, a mapping of lists, or rows that each start with the device
    itself; `coordinates` may be an array over the sorted devices, a mapping or a data frame.
    """

    @property
    def neighbors_(self) -> Ints:
        """(V,) how many devices each one pooled."""
        return np.asarray(self.tables_["devices"]["neighbors"])


def load(folder: str | os.PathLike[str], *, model: Any = None) -> DeviceEstimator:
    """The fitted estimator that a run folder holds, whether `save` or ``fedadmm fit`` wrote it.

    Its keywords are those of that fit. A folder holds no code, so a fit with a `Loss`
    or `Risk` of your own needs that as `model` again.
    """
    run = open_run(folder)
    record, tables = run.record, run.fitted(run.record["tables"])
    if "schema" not in record:  # a demonstration reads no file
        names = [name for name in tables["coefficients"] if name not in RESERVED]
        schema = Schema(model=record["model"], predictors=tuple(map(Predictor, names)))
        record["schema"] = schema.to_json()
    reading, python = stored.reading_of(record), record.get("python", {})
    labels = list(map(int if python.get("whole_ids") else str, tables["devices"]["device"]))
    kind = next(k for k in DeviceEstimator.__subclasses__() if k.method == record["method"])
    kind = NetworkFusionClassifier if python.get("labels") else kind
    fit: DeviceEstimator = kind()
    objects = {"model": model and model_of(model)}
    fit._keep(stored.current(record), tables, objects, reading, labels)
    recorded = fit._record["given"].items()  # an object from Python stands there as <its type>
    given = {n: one for n, one in recorded if one is not None and not str(one).startswith("<")}
    given |= reading.schema.roles | {"device": reading.device}
    given["missing"] = reading.schema.missing or None
    given |= {} if model is None else {"model": model}
    if fit._models.loss.binary and fit._classes != [0, 1]:
        given["positive"] = fit._classes[1]
    elif reading.schema.event_labels:
        given["positive"] = reading.schema.event_labels[1]
    fit.set_params(**{name: given[name] for name in given.keys() & fit.get_params(deep=False)})
    return fit
