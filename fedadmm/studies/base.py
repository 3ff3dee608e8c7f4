"""What the runner asks of a study."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, TypeVar

from fedadmm.arrays import Columns
from fedadmm.errors import Notes
from fedadmm.options.declare import settings
from fedadmm.studies.figures import Part
from fedadmm.studies.results import Results, Row

Options = TypeVar("Options")


class Study(ABC):
    """A grid of cells, each measured once per replicate.

    Unless it `spans_ranks`, one process measures a cell. The study is then made on the root, where
    it reads its input files, and is copied to all ranks.
    """

    name: str
    title: str
    keys: tuple[str, ...]
    """The columns that tell one replicate's rows apart. All others are measurements."""
    cells: list[Row]
    settings: Row
    """For the page."""
    identity: Row
    """What may not change when it resumes."""
    spans_ranks = False

    @abstractmethod
    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        """One replicate. Its `seed` is the same in all cells, which sharpens their contrasts."""

    def tables(self, results: Results) -> dict[str, Columns]:
        return results.tables()

    @abstractmethod
    def page(self, results: Results) -> Iterator[Part]:
        """The paragraphs, figures and tables of report.html. Only the root draws them."""


class CodedStudy(Study, Generic[Options]):
    """One that no file can describe. It has flags of its own."""

    group: ClassVar[type]
    sizes: ClassVar[dict[str, dict[str, Any]]]
    """For each --size, the replicates and the options that differ from their defaults."""

    def __init__(self, options: Options, notes: Notes) -> None:
        self.options, self.settings = options, settings(options)
        self.identity = dict(self.settings)


def quietly(estimator: Any, *data: Any, **given: Any) -> Any:
    """Fit. Its warnings would be about settings that the study chose, and not its user."""
    with warnings.catch_warnings(action="ignore"):
        return estimator.fit(*data, **given)
