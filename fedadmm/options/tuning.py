"""Options of what is chosen from the data: the strengths, the edges and the intervals."""

from collections.abc import Iterable
from dataclasses import replace

from fedadmm.options.declare import COLUMN, SWITCH, Kind, OptionGroup, number, one_of, option, whole

FOLDS = 5


def _ascending(given: str | Iterable[float]) -> tuple[float, ...]:
    parts = given.split(",") if isinstance(given, str) else given
    return tuple(sorted({number().convert(part) for part in parts}))


class TuningOptions(OptionGroup):
    """Tuning."""

    structure: str | None = option(
        None,
        one_of("alike", "clusters", "by-term", "smooth", "independent"),
        "how devices differ (default with --lam auto: the most probable); by-term gives each "
        "coefficient its own clusters; with a number for --lam, "
        "clusters reweights the edges, so that those between clusters no longer pull",
    )
    folds: int | None = option(
        None,
        whole(2),
        f"tune by cross-validation with so many folds (default, where needed: {FOLDS})",
    )
    lam_path: tuple[float, ...] = option(
        (),
        Kind("numbers of at least 0, separated by commas", "X,Y", _ascending),
        "also solve at these λ and save the path; --lam auto then chooses among them",
    )


DEFAULT_LEVEL = 0.05


def _chance(given: str | float) -> float:
    if not 0 < (value := float(given)) < 1:
        raise ValueError
    return value


LEVEL = Kind("a number above 0 and below 1", "LEVEL", _chance)


class EdgeSelectionOptions(OptionGroup):
    """Edge selection and inference."""

    select_edges: float | bool | None = option(
        None,
        LEVEL,
        "first drop the edges whose two devices differ, by tests at this level (alone: 0.05)",
        bare=DEFAULT_LEVEL,
    )
    edge_test: str = option(
        "corrected",
        one_of("corrected", "published", "held-out"),
        "corrected keeps its level in small samples; published is the sandwich Wald test with χ²; "
        "held-out assumes least",
    )
    edge_correction: str = option(
        "bonferroni",
        one_of("bonferroni", "holm", "fdr"),
        "the level bounds the chance of losing any true edge, or with fdr their expected share "
        "of the dropped edges",
    )
    edge_fallback: str = option(
        "held-out",
        one_of("held-out", "keep", "drop"),
        "what becomes of an edge whose test is undefined",
    )
    refit: bool = option(
        False, SWITCH, "refit each cluster without penalties, with standard errors and intervals"
    )
    confidence: float = option(0.95, LEVEL, "the coverage of the intervals")
    effect: str | None = option(
        None, replace(COLUMN, metavar="TERM"), "the term that the summary and the report lead with"
    )
