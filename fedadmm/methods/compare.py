"""Every method on the same splits, and what that says: is federation worth it, and which kind?"""

import math
import textwrap
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fedadmm.admm.plan import Plan
from fedadmm.arrays import Columns, Flags, Floats, Ints
from fedadmm.errors import InputError, Notes, RunError, counted, some
from fedadmm.methods.baselines import global_theta
from fedadmm.methods.dispatch import estimate_of
from fedadmm.methods.knn.ranking import is_estimated, ranking_of
from fedadmm.model.base import Model
from fedadmm.model.catalog import model_of
from fedadmm.model.estimate import Estimate
from fedadmm.model.side_inputs import SideInputs
from fedadmm.network.federation import Federation
from fedadmm.options.declare import changed, declarations, flag, settings
from fedadmm.options.fit import (
    DEFAULT_LEVEL,
    METHODS,
    OPTIONS_OF,
    AbsenceOptions,
    CompareOptions,
    FitOptions,
    check_method,
)
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import prepare
from fedadmm.problem.scaling import Scaling
from fedadmm.problem.task import Task
from fedadmm.tuning import Show, Split, third

_LABELS = {
    "local": "Local",
    "global": "Global",
    "fedavg": "FedAvg",
    "mixed": "Mixed model",
    "knn": "FedKNN",
    "fusion": "FedADMM",
    "fusion-es": "FedADMM-ES",
}
_PER_SPLIT = ("seconds", "bytes_sent", "status", "settings")
_ALIKE = 1e-4  # losses that differ by a smaller share are the same but for tolerances
_TOL = 1e-6  # of fusion's last solve: a tighter one changes no printed digit


def label_of(method: str, loss: Model) -> str:
    plain = "Majority" if loss.binary or loss.multiclass else "Mean"
    return _LABELS.get(method) or ("Constant" if loss.censored or loss.kinked else plain)


class Trial(NamedTuple):
    """One method on one split."""

    loss: float
    accuracy: float
    """Or whatever else the model's `score_name` is; NaN if it has none."""
    device_losses: Floats
    """Per device of the graph; NaN where no row was held out."""
    seconds: float
    bytes_sent: int
    status: str
    settings: str


class Outcome(NamedTuple):
    """The trials of all methods."""

    model: Model
    trials: dict[str, list[Trial]]
    """For each method, the simplest first, its trial on each split."""
    names: Sequence[str]
    sizes: Ints
    scored: Flags
    """The devices that had both training and held-out rows in some split."""
    held_share: float

    def record(self) -> dict[str, Any]:
        """For run.json."""
        return {
            "measure": self.model.measure.name,
            "splits": len(self.trials["local"]),
            "devices": len(self.names),
            "rows": int(self.sizes.sum()),
            "best": self._best(*self.trials),
            "verdict": self._verdict(),
        }

    def tables(self) -> dict[str, Columns]:
        with np.errstate(invalid="ignore"):
            each = {method: self._each(method, "device_losses") for method in self.trials}
            by_device = {m: np.nansum(v, axis=0) / (~np.isnan(v)).sum(0) for m, v in each.items()}
        score, best, rows, splits = self.model.score_name, self._best(*self.trials), [], []
        for method, trials in self.trials.items():
            row: dict[str, Any] = {"method": method, "label": label_of(method, self.model)}
            row["loss"], row["loss_se"] = self._mean(self._each(method))
            row["excess"], row["excess_se"] = self._gap(method, best)
            if score:
                row[score], row[f"{score}_se"] = self._mean(self._each(method, "accuracy"))
            worse = self.scored & (by_device[method] > by_device["local"] * (1 + _ALIKE))
            row |= {"worse_than_alone": int(worse.sum()), "devices_scored": int(self.scored.sum())}
            row["seconds"] = float(self._each(method, "seconds").mean())
            rows.append(row | {"bytes_sent": round(self._each(method, "bytes_sent").mean())})
            for number, trial in enumerate(trials, 1):
                split = {"split": number, "method": method, "loss": trial.loss}
                split |= {score: trial.accuracy} if score else {}
                splits.append(split | {name: getattr(trial, name) for name in _PER_SPLIT})
        devices = {"device": list(self.names), "rows": self.sizes, **by_device}
        return {"comparison": _columns(rows), "splits": _columns(splits), "devices": devices}

    def _verdict(self) -> list[str]:
        """A difference counts as clear when it exceeds twice its standard error."""
        federated = [method for method in self.trials if method not in ("constant", "local")]
        if not federated:
            return []
        best, labels = self._best(*federated), {m: label_of(m, self.model) for m in federated}
        gain = 1 - self._each(best).mean() / (self._each("local").mean() or math.nan)
        if worth_it := self._beats(best, "local"):
            said = [
                f"Federation is worth it here: the {self.model.measure.name} of {labels[best]} is "
                f"{100 * gain:.3g}% below that of devices alone ({self._by('local', best)})."
            ]
        elif self._each(best).mean() < self._each("local").mean() * (1 - _ALIKE):
            said = [
                f"Federation may help, but not clearly: {labels[best]} is ahead of devices alone "
                f"{self._by('local', best)}, which is under two standard errors."
            ]
        else:
            said = ["Federation is not worth it here: no method did better than devices alone."]
        simplest = next(m for m in federated if m == best or not self._beats(best, m, errors=1))
        if "constant" in self.trials and not self._beats(self._best(*self.trials), "constant"):
            said.append("No method is clearly better than predicting the same for every row.")
        elif worth_it and simplest != best:
            said.append(f"{labels[simplest]} is simpler, and within a standard error of it.")
        elif worth_it and len(federated) > 1:
            rival = self._best(*federated[: federated.index(best)] or federated[1:])
            how = "clearly ahead of" if self._beats(best, rival) else "not clearly ahead of"
            said.append(f"It is {how} {labels[rival]} ({self._by(rival, best)}).")
        if "global" in federated and self._beats("local", "global"):
            gap = self._by("global", "local")
            said.append(f"One model for all is clearly worse than devices alone ({gap}).")
        return said

    def _best(self, *methods: str) -> str:
        """The one with the lowest held-out loss; of those that tie, the simplest."""
        losses = np.array([self._each(method).mean() for method in methods])
        return methods[np.argmax(losses <= losses.min() + _ALIKE * abs(losses.min()))]

    def _beats(self, method: str, other: str, errors: float = 2) -> bool:
        gap, error = self._gap(other, method)
        return bool(gap > max(_ALIKE * abs(self._each(method).mean()), errors * error))

    def _by(self, method: str, other: str) -> str:
        return "by {:.2g} ± {:.2g}".format(*self._gap(method, other))

    @np.errstate(invalid="ignore")
    def _gap(self, method: str, other: str) -> tuple[float, float]:
        return self._mean(self._each(method) - self._each(other))

    @np.errstate(invalid="ignore")
    def _mean(self, values: Floats) -> tuple[float, float]:
        """With Nadeau and Bengio's standard error: splits share rows, so it never falls to zero."""
        overlap = self.held_share / (1 - self.held_share)
        return float(values.mean()), math.sqrt(values.var(ddof=1) * (1 / len(values) + overlap))

    def _each(self, method: str, figure: str = "loss") -> Floats:
        return np.array([getattr(trial, figure) for trial in self.trials[method]], np.float64)


def _columns(rows: list[dict[str, Any]]) -> Columns:
    return {name: [row[name] for row in rows] for name in rows[0]}


def as_text(table: Columns, record: dict[str, Any]) -> str:
    """From the table `comparison` and the content of run.json."""
    methods, scored = list(table["method"]), table["devices_scored"][0]
    best = methods.index(record["best"])
    least = abs(table["loss"][best])
    decimals = max(3 - math.floor(math.log10(least)), 0) if 0 < least < math.inf else 4

    def with_errors(name: str, decimals: int) -> list[str]:
        def shown(value: float) -> str:
            return f"{value:.{decimals}f}" if decimals < 8 and abs(value) < 1e7 else f"{value:.3g}"

        pairs = zip(table[name], table[f"{name}_se"], strict=True)
        return [f"{shown(value)} ± {shown(error)}" for value, error in pairs]

    columns = {record["measure"]: with_errors("loss", decimals)}
    columns["above the best"] = with_errors("excess", decimals)
    columns["above the best"][best] = "best"
    for score in table.keys() & {"accuracy", "concordance"}:
        columns[score] = with_errors(score, 3)
    if scored:
        columns["worse off"] = [
            "" if method == "local" else f"{count:,}/{scored:,}"
            for method, count in zip(methods, table["worse_than_alone"], strict=True)
        ]
    columns["seconds"] = [f"{seconds:.2f}" for seconds in table["seconds"]]
    columns["bytes"] = [f"{count:,}" for count in table["bytes_sent"]]
    lines = [f"{label:<11}" for label in ("", *table["label"])]
    for head, cells in columns.items():
        width = max(map(len, [head, *cells])) + 2
        lines = [line + cell.rjust(width) for line, cell in zip(lines, [head, *cells], strict=True)]
    legend = (
        f"Means ± standard errors over {record['splits']} splits of "
        f"{counted(record['rows'], 'row')} on {counted(record['devices'], 'device')}. "
        + "Worse off: the devices that did worse than alone. " * bool(scored)
        + "Seconds and bytes are per split, tuning included; bytes pass between ranks"
        + (", so run under mpirun to count them." if record["ranks"] == 1 else ".")
    )
    prose = [textwrap.fill(text, 100) for text in (legend, " ".join(record["verdict"])) if text]
    return "\n\n".join(["\n".join(lines), *prose])


def compare(
    data: Federation, options: CompareOptions, notes: Notes, show: Show, side: SideInputs
) -> tuple[dict[str, Any], dict[str, Columns]]:
    """The content of run.json, and the tables. The notes are whole on the root."""
    began, task = time.perf_counter(), prepare(data, options, Notes())
    trials: dict[str, list[Trial]] = {name: [] for name in _entrants(task, options, notes, side)}
    if "knn" in trials:
        options = _with_ranking(task, options, notes, side)
    said = {name: Notes() for name in trials}
    scored, held_share = np.zeros(task.graph.size, dtype=bool), 0.0
    for number in range(1, options.splits + 1):
        split = blind_split(data, options, third(task, number - 1, options.seed))
        scored |= data.allgather((split.train.sizes > 0) & (split.test.sizes > 0))
        held_share += split.test.mass / task.mass / options.splits
        for place, method in enumerate(names := list(trials)):
            label, done = label_of(method, task.model), number - 1 + place / len(names)
            show(done / options.splits, f"split {number} of {options.splits}: {label}")
            try:
                trials[method].append(run_trial(method, split, options, said[method], side))
            except (InputError, RunError) as error:
                if method == "local":
                    raise type(error)(f"On the training rows of split {number}: {error}") from None
                notes.warn(f"{label} is left out, as it failed on split {number}. {error}")
                del trials[method]
    for method in trials:
        _tell_once(said[method].warnings, label_of(method, task.model), notes)
    sizes = data.allgather(task.sizes)
    if lone := int(((sizes > 0) & ~scored).sum()):
        notes.say(
            f"{counted(lone, 'device')} never had both training and held-out rows. Without "
            "training rows, Local predicts by the pooled fit."
        )
    outcome = Outcome(task.model, trials, task.graph.names, sizes, scored, held_share)
    in_force = settings(options, {"methods": tuple(trials)})
    record = {"kind": "comparison", "model": in_force["model"], **outcome.record()}
    record |= {"edges": len(task.graph.edges), "ranks": task.world.size}
    record |= {"seconds": round(time.perf_counter() - began, 4), "settings": in_force}
    return record | {"warnings": notes.warnings, "notes": notes.facts}, outcome.tables()


def _entrants(task: Task, options: CompareOptions, notes: Notes, side: SideInputs) -> list[str]:
    """The methods to run. What no split could mend is refused now."""
    names = [name for name in METHODS if name in (options.methods or METHODS) or name == "local"]
    if names[-1].startswith("fusion") and len(task.graph.edges):
        Objective.of(options).ties(task)
    elif names[-1].startswith("fusion"):
        notes.warn(
            "FedADMM is left out, since there are no edges. Give a --graph, or --graph complete."
        )
        names = [name for name in names if not name.startswith("fusion")]
    Plan.of(fusion := _options_for("fusion", options), side.attendance)
    # Only the methods that work in rounds can miss any.
    for name in filter(declarations(AbsenceOptions).__contains__, changed(fusion)):
        users = [one for one in names if name in OPTIONS_OF.get(one.removesuffix("-es"), ())]
        if not users:
            raise InputError(f"{flag(name)} bears on none of these methods. Add fusion to them.")
        notes.say(f"{flag(name)} applies to the final fits of {some(users)}, and to no other.")
    return names


def _with_ranking(
    task: Task, options: CompareOptions, notes: Notes, side: SideInputs
) -> CompareOptions:
    """Check FedKNN's options, and give it a ranking if it has none."""
    check_method(knn := _options_for("knn", options), notes)
    equally_near = task.graph.is_complete or not len(task.graph.edges)
    if options.ranking is None and options.coordinates is None and equally_near:
        notes.say(
            "FedKNN ranks devices by their local fits: there is no --ranking or --coordinates, and "
            "no graph on which some are nearer than others."
        )
        return replace(options, ranking="estimated")
    if not is_estimated(options):
        ranking_of(task, knn, Notes(), side, 2)
    return options


def _tell_once(warnings: list[str], label: str, notes: Notes) -> None:
    """Warnings that differ between splits only in their numbers and names are one warning."""
    first: dict[str, str] = {}
    for text in warnings:
        first.setdefault("".join(filter(str.isalpha, text))[:20], text)
    for text in first.values():
        notes.warn(f"{label}: {text.partition(' The edge table')[0]}")  # none is saved here


def blind_split(federation: Federation, options: CompareOptions, held: Flags) -> Split:
    """The split in which even the standardization and the noise's scale see training rows only."""
    rows = federation.rows
    train = prepare(replace(federation, rows=rows.keeping_rows(~held)), options, Notes())
    whole = replace(federation, rows=replace(rows, x=train.scaling.design(rows.x)))
    return Split(Task(whole, train.model, train.scaling), held)


def _options_for(method: str, options: CompareOptions) -> FitOptions:
    """The user's options that bear on `method`. An unset ridge is tuned."""
    name = method.removesuffix("-es")
    given: dict[str, Any] = {k: v for k, v in vars(options).items() if k in OPTIONS_OF[name]}
    if options.ridge is None and not model_of(options.model).vector_target:
        by_rule = name == "knn" and options.neighbors in ("lepski", "formula")
        given["ridge"] = None if by_rule else "auto"
    if name == "fusion":
        given |= {"select_edges": method != name and DEFAULT_LEVEL, "tol": _TOL}
        given["local_steps"] = None  # in a comparison they are FedAvg's
    return FitOptions(method=name, **given)


def run_trial(
    method: str, split: Split, options: CompareOptions, notes: Notes, side: SideInputs
) -> Trial:
    world, model = split.task.world, split.task.model
    began, sent = time.perf_counter(), world.bytes_sent
    if method == "constant":
        split = split if model.vector_target else Split(_constant(split.task), split.held)
        fit = Estimate(global_theta(split.train, Objective(weighting="sample")))
    else:
        fit = estimate_of(split.train, _options_for(method, options), notes, side=side, path=False)
    seconds, sent, test = time.perf_counter() - began, world.bytes_sent - sent, split.test
    losses = np.where(test.sizes > 0, model.measure.factor * test.risk.excess(fit.theta), np.nan)
    right, total = world.sum(test.risk.score_terms(fit.theta)) if model.score_name else (0, 0)
    return Trial(
        model.measure.factor * split.loss(fit.theta),
        float(right / total) if total else np.nan,
        test.federation.allgather(losses),
        float(world.max(seconds)),
        int(world.sum(sent)),
        str(fit.status),
        fit.details.get("tuning", {}).get("flags", ""),
    )


def _constant(task: Task) -> Task:
    """With an intercept, and no predictors."""
    model, rows = task.model, replace(task.rows, x=np.ones((len(task.rows.y), 1)))
    model.require(model.regression, "A constant prediction", "an intercept", "Make it a Loss")
    return Task(replace(task.federation, rows=rows, features=()), model, Scaling.identity(0, True))
