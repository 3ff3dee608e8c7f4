"""The numbers and choices that define F.

F(Θ) = Σ_u c_u [M_u(θ_u) + (ridge/2)‖s_u‖² + l1‖s_u‖₁ + (pull/2)‖θ_u − θ_pooled‖²]
       + λ Σ_(u,v) w_uv φ(θ_u − θ_v)

where s_u is θ_u without the intercept. A `Prior` replaces the pull, and sets c_u too.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import InputError, some
from fedadmm.model.penalties import PENALTIES, Penalty
from fedadmm.options.declare import flag
from fedadmm.problem.task import Task

_WIDE = 400  # coefficients, from which on factoring their Hessians takes most of a solve


@dataclass(frozen=True, eq=False)
class Prior:
    """The terms of F that the marginal likelihood has chosen, under which F is a log-posterior."""

    shares: Floats
    """c_u per own device. It is positive also without rows, so that the pull acts there."""
    pulls: Floats
    """Per own device and column, F has (pull/2)·(θ − centre)²."""
    centres: Floats
    """Per own device and column. They are μ, but for what the noise and the case mix add."""
    average: Floats
    """μ."""
    mode: Floats
    """Per own device, where the set-up expects F to be least."""
    ties: Floats | None = None
    """Per column, if every edge has (λ·tie/2)·w·difference² in place of λ·w·φ."""
    labels: Ints | None = None
    """Per device and column, if an edge's l1 term has only the columns in which these agree."""


@dataclass(frozen=True)
class Objective:
    """The fields are named as the options are, and default to the plain group-lasso fit."""

    lam: float = 0.0
    penalty: str | Penalty = "l2"
    ridge: float = 0.0
    l1: float = 0.0
    pull: float = 0.0
    weighting: str = "device"
    intercept: str = "fused"
    intercept_lam: float | None = None
    free_columns: tuple[str, ...] = ()
    shared_columns: tuple[str, ...] = ()
    prior: Prior | None = None

    @classmethod
    def of(cls, options: object) -> "Objective":
        """Take what the user set. Whatever is unset or on auto keeps its plain default."""
        given: dict[str, Any] = {f.name: getattr(options, f.name, None) for f in fields(cls)}
        if given["intercept_lam"] is not None:
            if given["intercept"] not in (None, "smooth"):
                raise InputError("--intercept-lam belongs to --intercept smooth. Drop one of them.")
            given["intercept"] = "smooth"
        return cls(**{name: value for name, value in given.items() if value not in (None, "auto")})

    @property
    def phi(self) -> Penalty:
        if isinstance(self.penalty, str):
            return PENALTIES[self.penalty]()
        if not isinstance(self.penalty, Penalty):
            raise InputError(
                f"penalty is {self.penalty!r}; give one of {', '.join(PENALTIES)}, or an instance "
                "of a subclass of fedadmm.Penalty."
            )
        return self.penalty

    @property
    def rotation_invariant(self) -> bool:
        """Whether the penalties stay as they are when the slopes inside φ are rotated."""
        return self.phi.rotation_invariant and not self.l1 and self.prior is None

    def is_wide(self, task: Task) -> bool:
        """Whether θ is sparse, and so long that a Hessian would far outweigh a device's rows."""
        smooth = task.model.regression and not task.model.kinked and not self.prior
        anchored = task.filled == task.graph.size or not task.graph.components.any()
        long = task.p > max(_WIDE, task.mass / task.filled)
        return bool(self.l1 and smooth and anchored and long)

    def shares(self, task: Task, total: float = 1.0) -> Floats:
        """c_u per own device, times `total`."""
        return self.prior.shares * total if self.prior else task.shares(self.weighting, total)

    def ties(self, task: Task) -> tuple[Flags, Floats]:
        """How an edge ties each column: whether it is inside φ, and if not, its stiffness.

        A column outside φ bears (stiffness/2)·w·difference²: 0 is free and infinity is shared.
        """
        free = columns_named(task, "free_columns", self.free_columns)
        shared = columns_named(task, "shared_columns", self.shared_columns)
        for j in np.flatnonzero(free & shared):
            raise InputError(f"Column {task.columns[j]!r} cannot be both free and shared.")
        inside, stiffness = ~(free | shared), np.where(shared, np.inf, 0.0)
        if self.intercept != "fused":
            intercepts, inside = inside & ~task.slopes, inside & task.slopes
            if self.intercept == "smooth":
                lam = self.lam if self.intercept_lam is None else self.intercept_lam
                stiffness[intercepts] = lam
        if self.prior and self.prior.labels is not None:
            inside &= self.prior.labels.max(axis=0) < task.graph.size - 1
        if self.prior and self.prior.ties is not None:
            return np.zeros_like(inside), np.where(inside, self.lam * self.prior.ties, stiffness)
        return inside, stiffness

    def tied(self, task: Task) -> Flags:
        """The columns in which an edge ties its ends at all."""
        inside, stiffness = self.ties(task)
        return (inside & (self.lam > 0)) | (stiffness > 0)

    def joined(self, pairs: Ints) -> Floats | None:
        """(E, p): the factor on these edges' weights in each column, unless it is always 1."""
        labels = self.prior.labels if self.prior else None
        return None if labels is None else 1.0 * (labels[pairs[:, 0]] == labels[pairs[:, 1]])

    def edge_terms(self, ties: tuple[Flags, Floats], pairs: Ints, differences: Floats) -> Floats:
        """Each edge's term of F before its weight, from θ_u − θ_v. Shared columns add nothing."""
        (inside, stiffness), joined = ties, self.joined(pairs)
        differences = differences if joined is None else differences * np.where(inside, joined, 1)
        if inside.all():
            return self.lam * self.phi.value(differences)
        springs = np.where(stiffness < np.inf, stiffness, 0)[~inside]
        smooth = differences[:, ~inside] ** 2 @ springs / 2
        return self.lam * self.phi.value(differences[:, inside]) + smooth


def is_named(name: str, column: str, term: str) -> bool:
    """A name stands for its column, for all of a term's, or for the columns ``name=level``."""
    return name == column or f"{term}=".startswith(f"{name}=")


def columns_named(task: Task, option: str, names: Iterable[str]) -> Flags:
    chosen, whole = np.zeros(task.p, dtype=bool), task.whole_terms
    for name in names:
        hits = [is_named(name, *pair) for pair in zip(task.terms, whole, strict=True)]
        if not any(hits):
            raise InputError(
                f"{flag(option)} names {name!r}, which is no predictor. "
                f"Choose among {some(dict.fromkeys(task.terms), 12)}."
            )
        chosen |= hits
    return chosen


def effect_columns(task: Task, effect: str | None) -> Flags:
    """Those that --effect names, without the interactions of a factor that has a main effect."""
    columns = columns_named(task, "effect", [effect] if effect else [])
    if task.slopes.any() and not task.slopes[columns].all():
        raise InputError("--effect takes a predictor. levels.csv compares the devices' levels.")
    main = columns & [":" not in term for term in task.terms]
    return main if main.any() else columns
