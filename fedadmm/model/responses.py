"""Trials, exposures and events: the columns that complete a response, from files or from Python."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.errors import InputError, some
from fedadmm.model.base import Model

ROLES = ("trials", "exposure", "event")
MOST_CLASSES = 100

Refuse = Callable[[Flags, str, str], None]
"""``refuse(wrong, role, problem)`` raises an InputError that names the first wrong row, if any."""


def check_roles(model: Model, given: Collection[str], spelled: Callable[[str], str]) -> None:
    """Refuse the `given` roles that the model has no use for, and ask for those that it needs."""
    uses = {
        "trials": (model.binary, "the logistic model"),
        "exposure": (model.counts, "poisson and negbin"),
        "event": (model.censored, "the cox model"),
    }
    for role, (used, home) in uses.items():
        if role in given and not used:
            raise InputError(
                f"{spelled(role)} belongs to {home}, not to {model.name}. Change the model, or "
                "leave it out."
            )
    if model.multiclass and "offset" in given:
        raise InputError(
            f"{spelled('offset')} would add the same to every class, which changes no probability "
            "of a multinomial model. Make it a predictor, or leave it out."
        )
    if model.censored and "event" not in given:
        raise InputError(
            f"The cox model needs {spelled('event')}: 1 for a time that ended in the event, and 0 "
            "for one that is censored."
        )


def check_values(model: Model, columns: Mapping[str, Floats | None], refuse: Refuse) -> None:
    """`columns` are y and the `ROLES`. Missing values pass."""
    y, (trials, exposure, event) = columns["y"], map(columns.get, ROLES)
    assert y is not None
    if trials is not None:
        refuse(trials < 0, "trials", "a number of trials cannot be negative.")
        refuse(y < 0, "y", "a number of successes cannot be negative.")
        refuse(y > trials, "y", "there are more successes than trials. Correct one of the two.")
    if exposure is not None:
        refuse(exposure < 0, "exposure", "an exposure cannot be negative. A log is an offset.")
        refuse((exposure == 0) & (y > 0), "exposure", "a count above 0 needs an exposure above 0.")
    if model.censored:
        refuse(y < 0, "y", "a time cannot be negative.")
    if event is not None:
        refuse(np.abs(event * (event - 1)) > 0, "event", "give 1 for an event, or 0 if censored.")


def check_classes(classes: Sequence[str], what: str) -> None:
    if len(classes) < 2:
        raise InputError(f"{what} holds only {some(classes)}; a model needs two classes or more.")
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"{what} has over {MOST_CLASSES} different values, such as {some(classes, 3)}. Join "
            "the rare classes or, for a measurement, choose another model."
        )


def as_rows(columns: Mapping[str, Floats | None]) -> dict[str, Floats | None]:
    """Fields of `Rows`: successes become a proportion that weighs as much as its trials."""
    fields = {name: one for name, one in columns.items() if name not in ("trials", "exposure")}
    y, weight, trials = columns["y"], columns.get("weight"), columns.get("trials")
    if y is not None and trials is not None:
        fields["y"] = y / np.where(trials > 0, trials, 1)
        fields["weight"] = trials if weight is None else trials * weight
    return fields | {"offset": total_offset(columns.get("offset"), columns.get("exposure"))}


def total_offset(offset: Floats | None, exposure: Floats | None) -> Floats | None:
    if exposure is None:
        return offset
    with np.errstate(divide="ignore"):
        return np.log(exposure) + (0.0 if offset is None else offset)
