"""The comparison of methods, from arrays."""

from typing import Any

from fedadmm.arrays import Columns
from fedadmm.data.frames import KEYWORDS, Arguments
from fedadmm.errors import Notes, some
from fedadmm.estimators.base import issue_warnings
from fedadmm.estimators.federate import federate
from fedadmm.methods.compare import as_text, compare
from fedadmm.model.catalog import model_of
from fedadmm.network.launch import require_same_options, world_of
from fedadmm.options.declare import checked, declarations
from fedadmm.options.fit import CompareOptions
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.store import pickles


class Comparison:
    """Print it, or read `tables()`, `best` and `verdict()`."""

    __module__ = "fedadmm"  # where its pickles look for it

    def __init__(self, record: dict[str, Any], tables: dict[str, Columns]) -> None:
        self._record, self._tables = record, tables

    @property
    def best(self) -> str:
        """The method with the lowest held-out loss; of those that tie, the simplest."""
        return str(self._record["best"])

    def verdict(self) -> list[str]:
        """A difference counts as clear when it exceeds twice its standard error."""
        return list(self._record["verdict"])

    def tables(self) -> dict[str, Columns]:
        """``comparison``, ``splits`` and ``devices``, each a dict of columns."""
        return {name: dict(columns) for name, columns in self._tables.items()}

    def __repr__(self) -> str:
        return as_text(self._tables["comparison"], self._record)

    def __getstate__(self) -> pickles.State:
        return {"format": pickles.FORMAT, "record": self._record, "tables": self._tables}

    def __setstate__(self, state: pickles.State) -> None:
        state = pickles.comparison_state(state)
        self._record, self._tables = state["record"], state["tables"]


def compare_methods(
    X: Any,
    y: Any = None,
    *,
    devices: Any,
    graph: Any = None,
    ignore_weights: bool = False,
    comm: Any = None,
    **settings: Any,
) -> Comparison:
    """Score every method on the same repeated splits, each tuned on training rows only.

    It takes the arguments of `NetworkFusion.fit`, and as `settings` the flags of
    ``fedadmm compare``, such as `model`, `splits`, `methods` and `coordinates`.
    """
    columns = {name: settings.pop(name, None) for name in KEYWORDS}
    if unknown := settings.keys() - declarations(CompareOptions).keys():
        raise TypeError(f"compare_methods has no keyword {some(sorted(unknown))}.")
    notes = Notes()
    with world_of(comm) as world:
        with world.together():
            given = Arguments(X, y, devices, columns)
            options = checked(CompareOptions, settings)
            model = model_of(options.model)
        require_same_options(world, options)
        federation, *_ = federate(world, given, model, notes, graph, ignore_weights)
        side = read_side_inputs(federation, options, notes)
        record, tables = world.broadcast(compare(federation, options, notes, lambda *_: None, side))
    if world.is_root:
        issue_warnings(notes)
    return Comparison(record, tables)
