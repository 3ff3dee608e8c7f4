"""Options of the methods other than network fusion."""

from typing import Any

from fedadmm.options.declare import OptionGroup
from fedadmm.options.kinds import AUTO, COLUMNS, COUNT, POSITIVE, SWITCH, TABLE, number, one_of

_METHODS = one_of("fusion", "local", "global", "mixed", "fedavg", "knn", "weighted")
_STRENGTH = POSITIVE | AUTO


class MethodOptions(OptionGroup):
    """Other methods."""

    method: str = _METHODS.option("how devices borrow strength", "fusion")
    diagnostics: bool = SWITCH.option("measure how far the local fits differ")


class MixedOptions(OptionGroup):
    """The mixed model (--method mixed)."""

    shrink_intercepts: float | str = _STRENGTH.option("strength of ½(intercept − pooled)²", "auto")
    shrink_slopes: float | str = _STRENGTH.option("strength of ½‖slopes − pooled‖²", "auto")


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
    coordinates: Any = TABLE.option("the devices' places, for FedKNN and the report")
    coordinate_columns: tuple[str, ...] = COLUMNS.option("default: latitude and longitude")
    distance: str | None = one_of("sphere", "plain", "scaled").option("as in fedadmm graph")
    smoothness: float | None = number(0, 20).option("β of --neighbors formula (default: estimated)")
    smoothness_constant: float | None = POSITIVE.option("C of that formula (default: estimated)")


class WeightedOptions(OptionGroup):
    """Weighted M-estimators (--method weighted)."""

    weights: Any = TABLE.option("a table device,neighbor,weight, or a square one")
