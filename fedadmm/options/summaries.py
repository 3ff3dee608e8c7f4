"""Options of a site that summarizes its rows, and of whoever fits the summaries."""

from dataclasses import dataclass, field, fields, make_dataclass, replace

from fedadmm.options.declare import PATH, option, whole
from fedadmm.options.model import ModelOptions
from fedadmm.options.reading import ReadingOptions, TableOptions

MIN_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class SummarizeOptions:
    """The summary."""

    min_count: int = option(
        MIN_COUNT,
        whole(0),
        "refuse to summarize fewer rows than this for each coefficient, or in a level or a class",
    )


@dataclass(frozen=True, kw_only=True)
class SummariesOptions:
    """Sites that exchange files."""

    summaries: str | None = option(
        None,
        replace(PATH, metavar="DIR"),
        "in place of --data: a folder with each site's file from fedadmm summarize",
    )


def of_a_site(*more: str) -> type:
    """Those options of a fit that bear on one site's table and loss, as a group of their own."""
    names = {"model", "target", "features", "ignore", "categorical", "positive", "device", *more}
    chosen = [
        (one.name, one.type, field(default=one.default, metadata=one.metadata))
        for one in (*fields(ModelOptions), *fields(ReadingOptions))
        if one.name in names or one.name == "drop_missing"
    ]
    about = {"__doc__": "Model and columns, which all sites must share."}
    return make_dataclass(
        "SiteOptions", chosen, bases=(TableOptions,), namespace=about, frozen=True
    )
