"""A finished comparison: its tables, and what they say."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fedadmm.arrays import Columns, Flags, Floats, Ints
from fedadmm.errors import Notes, counted
from fedadmm.model.base import Model
from fedadmm.model.graph import Graph
from fedadmm.options.declare import settings
from fedadmm.options.fit import CompareOptions

_LABELS = {
    "local": "Local",
    "global": "Global",
    "fedavg": "FedAvg",
    "mixed": "Mixed model",
    "knn": "FedKNN",
    "fusion": "FedADMM",
    "fusion-es": "FedADMM-ES",
}
_ALIKE = 1e-4  # losses that differ by a smaller share are the same but for tolerances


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


@dataclass(frozen=True, eq=False)
class Outcome:
    """The trials of all methods. Python's users get its `record` and `tables`, as a Comparison."""

    graph: Graph
    sizes: Ints
    loss: Model
    trials: dict[str, list[Trial]]
    """For each method, the simplest first, its trial on each split."""
    scored: Flags
    """The devices that had both training and held-out rows in some split."""
    held_share: float
    options: CompareOptions
    notes: Notes
    ranks: int
    seconds: float

    def tables(self) -> dict[str, Columns]:
        """``comparison``, ``splits`` and ``devices``, each a dict of columns."""
        devices: Columns = {"device": list(self.graph.names), "rows": self.sizes}
        devices |= {method: self._device_losses(method) for method in self.trials}
        score = self.loss.score_name
        splits = [
            {"split": number, "method": method, "loss": trial.loss}
            | ({score: trial.accuracy} if score else {})
            | {key: getattr(trial, key) for key in ("seconds", "bytes_sent", "status", "settings")}
            for method, trials in self.trials.items()
            for number, trial in enumerate(trials, 1)
        ]
        rows = [self._row(method) for method in self.trials]
        return {"comparison": _columns(rows), "splits": _columns(splits), "devices": devices}

    def verdict(self) -> list[str]:
        """A difference counts as clear when it exceeds twice its standard error."""
        federated = [method for method in self.trials if method not in ("constant", "local")]
        if not federated:
            return []
        best = self._best_of(federated)
        labels = {method: label_of(method, self.loss) for method in federated}
        said, worth_it = [self._against_local(best)], self._beats(best, "local")
        simplest = next(m for m in federated if m == best or not self._beats(best, m, errors=1))
        if "constant" in self.trials and not self._beats(self._best_of(), "constant"):
            said.append("No method is clearly better than predicting the same for every row.")
        elif worth_it and simplest != best:
            said.append(f"{labels[simplest]} is simpler, and within a standard error of it.")
        elif worth_it and len(federated) > 1:
            rival = self._best_of(federated[: federated.index(best)] or federated[1:])
            how = "clearly ahead of" if self._beats(best, rival) else "not clearly ahead of"
            said.append(f"It is {how} {labels[rival]} ({self._difference(rival, best)}).")
        if "global" in federated and self._beats("local", "global"):
            gap = self._difference("global", "local")
            said.append(f"One model for all is clearly worse than devices alone ({gap}).")
        return said

    def record(self) -> dict[str, Any]:
        """The content of run.json."""
        in_force = settings(self.options, {"methods": tuple(self.trials)})
        return {
            "kind": "comparison",
            "model": in_force["model"],
            "measure": self.loss.measure.name,
            "splits": self.options.splits,
            "devices": self.graph.size,
            "edges": len(self.graph.edges),
            "rows": int(self.sizes.sum()),
            "ranks": self.ranks,
            "seconds": round(self.seconds, 4),
            "best": self._best_of(),
            "verdict": self.verdict(),
            "warnings": self.notes.warnings,
            "notes": self.notes.facts,
            "settings": in_force,
        }

    def __str__(self) -> str:
        return as_text(self.tables()["comparison"], self.record())

    def _row(self, method: str) -> dict[str, Any]:
        row: dict[str, Any] = {"method": method, "label": label_of(method, self.loss)}
        figures = {"loss": self._each(method), "excess": self._gaps(method, self._best_of())}
        if self.loss.score_name:
            figures[self.loss.score_name] = self._each(method, "accuracy")
        for name, values in figures.items():
            row |= {name: float(values.mean()), f"{name}_se": self._standard_error(values)}
        worse = self._device_losses(method) > self._device_losses("local") * (1 + _ALIKE)
        return row | {
            "worse_than_alone": int((worse & self.scored).sum()),
            "devices_scored": int(self.scored.sum()),
            "seconds": float(self._each(method, "seconds").mean()),
            "bytes_sent": round(self._each(method, "bytes_sent").mean()),
        }

    def _standard_error(self, values: Floats) -> float:
        """Nadeau and Bengio's, since splits share rows: more splits do not take it to zero."""
        if not np.isfinite(values).all():
            return math.nan
        overlap = self.held_share / (1 - self.held_share)
        return math.sqrt(values.var(ddof=1) * (1 / len(values) + overlap))

    def _against_local(self, best: str) -> str:
        label, alone = label_of(best, self.loss), self._each("local").mean()
        if self._beats(best, "local"):
            measure, share = self.loss.measure.name, 1 - self._each(best).mean() / alone
            return (
                f"Federation is worth it here: the {measure} of {label} is {100 * share:.3g}% "
                f"below that of devices alone ({self._difference('local', best)})."
            )
        if self._each(best).mean() < alone * (1 - _ALIKE):
            return (
                f"Federation may help, but not clearly: {label} is ahead of devices alone "
                f"{self._difference('local', best)}, which is under two standard errors."
            )
        return "Federation is not worth it here: no method did better than devices alone."

    def _beats(self, method: str, other: str, errors: float = 2) -> bool:
        gaps = self._gaps(other, method)
        margin = max(_ALIKE * abs(self._each(method).mean()), errors * self._standard_error(gaps))
        return bool(gaps.mean() > margin)

    def _best_of(self, methods: list[str] | None = None) -> str:
        """The method with the lowest held-out loss; of those that tie, the simplest."""
        methods = methods or list(self.trials)
        losses = np.array([self._each(method).mean() for method in methods])
        return methods[np.argmax(losses <= losses.min() + _ALIKE * abs(losses.min()))]

    def _difference(self, method: str, other: str) -> str:
        gaps = self._gaps(method, other)
        return f"by {gaps.mean():.2g} ± {self._standard_error(gaps):.2g}"

    def _gaps(self, method: str, other: str) -> Floats:
        with np.errstate(invalid="ignore"):
            return self._each(method) - self._each(other)

    def _each(self, method: str, figure: str = "loss") -> Floats:
        return np.array([getattr(trial, figure) for trial in self.trials[method]], np.float64)

    def _device_losses(self, method: str) -> Floats:
        losses = self._each(method, "device_losses")
        with np.errstate(invalid="ignore"):
            return np.asarray(np.nansum(losses, axis=0) / (~np.isnan(losses)).sum(axis=0))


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
