"""Options of the methods other than network fusion."""

from dataclasses import replace
from typing import Any

from fedadmm.options.declare import (
    AUTO,
    COLUMNS,
    PATH,
    SWITCH,
    OptionGroup,
    either,
    number,
    one_of,
    option,
    or_object,
    whole,
)


class MethodOptions(OptionGroup):
    """Other methods."""

    method: str = option(
        "fusion",
        one_of("fusion", "local", "global", "mixed", "fedavg", "knn", "weighted"),
        "how devices borrow strength",
    )
    diagnostics: bool = option(
        False, SWITCH, "measure how far the local fits differ: Γ, R and the smoothness (β, C)"
    )


class MixedOptions(OptionGroup):
    """The mixed model (--method mixed)."""

    shrink_intercepts: float | str = option(
        "auto", either(number(strict=True), AUTO), "strength of ½(intercept − pooled intercept)²"
    )
    shrink_slopes: float | str = option(
        "auto", either(number(strict=True), AUTO), "strength of ½‖slopes − pooled slopes‖²"
    )


class FedAvgOptions(OptionGroup):
    """FedAvg (--method fedavg)."""

    local_steps: int = option(5, whole(), "gradient steps that a device takes in each round")


class KnnOptions(OptionGroup):
    """FedKNN (--method knn)."""

    neighbors: int | str = option(
        "auto",
        either(whole(), one_of("auto", "lepski", "formula")),
        "m, the devices that each one pools, itself included: a number, cross-validated along with "
        "whatever you leave unset, per device by Lepski's method, or the paper's m* without "
        "its constants",
    )
    ranking: Any = option(
        None,
        or_object(replace(PATH, metavar="FILE|graph|estimated")),
        "who is nearest: a table device,neighbor,rank, distance on the graph, or distance between "
        "the local fits (default: graph)",
    )
    coordinates: Any = option(
        None,
        or_object(PATH),
        "a table with a row for each device: FedKNN ranks by distance, and with any method the "
        "report draws the devices there",
    )
    coordinate_columns: tuple[str, ...] = option(
        (), COLUMNS, "the coordinates in that table (default: latitude and longitude)"
    )
    distance: str | None = option(
        None, one_of("sphere", "plain", "scaled"), "between coordinates, as in fedadmm graph"
    )
    smoothness: float | None = option(
        None, number(0, 20), "β for --neighbors formula (default: from the local fits)"
    )
    smoothness_constant: float | None = option(
        None, number(strict=True), "C for --neighbors formula (default: from the local fits)"
    )


class WeightedOptions(OptionGroup):
    """Weighted M-estimators (--method weighted)."""

    weights: Any = option(
        None,
        or_object(PATH),
        "each device's weights on the devices' losses, which sum to 1: a table "
        "device,neighbor,weight, or a square table",
    )
