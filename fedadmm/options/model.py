"""What is estimated: the options that define F."""

from typing import Any

from fedadmm.model.catalog import MODELS
from fedadmm.model.penalties import PENALTIES
from fedadmm.options.declare import OptionGroup
from fedadmm.options.kinds import AUTO, COLUMNS, NUMBER, POSITIVE, SWITCH, number, one_of, whole

_LEVEL = NUMBER.where(lambda tau: 1e-6 <= tau <= 1 - 1e-6, "a number between 0 and 1, such as 0.9")
_PENALTY = one_of(*PENALTIES).or_object()


class ModelOptions(OptionGroup):
    """Each device's model."""

    model: Any = one_of(*MODELS).or_object().option("the loss", "linear")
    huber_delta: float | None = POSITIVE.option("in y's units (default: 1.345 residual scales)")
    dispersion: float | None = number(1e-6).option("negbin's α (default: estimated)")
    quantile: float | None = _LEVEL.option("the level of --model quantile (default: 0.5)")
    baseline_hazard: bool = SWITCH.option("keep it for survival curves; it reveals event times")
    intercept: str | None = one_of("fused", "smooth", "free", "none").option(
        "fuse it with the slopes, smooth it, leave it to each device, or fit none"
    )
    ridge: float | str | None = (NUMBER | AUTO).option("strength of ½‖standardized slopes‖²")
    l1: float | str | None = (NUMBER | AUTO).option(
        "strength of ‖slopes‖₁; auto chooses the predictors (default: where few of many matter)"
    )
    pull: float | None = NUMBER.option("strength of ½‖θ − pooled fit‖²")
    weighting: str | None = one_of("device", "sample").option("count devices alike, or rows")
    standardize: bool = SWITCH.option("apply the penalties in the predictors' own units", True)
    seed: int = whole(0).option("fixes every random draw", 0)


class FusionOptions(OptionGroup):
    """Fusion between neighbours."""

    lam: float | str = (NUMBER | AUTO).option(
        "fusion strength λ; with a number, what you leave unset means l2, fused and device", "auto"
    )
    penalty: Any = _PENALTY.option("fuse whole models, fuse single coefficients, or only smooth")
    intercept_lam: float | None = NUMBER.option("strength of --intercept smooth (default: λ)")
    free_columns: tuple[str, ...] = COLUMNS.option("coefficients that stay each device's own")
    shared_columns: tuple[str, ...] = COLUMNS.option("coefficients that connected devices share")
