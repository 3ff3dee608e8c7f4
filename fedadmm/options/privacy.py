"""Differential privacy, and the options that can go with it."""

from typing import Any

from fedadmm.errors import InputError, some
from fedadmm.model.catalog import model_of
from fedadmm.model.losses import Loss
from fedadmm.model.protocols import Availability
from fedadmm.options.declare import (
    PATH,
    OptionGroup,
    changed,
    declarations,
    flag,
    number,
    option,
    or_object,
)


class PrivacyOptions(OptionGroup):
    """Differential privacy."""

    epsilon: float | None = option(
        None, number(1e-3, 100), "make all that leaves a device (ε, δ)-private for one row"
    )
    delta: float = option(1e-5, number(1e-12, 0.1), "the δ of --epsilon")
    bounds: Any = option(
        None,
        or_object(PATH),
        "public limits for the target and each predictor: a table column,lower,upper",
    )
    clip: float | None = option(
        None, number(strict=True), "the greatest length of a row's gradient (default: by --bounds)"
    )


_ALLOWED = {
    *("data", "device", "target", "features", "ignore", "offset", "exposure", "drop_missing"),
    *(
        "missing",
        "min_rows",
        "min_count",
        "decimal",
        "sheet",
        "encoding",
        "owners",
        "stall_seconds",
    ),
    *("graph", "graph_format", "graph_header", "graph_id", "ignore_weights"),
    *("coordinates", "coordinate_columns", "model", "huber_delta", "dispersion", "quantile"),
    *("lam", "penalty", "intercept", "intercept_lam", "free_columns", "ridge", "l1", "weighting"),
    *("availability", "burst", "schedule", "absence", "message_loss", "edge_schedule"),
    *("rounds", "seed", "as_given", *declarations(PrivacyOptions)),
}
"""A new option is refused until someone has checked that it reads no rows."""


def check_privacy(options: Any, *others: str) -> None:
    """Refuse by name whatever a private fit cannot do. `others` are further options given."""
    given = [*changed(options), *others]
    if not options.epsilon:
        for name in declarations(PrivacyOptions).keys() & given:
            raise InputError(f"{flag(name)} alone protects nothing. Add --epsilon, or drop it.")
        return
    for name in {"resume", "survive", "checkpoint_every"}.intersection(given):
        raise InputError(
            f"{flag(name)} would repeat rounds, and so spend --epsilon twice. Drop it, and count a "
            "run that was cut short as spent."
        )
    refused = [flag(name) for name in given if name not in _ALLOWED]
    refused += [
        f"{flag(name)} auto" for name in ("ridge", "l1") if getattr(options, name) == "auto"
    ]
    refused += ["your own Availability"] * isinstance(options.availability, Availability)
    if refused:
        raise InputError(f"The guarantee of --epsilon does not cover {some(refused)}. Drop that.")
    model = model_of(options.model)
    model.require(isinstance(model, Loss), "--epsilon", "a loss for each row", "Choose another")
    if options.bounds is None:
        raise InputError(
            "--epsilon needs --bounds FILE: a table column,lower,upper with limits for the target "
            "and each predictor, which are known without looking at the rows."
        )
