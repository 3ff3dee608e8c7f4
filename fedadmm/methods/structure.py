"""`--lam auto` by marginal likelihood: the most probable structure, and the F of its mode."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fedadmm.arrays import Columns, Floats
from fedadmm.errors import InputError, Notes
from fedadmm.methods.choice import Choice, Show
from fedadmm.options.declare import flag
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.problem.objective import Objective, Prior
from fedadmm.problem.odd import odd_devices
from fedadmm.problem.task import Groups, Task
from fedadmm.tuning.evidence.effects import Effects
from fedadmm.tuning.evidence.field import Field
from fedadmm.tuning.evidence.robust import with_robust_variances
from fedadmm.tuning.evidence.structures import LOG_ODDS, Structures
from fedadmm.tuning.scales import on_grid
from fedadmm.tuning.search import as_flags, typed

_PENALTIES = {"alike": "l2", "clusters": "l2", "smooth": "squared", "independent": "squared"}
_FIRMEST = 1e4  # no pull need weigh more than so many times all rows


def obstacles(options: NetworkFusionOptions) -> list[str]:
    """The user's settings that have no place in a prior."""
    plain = options.penalty is None or (
        isinstance(options.penalty, str) and options.penalty in _PENALTIES.values()
    )
    found = {
        "penalty": not plain,
        "weighting": options.weighting == "device",
        "intercept": options.intercept == "smooth",
        "intercept_lam": options.intercept_lam is not None,
        "pull": options.pull is not None,
        "ridge": options.ridge not in (None, "auto", 0),
        "l1": options.l1 > 0,
    }
    return [flag(name) for name in found if found[name]]


class Evidence:
    """Every structure that the data and the user's settings admit. Every method is collective."""

    def __init__(self, task: Task, options: NetworkFusionOptions, show: Show) -> None:
        self.task, self.options, self.given = task, options, Objective.of(options)
        show(0.05, "tuning: independent differences")
        self.structures = Structures(task, self.given, odd_devices(task), options.ridge != 0)
        self.fits = self.structures.all(options.intercept is None, show)
        self.log_evidence = {n: self.structures.log_odds(fit) for n, fit in self.fits.items()}
        odds = np.array([self.log_evidence[name] + LOG_ODDS[name] for name in self.fits])
        chances = task.world.broadcast(np.exp(odds - np.logaddexp.reduce(odds)))
        self.probabilities: dict[str, float] = dict(zip(self.fits, chances.tolist(), strict=True))
        self.log_odds = dict(zip(self.fits, odds.tolist(), strict=True))

    def most_probable(self) -> str | None:
        """None if the user wants clusters, and the devices differ in some other way."""
        options, chances = self.options, self.probabilities
        if options.penalty == "squared":
            return max(("independent", "smooth"), key=lambda n: self.log_odds.get(n, -math.inf))
        best = max(chances, key=chances.__getitem__)
        fusing = options.penalty == "l2" or options.refit
        return None if fusing and _PENALTIES[best] != "l2" else best

    def asked_for(self, name: str, notes: Notes) -> str:
        if self.options.penalty not in (None, _PENALTIES[name]):
            raise InputError(f"--structure {name} uses --penalty {_PENALTIES[name]}. Drop one.")
        if name in self.fits:
            return name
        if name == "smooth":
            notes.warn(
                "No devices are nearer than others on this graph, so they differ independently."
            )
            return "independent"
        instead = max(("alike", "independent"), key=self.log_odds.__getitem__)
        notes.warn(f"No clusters were found, so this is the fit of --structure {instead}.")
        return instead

    def choice(self, name: str) -> Choice:
        fit, edges = self.fits[name], self.task.graph.edges
        choice = self._posed(name, with_robust_variances(fit) if fit.labels is None else fit)
        if name == "clusters" and fit.labels is not None:
            choice.kept = fit.labels[edges[:, 0]] == fit.labels[edges[:, 1]]
        if not isinstance(self.options.lam, str):
            choice.objective = replace(choice.objective, lam=self.options.lam)
        return choice

    def tuned(self, name: str, notes: Notes) -> Choice:
        """The choice, with its tables."""
        choice, rows = self.choice(name), self.structures.independent.likelihood.noise.observations
        objectives = [
            choice.objective if n == name else self._posed(n, fit).objective
            for n, fit in self.fits.items()
        ]
        losses = [-value / rows for value in self.log_evidence.values()]
        size = self.task.graph.size
        choice.tables["search"] = search_table(
            objectives, losses, [math.nan] * len(losses), False
        ) | {
            "chosen": [int(n == name) for n in self.fits],
            "structure": list(self.fits),
            "clusters": [
                size if f.labels is None else int(f.labels.max()) + 1 for f in self.fits.values()
            ],
            "log_evidence": [
                value - self.log_evidence[name] for value in self.log_evidence.values()
            ],
            "probability": list(self.probabilities.values()),
        }
        loss, lam = -self.log_evidence[name] / rows, choice.objective.lam
        choice.tables["validation"] = {"lam": [lam], "loss": [loss], "standard_error": [math.nan]}
        flags = as_flags({"structure": name, "lam": lam})
        choice.tuning = {
            "flags": flags,
            "folds": 0,
            "folds_scored": 0,
            "candidates": len(losses),
            "loss": loss,
        }
        notes.say(
            f"The marginal likelihood chose these flags, which repeat the fit:\n      {flags}"
        )
        return choice

    def _posed(self, name: str, fit: Effects) -> Choice:
        """F is minus the log-posterior at the fit's variances and μ, over the rows' weight."""
        structures, task, noise = self.structures, self.structures.task, fit.likelihood.noise
        weight, own = noise.precision * task.risk.mass, fit.own > 0
        total, idle = task.world.sum([weight.sum(), (weight == 0).sum()])
        unit = total * (1.0 if noise.columns is None else noise.columns)
        firmest = _FIRMEST * noise.observations * noise.information
        pull, ridge = np.minimum(fit.pull, firmest) / unit, 0.0
        if name == "alike" and not task.graph.components.any():  # fusion alone makes one model
            pull, ridge = 0 * pull, fit.beliefs.ridge / total / (1 + idle / task.filled)
        pull[own] = (1 / np.where(own, fit.own, 1) / unit)[own]
        pulls, lam, ties = task.everywhere(pull), 0.0, None
        if isinstance(fit, Field):
            ties = np.minimum(fit.ties, firmest) / unit
            varying = np.isnan(fit.beliefs.pinned)
            lam = on_grid(float(np.exp(np.log(ties[varying]).mean()))) if varying.any() else 1.0
            ties /= lam
        elif fit.labels is not None:  # a cluster's devices share its pull
            pulls[:, ~own] /= np.bincount(fit.labels)[fit.labels[task.federation.devices], None]
            lam = _fusing(fit, unit)
        pulls[structures.left_out] = (structures.least_ridge + 1e-12 * noise.information) / unit
        shares = np.where(weight > 0, weight / total, 1 / task.filled)
        objective = replace(
            self.given,
            lam=lam,
            penalty=_PENALTIES[name],
            ridge=float(ridge),
            weighting="sample",
            intercept="free" if own[~task.slopes].any() else self.given.intercept,
            prior=Prior(shares, pulls, fit.centre, ties),
        )
        table: Columns = {"term": list(task.columns), "centre": fit.centre, "pull": pull}
        table["tie"] = np.full(task.p, np.nan) if ties is None else ties
        return Choice(objective, structures.kept, name, {"strengths": table})


def _fusing(fit: Effects, total: Floats | float) -> float:
    """A λ at which one edge could carry all of its cluster's gradients, so that all fuse."""
    task, groups = fit.task, fit.groups
    assert isinstance(groups, Groups)
    if not len(task.graph.edges):
        return 0.0
    lengths = np.linalg.norm(fit.likelihood.evaluate(fit.mean())[1] / total, axis=1)
    largest = float(task.world.max(groups.totals(lengths).max(initial=0)))
    return on_grid(largest / task.graph.weights.min() or 1.0, 1)


def search_table(
    objectives: list[Objective], losses: list[float], errors: list[float], select: bool
) -> Columns:
    """The columns that every candidate has, however it was judged."""

    def column(name: str) -> list[Any]:
        return [getattr(objective, name) for objective in objectives]

    return {
        "penalty": list(map(typed, column("penalty"))),
        **{name: column(name) for name in ("lam", "ridge", "pull", "weighting", "intercept")},
        "intercept_lam": [math.nan if lam is None else lam for lam in column("intercept_lam")],
        "select_edges": [int(select)] * len(objectives),
        "loss": losses,
        "standard_error": errors,
    }
