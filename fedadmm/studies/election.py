"""The talk's real example: which party won each county in 2020, with a device per state."""

import hashlib
import itertools
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Flags, Floats
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.options.declare import settings
from fedadmm.options.studies import ElectionOptions
from fedadmm.read.graphs.formats import read_graph
from fedadmm.read.tables.table import Table, read_table
from fedadmm.studies.results import Row
from fedadmm.studies.runner import Study, quietly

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

Edges = list[tuple[str, str, float]]
STATES = " ".join(_LEANINGS.values()).split()
HISTORY = [
    (*pair, 1.0) for kind in _LEANINGS.values() for pair in itertools.combinations(kind.split(), 2)
]
BORDERS = [(a, b, 1.0) for a, *others in map(str.split, _BORDERS.split(",")) for b in others]
_RENUMBERED = {46113: 46102}  # Shannon County, South Dakota, became Oglala Lakota County in 2015
_LABELS = ("fips", "area_name", "state_abbreviation")


class Counties(NamedTuple):
    state: NDArray[np.str_]
    x: Floats
    democratic: Flags


def read_counties(options: ElectionOptions, notes: Notes) -> Counties:
    if not (options.votes and options.facts):
        raise InputError(
            "The election study needs two public files, --votes and --facts. docs/studies.md says "
            "where to get them."
        )
    votes, facts = read_table(options.votes), read_table(options.facts)
    facts = facts.keeping(np.array(facts.text("state_abbreviation")) != "")  # not the totals
    won = votes.numbers("votes_dem") > votes.numbers("votes_gop")
    voted = _codes(votes, "county_fips")
    match = np.array([voted.get(code, -1) for code in _codes(facts, "fips")], dtype=np.int64)
    facts, won = facts.keeping(match >= 0), won[match[match >= 0]]
    abbreviations = facts.text("state_abbreviation")
    states, state, sizes = np.unique(abbreviations, return_inverse=True, return_counts=True)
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
    notes.say(f"Of {counted(len(votes), 'row')} of votes, {len(won):,} matched a county's facts.")
    kept = large[state]
    return Counties(states[state][kept], x[kept], won[kept])


def _codes(table: Table, column: str) -> dict[int, int]:
    """Each county's row, by its code."""
    rows: dict[int, int] = {}
    for row, code in enumerate(table.numbers(column).astype(int).tolist()):
        if rows.setdefault(_RENUMBERED.get(code, code), row) != row:
            raise table.cell_error(row, column, "that county has an earlier row. Keep only one.")
    return rows


def _own_edges(path: str, notes: Notes) -> Edges:
    graph = read_graph(path, notes, devices=STATES)
    if unknown := [name for name in graph.names if name not in STATES]:
        raise InputError(f"{path} names {some(unknown)}. Use the states' postal codes, such as AL.")
    weighted = zip(graph.edges.tolist(), graph.weights.tolist(), strict=True)
    return [(graph.names[u], graph.names[v], weight) for (u, v), weight in weighted]


METHODS = "Majority", "Local", "Global", "FedADMM-ES", "FedADMM-Hist", "FedADMM-Border", "Defaults"
PUBLISHED = {"folds": 5, "penalty": "l2", "weighting": "device", "intercept": "fused", "tol": 1e-5}
_PULL = 1e-6  # too weak to matter, except that a state with one class and no edge then has a fit


class Election(Study):
    """The talk's table: predicting the winner of each US county in 2020."""

    name, title = "election", "The 2020 election, county by county"
    group, keys = ElectionOptions, ("method",)
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"replicates": 2, "predictors": 3},
        "quick": {"replicates": 4},
        "published": {"replicates": 50},
    }

    def __init__(self, options: ElectionOptions, notes: Notes) -> None:
        self.counties, self.cells = read_counties(options, notes), [{"method": m} for m in METHODS]
        self.states = sorted(set(self.counties.state.tolist()))
        self.edges = self._among(_own_edges(options.graph, notes) if options.graph else BORDERS)
        content = [repr(self.edges).encode(), *(part.tobytes() for part in self.counties)]
        self.settings, (count, predictors) = settings(options), self.counties.x.shape
        digest = hashlib.sha256(b"".join(content)).hexdigest()[:32]
        self.identity = self.settings | {"input": digest}
        self.about = [
            f"Logistic regression on {counted(predictors, 'predictor')}, for {count:,} counties in "
            f"{len(self.states)} states. Each replicate trains on two thirds of every state's "
            "counties, tunes on those alone, and scores on the rest.",
            "ES selects from the complete graph by the published test; Hist joins states that "
            f"voted alike from 2000 to 2016; Border uses {options.graph or 'shared borders'}. "
            "These three use the l2 penalty, with λ and a ridge cross-validated. Defaults is "
            "fedadmm fit on Border's graph with nothing set.",
            "The talk's accuracies are 0.741 for Local, 0.752 Global, 0.793 ES and 0.742 Hist.",
        ]

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        """Train on two thirds of each state's counties, and score on the others."""
        (state, x, y), rng = self.counties, np.random.default_rng(seed)
        test = np.zeros(len(y), dtype=bool)
        for name in self.states:
            test[rng.permutation(np.flatnonzero(state == name))[2::3]] = True
        if cell["method"] == "Majority":
            chance = np.full(test.sum(), y[~test].mean())
        else:
            model = self._estimator(cell["method"], {"model": "logistic", "seed": seed})
            quietly(model, x[~test], y[~test], devices=state[~test])
            chance = model.predict(x[test], devices=state[test])
        of_the_truth = np.where(y[test], chance, 1 - chance).clip(np.finfo(float).eps)
        right = (chance > 0.5) == y[test]
        yield {"accuracy": right.mean(), "log_loss": -np.log(of_the_truth).mean()}

    def _estimator(self, method: str, common: Row) -> Any:
        """Every state alone is separable, so each method gets a cross-validated ridge."""
        from fedadmm.estimators.methods import GlobalModel, LocalModels, NetworkFusion

        if method in ("Local", "Global"):
            return (LocalModels if method == "Local" else GlobalModel)(ridge="auto", **common)
        if method == "Defaults":
            return NetworkFusion(graph=self.edges, **common)
        fusion: Row = common | PUBLISHED | {"ridge": "auto", "pull": _PULL}
        if method == "FedADMM-ES":
            fusion |= {"select_edges": 0.05, "edge_test": "published"}
        graphs: Row = {"FedADMM-Hist": self._among(HISTORY), "FedADMM-Border": self.edges}
        return NetworkFusion(graph=graphs.get(method, "complete"), **fusion)

    def _among(self, edges: Edges) -> Edges:
        return [edge for edge in edges if edge[0] in self.states and edge[1] in self.states]
