"""Options of what is chosen from the data: the strengths, the edges and the intervals."""

from fedadmm.options.declare import OptionGroup
from fedadmm.options.kinds import COLUMN, NUMBER, SWITCH, one_of, whole

FOLDS = 5
DEFAULT_LEVEL = 0.05
_LEVEL = NUMBER.where(lambda chance: 0 < chance < 1, "a number above 0 and below 1", "LEVEL")


class TuningOptions(OptionGroup):
    """Tuning."""

    structure: str | None = one_of("alike", "clusters", "by-term", "smooth", "independent").option(
        "how devices differ (default: the most probable); with a number for --lam, clusters "
        "releases the edges between clusters"
    )
    folds: int | None = whole(2).option(f"tune by cross-validation ({FOLDS} where needed)")
    lam_path: tuple[float, ...] = NUMBER.several().option("a path of λ, which auto chooses among")


class EdgeSelectionOptions(OptionGroup):
    """Edge selection and inference."""

    select_edges: float | bool | None = _LEVEL.option(
        "first drop the edges whose devices differ at this level (alone: 0.05)", bare=DEFAULT_LEVEL
    )
    edge_test: str = one_of("corrected", "published", "held-out").option(
        "corrected keeps its level in small samples; held-out assumes least", "corrected"
    )
    edge_correction: str = one_of("bonferroni", "holm", "fdr").option(
        "for the number of tests", "bonferroni"
    )
    edge_fallback: str = one_of("held-out", "keep", "drop").option(
        "for an edge whose test is undefined", "held-out"
    )
    refit: bool = SWITCH.option("refit each cluster without penalties, with intervals")
    confidence: float = _LEVEL.option("the coverage of the intervals", 0.95)
    effect: str | None = COLUMN.option("the term that the summary leads with", metavar="TERM")
