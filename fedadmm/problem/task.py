"""A federation made ready to fit: what every method starts from."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, wraps
from itertools import compress
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.kernels.sparse import group_sums
from fedadmm.model.base import Model
from fedadmm.model.catalog import risks_of
from fedadmm.model.graph import Graph
from fedadmm.model.risk import LossRisks, Risks
from fedadmm.model.rows import Rows
from fedadmm.network.block import Block
from fedadmm.network.federation import Federation
from fedadmm.problem.scaling import Scaling

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Task:
    """The devices' risks, as functions of p parameters in standardized units.

    Making a task, or a variant of one, is collective.
    """

    def __init__(
        self, federation: Federation, model: Model, scaling: Scaling, risk: Risks | None = None
    ) -> None:
        self.federation, self.model, self.scaling = federation, model, scaling
        self.world, self.graph, self.rows = federation.world, federation.graph, federation.rows
        self.columns, self.slopes = model.parameters(federation.features, scaling.intercept)
        self.p, self.terms = len(self.columns), model.terms(self.columns)
        self.risk = risk or risks_of(self.rows, model, self.p, scaling.intercept)
        self.count, self.sizes = self.risk.count, self.risk.sizes
        """The number of own devices, and of each one's rows."""
        filled, mass = self.world.sum([np.count_nonzero(self.sizes), self.risk.mass.sum()])
        self.filled = int(filled)
        """V: the number of devices with rows, on all ranks."""
        self.mass = float(mass)
        """N, or the sum of all row weights."""
        self._known: dict[object, dict[Any, Any]] = {}

    @property
    def by_row(self) -> LossRisks:
        """The risks as means of a loss, for the methods that look at single rows."""
        if not isinstance(self.risk, LossRisks):
            raise TypeError(f"The model {self.model.name} is no Loss.")
        return self.risk

    @property
    def whole_terms(self) -> list[str]:
        """For each parameter, the factor, spline or interaction of which it is one column."""
        whole = dict(zip(self.federation.features, self.federation.terms, strict=False))
        return [whole.get(term, term) for term in self.terms]

    def everywhere(self, theta: Floats) -> Floats:
        """One vector of parameters for every own device."""
        return np.tile(theta, (self.count, 1))

    @cached_property
    def block(self) -> Block:
        return Block(self.federation)

    def shares(self, weighting: str, total: float = 1.0) -> Floats:
        """c_u per own device, times `total`: 1/V or n_u/N, and 0 without rows."""
        if weighting == "sample":
            return self.risk.mass * total / self.mass
        return np.where(self.sizes > 0, total / self.filled, 0.0)

    def keeping_rows(self, keep: Flags) -> "Task":
        """The task on some of this rank's rows, in the same units."""
        return self.with_rows(self.rows.keeping_rows(keep))

    def keeping_columns(self, keep: Flags) -> "Task":
        """A regression with one linear predictor on some of its columns, and any intercept."""
        slopes, scaling = keep[self.slopes], self.scaling
        scaling = replace(scaling, centre=scaling.centre[slopes], scale=scaling.scale[slopes])
        rows = replace(self.rows, x=np.ascontiguousarray(self.rows.x[:, keep]))
        features = tuple(compress(self.federation.features, slopes))
        return Task(replace(self.federation, rows=rows, features=features), self.model, scaling)

    def with_rows(self, rows: Rows) -> "Task":
        return Task(replace(self.federation, rows=rows), self.model, self.scaling)

    def with_graph(self, graph: Graph) -> "Task":
        """The task with other edges between the same devices."""
        return Task(replace(self.federation, graph=graph), self.model, self.scaling, self.risk)

    def with_model(self, model: Model) -> "Task":
        return Task(self.federation, model, self.scaling)

    def names_where(self, flagged: Flags) -> list[str]:
        """On every rank, the names of the devices that any rank flags among its own."""
        if not self.world.max(flagged.any()):
            return []
        return self.graph.named(np.flatnonzero(self.federation.allgather(flagged)))


class Groups:
    """Sums over the devices of each group. Only groups that span ranks communicate."""

    def __init__(self, task: Task, group: Ints) -> None:
        self.world, federation, sizes = task.world, task.federation, np.bincount(group)
        held = np.bincount(own := group[federation.devices], minlength=len(sizes))
        self.labels = np.flatnonzero(held)
        """The groups that this rank has a part in."""
        self.of: Ints = (held > 0).cumsum()[own] - 1
        """Each own device's position among them."""
        self.share = held[self.labels] / sizes[self.labels]
        """Weights under which a sum over ranks counts each group once."""
        a_rank, spans = np.zeros((2, len(sizes)), np.int64)
        a_rank[group] = federation.owner
        spans[group[federation.owner != a_rank[group]]] = 1
        self.count, self.slots = len(self.labels), int(spans.sum())
        self.mine = np.flatnonzero(spans[self.labels])
        self.slot = spans.cumsum()[self.labels[self.mine]] - 1

    def totals(self, values: Floats) -> Floats:
        """For each of `labels`, the sum of its devices' `values`."""
        total = group_sums(self.count, self.of, values)
        if self.slots:
            shared = np.zeros((self.slots, *values.shape[1:]))
            shared[self.slot] = total[self.mine]
            total[self.mine] = self.world.sum(shared)[self.slot]
        return total

    def sums(self, values: Floats) -> Floats:
        """For each own device, the total of its group."""
        return self.totals(values)[self.of]


def once_per_task(
    compute: Callable[Concatenate[Task, _P], _T],
) -> Callable[Concatenate[Task, _P], _T]:
    """Remember a collective function's results on the task, by its other arguments.

    The ranks agree on every hit, so none can skip a collective that another enters. Arguments are
    hashable or arrays.
    """

    @wraps(compute)
    def remembered(task: Task, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        known: dict[Any, _T] = task._known.setdefault(compute, {})
        given = (*args, *kwargs, *kwargs.values())
        key = tuple(one.tobytes() if isinstance(one, np.ndarray) else one for one in given)
        if task.world.max(key not in known):
            known[key] = compute(task, *args, **kwargs)
        return known[key]

    return remembered
