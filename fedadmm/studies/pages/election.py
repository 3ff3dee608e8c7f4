"""The page of the election study."""

import itertools
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import counted
from fedadmm.report import style
from fedadmm.studies.election import TILES, Election
from fedadmm.studies.pages.parts import Part, Picture, Tabulation, finished, panels
from fedadmm.studies.results import Average, Results, standard_errors

_STRONGER = 3
_TALK = {
    "Local": (0.741, 0.034),
    "Global": (0.752, 0.012),
    "FedADMM-ES": (0.793, 0.019),
    "FedADMM-Hist": (0.742, 0.011),
}
"""The accuracies in Wang's talk of April 2023, with the spread that it gives in brackets."""


def election(study: Election, results: Results) -> Iterator[Part]:
    data = study.data
    yield (
        f"Logistic regression on {counted(len(data.features), 'predictor')}, for "
        f"{len(data.rows.y):,} counties in {data.graph.size} states. Each replicate trains on two "
        "thirds of every state's counties, tunes on those alone, and scores on the rest."
    )
    yield (
        "ES selects from the complete graph by the published test; Hist joins states that voted "
        f"alike from 2000 to 2016; Border uses {study.options.graph or 'shared borders'}. These "
        "three use the l2 penalty, with λ and a ridge cross-validated. Defaults is "
        "fedadmm fit on Border's graph with nothing set."
    )
    yield _table(results)
    yield _scores(results)
    yield _maps(study)


def _table(results: Results) -> Tabulation:
    rows, defaults = [], _values(results, "Defaults", "log_loss")
    for method in results.levels("method"):
        own = results.where(method=method)
        excess = _values(results, method, "log_loss") - defaults
        paired = Average(float(excess.mean()), float(standard_errors(excess)))
        rows.append(
            [
                method,
                *(own.mean(name).text(".3f") for name in ("accuracy", "log_loss")),
                paired.text(".3f") * (method != "Defaults"),
                "{:.3f} ({:.3f})".format(*_TALK[method]) if method in _TALK else "",
            ]
        )
    head = ["", "accuracy", "log-loss", "less that of Defaults", "accuracy in the talk"]
    return Tabulation("Scores on held-out counties (± one standard error over splits)", head, rows)


def _values(results: Results, method: str, name: str) -> Floats:
    return np.array([row[name] for row in results.where(method=method).rows])


def _scores(results: Results) -> Picture:
    axes, methods = panels(2, height=2.6, sharey=True), results.levels("method")
    for ax, name in zip(axes, ("accuracy", "log_loss"), strict=True):
        for k, method in enumerate(methods):
            values, mean = _values(results, method, name), results.where(method=method).mean(name)
            jittered = k + np.linspace(-0.22, 0.22, len(values)) * (len(values) > 1)
            ax.plot(values, jittered, ".", color=style.SKY, alpha=0.5, label="one split")
            how = {"fmt": "o", "color": style.INDIGO, "label": "mean, ± two standard errors"}
            ax.errorbar(mean.value, k, xerr=2 * np.nan_to_num(mean.error), **how)  # type: ignore[arg-type]
            if name == "accuracy" and method in _TALK:
                ax.plot(_TALK[method][0], k, "D", color=style.ORANGE, label="the talk")
        ax.set_xlabel(name.replace("_", "-"))
    axes[0].set_yticks(range(len(methods)), methods)
    axes[0].invert_yaxis()
    return Picture("election", finished(axes), "Held-out scores, beside the talk's accuracies.")


def _maps(study: Election) -> Picture:
    figure, task = style.new_figure(9, 6.6), study.task()
    for row, method in zip(figure.subplots(2, 2), ("FedADMM-Hist", "FedADMM-Border"), strict=True):
        tuned = study.fit(method, task, study.seed)
        lam, ridge = _STRONGER * tuned.chosen["lam"], tuned.chosen["ridge"]
        stronger = study.fit(method, task, study.seed, lam=lam, ridge=ridge)
        for ax, fit in zip(row, (tuned, stronger), strict=True):
            assert fit.clusters is not None
            _tile_map(ax, list(task.graph.names), fit.clusters)
            clusters = counted(int(fit.clusters.max()) + 1, "cluster")
            ax.set_title(f"{method}, λ = {fit.chosen['lam']:.2g}: {clusters}")
    return Picture(
        "map",
        figure,
        f"The clusters in all counties, at the cross-validated λ (left) and at {_STRONGER} times "
        "that (right). States of one colour share a model, grey ones have their own, and pale ones "
        "have too few counties to take part.",
    )


def _tile_map(ax: Axes, states: list[str], clusters: Ints) -> None:
    sizes = np.bincount(clusters)
    shared = [k for k in np.argsort(-sizes, kind="stable") if sizes[k] > 1]
    colours = dict(zip(shared, itertools.cycle(style.PALETTE)))
    fills = {state: colours.get(k, "#8b96a3") for state, k in zip(states, clusters, strict=True)}
    for state, (x, y) in TILES.items():
        fill, ink = (fills[state], "white") if state in fills else (style.GRID, style.FAINT)
        ax.add_patch(Rectangle((x - 0.46, y - 0.46), 0.92, 0.92, color=fill, linewidth=0))
        ax.text(x, y, state, color=ink, weight="bold", ha="center", va="center_baseline")
    ax.set(xlim=(-0.5, 10.9), ylim=(7.5, -0.5), aspect="equal")
    ax.set_axis_off()
