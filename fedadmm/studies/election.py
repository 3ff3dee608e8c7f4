"""The talk's real example: which party won each county in 2020, with a device per state."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.estimate import Estimate
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.world import Solo
from fedadmm.options.model import ModelOptions
from fedadmm.options.studies import ElectionOptions
from fedadmm.problem.prepare import prepare
from fedadmm.problem.task import Task
from fedadmm.read.graphs.formats import read_graph
from fedadmm.read.tables.table import Table, read_table
from fedadmm.report import style
from fedadmm.studies.base import Study, as_published, fingerprint, fitted, grid, selected
from fedadmm.studies.drawing import Part, Picture, Tabulation, finished, panels
from fedadmm.studies.results import Average, Results, Row, standard_errors
from fedadmm.tuning.folds import split

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEANINGS = {
    "Republican": "AK AL AR AZ GA ID KS KY LA MO MS MT ND NE OK SC SD TN TX UT WV WY",
    "Democratic": "CA CT DC DE HI IL MA MD ME MN NJ NY OR RI VT WA",
    "swing": "CO FL IA IN MI NC NH NM NV OH PA VA WI",
}
"""The party that won all five presidential elections from 2000 to 2016, if either did."""

_BORDERS = """
AL FL GA MS TN, AR LA MO MS OK TN TX, AZ CA CO NM NV UT, CA NV OR, CO KS NE NM OK UT WY,
CT MA NY RI, DC MD VA, DE MD NJ PA, FL GA, GA NC SC TN, IA IL MN MO NE SD WI,
ID MT NV OR UT WA WY, IL IN KY MO WI, IN KY MI OH, KS MO NE OK, KY MO OH TN VA WV, LA MS TX,
MA NH NY RI VT, MD PA VA WV, ME NH, MI OH WI, MN ND SD WI, MO NE OK TN, MS TN, MT ND SD WY,
NC SC TN VA, ND SD, NE SD WY, NH VT, NJ NY PA, NM OK TX UT, NV OR UT, NY PA VT, OH PA WV, OK TX,
OR WA, PA WV, SD WY, TN VA, UT WY, VA WV
"""
"""Each state, then its neighbours that come later in the alphabet."""

_MAP = """
AK .. .. .. .. .. .. .. .. .. ME
.. .. .. .. .. WI .. .. .. VT NH
WA ID MT ND MN IL MI .. NY MA ..
OR NV WY SD IA IN OH PA NJ CT RI
CA UT CO NE MO KY WV VA MD DE ..
.. AZ NM KS AR TN NC SC DC .. ..
.. .. .. OK LA MS AL GA .. .. ..
HI .. .. TX .. .. .. .. FL .. ..
"""
TILES = {
    state: (column, row)
    for row, line in enumerate(_MAP.strip().splitlines())
    for column, state in enumerate(line.split())
    if state != ".."
}


def history_graph(states: Sequence[str]) -> Graph:
    """A clique for each leaning."""
    cliques = (itertools.combinations(group.split(), 2) for group in _LEANINGS.values())
    return among(states, itertools.chain(*cliques))


def border_graph(states: Sequence[str]) -> Graph:
    lists = (entry.split() for entry in _BORDERS.split(","))
    return among(states, ((first, other) for first, *others in lists for other in others))


def among(states: Sequence[str], pairs: Iterable[Sequence[str]]) -> Graph:
    """The graph of those `pairs` that lie within `states`."""
    index = {state: u for u, state in enumerate(states)}
    return Graph.from_pairs(
        states, [(index[a], index[b]) for a, b in pairs if a in index and b in index]
    )


_RENUMBERED = {46113: 46102}  # Shannon County, South Dakota, became Oglala Lakota County in 2015
_LABELS = ("fips", "area_name", "state_abbreviation")


def read_counties(options: ElectionOptions, notes: Notes) -> Federation:
    """A device per state and a row per county, with y = 1 where the Democrat won. No edges."""
    if not (options.votes and options.facts):
        raise InputError(
            "The election study needs two public files, --votes and --facts. docs/studies.md says "
            "where to get them."
        )
    votes, facts = read_table(options.votes), read_table(options.facts)
    facts = facts.keeping(np.array(facts.text("state_abbreviation")) != "")  # not the totals
    won = votes.numbers("votes_dem") > votes.numbers("votes_gop")
    match = _matches(_codes(facts, "fips"), _codes(votes, "county_fips"))
    facts, won = facts.keeping(match >= 0), won[match[match >= 0]]
    states, state, sizes = np.unique(
        facts.text("state_abbreviation"), return_inverse=True, return_counts=True
    )
    large = sizes >= options.min_rows
    if large.sum() < 2:
        raise InputError(
            f"The two files share {len(won):,} counties, and {counted(int(large.sum()), 'state')} "
            f"with {options.min_rows} or more. Check the files, or lower --min-rows."
        )
    features = tuple(name for name in facts.columns if name not in _LABELS)[: options.predictors]
    if not features:
        raise InputError(f"{facts.path} has no predictors. Give the whole county_facts.csv.")
    x = np.column_stack([facts.numbers(name) for name in features])
    rows = Rows.grouped(state, len(states), x=x, y=won).keeping_devices(large)
    notes.say(f"Of {counted(len(votes), 'row')} of votes, {len(won):,} matched a county's facts.")
    return Federation.partitioned(Solo(), Graph.from_pairs(states[large].tolist()), rows, features)


def _codes(table: Table, column: str) -> dict[int, int]:
    """Each county's row, by its code."""
    rows: dict[int, int] = {}
    for row, code in enumerate(table.numbers(column).astype(int).tolist()):
        if rows.setdefault(_RENUMBERED.get(code, code), row) != row:
            raise table.cell_error(row, column, "that county has an earlier row. Keep only one.")
    return rows


def _matches(wanted: dict[int, int], offered: dict[int, int]) -> Ints:
    return np.array([offered.get(code, -1) for code in wanted], dtype=np.int64)


BASELINES = ("Majority", "Local", "Global")
FUSIONS = ("FedADMM-ES", "FedADMM-Hist", "FedADMM-Border", "Defaults")
_PULL = 1e-6  # too weak to matter, except that a state with one class and no edge then has a fit


class Election(Study[ElectionOptions]):
    """The talk's table: predicting the winner of each US county in 2020."""

    title = "The 2020 election, county by county"
    group = ElectionOptions
    keys = ("method",)
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"replicates": 2, "predictors": 3},
        "quick": {"replicates": 4},
        "published": {"replicates": 50},
    }

    def __init__(self, options: ElectionOptions, seed: int, notes: Notes) -> None:
        super().__init__(options, seed, notes)
        data = read_counties(options, notes)
        graph = border_graph(data.graph.names)
        if options.graph is not None:
            graph = _own_graph(options.graph, data.graph, notes)
        self.data, self.seed = replace(data, graph=graph), seed
        self.fingerprint = fingerprint(self.data)

    def task(self) -> Task:
        return prepare(self.data, ModelOptions(model="logistic"), Notes())

    def cells(self) -> list[Row]:
        return grid(method=BASELINES + FUSIONS)

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        """Train on two thirds of each state's counties, and score on the others."""
        parts = split(self.task(), 0, seed)
        theta = self.fit(cell["method"], parts.train, seed).theta
        right = (parts.test.by_row.predictors(theta) > 0) == (parts.test.rows.y > 0.5)
        yield {"accuracy": float(right.mean()), "log_loss": parts.loss(theta)}

    def fit(self, method: str, task: Task, seed: int, **fixed: float) -> Estimate:
        """Every state alone is separable, so each method gets a cross-validated ridge."""
        names = task.graph.names
        if method == "Majority":
            share = np.clip(task.rows.y.mean(), 1e-9, 1 - 1e-9)
            return Estimate(
                np.outer(np.full(len(names), np.log(share / (1 - share))), ~task.slopes)
            )
        if method in BASELINES:
            return fitted(task, method=method.lower(), ridge="auto", seed=seed)
        if method == "Defaults":
            return fitted(task, seed=seed)
        if method == "FedADMM-ES":
            task = task.with_graph(
                selected(task.with_graph(Graph.complete(names)), "published", seed)
            )
        elif method == "FedADMM-Hist":
            task = task.with_graph(history_graph(names))
        freed = {"ridge": "auto", "pull": _PULL}
        return fitted(task, seed=seed, tol=1e-5, **as_published(task, "l2") | freed | fixed)

    def page(self, results: Results) -> Iterator[Part]:
        data = self.data
        yield (
            f"Logistic regression on {counted(len(data.features), 'predictor')}, for "
            f"{len(data.rows.y):,} counties in {data.graph.size} states. Each replicate trains on "
            "two thirds of every state's counties, tunes on those alone, and scores on the rest."
        )
        yield (
            "ES selects from the complete graph by the published test; Hist joins states that "
            f"voted alike from 2000 to 2016; Border uses {self.options.graph or 'shared borders'}. "
            "These three use the l2 penalty, with λ and a ridge cross-validated. Defaults is "
            "fedadmm fit on Border's graph with nothing set."
        )
        yield _table(results)
        yield _scores(results)
        yield _maps(self)


def _own_graph(path: str, devices: Graph, notes: Notes) -> Graph:
    given = read_graph(path, notes, devices=TILES)
    if unknown := [name for name in given.names if name not in TILES.keys() | devices.index]:
        raise InputError(f"{path} names {some(unknown)}. Use the states' postal codes, such as AL.")
    place = np.array([devices.index.get(name, -1) for name in given.names], dtype=np.int64)
    inner = (place[given.edges] >= 0).all(axis=1)
    return Graph.from_pairs(devices.names, place[given.edges[inner]], given.weights[inner])


_STRONGER = 3
_TALK = {
    "Local": (0.741, 0.034),
    "Global": (0.752, 0.012),
    "FedADMM-ES": (0.793, 0.019),
    "FedADMM-Hist": (0.742, 0.011),
}
"""The accuracies in Wang's talk of April 2023, with the spread that it gives in brackets."""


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
    from matplotlib.patches import Rectangle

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
