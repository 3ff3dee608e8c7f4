"""Options for reading the data and the graph, and for building a graph from a table."""

from dataclasses import dataclass
from typing import Any

from fedadmm.options.declare import OptionGroup, declarations
from fedadmm.options.kinds import COLUMN, COLUMNS, COUNT, NAME, PATH, SWITCH, Kind, one_of, whole

_GRAPH_FORMAT = one_of(
    "edgelist", "adjlist", "matrix", "mtx", "gal", "gwt", "kwt", "inla", "graphml", "gml", "census"
)
_COX = "censored", "the cox model"
MIN_COUNT = 3
"""Of a sum over two rows, whoever knows one has the other."""
_CODES = Kind("codes, separated by commas", "CODES", COLUMNS.convert, ())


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
    return Role(COLUMN.wanted, COLUMN.metavar, COLUMN.convert, **traits).option(help)


class TableOptions(OptionGroup):
    """Table format, where the data or the graph leave it open."""

    decimal: str | None = one_of("point", "comma").option("the mark in numbers such as 1,234")
    sheet: str | None = NAME.option("the workbook's sheet or the map's layer")
    encoding: str | None = NAME.option("the files' encoding, if not UTF-8, UTF-16 or Windows-1252")


class GraphFileOptions(TableOptions):
    """Graph format, where a file leaves it open."""

    ignore_weights: bool = SWITCH.option("give every edge weight 1")
    graph_format: str | None = _GRAPH_FORMAT.option(_GRAPH_FORMAT.wanted, metavar="FORMAT")
    graph_header: str | None = one_of("yes", "no").option("whether an edge list has a header")
    graph_id: str | None = COLUMN.option("names a map's areas (default: as the data do)")
    as_given: bool = SWITCH.option("fit what looks like a mistake, such as distances for weights")


class ReadingOptions(GraphFileOptions):
    """Data and graph."""

    data: str | None = PATH.option(
        "a table (CSV, Parquet, xlsx, ...), or a folder with one per device", metavar="FILE|DIR"
    )
    device: str | None = COLUMN.option("names each row's device")
    target: tuple[str, ...] = COLUMNS.option("the response column(s)", metavar="COL")
    features: tuple[str, ...] = COLUMNS.option("the predictors (default: all other columns)")
    formula: str | None = NAME.option("such as 'y ~ rx * sex + spline(age, 4)'", metavar="FORMULA")
    ignore: tuple[str, ...] = COLUMNS.option("columns that are not predictors")
    categorical: tuple[str, ...] = COLUMNS.option("numbers or many labels to take as factors")
    baseline: tuple[str, ...] = COLUMNS.option(
        "the level without an indicator (default: the first, sorted)", metavar="COL=LEVEL,..."
    )
    positive: str | None = NAME.option("the label of the target or event that counts as 1")
    offset: str | None = role("added to the linear predictor", predicts=True)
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
    event: str | None = role("1 for an event, 0 if censored", holds="events", needs=_COX)
    entry: str | None = role("when the row comes under risk", needs=_COX)
    row_weight: str | None = role(
        "the rows' weights in their device's loss",
        argument="sample_weight",
        field="weight",
        holds="sizes",
        negative="a weight cannot be negative.",
    )
    subject: str | None = role("groups dependent rows, such as a patient's visits", holds="groups")
    period: str | None = role("orders rows in time; near rows are alike", holds="times")
    fold_by: str | None = role("groups rows to be held out together", field="group", holds="groups")
    missing: tuple[str, ...] = _CODES.option("more codes for missing, as in --missing=-9,-99")
    drop_missing: bool = SWITCH.option("drop rows with missing values")
    min_rows: int | None = whole(0).option("remove devices with fewer rows, and their edges")
    min_count: int = whole(0).option(
        "the fewest rows of a device or a label that a site sends; 0 lifts every limit", MIN_COUNT
    )
    graph: str | None = PATH.option("who neighbours whom: edges, or a map", metavar="FILE|complete")
    owners: str | None = PATH.option(
        "a table device,rank; or each rank owns the files that it sees", metavar="FILE|visible"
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
ROW_OPTIONS = sorted(
    declarations(ReadingOptions).keys() - {"graph", *declarations(GraphFileOptions)}
)
"""Those that mean nothing without a table of rows."""


class NearestOptions(GraphFileOptions):
    """Building a graph from a table."""

    nearest: int | None = COUNT.option("join each device to this many nearest others")
    device: str | None = COLUMN.option("names each row's device")
    columns: tuple[str, ...] = COLUMNS.option("the coordinates (default: latitude and longitude)")
    distance: str | None = one_of("sphere", "plain", "scaled").option(
        "great circles, Euclidean, or Euclidean on scaled columns (default: by the columns' names)"
    )
    out: str | None = PATH.option("write the graph here, as an edge list")
