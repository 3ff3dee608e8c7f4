"""What the runner asks of a study, and how a study fits."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Generic, TypeVar

from fedadmm.admm.plan import Plan
from fedadmm.arrays import Columns
from fedadmm.errors import Notes
from fedadmm.inference.edge_tests import select_edges
from fedadmm.methods.dispatch import estimate_of
from fedadmm.methods.fusion import fit_fusion
from fedadmm.model.estimate import Estimate
from fedadmm.model.graph import Graph
from fedadmm.model.side_inputs import SideInputs
from fedadmm.network.federation import Federation
from fedadmm.options.declare import checked, settings
from fedadmm.options.fit import FitOptions
from fedadmm.options.model import ModelOptions
from fedadmm.options.studies import StudyOptions
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import prepare
from fedadmm.problem.task import Task
from fedadmm.store.checkpoints.fingerprint import Fingerprint, device_digests
from fedadmm.studies.drawing import Part
from fedadmm.studies.results import Results, Row

FORMAT = 2
Options = TypeVar("Options")


class Study(ABC, Generic[Options]):
    """A grid of cells, each measured once per replicate.

    Unless it `spans_ranks`, one process measures a cell. The study is then made on the root, where
    it reads its input files, and is copied to all ranks.
    """

    title: str
    group: ClassVar[type]
    """Its options."""
    sizes: ClassVar[dict[str, dict[str, Any]]]
    """For each --size, the replicates and the options that differ from their defaults."""
    keys: tuple[str, ...]
    """The columns that tell one replicate's rows apart. All others are measurements."""
    fingerprint = ""
    """Of the input that was read, so that a resumed study notices a change."""
    spans_ranks = False
    """Whether all ranks measure each cell together."""
    format = FORMAT
    """Of the folder. One that an earlier release began goes on in its own format."""

    def __init__(self, options: Options, seed: int, notes: Notes) -> None:
        self.options = options

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def settings(self) -> Row:
        """For the page."""
        return settings(self.options)

    def identity(self) -> tuple[Row, Row]:
        """What may not change when it resumes, and the values that older journals imply."""
        return settings(self.options), settings(self.group())

    @classmethod
    def refuse_idle_flags(cls, given: set[str]) -> None:
        """Raise InputError if one of the options that the user set would have no effect."""
        return

    def cells(self) -> list[Row]:
        return [{}]

    @abstractmethod
    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        """One replicate. Its `seed` is the same in all cells, which sharpens their contrasts."""

    def tables(self, results: Results) -> dict[str, Columns]:
        return {"results.csv": results.table(), "summary.csv": results.summary()}

    @abstractmethod
    def page(self, results: Results) -> Iterator[Part]:
        """The paragraphs, figures and tables of report.html. Only the root draws them."""


def grid(**axes: Iterable[Any]) -> list[Row]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def fingerprint(data: Federation) -> str:
    found = Fingerprint.of(data, device_digests(data.rows), StudyOptions())
    return f"{found.graph}-{found.rows}"


def fitted(task: Task, **options: Any) -> Estimate:
    chosen = task.model.adapted(checked(FitOptions, options))
    if chosen.method == "fusion":
        return fit_fusion(task, chosen, Plan.of(chosen), Notes(), path=False)
    return estimate_of(task, chosen, Notes(), side=SideInputs())


def as_published(task: Task, penalty: str) -> dict[str, Any]:
    """The options of the talk's estimator: λ is cross-validated, and nothing else is."""
    return {
        "folds": 5,
        "penalty": penalty,
        "ridge": 0.0,
        "pull": 0.0,
        "weighting": "device",
        "intercept": "fused" if task.scaling.intercept else "none",
        "select_edges": False,
    }


def selected(task: Task, test: str, seed: int) -> Graph:
    """The edges of the task's graph that `test` keeps at level 0.05."""
    options = FitOptions(select_edges=0.05, edge_test=test, seed=seed)
    return select_edges(task, Objective(), options, Notes()).graph


def plain_task(data: Federation, model: str = "linear") -> Task:
    """As in the published simulations: no intercept, and predictors in their own units."""
    return prepare(data, ModelOptions(model=model, intercept="none", standardize=False), Notes())
