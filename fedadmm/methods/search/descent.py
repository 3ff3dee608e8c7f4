"""The choice among everything that the user left unset.

The squared penalty is the cheapest to solve, so it settles the ridge, the pull, the weighting and
the intercept. The fusing penalties then need little more than a search along λ each.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedadmm.methods.search.validation import Validation, best_mixed
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.problem.task import Task
from fedadmm.tuning.candidate import DECADE, Candidate
from fedadmm.tuning.scales import Scales

FLAT = 1e-4
"""Losses that differ by less than this share count as equal."""
CAUTION = 0.5
"""A move must gain this many standard errors, or it would mostly follow the noise of the folds."""
_SLIGHT = 1e-3  # the most that is given up for fewer clusters
_STEPS = 12


class Descent:
    """`bounded` brings a candidate back within limits. Every method is collective."""

    def __init__(self, validation: Validation, bounded: Callable[[Candidate], Candidate]) -> None:
        self.validation, self.loss, self.bounded = validation, validation.loss, bounded

    def beats(self, new: Candidate, old: Candidate) -> bool:
        if not self.loss(new) < (1 - FLAT) * self.loss(old):
            return False
        if math.isinf(self.loss(old)):
            return True
        gain = self.validation.score(old).minus(self.validation.score(new))
        return not gain.loss < CAUTION * gain.standard_error

    def better(self, old: Candidate, new: Candidate) -> Candidate:
        """`old`, unless `new` beats it."""
        return new if self.beats(new, old) else old

    def along(self, start: Candidate, names: tuple[str, ...], rungs: int) -> Candidate:
        """Scale the strengths `names` together, up or else down, while the loss falls."""
        names = tuple(name for name in names if start[name])
        if not names or math.isinf(self.loss(start)):
            return start
        for stride in (rungs, -rungs):
            best = self.better(start, self._walk(start, names, stride))
            if best != start:
                return best
        return start

    def strongest(self, start: Candidate, rungs: int) -> Candidate:
        """Raise λ for as long as that changes the fit and `start` is not clearly better."""
        here = start
        for _ in range(_STEPS):
            there = here.moved(("lam",), rungs)
            if self.beats(start, there) or self.loss(there) > (1 + _SLIGHT) * self.loss(start):
                break
            here, before = there, here
            if self._level(here, before):
                break
        return here

    def _walk(self, start: Candidate, names: tuple[str, ...], stride: int) -> Candidate:
        """The lowest point in one direction. Above full fusion all is level: that is crossed."""
        here = start
        crossing = names == ("lam",) and stride <= -DECADE // 2 and start.objective.phi.fuses
        for step in range(_STEPS):
            there = self.bounded(here.moved(names, stride * (1 + step // 3)))
            crossing = crossing and step < 4 and self._level(there, start)
            if not crossing and not self.loss(there) < (1 - FLAT) * self.loss(here):
                break
            here = there
        return here

    def _level(self, one: Candidate, other: Candidate) -> bool:
        return abs(self.loss(one) - self.loss(other)) <= FLAT * self.loss(other)


PLAIN_MARGIN = 0.005
"""A plainer fit is preferred if its validation loss is within this share of the best."""
_IN_REACH = 0.02  # a fit further than this behind the best is not worth refining
_COARSE, _FINE = DECADE // 2, DECADE // 4
_EDGES = ("lam", "intercept_lam")


class Search:
    """`open` names the settings that may be chosen. Every method is collective."""

    def __init__(
        self, validation: Validation, scales: Scales, options: NetworkFusionOptions, open: set[str]
    ) -> None:
        self.validation, self.scales, self.options, self.open = validation, scales, options, open
        self.descent, self.loss = Descent(validation, self._bounded), validation.loss
        self.whole, self.given = validation.whole, Candidate.given(options)

    def guess(self) -> Candidate:
        """The plain fit at the strengths where the search would start."""
        return self._finite(self._at_scale(self._set(self.given, ridge=self.scales.ridge)))

    def choice(self) -> Candidate:
        if "lam" not in self.open:
            return self._without(self._refined(self.guess(), sweeps=2), "ridge")
        better = self.descent.better
        best = self._pulled()
        plain = self._fusing(self._set(self.given, ridge=best["ridge"]), best)
        plainer = [self._set(plain, ridge=0.0), plain]
        if "mixed_pull" in self.open:
            best = better(self._mixed(), best)
        if "penalty" in self.open:
            if self.loss(best) < self.loss(plain):
                best = better(best, self._fusing(best.but(penalty="l2"), best))
            best = min(best, plain, key=self.loss)
            if self.whole.task.p > 1:
                best = better(best, self._fusing(best.but(penalty="l1"), best))
        if "select_edges" in self.open and self._selection_cuts(plain):
            selected = self._fusing(replace(plain, select=True), best)
            plainer += [self._set(selected, ridge=0.0), selected]
            if self.loss(selected) < self.loss(plain):
                best = better(best, self._fusing(replace(best, select=True), best))
        bar = (1 + PLAIN_MARGIN) * min(map(self.loss, [best, plain, plainer[-1]]))
        chosen = next((one for one in plainer if self.loss(one) <= bar), best)
        if self.options.lam_path or not chosen.objective.phi.fuses:
            return chosen
        return self.descent.strongest(chosen, _FINE)

    def _smooth(self, **values: object) -> Candidate:
        """The user's fit, with what is open set to smooth rather than fuse."""
        smooth = {"penalty": "squared", "weighting": "sample", "intercept": "smooth"}
        return self._set(self.given, **smooth, **values)

    def _pulled(self) -> Candidate:
        """The best smooth fit with a ridge and a pull toward the pooled fit."""
        scales, graph = self.scales, self.whole.task_of(self.given).graph
        start = self._smooth(
            intercept_lam=scales.intercept_lam(graph), ridge=scales.ridge, pull=scales.pull
        )
        best = self._along_lam(self._finite(self._at_scale(start)), _COARSE, (*_EDGES, "pull"))
        best = self._refined(best, sweeps=1)
        best = self.descent.better(best, self._set(best, weighting="device"))
        best = self._refined(self._without(self._without(best, "pull"), "ridge"), sweeps=2)
        return self._without(self._without(best, "pull"), "ridge")

    def _mixed(self) -> Candidate:
        """The best smooth fit on top of the mixed model.

        It starts with each device held as firmly as in the best mixed model, mostly by its edges.
        """
        level, slopes, _ = strengths = best_mixed(self.whole.task, self.options)
        graph = self.whole.task_of(self.given).graph
        start = self._smooth(mixed_pull=strengths, intercept_lam=self.scales.per_edge(level, graph))
        start = self._at_scale(start)
        if start["penalty"] == "squared" and not self.options.lam_path:
            start = start.but(lam=self.scales.per_edge(slopes, graph))
        alone = start if self.options.lam_path else self._moved(start, _EDGES, -DECADE)
        best = self.descent.better(
            *map(self._bounded, [start.moved(("mixed_pull",), -_COARSE), alone])
        )
        best = self._along(self._along_lam(best, _COARSE, _EDGES), ("mixed_pull",), _COARSE)
        return self._along(self._along_lam(best, _COARSE), ("intercept_lam",), _COARSE)

    def _fusing(self, start: Candidate, rival: Candidate) -> Candidate:
        """The best λ for `start`, refined if it may overtake `rival`."""
        best = self._along_lam(self._finite(self._at_scale(start)), _COARSE)
        if self.loss(best) > (1 + _IN_REACH) * self.loss(rival):
            return best
        return self._along_lam(self._along(best, ("ridge",), _COARSE), _FINE)

    def _refined(self, best: Candidate, sweeps: int) -> Candidate:
        """Sweep over the open strengths, until none moves."""
        for _ in range(sweeps):
            before = best
            best = self._along_lam(self._along(best, ("ridge",), _COARSE), _COARSE)
            for name in ("intercept_lam", "pull"):
                best = self._along(best, (name,), _COARSE)
            if best == before:
                break
        return best

    def _along_lam(
        self, start: Candidate, rungs: int, names: tuple[str, ...] = ("lam",)
    ) -> Candidate:
        if "lam" in self.open and self.options.lam_path:
            return min((start.but(lam=lam) for lam in self.options.lam_path), key=self.loss)
        return self._along(start, names, rungs)

    def _along(self, start: Candidate, names: tuple[str, ...], rungs: int) -> Candidate:
        return self.descent.along(start, tuple(n for n in names if n in self.open), rungs)

    def _moved(self, start: Candidate, names: tuple[str, ...], rungs: int) -> Candidate:
        return start.moved(tuple(name for name in names if name in self.open), rungs)

    def _without(self, best: Candidate, name: str) -> Candidate:
        """Drop a strength that does nothing. If it alone keeps the fit finite, leave it weak."""
        if not best[name]:
            return best
        dropped = self._set(best, **{name: 0.0})
        if not self.whole.has_minimiser(dropped):
            floor = self._set(best, **{name: max(best[name], self.scales.weak)})
            return self.descent.better(floor, best)
        return dropped if self.loss(dropped) <= (1 + FLAT) * self.loss(best) else best

    def _set(self, candidate: Candidate, **values: object) -> Candidate:
        """Change those settings that are open."""
        return candidate.but(**{name: v for name, v in values.items() if name in self.open})

    def _at_scale(self, candidate: Candidate) -> Candidate:
        graph = self.whole.task_of(candidate).graph
        lams = self.options.lam_path or (self.scales.lam(candidate.objective, graph),)
        return self._set(candidate, lam=lams[len(lams) // 2])

    def _bounded(self, candidate: Candidate) -> Candidate:
        """Keep the least hold on the intercepts, where the data calls for one."""
        if not (least := self.scales.least_hold):
            return candidate
        if "mixed_pull" in self.open and candidate["mixed_pull"]:
            level, *others = candidate["mixed_pull"]
            return candidate.but(mixed_pull=(max(level, least), *others))
        if candidate["intercept_lam"] is None:
            return candidate
        least = self.scales.per_edge(least, self.whole.task.graph)
        return self._set(candidate, intercept_lam=max(candidate["intercept_lam"], least))

    def _finite(self, candidate: Candidate) -> Candidate:
        """With a weak ridge or pull, if it takes that to have a minimiser and the user allows."""
        weak, options = self.scales.weak, self.options
        ridged = self._set(candidate, ridge=candidate["ridge"] or weak)
        may_pull = options.lam == "auto" and options.pull is None and not candidate["mixed_pull"]
        cures = [candidate, ridged] + [ridged.but(pull=candidate["pull"] or weak)] * may_pull
        return next(filter(self.whole.has_minimiser, cures), cures[-1])

    def _selection_cuts(self, candidate: Candidate) -> bool:
        kept = self.whole.task_of(replace(candidate, select=True)).graph
        return 0 < len(kept.edges) < len(self.whole.task.graph.edges)


def open_choices(task: Task, options: NetworkFusionOptions) -> set[str]:
    """Those that the user left unset, less those that could make no difference. Collective."""
    names = _unset(options)
    if not (task.scaling.intercept and "intercept_lam" in names):
        names -= {"intercept", "intercept_lam"}
    if not task.slopes.any():
        names.discard("ridge")
    if not len(task.graph.edges):
        names &= {"ridge", "weighting"} if options.pull else {"ridge"}
    mass = task.risk.mass[task.rows.sizes > 0]
    largest, least = task.world.max([mass.max(initial=0), -mass.min(initial=np.inf)])
    return names - {"weighting"} if largest == -least else names


def _unset(options: NetworkFusionOptions) -> set[str]:
    names = {name for name in ("lam", "ridge") if getattr(options, name) == "auto"}
    if "lam" not in names:
        return names
    choices = ("ridge", "pull", "weighting", "intercept", "penalty", "select_edges")
    names |= {name for name in choices if getattr(options, name) is None}
    if options.intercept_lam is None and options.intercept in (None, "smooth"):
        names.add("intercept_lam")
    if options.lam_path or options.refit:
        names.discard("penalty")  # each has its own scale of λ, and a refit needs clusters
    if options.mixed_pull:
        return names - {"pull"}
    # The mixed model brings a ridge of its own, has no sparse form, and shrinks every column.
    untouched = options.l1 or options.free_columns or options.intercept == "free"
    if {"ridge", "pull"} <= names and not untouched:
        names.add("mixed_pull")
    return names
