"""The fitted models by their devices' names, and their predictions."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from fedadmm.arrays import Columns, Flags, Floats, Ints
from fedadmm.data.schema import Schema
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.kernels.components import components
from fedadmm.kernels.risk import leverages
from fedadmm.model.base import Model, Risk
from fedadmm.model.catalog import MODELS, model_of
from fedadmm.model.cox import TIED
from fedadmm.model.graph import Graph
from fedadmm.model.penalties import Penalty
from fedadmm.model.quantile import Quantile
from fedadmm.model.rows import Rows
from fedadmm.model.sparse import row_products
from fedadmm.problem.objective import Objective, is_named
from fedadmm.problem.scaling import Scaling
from fedadmm.read.names import match_names

_MOST_ROUNDS = 2000


class Models:
    """One model per device, from the `record` and `tables` of a run.

    A record holds no code, so a model or a penalty of the user's own is among the `objects`.
    """

    def __init__(
        self, record: dict[str, Any], tables: dict[str, Columns], objects: Mapping[str, Any]
    ) -> None:
        self.record, self.tables, settings = record, tables, record["settings"]
        self.schema, own = Schema.from_json(record["schema"]), objects.get("model")
        self.loss: Model = _built_in(record, self.schema) if own is None else own
        self.settings = settings | {"penalty": objects.get("penalty") or settings["penalty"]}
        centre, spread = (np.array(record["scaling"][name]) for name in ("centre", "spread"))
        self.scaling = Scaling(centre, spread, settings["intercept"] != "none")
        self.columns = self.loss.parameters(self.schema.features, self.scaling.intercept).names
        table = tables["coefficients"]
        if absent := [name for name in ("device", *self.columns) if name not in table]:
            raise InputError(f"The run's coefficients.csv lacks {some(absent)}. Fit again.")
        self.names: Sequence[str] = list(table["device"])
        self.coefficients: Floats = np.array([table[name] for name in self.columns]).T.copy()
        """(V, columns) in the user's units, with any intercept first."""

    @property
    def blocks(self) -> Floats:
        """The coefficients; as (V, classes, terms) if each class has its own."""
        width = self.scaling.intercept + len(self.scaling.scale)
        shape = (len(self.coefficients), -1, width)
        return self.coefficients.reshape(shape) if self.loss.multiclass else self.coefficients

    def predict(self, at: Ints, x: Floats, offset: Floats | None = None) -> Floats:
        """The mean response of each row of `x` on device `at`.

        That is a vector for the mean model, and a probability for each of several classes.
        """
        if self.loss.vector_target:
            return self.coefficients[at]
        if isinstance(self.loss, Risk):
            return self._by_device(self.loss, at, x, offset)
        with np.errstate(over="ignore", invalid="ignore"):
            return self.loss.predictions(self._predictors(at, x, offset))

    def predict_interval(self, at: Ints, x: Floats, offset: Floats | None = None) -> Floats:
        """Lower and upper limits, along a last axis, for each number that `predict` gives."""
        from scipy.special import expit, logit, stdtrit

        self.loss.require(not isinstance(self.loss, Risk), "An interval", "a linear predictor")
        intervals, table = self.record.get("intervals"), self.tables.get("covariances")
        if intervals is None or table is None:
            raise InputError(
                "This fit has no intervals. Fit again with --lam auto, which is the default, or "
                "with --method mixed."
            )
        freedom, level = intervals["freedom"] or np.inf, (1 + intervals["confidence"]) / 2
        reach = stdtrit(freedom, level) * np.array([-1.0, 1.0])
        p = len(new := intervals["new_device"])
        fitted = np.column_stack([table[f"c{j + 1}"] for j in range(p)]).reshape(-1, p, p)
        covariances, own = np.concatenate([fitted, [new]]), np.minimum(at, len(fitted))
        if self.loss.vector_target:
            errors = np.sqrt(np.einsum("ujj->uj", covariances))[own]
            return np.asarray(self.coefficients[at, :, None] + errors[..., None] * reach)
        design = Scaling.identity(x.shape[1], self.scaling.intercept).design(x)
        design = design[:, intervals.get("columns", np.arange(design.shape[1]))]  # the selected
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            if not self.loss.multiclass:
                gaps = _errors(own, design, covariances)[:, None] * reach
                limits = self.loss.predictions(self._predictors(at, x, offset)[:, None] + gaps)
                return np.sort(limits)
            # The delta method, on the log odds of each class against all others.
            eta, each = self._predictors(at, x, None), []
            for chosen in np.eye(self.blocks.shape[1], dtype=bool):
                slopes = chosen - self.loss.predictions(np.where(chosen, -np.inf, eta))
                gradients = (slopes[:, :, None] * design[:, None]).reshape(-1, len(self.columns))
                each.append(_errors(own, gradients, covariances))
            odds = logit(self.loss.predictions(eta))
            return np.asarray(expit(odds[..., None] + np.transpose(each)[..., None] * reach))

    def predict_survival(self, at: Ints, x: Floats, offset: Floats | None, times: Floats) -> Floats:
        """(N, times): the chance of no event by then; NaN after the device's last follow-up."""
        self.loss.require(self.loss.censored, "A survival curve", "a hazard")
        if (hazards := self.tables.get("baseline_hazard")) is None:
            raise InputError(
                "This fit did not keep the baseline hazards, since they reveal each device's event "
                "times. For survival curves, fit again with --baseline-hazard."
            )
        if not (times >= 0).all():
            raise InputError(f"A time must be a number of at least 0, not {times.min():g}.")
        names, steps, heights = (np.asarray(one) for one in hazards.values())
        devices, firsts, counts = np.unique(names, return_index=True, return_counts=True)
        spans = dict(zip(devices.tolist(), map(slice, firsts, firsts + counts), strict=True))
        cumulative, late = np.zeros((len(self.names), len(times))), times * (1 + TIED)
        for u in np.unique(at):
            if (own := spans.get(self.names[u])) is None:
                raise InputError(
                    f"Device {self.names[u]} had no rows in the fit, so it has no baseline hazard. "
                    "Predict only its relative hazards."
                )
            cumulative[u] = np.append(0, heights[own])[np.searchsorted(steps[own], late, "right")]
            cumulative[u, times * (1 - TIED) > steps[own][-1]] = np.nan
        return np.asarray(np.exp(-cumulative[at] * self.predict(at, x, offset)[:, None]))

    def _predictors(self, at: Ints, x: Floats, offset: Floats | None) -> Floats:
        theta, first = np.moveaxis(self.blocks, 0, -2), int(self.scaling.intercept)
        x = x - np.asarray(self.record.get("reference_row", 0.0))  # hazards are relative to that
        each = [row_products(x, at, one[:, first:]) for one in theta.reshape(-1, *theta.shape[-2:])]
        eta = np.transpose(each) if self.loss.multiclass else each[0]
        eta += self.blocks[..., 0][at] if first else 0
        return np.asarray(eta if offset is None else eta + offset)

    def _by_device(self, risk: Risk, at: Ints, x: Floats, offset: Floats | None) -> Floats:
        order, parts = np.argsort(at, kind="stable"), []
        for own in np.split(order, np.flatnonzero(np.diff(at[order])) + 1) if len(at) else ():
            extra = {} if offset is None else {"offset": offset[own]}
            parts.append(risk.predict(self.coefficients[at[own[0]]], x[own], **extra))
        return np.concatenate(parts or [np.zeros(0)])[np.argsort(order)]

    def positions(self, devices: Sequence[str], notes: Notes, source: str, remedy: str) -> Ints:
        """Where each of `devices` stands. `remedy` says what to do about one that does not."""
        found = match_names(devices, self.names, notes, source)
        if (found < 0).any():
            strangers = some(dict.fromkeys(devices[i] for i in np.flatnonzero(found < 0).tolist()))
            raise InputError(
                f"{source} has devices that were not in the fit: {strangers}. The known devices "
                f"are {some(self.names)}. Correct the names, or {remedy}."
            )
        return found

    def joining_all(self, devices: Sequence[str]) -> Graph:
        """The graph that joins each of `devices` that is new to every known one."""
        distinct, count = list(dict.fromkeys(devices)), len(self.names)
        new = [distinct[i] for i in np.flatnonzero(match_names(distinct, self.names) < 0)]
        pairs = np.indices((count, len(new))).reshape(2, -1).T + np.array([0, count])
        return Graph.from_pairs([*self.names, *new], pairs)

    def extended(self, graph: Graph, notes: Notes) -> "Models":
        """With a model for each new node of `graph` that has a path to a known device."""
        count, place = len(self.names), match_names(graph.names, self.names, notes, "the graph")
        new = np.flatnonzero(place < 0)
        place[new] = count + np.arange(len(new))
        graph = Graph.from_pairs(
            [*self.names, *graph.named(new)], place[graph.edges], graph.weights
        )
        graph = graph.keeping_devices(np.isin(graph.components, graph.components[:count]))
        if graph.size == count:
            return self
        standardized = self.scaling.standardized(self.coefficients)
        phi = Objective(penalty=self.settings["penalty"] or "squared").phi
        # Slopes that were learnt within devices would leave a new one's level to chance.
        shift = [self.record.get("case_mix_shift", {}).get(name, 0.0) for name in self.columns]
        added = self.scaling.user_units(
            _settled(graph, standardized, phi, self._inside_phi()) + shift
        )
        notes.say(
            f"{counted(len(added), 'new device')} took coefficients from neighbours: "
            f"{some(graph.names[count:])}."
        )
        wider = copy(self)
        wider.names, wider.coefficients = graph.names, np.vstack([self.coefficients, added])
        return wider

    def _inside_phi(self) -> Flags:
        outside = [*self.settings["free_columns"], *self.settings["shared_columns"]]
        if self.settings["intercept"] in ("free", "smooth"):
            outside.append("intercept")
        whole = dict(zip(self.schema.features, self.schema.terms, strict=True))
        pairs = [(one, whole.get(one, one)) for one in self.loss.terms(self.columns)]
        return np.array([not any(is_named(name, *pair) for name in outside) for pair in pairs])


def _built_in(record: dict[str, Any], schema: Schema) -> Model:
    if record["model"] not in MODELS:
        raise InputError(
            f"This run was fitted with a model of your own, {record['model']}. Open it from "
            "Python, with fedadmm.load(folder, model=...)."
        )
    model = model_of(record["model"], schema.classes)
    return Quantile(record["settings"]["quantile"]) if isinstance(model, Quantile) else model


def _errors(at: Ints, gradients: Floats, covariances: Floats) -> Floats:
    """√(gᵀ·Σ·g) for each row's gradient g and its device's Σ."""
    rows = Rows.grouped(at, len(covariances), x=gradients, y=np.zeros(len(at)))
    errors = np.empty(len(at))
    errors[np.argsort(at, kind="stable")] = leverages(rows.starts, rows.x, covariances)
    return np.sqrt(np.maximum(errors, 0))


def _settled(graph: Graph, known: Floats, phi: Penalty, inside: Flags) -> Floats:
    """θ for the devices after the first ``len(known)``; each must have a path to a known one.

    They minimise Σ w_uv·φ(θ_u − θ_v) with the known devices held still, as a node without rows does
    in a fit: a geometric median under l2, a median by column under l1, a mean under squared.
    Columns outside φ get the weighted mean of their neighbours. ADMM starts from such means, so
    among several medians it finds a central one.
    """
    from scipy import sparse
    from scipy.sparse.linalg import splu

    count = len(known)
    graph = graph.keeping_edges(graph.edges[:, 1] >= count)
    edges = np.arange(len(graph.edges))
    incidence = sparse.csc_array(
        (np.tile([1.0, -1.0], len(edges)), (edges.repeat(2), graph.edges.ravel())),
        shape=(len(edges), graph.size),
    )
    fixed, free = incidence[:, :count] @ known, incidence[:, count:]
    weighted = free.T @ sparse.diags_array(graph.weights)
    laplacian = splu(sparse.csc_array(weighted @ free))
    theta: Floats = laplacian.solve(weighted @ -fixed)
    if not inside.any():
        return theta
    fixed = fixed[:, inside]
    split, dual = fixed + free @ theta[:, inside], np.zeros_like(fixed)
    scale = _typical_lengths(graph, count, split)
    steps = np.ones_like(fixed) * (scale if phi.fuses else 1.0)
    for done in range(_MOST_ROUNDS):
        theta[:, inside] = laplacian.solve(weighted @ (split - dual - fixed))
        shifted = fixed + free @ theta[:, inside] + dual
        before, split = split + dual, phi.prox(shifted, steps)
        dual = shifted - split
        if done and (np.abs(shifted - before) <= 1e-10 * scale).all():
            break
    return theta


def _typical_lengths(graph: Graph, count: int, differences: Floats) -> Floats:
    """(E, 1): the root mean square difference around each connected group of new devices."""
    among_new = graph.edges[graph.edges[:, 0] >= count]
    group = components(graph.size, among_new)[graph.edges[:, 1]]
    total = np.bincount(group, np.square(differences).mean(axis=1) * graph.weights)[group]
    typical = np.sqrt(total / np.bincount(group, graph.weights)[group])
    return np.where(typical > 1e-12, typical, 1.0)[:, None]
