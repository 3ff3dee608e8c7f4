"""The talk's real example: which party won each county in 2020, with a device per state."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fedadmm.arrays import Ints
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.io.graphs.formats import read_graph
from fedadmm.io.tables.table import Table, read_table
from fedadmm.model.estimate import Estimate
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.world import Solo
from fedadmm.options.model import ModelOptions
from fedadmm.options.studies import ElectionOptions
from fedadmm.problem.prepare import prepare
from fedadmm.problem.task import Task
from fedadmm.studies.base import Row, Study, as_published, fingerprint, fitted, grid, selected
from fedadmm.tuning.folds import split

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


def _own_graph(path: str, devices: Graph, notes: Notes) -> Graph:
    given = read_graph(path, notes, devices=TILES)
    if unknown := [name for name in given.names if name not in TILES.keys() | devices.index]:
        raise InputError(f"{path} names {some(unknown)}. Use the states' postal codes, such as AL.")
    place = np.array([devices.index.get(name, -1) for name in given.names], dtype=np.int64)
    inner = (place[given.edges] >= 0).all(axis=1)
    return Graph.from_pairs(devices.names, place[given.edges[inner]], given.weights[inner])
