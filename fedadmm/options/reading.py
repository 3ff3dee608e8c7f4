"""Options for reading the data and the graph, and for building a graph from a table."""

from dataclasses import replace

from fedadmm.options.declare import (
    COLUMN,
    COLUMNS,
    PATH,
    SWITCH,
    Kind,
    OptionGroup,
    one_of,
    option,
    whole,
)

GRAPH_FORMAT = one_of(
    "edgelist", "adjlist", "matrix", "mtx", "gal", "gwt", "kwt", "inla", "graphml", "gml", "census"
)
DECIMAL = one_of("point", "comma")
NAME = Kind("a name", "NAME", str)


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
    offset: str | None = option(None, COLUMN, "added to the linear predictor, as log exposure is")
    exposure: str | None = option(None, COLUMN, "the time or size at risk behind each count")
    trials: str | None = option(None, COLUMN, "the trials whose successes the target counts")
    event: str | None = option(
        None, COLUMN, "1 where the target's time ended in the event, 0 where it is censored"
    )
    row_weight: str | None = option(None, COLUMN, "the rows' weights in their device's loss")
    fold_by: str | None = option(
        None, COLUMN, "rows with equal values in this column are held out together"
    )
    drop_missing: bool = option(False, SWITCH, "drop rows with missing values, and report the loss")
    min_rows: int | None = option(
        None, whole(0), "remove devices with fewer rows, together with their edges"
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
