"""Options of the methods other than network fusion."""

from typing import Any

from fedadmm.options.declare import (
    AUTO,
    COLUMNS,
    COUNT,
    POSITIVE,
    SWITCH,
    TABLE,
    OptionGroup,
    number,
    one_of,
)

_METHODS = one_of("fusion", "local", "global", "mixed", "fedavg", "knn", "weighted")


class MethodOptions(OptionGroup):
    """Other methods."""

    method: str = _METHODS.option("how devices borrow strength", "fusion")
    diagnostics: bool = SWITCH.option("measure how far the local fits differ: Γ, R and (β, C)")


class MixedOptions(OptionGroup):
    """The mixed model (--method mixed)."""

    shrink_intercepts: float | str = (POSITIVE | AUTO).option(
        "strength of ½(intercept − pooled intercept)²", "auto"
    )
    shrink_slopes: float | str = (POSITIVE | AUTO).option(
        "strength of ½‖slopes − pooled slopes‖²", "auto"
    )


class FedAvgOptions(OptionGroup):
    """FedAvg (--method fedavg)."""

    local_steps: int = COUNT.option("a device's gradient steps in a round", 5)


class KnnOptions(OptionGroup):
    """FedKNN (--method knn)."""

    neighbors: int | str = (COUNT | one_of("auto", "lepski", "formula")).option(
        "m, the devices that each one pools, itself included; auto cross-validates", "auto"
    )
    ranking: Any = TABLE.option(
        "who is nearest: a table device,neighbor,rank, or by the local fits (default: graph)",
        metavar="FILE|graph|estimated",
    )
    coordinates: Any = TABLE.option("the devices' places, for FedKNN and for any method's report")
    coordinate_columns: tuple[str, ...] = COLUMNS.option("(default: latitude and longitude)")
    distance: str | None = one_of("sphere", "plain", "scaled").option("as in fedadmm graph")
    smoothness: float | None = number(0, 20).option("β of --neighbors formula (default: estimated)")
    smoothness_constant: float | None = POSITIVE.option("C of that formula (default: estimated)")


class WeightedOptions(OptionGroup):
    """Weighted M-estimators (--method weighted)."""

    weights: Any = TABLE.option(
        "a table device,neighbor,weight, or a square one; each device's sum to 1"
    )
