"""The fitted models by their devices' names, from a fit or a run folder, and their predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.io.datasets.schema import Schema
from fedadmm.io.names import match_names
from fedadmm.io.run_folder import RunFolder
from fedadmm.methods.prediction import settle
from fedadmm.model.base import Model, Risk
from fedadmm.model.graph import Graph
from fedadmm.model.losses import LOSSES, Loss
from fedadmm.problem.objective import Objective
from fedadmm.problem.scaling import Scaling


@dataclass(frozen=True, eq=False)
class Models:
    """One model per device."""

    names: Sequence[str]
    columns: tuple[str, ...]
    coefficients: Floats
    """(V, columns) in the user's units, with any intercept first."""
    loss: Model
    scaling: Scaling
    settings: dict[str, Any]
    """The options in force, which say how an edge ties two devices."""

    @classmethod
    def of_run(cls, run: RunFolder, schema: Schema) -> "Models":
        table, record = run.table("coefficients"), run.record
        intercept = record["settings"]["intercept"] != "none"
        columns = ("intercept",) * intercept + schema.features
        if absent := [name for name in ("device", *columns) if name not in table]:
            raise InputError(f"{run.path / 'coefficients.csv'} lacks {some(absent)}. Fit again.")
        coefficients = np.column_stack([table.numbers(name) for name in columns])
        centre, spread = (np.array(record["scaling"][name]) for name in ("centre", "spread"))
        loss, scaling = LOSSES[record["model"]](), Scaling(centre, spread, intercept)
        return cls(table.text("device"), columns, coefficients, loss, scaling, record["settings"])

    def predict(self, at: Ints, x: Floats, offset: Floats | None = None) -> Floats:
        """The mean response of each row of `x` on device `at`; for the mean model, its vector."""
        theta, first = self.coefficients[at], int(self.scaling.intercept)
        if self.loss.vector_target:
            return theta
        if isinstance(self.loss, Risk):
            return self._by_device(self.loss, at, x, offset)
        assert isinstance(self.loss, Loss)
        eta = np.einsum("ij,ij->i", x, theta[:, first:]) + (theta[:, 0] if first else 0)
        with np.errstate(over="ignore", invalid="ignore"):
            return self.loss.mean(eta if offset is None else eta + offset)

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
        standardized = (
            self.coefficients @ np.linalg.inv(self.scaling.to_user_units(len(self.columns))).T
        )
        phi = Objective(penalty=self.settings["penalty"] or "squared").phi
        added = self.scaling.user_units(settle(graph, standardized, phi, self._inside_phi()))
        notes.say(
            f"{counted(len(added), 'new device')} took coefficients from neighbours: "
            f"{some(graph.names[count:])}."
        )
        return replace(self, names=graph.names, coefficients=np.vstack([self.coefficients, added]))

    def _inside_phi(self) -> Flags:
        outside = [*self.settings["free_columns"], *self.settings["shared_columns"]]
        if self.settings["intercept"] in ("free", "smooth"):
            outside.append("intercept")
        prefixes = tuple(f"{name}=" for name in outside)
        return np.array([not f"{column}=".startswith(prefixes) for column in self.columns])
