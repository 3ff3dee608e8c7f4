"""Options for reading the data and the graph, and for building a graph from a table."""

from dataclasses import dataclass, replace
from typing import Any

from fedadmm.options.declare import (
    COLUMN,
    COLUMNS,
    PATH,
    SWITCH,
    Kind,
    OptionGroup,
    declarations,
    one_of,
    option,
    whole,
)

GRAPH_FORMAT = one_of(
    "edgelist", "adjlist", "matrix", "mtx", "gal", "gwt", "kwt", "inla", "graphml", "gml", "census"
)
DECIMAL = one_of("point", "comma")
NAME = Kind("a name", "NAME", str)
MIN_COUNT = 3
"""Of a sum over two rows, whoever knows one has the other."""
CODES = Kind(
    "codes, separated by commas",
    "CODES",
    lambda given: COLUMNS.convert(given if hasattr(given, "__iter__") else [given]),
)


@dataclass(frozen=True, kw_only=True)
class Role(Kind):
    """What a column holds that is neither the device, the target nor a predictor."""

    argument: str | None = None
    """Its argument of `fit`, and its `field` of `Rows`, if they are not called as the option is."""
    field: str | None = None
    holds: str = "numbers"
    """Or "events"; "times", which may be dates; "groups"; or "sizes", of which 0 drops the row."""
    negative: str = ""
    """The message for a value below 0, if that is an error."""
    needs: tuple[str, str] | None = None
    """The trait of the models that have a use for it, and those models in words."""
    predicts: bool = False
    """Whether rows to predict must have it too."""

    @property
    def scored(self) -> bool:
        """Whether it bears on the loss of held-out rows."""
        return self.holds not in ("groups", "times")


def role(help: str, **traits: Any) -> Any:
    """Declare a column's role. That makes it a flag, an argument of `fit`, and part of `Rows`."""
    return option(None, Role(COLUMN.wanted, COLUMN.metavar, COLUMN.convert, **traits), help)


class TableOptions(OptionGroup):
    """Table format, where the data or the graph leave it open."""

    decimal: str | None = option(None, DECIMAL, "the decimal mark, for numbers such as 1,234")
    sheet: str | None = option(None, NAME, "the workbook's sheet or the map's layer to read")
    encoding: str | None = option(
        None, NAME, "the files' text encoding, if not UTF-8, UTF-16 or Windows-1252"
    )


class GraphFileOptions(TableOptions):
    """Graph format, where a file leaves it open."""

    ignore_weights: bool = option(False, SWITCH, "give every edge weight 1")
    graph_format: str | None = option(
        None, replace(GRAPH_FORMAT, metavar="FORMAT"), GRAPH_FORMAT.wanted
    )
    graph_header: str | None = option(
        None, one_of("yes", "no"), "whether an edge list's first line names its columns"
    )
    graph_id: str | None = option(
        None,
        COLUMN,
        "the column of a map that names its areas (default: as the data do)",
    )
    as_given: bool = option(
        False,
        SWITCH,
        "fit what looks like a mistake, such as distances for weights, with a warning",
    )


class ReadingOptions(GraphFileOptions):
    """Data and graph."""

    data: str | None = option(
        None,
        replace(PATH, metavar="FILE|DIR"),
        "a table (CSV, Parquet, xlsx, ...), or a folder with one table per device, named after it",
    )
    device: str | None = option(None, COLUMN, "the column that names each row's device")
    target: tuple[str, ...] = option(
        (), replace(COLUMNS, metavar="COL"), "the response; several columns for --model mean"
    )
    features: tuple[str, ...] = option((), COLUMNS, "the predictors (default: all other columns)")
    formula: str | None = option(
        None,
        Kind("a formula", "FORMULA", str),
        "the predictors, as in 'rx * sex + spline(age, 4) + log(dose)'; 'y ~ ...' names the target",
    )
    ignore: tuple[str, ...] = option((), COLUMNS, "columns that are not predictors")
    categorical: tuple[str, ...] = option(
        (), COLUMNS, "predictors to turn into indicators though they hold numbers or many labels"
    )
    baseline: tuple[str, ...] = option(
        (),
        replace(COLUMNS, metavar="COL=LEVEL,..."),
        "the level that gets no indicator (default: the first in sorted order)",
    )
    positive: str | None = option(None, NAME, "the target's or --event's label that counts as 1")
    offset: str | None = role("added to the linear predictor, as log exposure is", predicts=True)
    exposure: str | None = role(
        "the time or size at risk behind each count",
        holds="sizes",
        negative="an exposure cannot be negative. A log is an offset.",
        needs=("counts", "poisson and negbin"),
        predicts=True,
    )
    trials: str | None = role(
        "the trials whose successes the target counts",
        holds="sizes",
        negative="a number of trials cannot be negative.",
        needs=("binary", "the logistic model"),
    )
    event: str | None = role(
        "1 where the target's time ended in the event, 0 where it is censored",
        holds="events",
        needs=("censored", "the cox model"),
    )
    entry: str | None = role(
        "when the row comes under risk: for delayed entry, and for (start, stop] rows",
        needs=("censored", "the cox model"),
    )
    row_weight: str | None = role(
        "the rows' weights in their device's loss",
        argument="sample_weight",
        field="weight",
        holds="sizes",
        negative="a weight cannot be negative.",
    )
    subject: str | None = role(
        "a device's rows with equal values here depend on each other, as a patient's visits do",
        holds="groups",
    )
    period: str | None = role(
        "orders a device's or a subject's rows in time; near rows are alike", holds="times"
    )
    fold_by: str | None = role(
        "rows with equal values in this column are held out together", field="group", holds="groups"
    )
    missing: tuple[str, ...] = option(
        (), CODES, "further codes for a missing value, as in --missing=-9,-9999"
    )
    drop_missing: bool = option(False, SWITCH, "drop rows with missing values, and report the loss")
    min_rows: int | None = option(
        None, whole(0), "remove devices with fewer rows, together with their edges"
    )
    min_count: int = option(
        MIN_COUNT,
        whole(0),
        "where sites hold their own rows, the fewest that a device or a label sent may have; 0 "
        "lifts every limit on what leaves a site",
    )
    graph: str | None = option(
        None,
        replace(PATH, metavar="FILE|complete"),
        "which devices are neighbours: edges, or a map",
    )
    owners: str | None = option(
        None,
        replace(PATH, metavar="FILE|visible"),
        "which rank owns which device: a table device,rank, or each rank the files that it sees",
    )
    private: bool = False
    """For --epsilon: nothing that is sent or said may depend on the cells."""


ROLES = {
    name: one.kind
    for name, one in declarations(ReadingOptions).items()
    if isinstance(one.kind, Role)
}
ARGUMENTS = {name: one.argument or name for name, one in ROLES.items()}
"""What Python calls each role."""
READING = ("formula", "missing", "drop_missing", "as_given")
"""The other options of reading that are keywords in Python."""


class NearestOptions(GraphFileOptions):
    """Building a graph from a table."""

    nearest: int | None = option(None, whole(1), "join each device to this many nearest others")
    device: str | None = option(None, COLUMN, "the column that names each row's device")
    columns: tuple[str, ...] = option(
        (), COLUMNS, "the coordinates or covariates (default: latitude and longitude)"
    )
    distance: str | None = option(
        None,
        one_of("sphere", "plain", "scaled"),
        "great circles between latitudes and longitudes, Euclidean, or Euclidean after scaling "
        "each column (default: sphere or plain if the column names say so, else scaled)",
    )
    out: str | None = option(None, PATH, "write the graph here, as an edge list")
