"""Differential privacy, and the options that can go with it."""

from typing import Any

from fedadmm.errors import InputError, some
from fedadmm.model.catalog import model_of
from fedadmm.model.losses import Loss
from fedadmm.model.protocols import Availability
from fedadmm.options.declare import OptionGroup, changed, declarations, flag, refuse
from fedadmm.options.kinds import POSITIVE, TABLE, number


class PrivacyOptions(OptionGroup):
    """Differential privacy."""

    epsilon: float | None = number(1e-3, 100).option("make the fit (ε, δ)-private for each row")
    delta: float = number(1e-12, 0.1).option("the δ of --epsilon", 1e-5)
    bounds: Any = TABLE.option("public limits of target and predictors: a table column,lower,upper")
    clip: float | None = POSITIVE.option("the longest gradient of a row (default: by --bounds)")


_ALLOWED = {
    *("data", "device", "target", "features", "ignore", "offset", "exposure", "drop_missing"),
    *("missing", "min_rows", "min_count", "decimal", "sheet", "encoding", "owners"),
    *("graph", "graph_format", "graph_header", "graph_id", "ignore_weights"),
    *("coordinates", "coordinate_columns", "model", "huber_delta", "dispersion", "quantile"),
    *("lam", "penalty", "intercept", "intercept_lam", "free_columns", "ridge", "l1", "weighting"),
    *("availability", "burst", "schedule", "absence", "message_loss", "edge_schedule"),
    *("rounds", "seed", "as_given", "stall_seconds", *declarations(PrivacyOptions)),
}
"""A new option is refused until someone has checked that it reads no rows."""


def check_privacy(options: Any, *others: str) -> None:
    """Refuse by name whatever a private fit cannot do. `others` are further options given."""
    given = [*changed(options), *others]
    if not options.epsilon:
        alone = "alone protects nothing. Add --epsilon, or drop it."
        refuse(declarations(PrivacyOptions), given, alone)
        return
    refuse(
        ("resume", "survive", "checkpoint_every"),
        given,
        "would repeat rounds, and so spend --epsilon twice. Drop it, and count a run that was cut "
        "short as spent.",
    )
    refused = [flag(name) for name in given if name not in _ALLOWED]
    refused += [f"--{name} auto" for name in ("ridge", "l1") if getattr(options, name) == "auto"]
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
