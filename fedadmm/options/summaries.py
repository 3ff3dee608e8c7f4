"""Options of a site that summarizes its rows, and of whoever fits the summaries."""

from dataclasses import fields, replace

from fedadmm.options.declare import PATH, OptionGroup, option
from fedadmm.options.model import ModelOptions
from fedadmm.options.reading import ReadingOptions, TableOptions


class SummariesOptions(OptionGroup):
    """Sites that exchange files."""

    summaries: str | None = option(
        None,
        replace(PATH, metavar="DIR"),
        "in place of --data: a folder with each site's file from fedadmm summarize",
    )


def of_a_site(shared: tuple[str, ...], roles: tuple[str, ...]) -> type:
    """Those options of a fit that bear on one site's table and loss, as a group of their own.

    The `shared` ones, which a fit to rows can estimate, here have no default.
    """
    names = ["model", *shared, "target", "features", "ignore", "categorical", "positive", *roles]
    names += ["formula", "device", "missing", "drop_missing", "min_count", "as_given"]
    known = {one.name: one for one in (*fields(ModelOptions), *fields(ReadingOptions))}
    chosen = {}
    for one in (known[name] for name in names if name in known):
        declared = one.metadata["option"]
        text = declared.help.partition(" (default")[0] if one.name in shared else declared.help
        chosen[one.name] = option(one.default, declared.kind, text)
    about = {"__doc__": "Model and columns.", "__annotations__": dict.fromkeys(chosen, object)}
    return type("Site", (TableOptions,), about | chosen)
