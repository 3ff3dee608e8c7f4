"""What is estimated: the options that define F."""

from dataclasses import replace
from typing import Any

from fedadmm.model.catalog import MODELS
from fedadmm.model.penalties import PENALTIES
from fedadmm.options.declare import (
    AUTO,
    COLUMNS,
    SWITCH,
    OptionGroup,
    either,
    number,
    one_of,
    option,
    or_object,
    whole,
)

_LEVEL = replace(number(1e-6, 1 - 1e-6), wanted="a number between 0 and 1, such as 0.9")


class ModelOptions(OptionGroup):
    """Each device's model."""

    model: Any = option("linear", or_object(one_of(*MODELS)), "the loss")
    huber_delta: float | None = option(
        None,
        number(strict=True),
        "Huber's threshold, in the response's units (default: 1.345 robust residual scales)",
    )
    dispersion: float | None = option(
        None, number(1e-6), "α in the variance μ + αμ² of negbin (default: estimated)"
    )
    quantile: float | None = option(
        None, _LEVEL, "which quantile --model quantile fits (default: 0.5, the median)"
    )
    baseline_hazard: bool = option(
        False,
        SWITCH,
        "for survival curves, keep each device's baseline hazard, which reveals its event times",
    )
    intercept: str | None = option(
        None,
        one_of("fused", "smooth", "free", "none"),
        "fuse the intercept with the slopes, smooth it by --intercept-lam, leave it to each "
        "device, or fit none",
    )
    ridge: float | str | None = option(
        None, either(number(), AUTO), "strength of ½‖slopes‖², in standardized units"
    )
    l1: float | str | None = option(
        None,
        either(number(), AUTO),
        "strength of ‖slopes‖₁, which sets some to zero; auto chooses the predictors (default with "
        "--lam auto: where there are many, and few matter)",
    )
    pull: float | None = option(None, number(), "strength of ½‖θ − pooled fit‖²")
    weighting: str | None = option(
        None, one_of("device", "sample"), "count every device alike, or every row"
    )
    standardize: bool = option(True, SWITCH, "apply the penalties in the predictors' own units")
    seed: int = option(0, whole(0), "fixes every random draw, whatever the number of ranks")


class FusionOptions(OptionGroup):
    """Fusion between neighbours."""

    lam: float | str = option(
        "auto",
        either(number(), AUTO),
        "fusion strength λ. With auto, whatever you leave unset is chosen from the data; "
        "with a number, unset means l2, fused, device and no ridge or pull",
    )
    penalty: Any = option(
        None,
        or_object(one_of(*PENALTIES)),
        "l2 fuses whole models, l1 single coefficients; squared smooths without fusing",
    )
    intercept_lam: float | None = option(
        None, number(), "strength of --intercept smooth (default: λ)"
    )
    free_columns: tuple[str, ...] = option(
        (), COLUMNS, "predictors whose coefficients stay each device's own"
    )
    shared_columns: tuple[str, ...] = option(
        (), COLUMNS, "predictors with one coefficient for all connected devices"
    )
