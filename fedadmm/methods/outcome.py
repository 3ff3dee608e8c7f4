"""A finished comparison: its tables, and what they say."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fedadmm.arrays import Columns, Flags, Floats, Ints
from fedadmm.errors import counted
from fedadmm.model.base import Model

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
